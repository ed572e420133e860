"""What the benchmarks of the simulated engine share: the models' shapes, their starts, and what moved."""

import json
import subprocess
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from memsheriff_probes.probes.cards import card_named
from memsheriff_probes.probes.changes import compare_sites
from memsheriff_probes.probes.request import Mode, Probe
from memsheriff_probes.probes.result import Figure, Knobs, Measurement, Outcome, ProbeResult
from memsheriff_probes.probes.run import Session
from memsheriff_probes.probes.wording import size, where

MODELS = Path(__file__).parent / "models"


@dataclass(frozen=True)
class Case:
    card: str
    shape: str
    knobs: Knobs = field(default_factory=dict)
    draft: str | None = None
    culprit: str = ""
    source: str = ""
    what: str = ""
    shows: Sequence[str] = ()

    @property
    def all_knobs(self) -> Knobs:
        draft = {"method": "eagle", "model": str(MODELS / f"{self.draft}.json"), "num_speculative_tokens": 2}
        return self.knobs | ({"speculative_config": json.dumps(draft)} if self.draft else {})


def regressions(culprits: Sequence[str]) -> list[Case]:
    """All of them, unless some are named."""
    listed = tomllib.loads(Path(__file__).with_name("engine_regressions.toml").read_text())["case"]
    return [Case(**case) for case in listed if not culprits or case["culprit"] in culprits]


@contextmanager
def checkout(repository: str, commit: str) -> Iterator[Path]:
    """Of the package alone."""
    with tempfile.TemporaryDirectory() as root:
        archive = subprocess.check_output(["git", "-C", repository, "archive", commit, "vllm"])
        subprocess.run(["tar", "x", "-C", root], input=archive, check=True)
        yield Path(root)


class Start(Protocol):
    def __call__(self, shape: str, knobs: Knobs) -> Measurement: ...


def config_of(shape: str, folders: Sequence[Path] = ()) -> dict[str, object]:
    """`shape` is a model's name, such as `Llama-8B`, or `Llama-8B+w8a8` with a quantisation."""
    name, _, quantization = shape.partition("+")
    files = [MODELS / f"{name}.json", *(folder / name / "config.json" for folder in folders)]
    config = json.loads(next(file for file in files if file.exists()).read_text())
    if quantization:
        config["quantization_config"] = json.loads((MODELS / "quantizations.json").read_text())[quantization]
    return config


@contextmanager
def engine(root: Path, python: str, card: str, folders: Sequence[Path] = ()) -> Iterator[Start]:
    with tempfile.TemporaryDirectory() as model:
        probe = Probe("vllm-engine", Mode.SIMULATED, card_named(card), model, root=str(root), python=python)
        with closing(Session(probe)) as session:

            def start(shape: str, knobs: Knobs) -> Measurement:
                Path(model, "config.json").write_text(json.dumps(config_of(shape, folders)))
                return session.measure(knobs, print)

            yield start


def moves(before: ProbeResult, after: ProbeResult) -> Iterator[tuple[Figure, float]]:
    """Each reading that differs, with its earlier value."""
    for figure in after.measurement.figures:
        if (old := before.measurement.value_of(figure.metric)) not in (None, figure.value):
            yield figure, old


def explain(before: ProbeResult, after: ProbeResult) -> None:
    for result in (before, after):
        if (found := result.measurement).outcome is not Outcome.PASSED:
            at = where(found.frames[-1]) if found.frames else ""
            print(f"    {result.probe[:11]}: {found.outcome} {at} {(found.reason or '')[:200]}")
    for figure, old in moves(before, after):
        show = size if figure.is_size else str
        print(f"    {figure.metric}: {show(old)} -> {show(figure.value)}")
    for change in compare_sites(before, after)[:2]:
        print(f"    {where(change.place)}: {change.sentence}")
