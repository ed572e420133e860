"""The CPU time and memory of one whole command that starts an 8B model with graphs. Linux only.

Usage: python benchmarks/engine_cost.py CHECKOUT PYTHON
"""

import os
import resource
import sys
from pathlib import Path

from engine_starts import engine

CHECKOUT, PYTHON = sys.argv[1:]
os.environ["VLLM_LOGGING_LEVEL"] = "ERROR"  # with which no stored result is taken


def cpu_seconds() -> float:
    """Of this process, the probe's, and the forks that either has waited for."""
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in ("self", *children))
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


with engine(Path(CHECKOUT), PYTHON, "H100") as start:
    spent = 0.0
    for name in ("The first start, with its imports", "A further start"):
        outcome = start("Llama-8B", {"max_model_len": 8192}).outcome
        print(f"{name}: {outcome}, {cpu_seconds() - spent:.1f} CPU-seconds")
        spent = cpu_seconds()
print(f"The largest process: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6:.2f} GB")
