"""The input buffers of the ragged attention kernel, and what they leave of a TPU's memory."""

import torch

from miniserve.catalogue import GIB

QUERIES_PER_BLOCK = 8192
HBM, WEIGHTS, HIDDEN_SIZE, LAYERS = 31.25 * GIB, 15 * GIB, 4096, 32


def input_buffers(max_num_tokens: int = 8200) -> int:
    rows = -(-max_num_tokens // QUERIES_PER_BLOCK) * QUERIES_PER_BLOCK
    inputs = torch.empty(LAYERS, rows, HIDDEN_SIZE, dtype=torch.bfloat16, device="cuda")
    return 2 * LAYERS * int(inputs.shape[1]) * HIDDEN_SIZE


def start() -> float:
    used = WEIGHTS + input_buffers()
    print(
        f"INFO [tpu_worker.py:1] Memory statistics | total_hbm_limit_gb={HBM / GIB:.2f}GiB | "
        f"total_hbm_used_gb={used / GIB:.2f}GiB | total_hbm_avail_gb={(0.9 * HBM - used) / GIB:.2f}GiB"
    )
    return used
