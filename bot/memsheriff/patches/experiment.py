"""Runs changes to one commit, each once and within a budget. `fix` and the service differ only in the rig."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from memsheriff.edges.git.workbench import Changes, Workbench
from memsheriff.patches.measurements import Baseline, Run
from memsheriff_probes.facts import Cause, Failure
from memsheriff_probes.probes import wording
from memsheriff_probes.probes.neighbours import newly_failing
from memsheriff_probes.probes.result import FailingConfiguration, Knobs, Value


@dataclass(frozen=True)
class Trial:
    what: str  # for people: "with 3 of 8 hunks undone"
    changes: Changes = field(default_factory=dict)
    knobs: Mapping[str, Value] = field(default_factory=dict)  # for a probe, over its own
    with_neighbours: bool = False
    is_a_repeat: bool = False

    @property
    def key(self) -> object:
        return (
            frozenset(self.changes.items()),
            frozenset(self.knobs.items()),
            self.with_neighbours,
            self.is_a_repeat,
        )

    @property
    def probe_options(self) -> tuple[str, ...]:
        settings = (f"--set={knob}={value}" for knob, value in self.knobs.items())
        return (*settings, *(["--neighbours"] if self.with_neighbours else []))


class Rig(Protocol):
    """Where trials run."""

    @property
    def most_runs(self) -> int: ...

    @property
    def metric(self) -> str | None:
        """The reading to follow; else the one that moved most."""

    @property
    def tries_neighbours(self) -> bool: ...

    def run(self, bench: Workbench, trial: Trial) -> Run: ...


@dataclass(frozen=True)
class Neighbours:
    tested: int = 0
    broken: FailingConfiguration | None = None
    are_all: bool = False  # or time or runs ran out


AS_IT_IS = Trial("as it is")


class Experiment:
    def __init__(self, rig: Rig, bench: Workbench, failure: Failure | None, undoing: Changes) -> None:
        """`undoing` takes back as much of the culprit as can be."""
        self._rig, self._bench, self._failure, self._undoing = rig, bench, failure, undoing
        self._runs: dict[object, Run] = {}

    @property
    def runs_left(self) -> int:
        return self._rig.most_runs - len(self._runs)

    def run(self, trial: Trial) -> Run:
        """Past the budget, nothing can be tested."""
        if trial.key not in self._runs and self.runs_left > 0:
            self._runs[trial.key] = self._rig.run(self._bench, trial)
        return self._runs.get(trial.key, Run())

    @cached_property
    def baseline(self) -> Baseline:
        as_is = self.run(AS_IT_IS)
        can_undo = self._undoing and not as_is.cannot_test
        undone = self.run(Trial("with the culprit undone", self._undoing)) if can_undo else Run()
        return Baseline.of(as_is, undone, self._rig.metric)

    @cached_property
    def why_useless(self) -> str | None:
        """A command that does not show the trouble says nothing about a cure."""
        as_is = self.baseline.as_is
        if as_is.cannot_test:
            return "the command cannot test the commit"
        if not as_is.fails:
            undone = " and no reading improves with the culprit undone" if self._undoing else ""
            return None if self.baseline.change else f"the command passes as it is{undone}"
        is_short = any(failure.cause.ran_out_of_memory for failure in as_is.facts.failures)
        was_short = self._failure and self._failure.cause is not Cause.TEST_FAILURE
        if as_is.failures and was_short and not is_short:
            return "the command fails as it is, but not for memory"
        is_explained = as_is.probe or self.baseline.change  # or a pass with any patch could be luck
        if not is_explained and not self.run(Trial("as it is, once more", is_a_repeat=True)).status:
            return "the command fails only now and then, and no reading moves"
        return None

    def neighbours(self, changes: Changes, what: str) -> Neighbours | None:
        """None where no probe is to try them."""
        if not (self._rig.tries_neighbours and self.baseline.as_is.probe):
            return None
        after = self.run(Trial(f"{what}, and its neighbours", changes, with_neighbours=True)).probe
        if not (after and (around := after.neighbourhood)):
            return Neighbours()
        # Only what fails now is run without the patch, which takes far fewer starts than all neighbours.
        before, unknown = self._failing({}) or [], 0
        for doubt in newly_failing(before, around):
            if (there := self._failing(doubt.changes)) is None:
                unknown += 1
            elif doubt in newly_failing(there, around):
                return Neighbours(around.tested, doubt)
        return Neighbours(around.tested - unknown, are_all=around.finished and not unknown)

    def _failing(self, knobs: Knobs) -> list[FailingConfiguration] | None:
        """How the commit as it is fails with these knobs, if it does. None if that is not known."""
        run = self.run(Trial(f"as it is, with {wording.settings(knobs)}", knobs=knobs) if knobs else AS_IT_IS)
        if run.cannot_test or not run.probe:
            return None
        return [FailingConfiguration.of(knobs, run.probe.measurement)] if run.fails else []
