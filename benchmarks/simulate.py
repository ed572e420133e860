"""Holds simulated peaks against real tensors, and measures what simulating an 8B model's training costs.

Usage: python benchmarks/simulate.py PYTHON, which has torch and transformers
"""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from memsheriff_probes.probes import host
from memsheriff_probes.probes.cards import card_named
from memsheriff_probes.probes.request import Mode, Probe
from memsheriff_probes.probes.run import Session, run_probe

MODELS = Path(__file__).resolve().parent / "workloads" / "full_size.py"
WORKLOADS = [
    {"family": family, "task": task, "attention": attention}
    for family, task, attention in (
        ("llama", "generate", "sdpa"),
        ("llama", "train", "sdpa"),
        ("llama", "train", "eager"),
        ("qwen3", "checkpoint", "sdpa"),
        ("gpt2", "generate", "eager"),
        ("gpt2", "train", "sdpa"),
        ("gemma2", "train", "eager"),
    )
]
# FakeGPU's authors measured these on an RTX PRO 5000, with torch 2.9.1.
QWEN3_LOADED, QWEN3_PEAK = 16_383_586_816, 16_396_630_528


def row(name: str, real: int, simulated: float | None) -> None:
    assert simulated, f"{name} did not run"
    print(f"| {name} | {real:,} | {simulated:,} | {simulated / real - 1:+.3%} |", flush=True)


def against_the_profiler(python: str) -> None:
    real = subprocess.check_output([python, MODELS, *map(json.dumps, WORKLOADS)]).split()
    with closing(Session(Probe(f"{MODELS}:small", Mode.SIMULATED, python=python))) as session:
        for knobs, theirs in zip(WORKLOADS, map(int, real), strict=True):
            row(", ".join(knobs.values()), theirs, session.measure(dict(knobs)).peak_bytes)


def against_a_card(python: str) -> None:
    card = card_named("RTX PRO 5000:48GiB")
    found = run_probe(Probe(f"{MODELS}:qwen3_generation", Mode.SIMULATED, card, python=python)).measurement
    row("Qwen3-8B, allocated after loading", QWEN3_LOADED, found.value_of("loaded_bytes"))
    row("Qwen3-8B, allocated at the peak", QWEN3_PEAK, found.value_of("peak_allocated"))


def cost(python: str) -> None:
    """Of the whole command, with all its processes and imports."""
    options = ["--mode", "simulated", "--card", "H200", "--python", python, "--json"]
    command = [sys.executable, "-m", "memsheriff", "probe", f"{MODELS}:llama_training", *options]
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    )
    most = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        most = max(most, sum(map(host.memory_of, host.family(process.pid))))
        time.sleep(0.2)
    assert process.stdout
    peak, usage = json.load(process.stdout)["peak_bytes"], ended[2]
    print(f"\nA training step of an 8B Llama on 2,048 tokens has a peak of {peak / 2**30:.2f} GiB.")
    print(f"It takes {usage.ru_utime + usage.ru_stime:.1f} s of CPU, and {most / 1e9:.2f} GB on the host.")


if __name__ == "__main__":
    print("| Workload | Real, bytes | Simulated, bytes | Error |\n|---|--:|--:|--:|")
    for part in (against_the_profiler, against_a_card, cost):
        part(sys.argv[1])
