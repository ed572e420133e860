"""Prefill for latent attention, which works through a long context a chunk at a time."""

import torch

from miniserve.catalogue import GIB

MAX_WORKSPACE_TOKENS = 64 * 1024
HEADS, HEAD_SIZE, LATENT_SIZE = 128, 320, 576


def workspace_tokens(max_model_len: int, max_num_seqs: int, block_size: int) -> int:
    wanted = max(8 * max_model_len, 4 * max_num_seqs * block_size)
    return min(wanted, MAX_WORKSPACE_TOKENS)


def serve_long_prompt(max_model_len: int = 131072, max_num_seqs: int = 256, block_size: int = 64) -> int:
    weights_and_cache = torch.empty(171 * GIB, dtype=torch.uint8, device="cuda")
    tokens = workspace_tokens(max_model_len, max_num_seqs, block_size)
    workspace = torch.empty(tokens, LATENT_SIZE, dtype=torch.bfloat16, device="cuda")
    up_projected = torch.empty(tokens, HEADS, HEAD_SIZE, dtype=torch.bfloat16, device="cuda")
    return len([weights_and_cache, workspace, up_projected])
