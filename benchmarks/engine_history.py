"""Runs the simulated engine on vLLM's real commits.

Usage: python benchmarks/engine_history.py REPOSITORY PYTHON MODELS regressions [CULPRIT...]
       python benchmarks/engine_history.py REPOSITORY PYTHON MODELS row LAST_COMMIT

`regressions` holds each culprit of engine_regressions.toml against its parent. `row` starts one engine on
30 commits in a row. MODELS has further shapes, each in a folder of its name.
"""

import json
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from engine_starts import MODELS, engine, explain, moves

from memsheriff_probes.comparison import CLEAR_SHARE
from memsheriff_probes.harm import worse_when
from memsheriff_probes.probes.result import Figure, Knobs, Outcome, ProbeResult, Source

REPOSITORY, PYTHON, MORE_MODELS, WHAT, *COMMITS = sys.argv[1:]
ROW = 30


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


def git(*arguments: str) -> bytes:
    return subprocess.run(["git", "-C", REPOSITORY, *arguments], capture_output=True, check=True).stdout


def start(commit: str, case: Case) -> ProbeResult:
    knobs = dict(case.knobs)
    if case.draft:
        draft = {"method": "eagle", "model": str(MODELS / f"{case.draft}.json"), "num_speculative_tokens": 2}
        knobs["speculative_config"] = json.dumps(draft)
    with tempfile.TemporaryDirectory() as root:
        subprocess.run(["tar", "x", "-C", root], input=git("archive", commit, "vllm"), check=True)
        with engine(Path(root), PYTHON, case.card, [Path(MORE_MODELS)]) as start_engine:
            return ProbeResult(commit, Source.SIMULATED, case.card, knobs, start_engine(case.shape, knobs))


def is_clearly_worse(figure: Figure, old: float) -> bool:
    return (figure.value - old) * worse_when(figure.metric, figure.is_size) > CLEAR_SHARE * abs(old)


def shows(sign: str, before: ProbeResult, after: ProbeResult) -> bool:
    """`sign` is a reading's name, or words of an error."""
    if before.measurement.outcome is Outcome.CANNOT_TEST:
        return False
    if after.measurement.fails and sign in after.measurement.reason:
        return sign not in (before.measurement.reason or "")
    return any(
        figure.metric == sign and is_clearly_worse(figure, old) for figure, old in moves(before, after)
    )


def regressions() -> None:
    listed = tomllib.loads(Path(__file__).with_name("engine_regressions.toml").read_text())["case"]
    cases = [Case(**case) for case in listed if not COMMITS or case["culprit"] in COMMITS]
    seen = 0
    for case in cases:
        before, after = start(f"{case.culprit}^", case), start(case.culprit, case)
        is_seen = any(shows(sign, before, after) for sign in case.shows)
        seen += is_seen
        print(f"{case.culprit} {'seen' if is_seen else 'missed'}: {case.what} ({case.source})")
        explain(before, after)
    print(f"{seen} of {len(cases)} seen")


def row() -> None:
    case = Case("H100", "Llama-8B", {"max_model_len": 8192, "hf_overrides": '{"num_hidden_layers": 4}'})
    log = git("log", "--first-parent", "--reverse", f"-{ROW}", "--format=%h %s", *COMMITS).decode()
    before, untested = None, 0
    for line in log.splitlines():
        print(line)
        after = start(line.split()[0], case)
        explain(before or after, after)
        if after.measurement.outcome is Outcome.CANNOT_TEST:
            untested += 1
        else:
            before = after
    print(f"{untested} of {ROW} cannot be tested")


{"regressions": regressions, "row": row}[WHAT]()
