"""Runs other people's workloads on the simulated card and on FakeGPU, and tells which run and at what cost.

Usage: python benchmarks/programs.py PYTHON CHECKOUTS [WORKLOAD...]

PYTHON has the libraries. CHECKOUTS holds FakeGPU and the projects of `workloads/projects.toml`. Both tools
import torch and transformers once, and run each workload in a fork, so the seconds leave those imports out.
"""

import ast
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from memsheriff_probes.probes.cards import CARDS
from memsheriff_probes.probes.request import Mode, Probe
from memsheriff_probes.probes.result import Outcome
from memsheriff_probes.probes.run import Session

WORKLOADS = Path(__file__).resolve().with_name("workloads")


@dataclass(frozen=True)
class Run:
    seconds: float = 0
    host_bytes: float = 0
    card_bytes: float = 0
    error: str | None = None

    def __str__(self) -> str:
        if self.error:
            return " ".join(self.error.split())[:200]
        return (
            f"{self.card_bytes / 2**20:,.0f} MiB in {self.seconds:.1f} s and {self.host_bytes / 1e9:.2f} GB"
        )


def all_names() -> list[str]:
    """The functions without parameters that return nothing, and the projects."""
    functions = [
        node.name
        for node in ast.parse((WORKLOADS / "libraries.py").read_text()).body
        if isinstance(node, ast.FunctionDef) and not (node.args.args or isinstance(node.body[-1], ast.Return))
    ]
    return [*functions, *tomllib.loads((WORKLOADS / "projects.toml").read_text())]


def simulated(python: str, checkouts: str, names: Sequence[str]) -> Iterator[Run]:
    probe = Probe(f"{WORKLOADS}/runner.py:run", Mode.SIMULATED, CARDS["L4"], python=python)
    with closing(Session(probe)) as session:
        for name in names:
            found = session.measure({"name": name, "checkouts": checkouts})
            if found.outcome is Outcome.PASSED and found.peak_bytes:
                yield Run(
                    *(found.value_of(metric) or 0 for metric in ("seconds", "host_bytes", "card_bytes"))
                )
            else:
                yield Run(
                    error=f"{found.reason} at {found.frames[-1].file}:{found.frames[-1].line}"
                    if found.frames
                    else found.reason
                )


def on_fakegpu(python: str, checkouts: str, names: Sequence[str]) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as results:
        subprocess.run(
            [python, WORKLOADS / "runner.py", checkouts, results, *names],
            env=os.environ | {"PYTHONPATH": f"{checkouts}/FakeGPU"},
            stdout=sys.stderr,
            check=True,
        )
        for file in (Path(results, name) for name in names):
            yield Run(**json.loads(file.read_text())) if file.exists() else Run(error="it crashed or hung")


def main(python: str, checkouts: str, *chosen: str) -> None:
    names, folder = chosen or all_names(), str(Path(checkouts).resolve())
    ours, theirs = (list(tool(python, folder, names)) for tool in (simulated, on_fakegpu))
    print("| Workload | memsheriff | FakeGPU |\n|---|---|---|")
    for row in zip(names, ours, theirs, strict=True):
        print("| {} | {} | {} |".format(*row))
    both = [not (one.error or other.error) for one, other in zip(ours, theirs, strict=True)]
    for tool, runs in (("memsheriff", ours), ("FakeGPU", theirs)):
        print(f"{tool} runs {sum(not run.error for run in runs)} of {len(runs)}.")
        if shared := [run for run, is_shared in zip(runs, both, strict=True) if is_shared]:
            seconds, host = median(run.seconds for run in shared), median(run.host_bytes for run in shared)
            print(
                f"The median of the {len(shared)} that both run is {seconds:.1f} s and {host / 1e9:.2f} GB."
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
