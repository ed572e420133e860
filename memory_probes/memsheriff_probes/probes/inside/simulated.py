"""The `simulated` source: a function or a program runs at full size on the simulated card."""

import contextlib
import gc
import importlib
import os
import pickle
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from memsheriff_probes.probes.cards import DEFAULT_CARD
from memsheriff_probes.probes.inside.each_test import EachTest
from memsheriff_probes.probes.inside.forks import in_fork
from memsheriff_probes.probes.inside.imports import Imports
from memsheriff_probes.probes.inside.simulation.assertions import excuse_assertions
from memsheriff_probes.probes.inside.simulation.checkpoints import Checkpoints
from memsheriff_probes.probes.inside.simulation.for_programs import card_for_programs
from memsheriff_probes.probes.inside.simulation.verdict import Verdicts
from memsheriff_probes.probes.inside.workload import run, workload_of
from memsheriff_probes.probes.request import Probe, Reply
from memsheriff_probes.probes.result import Knobs, Measurement, Outcome

_OVERDRAFT = 256  # times the card's memory, so that a loop that allocates without end still ends


class SimulatedProbe:
    def __init__(self, probe: Probe) -> None:
        self._probe, self._workload, imports = probe, workload_of(probe), Imports()
        self._card = card_for_programs(probe.card or DEFAULT_CARD, self._workload.project, imports)
        self._checkpoints = Checkpoints(imports, self._card.approximate)
        self._verdicts = Verdicts(self._card, self._workload.project)
        self._tests = EachTest(self._verdicts, self._verdicts.explain)
        self._tests.join_any_session(imports)
        excuse_assertions(imports, self._verdicts.excuses_an_assertion)
        self._history = probe.history
        self._imported: list[str] = []
        if probe.history:
            self._card.memory.record()
        loaded = run(self._workload.load, self._verdicts.explain, None)
        self._broken = None if loaded.outcome is Outcome.PASSED else self._verdicts.of_run(loaded)

    def answer(self, knobs: Knobs) -> Reply:
        if self._broken:
            return Reply(measurement=self._broken)
        reply = self._in_fork(knobs, 1)
        found = reply.measurement
        # The refusal was real, so that code that catches it behaves as on a card. Now see what it needed.
        if found and found.oom and (whole := self._in_fork(knobs, _OVERDRAFT).measurement):
            reply = replace(reply, measurement=_with_whole_need(found, whole))
        self._history = None  # later calls are those of a sweep
        return reply

    def _in_fork(self, knobs: Knobs, overdraft: int) -> Reply:
        # Libraries that a function imports itself are loaded here once, and not in every fork.
        # A program may set something up before its imports.
        while self._imported and not self._probe.program:
            with contextlib.suppress(Exception):
                importlib.import_module(self._imported.pop())
        gc.collect()  # when cycles are freed must not depend on what ran before
        gc.freeze()
        with tempfile.TemporaryFile("w+") as imported:
            reply = in_fork(partial(self._measure, knobs, overdraft, imported))
            imported.seek(0)
            self._imported = imported.read().split()[::-1]
        return reply

    def _measure(self, knobs: Knobs, overdraft: int, imported: IO[str]) -> Reply:
        memory = self._card.memory
        memory.begin_run(overdraft)
        self._checkpoints.begin_run()
        if overdraft > 1:
            for stream in (1, 2):  # it has all been printed once
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        known = set(sys.modules)
        ending = run(partial(self._workload.call, knobs), self._verdicts.explain, self._probe.steps)
        self._checkpoints.remove()
        found = self._verdicts.of_run(self._tests.add_to(ending))
        for name, module in list(sys.modules.items()):
            if name not in known and "-packages/" in str(getattr(module, "__dict__", {}).get("__file__")):
                print(name, file=imported, flush=True)
        if self._history and memory.history and (overdraft == 1 or found.ran_to_end):
            Path(self._history).write_bytes(pickle.dumps(memory.history.snapshot(), 4))
        return Reply(knobs=self._workload.defaults, measurement=found)


def _with_whole_need(refused: Measurement, whole: Measurement) -> Measurement:
    """The outcome of a run that was refused memory, with the figures of one that got all it asked for."""
    wholes = {test.name: test.measurement for test in whole.tests}
    tests = tuple(
        replace(test, measurement=_with_whole_need(test.measurement, wholes[test.name]))
        if test.measurement.oom and test.name in wholes
        else test
        for test in refused.tests
    )
    if not whole.ran_to_end:
        return replace(refused, tests=tests)
    fit = whole.fit if whole.fit and whole.fit.headroom < 0 else refused.fit
    return replace(
        whole,
        outcome=refused.outcome,
        reason=refused.reason,
        frames=refused.frames,
        oom=refused.oom,
        fit=fit,
        figures=tuple(figure for figure in whole.figures if figure.metric != "headroom"),
        tests=tests,
    )
