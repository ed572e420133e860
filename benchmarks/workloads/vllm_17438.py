"""vLLM's paged attention on ROCm, with the heads of a 70B Llama. Run it in a checkout of May 2025."""

import torch
from vllm.attention.ops.chunked_prefill_paged_decode import chunked_prefill_paged_decode


def paged_decode(num_tokens=8192, num_seqs=64, max_model_len=16384):
    with torch.device("cuda"):
        query, key = (torch.empty(num_tokens, heads, 128, dtype=torch.float16) for heads in (64, 8))
        keys, values = query.new_empty(1024, 8, 16, 16, 8), query.new_empty(1024, 8, 128, 16)
        table = torch.zeros(num_seqs, max_model_len // 16, dtype=torch.int32)
        starts, lengths = (torch.zeros(size, dtype=torch.int32) for size in (num_seqs + 1, num_seqs))
        scale = torch.ones(1)
    chunked_prefill_paged_decode(
        query, key, key, torch.empty_like(query), "auto", keys, values,
        table, starts, lengths, max_model_len, num_tokens, scale, scale,
    )  # fmt: skip
