"""Paged attention on ROCm, which reduces each sequence's context in partitions."""

import torch

from miniserve.catalogue import GIB

HEADS, HEAD_SIZE, PARTITIONS = 64, 128, 64


def attend(query: torch.Tensor, block_table: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    rows = block_table.shape[0]
    tmp_out = torch.empty(rows, HEADS, PARTITIONS, HEAD_SIZE, dtype=torch.bfloat16, device="cuda")
    exp_sums = torch.empty(block_table.shape[0], HEADS, PARTITIONS, dtype=torch.int32, device="cuda")
    return tmp_out, exp_sums


def mixed_batch(num_tokens: int = 131072, num_seqs: int = 64) -> int:
    weights_and_cache = torch.empty(100 * GIB, dtype=torch.uint8, device="cuda")
    query = torch.empty(num_tokens, HEADS, HEAD_SIZE, dtype=torch.bfloat16, device="cuda")
    block_table = torch.empty(num_seqs, 1024, dtype=torch.int32, device="cuda")
    return len([weights_and_cache, attend(query, block_table)])
