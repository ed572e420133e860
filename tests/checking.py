"""Commits whose script prints what a probe would, so that a check needs no torch."""

import sys

from memsheriff_probes.probes.result import (
    MeasuredTest,
    Measurement,
    Outcome,
    Place,
    ProbeResult,
    Site,
    Source,
)
from memsheriff_probes.probes.transcript import log_lines, result_lines
from probing import GIB

COMMAND = [sys.executable, "-S", "measure.py"]
CRASH = "raise ValueError('no such layer')\n"


def measurement(gib, line=7, outcome=Outcome.PASSED):
    place = Place("net.py", line, "forward", "logits = head(x)", "logits")
    sites = (Site(place, gib * GIB, gib * GIB),)
    return Measurement(outcome, "a reason", peak_bytes=gib * GIB, sites=sites, ran_to_end=True)


def probes(gib, line=7, *, model=None, outcome=Outcome.PASSED, tests=None):
    found = measurement(gib, line, outcome)
    if tests:
        each = tuple(MeasuredTest(name, measurement(size)) for name, size in tests.items())
        found = Measurement(outcome, peak_bytes=gib * GIB, tests=each)
    result = ProbeResult("net.py:step", Source.SIMULATED, "L4", {}, found, model=model)
    return "".join(f"print({line!r})\n" for line in (*log_lines(result), *result_lines(result)))


def commits(origin, *programs):
    return [origin.commit(f"Commit {n}", {"measure.py": program}) for n, program in enumerate(programs)]
