"""Holds the simulated engine against real starts of vLLM 0.19.0 on H100 cards, and fits `Overhead` to them.

Usage: python benchmarks/engine_accuracy.py DATA PYTHON

DATA has `runs.json`, with each start's arguments and figures, and further shapes under `models`. PYTHON is
the interpreter that `probe vllm-engine --set-up FOLDER --release 0.19.0` made.
"""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np
from engine_starts import engine

from memsheriff_probes.probes.overhead import OVERHEAD, Overhead
from memsheriff_probes.probes.result import Knobs, Measurement

GIB = 2**30
METRICS = ("weights", "peak_activation", "non_torch", "kv_cache_available", "cudagraph_memory")
SHAPES = {  # of the models for which DATA has none
    "RedHatAI/Llama-3.3-70B-Instruct-fp8-dynamic": "Llama-3.3-70B+fp8-dynamic",
    "redhatai/Llama-3.3-70B-Instruct-quantized.w8a8": "Llama-3.3-70B+w8a8",
    "RedHatAI/Qwen2.5-7B-Instruct-fp8-dynamic": "Qwen2.5-7B-Instruct+fp8-dynamic",
    "RedHatAI/Qwen2.5-7B-Instruct-quantized.w8a8": "Qwen2.5-7B-Instruct+w8a8",
    "RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w4a16": "Llama-3.1-8B-Instruct+gptq-w4a16",
    "RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w8a8": "Llama-3.1-8B-Instruct+w8a8",
    "RedHatAI/Mistral-Small-3.1-24B-Instruct-2503-quantized.w8a8": "Mistral-Small-3.1-24B+w8a8-text-only",
    "mistralai/Mistral-Small-3.1-24B-Instruct-2503": "Mistral-Small-3.1-24B",
    "google/gemma-2-2b-it": "gemma-2-2b",
    "google/gemma-3-4b-it": "gemma-3-4b",
    "google/gemma-3-12b-it": "gemma-3-12b",
    "google/gemma-3-27b-it": "gemma-3-27b",
    "ibm-granite/granite-vision-3.3-2b": "granite-vision-3.3-2b",
    "meta-llama/Llama-4-Scout-17B-16E-Instruct": "Llama-4-Scout",
    "microsoft/phi-2": "phi-2",
    "moonshotai/Kimi-VL-A3B-Instruct": "Kimi-VL-A3B",
    "openai/gpt-oss-20b": "gpt-oss-20b",
}
FITTED = {
    "non_torch": ("first_run_alone", "first_run_with_peers", "all_reduce", "all_reduce_per_card"),
    "cudagraph_memory": ("graph_kernel", "graph_piece", "first_graph"),
}


@dataclass(frozen=True)
class Run:
    shape: str
    knobs: Knobs
    real: dict[str, float]
    found: Measurement

    @property
    def model(self) -> str:
        """A quantised model is left out of a fit together with its original."""
        return self.shape.partition("+")[0]

    def predicted(self, metric: str, overhead: Overhead) -> float:
        """What the simulation would have read with another `Overhead`, in which it is linear."""
        read = self.found.value_of(metric)
        assert read is not None, f"{self.shape} has no {metric}"
        return read + self._outside(metric, overhead) - self._outside(metric, OVERHEAD)

    def error(self, metric: str, overhead: Overhead) -> float:
        return self.predicted(metric, overhead) / self.real[metric] - 1

    def _outside(self, metric: str, overhead: Overhead) -> float:
        tensor, stages = (self.knobs.get(f"{kind}_parallel_size", 1) for kind in ("tensor", "pipeline"))
        if metric == "cudagraph_memory":
            kernels, pieces = (self.found.value_of(f"cudagraph_{what}") for what in ("kernels", "pieces"))
            return overhead.of_graph(kernels, pieces, is_first=True)
        sign = {"non_torch": 1, "kv_cache_available": -1}.get(metric, 0)
        return sign * overhead.at_first_run(tensor * stages, tensor)


def fit(runs: Sequence[Run]) -> Overhead:
    """Least squares of the relative errors."""
    overhead = OVERHEAD
    for metric, names in FITTED.items():
        zero = replace(overhead, **dict.fromkeys(names, 0))
        errors = np.array([run.error(metric, zero) for run in runs])
        slopes = (
            np.array([[run.error(metric, replace(zero, **{n: 1})) for run in runs] for n in names]) - errors
        )
        best = np.linalg.lstsq(slopes.T, -errors, rcond=None)[0]
        overhead = replace(overhead, **{n: float(f"{x:.3g}") for n, x in zip(names, best, strict=True)})
    return overhead


def measure(data: Path, python: str) -> list[Run]:
    runs = []
    with engine(data, python, "H100", [data / "models"]) as start:
        for each in json.loads((data / "runs.json").read_text()):
            if "kv_cache_available" not in each["gib"]:
                continue  # the real start ended before it had figures
            shape = each["shape"] or SHAPES[each["model"]]
            knobs = {knob: value for knob, value in each["args"].items() if knob != "trust_remote_code"}
            found = start(shape, knobs | {"skip_mm_profiling": True})  # the real starts did profile it
            if found.fails or "failure" in each or not found.figures:
                print(f"{shape} {knobs}: {found.outcome}, {found.reason}", *found.notes[1:])
                print(f"    Real: {each.get('failure', 'It starts, and is sent no request.')}")
            if found.value_of("cudagraph_memory") is not None:
                runs.append(Run(shape, knobs, {m: max(each["gib"][m]) * GIB for m in METRICS}, found))
    return runs


def report(runs: Sequence[Run], overhead_for: Callable[[Run], Overhead]) -> None:
    print(f"| Model | Arguments | {' | '.join(METRICS)} |\n|---|---|{'--:|' * len(METRICS)}")
    common = ("max_model_len", "gpu_memory_utilization", "enable_prefix_caching")
    for run in runs:
        arguments = " ".join(f"{knob}={value}" for knob, value in run.knobs.items() if knob not in common)
        cells = (
            f"{run.predicted(m, overhead_for(run)) / GIB:.2f} / {run.real[m] / GIB:.2f}" for m in METRICS
        )
        print(f"| {run.shape} | {arguments} | {' | '.join(cells)} |")
    for name, summarise in (("Mean error", fmean), ("Worst", max)):
        errors = (summarise(abs(run.error(m, overhead_for(run))) for run in runs) for m in METRICS)
        print(f"| {name} | {len(runs)} starts | {' | '.join(f'{error:.2%}' for error in errors)} |")


if __name__ == "__main__":
    measured = measure(Path(sys.argv[1]), sys.argv[2])
    models = {run.model for run in measured}
    fits = {model: fit([run for run in measured if run.model != model]) for model in models}
    report(measured, lambda run: fits[run.model])
    print(f"\nGiB, simulated / real. Each of the {len(models)} models was left out of its own fit.")
    print("The llm-d planner publishes a mean error of 7.8% for the KV cache, over all of its 49 runs.")
    print(f"Fitted to all: {fit(measured)}")
