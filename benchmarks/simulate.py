"""Holds simulated peaks against real CPU tensors, and measures what simulating an 8B model costs.

Usage: python benchmarks/simulate.py
"""

import json
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

from memsheriff_probes.probes.request import Mode, Probe
from memsheriff_probes.probes.run import Session

MODEL = Path(__file__).resolve().parents[1] / "tests" / "probes" / "transformer.py"
SMALL = {"tokens": 1024, "layers": 2, "width": 512, "heads": 8, "vocabulary": 8000, "dtype": "float32"}
WORKLOADS = {
    "Inference, SDPA": SMALL,
    "Inference, eager attention": SMALL | {"fused": False},
    "Inference, SDPA, 4,096 tokens": SMALL | {"tokens": 4096},
    "Inference, SDPA, bfloat16": SMALL | {"dtype": "bfloat16"},
    "Training with AdamW, SDPA": SMALL | {"task": "train"},
    "Training with AdamW, eager attention": SMALL | {"task": "train", "fused": False},
    "Training with checkpoints": SMALL | {"task": "checkpoint"},
}


def accuracy() -> None:
    real = subprocess.check_output(
        [sys.executable, "-B", MODEL, *map(json.dumps, WORKLOADS.values())]
    ).split()
    print("| Workload | Real, bytes | Simulated, bytes | Error |\n|---|--:|--:|--:|")
    with closing(Session(Probe(f"{MODEL}:llama", Mode.SIMULATED))) as session:
        for (name, knobs), theirs in zip(WORKLOADS.items(), map(int, real), strict=True):
            found = session.measure(dict(knobs))
            if found.peak_bytes is None:
                sys.exit(f"{name}: {found.reason}")
            print(f"| {name} | {theirs:,} | {found.peak_bytes:,} | {found.peak_bytes / theirs - 1:+.2%} |")


def descendants(pid: int) -> list[int]:
    children = [
        int(c) for file in Path(f"/proc/{pid}/task").glob("*/children") for c in file.read_text().split()
    ]
    return [pid, *(each for child in children for each in descendants(child))]


def cost() -> None:
    """Of the command and all its processes. The memory is their sum, so shared pages count more than once."""
    command = [sys.executable, "-m", "memsheriff", "probe", f"{MODEL}:llama", "--mode", "simulated", "--json"]
    began, most, ticks = time.perf_counter(), 0, {}
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    output: list[bytes] = []
    reader = threading.Thread(target=lambda: output.append(process.communicate()[0]))
    reader.start()
    while reader.is_alive():
        try:
            stats = {
                p: Path(f"/proc/{p}/stat").read_text().rpartition(")")[2].split()
                for p in descendants(process.pid)
            }
        except OSError:
            continue
        most = max(most, sum(int(fields[21]) for fields in stats.values()) * 4096)
        ticks |= {pid: int(fields[11]) + int(fields[12]) for pid, fields in stats.items()}
        time.sleep(0.05)
    print(f"\n8B model, 8,192 tokens: a peak of {json.loads(output[0])['peak_bytes'] / 2**30:.2f} GiB")
    seconds = time.perf_counter() - began
    print(f"{sum(ticks.values()) / 100:.1f} s of CPU, {seconds:.1f} s in all, {most / 1e9:.2f} GB")


if __name__ == "__main__":
    accuracy()
    cost()
