"""Runs the simulated engine on vLLM's real commits.

Usage: python benchmarks/engine_history.py REPOSITORY PYTHON MODELS regressions [CULPRIT...]
       python benchmarks/engine_history.py REPOSITORY PYTHON MODELS row LAST_COMMIT

`regressions` holds each culprit of engine_regressions.toml against its parent. `row` starts one engine on
30 commits in a row. MODELS has further shapes, each in a folder of its name.
"""

import subprocess
import sys
from pathlib import Path

from engine_starts import Case, checkout, engine, explain, moves, regressions

from memsheriff_probes.comparison import CLEAR_SHARE
from memsheriff_probes.harm import worse_when
from memsheriff_probes.probes.result import Figure, Outcome, ProbeResult, Source

REPOSITORY, PYTHON, MORE_MODELS, WHAT, *COMMITS = sys.argv[1:]
ROW = 30


def start(commit: str, case: Case) -> ProbeResult:
    knobs = case.all_knobs
    with checkout(REPOSITORY, commit) as root, engine(root, PYTHON, case.card, [Path(MORE_MODELS)]) as start:
        return ProbeResult(commit, Source.SIMULATED, case.card, knobs, start(case.shape, knobs))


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


def culprits_and_parents() -> None:
    cases = regressions(COMMITS)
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
    listing = ("log", "--first-parent", "--reverse", f"-{ROW}", "--format=%h %s", *COMMITS)
    log = subprocess.check_output(["git", "-C", REPOSITORY, *listing], text=True)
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


{"regressions": culprits_and_parents, "row": row}[WHAT]()
