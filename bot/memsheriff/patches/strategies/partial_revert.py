"""Undoes only those of the culprit's hunks that take the memory."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

from memsheriff.model.errors import BadInputError
from memsheriff.model.fixes import Fix, Fixes, Strategy
from memsheriff.model.local_runs import CANNOT_TEST
from memsheriff.patches.context import PatchContext
from memsheriff.patches.hunks import Hunks, reversal
from memsheriff.patches.subsets import MOST_MEASUREMENTS, Answer, Measure, Subset, next_measurement
from memsheriff.text.figures import amount, count
from memsheriff.text.inert import quoted, revert_title
from memsheriff_bisect import Outcome
from memsheriff_probes.comparison import Change, compare
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.series import Series, clearest

_ROOM = re.compile("available|free|headroom|kv_cache_tokens|_blocks")  # of all else, less is better
_ENOUGH = 0.9  # of what undoing every hunk gives back


@dataclass(frozen=True)
class Run:
    """Of a probe or a test, on a scratch commit."""

    status: int
    facts: LogFacts

    @property
    def cannot_test(self) -> bool:
        return self.status == CANNOT_TEST

    @property
    def failures(self) -> frozenset[str]:
        return frozenset(failure.signature for failure in self.facts.failures)


@dataclass(frozen=True)
class Baseline:
    """Judges a run by the two ends: the commit as it is, and with every hunk undone."""

    as_is: Run
    undone: Run
    change: Change | None  # from `undone` to `as_is`

    @classmethod
    def of(cls, as_is: Run, undone: Run, metric: str | None = None) -> Self:
        if undone.status:  # the readings of a run that broke are no goal
            return cls(as_is, undone, None)
        matched = [change for pair in compare(undone.facts, as_is.facts).pairs for change in pair.matched]
        if metric and all(change.metric != metric for change in matched) and not as_is.status:
            known = ", ".join(sorted({change.metric for change in matched})) or "none"
            raise BadInputError(
                f"the metric {metric} is not in the command's output at both ends; those that are: {known}"
            )
        losses = [change for change in matched if change.is_clear and _is_a_loss(change)]
        if metric:
            asked = (change for change in losses if change.metric == metric)
            return cls(as_is, undone, max(asked, key=lambda change: change.share, default=None))
        # A setting can come back without the memory, so a size is the better witness.
        return cls(as_is, undone, clearest(c for c in losses if c.after.is_size) or clearest(losses))

    def value(self, run: Run) -> float | None:
        reading = self.change and Series.of_change(self.change).reading_in(run.facts)
        return reading.value if reading else None

    def judge(self, run: Run) -> Outcome:
        """A run that breaks in a new way proves nothing, however little memory it had taken by then."""
        if run.cannot_test:
            return Outcome.CANNOT_TEST
        if run.status:
            is_same = run.status == self.as_is.status and run.failures <= self.as_is.failures
            is_named = bool(run.failures or not self.as_is.failures)
            return Outcome.BAD if is_same and is_named else Outcome.CANNOT_TEST
        if not self.change:
            return Outcome.GOOD if self.as_is.status else Outcome.BAD
        if (value := self.value(run)) is None:
            return Outcome.CANNOT_TEST
        return (
            Outcome.GOOD if (self.change.after.value - value) / self.change.delta >= _ENOUGH else Outcome.BAD
        )


def _is_a_loss(change: Change) -> bool:
    return change.delta < 0 if _ROOM.search(change.metric) else change.delta > 0


@dataclass(frozen=True)
class Measured:
    baseline: Baseline
    runs: Mapping[Subset, Run]  # by the keys of the hunks that were undone
    most: int = MOST_MEASUREMENTS


def next_subset(hunks: Hunks, measured: Measured) -> Measure | Answer:
    results = {subset: measured.baseline.judge(run) for subset, run in measured.runs.items()}
    return next_measurement({hunk.key: hunk.weight for hunk in hunks.reversible}, results, measured.most)


def measure(hunks: Hunks, run: Callable[[Subset], Run], most: int, metric: str | None = None) -> Measured:
    """Runs the two ends, and then each subset that the search asks for."""
    everything = frozenset(hunk.key for hunk in hunks.reversible)
    as_is, runs = run(frozenset()), {everything: run(everything)}
    measured = Measured(Baseline.of(as_is, runs[everything], metric), runs, most)
    while isinstance(wanted := next_subset(hunks, measured), Measure):
        runs[wanted.subset] = run(wanted.subset)
    return measured


def partial_revert(context: PatchContext, measured: Measured | None) -> Fixes:
    hunks, culprit = context.hunks, context.culprit
    total = len(hunks.reversible) + len(hunks.overtaken)
    if not culprit or (total < 2 and not measured):
        return Fixes(())
    if not hunks.reversible:
        return _nothing("later commits changed every hunk of the culprit")
    if not measured:
        return _nothing("it needs measurements. Give a command that shows the memory after `--`")
    answer = next_subset(hunks, measured)
    if isinstance(answer, Measure):
        return _nothing("its search has not ended")
    if not answer.subset:
        return _nothing(_why_none(measured, hunks))
    if len(answer.subset) == total:
        return _nothing(
            "every hunk of the culprit is needed"
            if answer.is_minimal
            else "no smaller set of hunks was seen to work"
        )
    changes = reversal(context.bench, hunks, answer.subset)
    places = ", ".join(quoted(hunk.key) for hunk in hunks.reversible if hunk.key in answer.subset)
    proposal = Fix(
        Strategy.PARTIAL_REVERT,
        f"Partly r{revert_title(culprit)[1:]}",
        f"Undoing {len(answer.subset)} of the {total} hunks of {quoted(culprit.sha[:10])} gives the memory "
        f"back, and keeps the rest of it. In that commit: {places}.",
        _arithmetic(measured, answer, answer.subset),
        context.bench.patch(changes),
        tuple(changes),
    )
    return Fixes((proposal,))


def _nothing(why: str) -> Fixes:
    return Fixes((), (f"No partial revert: {why}.",))


def _why_none(measured: Measured, hunks: Hunks) -> str:
    baseline = measured.baseline
    undone = "every hunk that later commits left alone" if hunks.overtaken else "every hunk"
    if baseline.judge(baseline.undone) is Outcome.CANNOT_TEST:
        return f"the command cannot test the commit with {undone} undone, and no fewer were seen to work"
    if baseline.as_is.status:
        return f"the command still fails with {undone} undone"
    return f"the command passes as it is, and no reading improves with {undone} undone"


def _arithmetic(measured: Measured, answer: Answer, subset: Subset) -> tuple[str, ...]:
    baseline, sentences = measured.baseline, []
    if (change := baseline.change) and (value := baseline.value(measured.runs[subset])) is not None:
        now, undone, ours = (
            amount(v, change.after.is_size) for v in (change.after.value, change.before.value, value)
        )
        share = (change.after.value - value) / change.delta
        sentences += [
            f"{quoted(change.metric)} is {now} as it is, {undone} with every hunk undone, and "
            f"{ours} with these.",
            f"That gives back {share:.0%}, where {_ENOUGH:.0%} is required.",
        ]
    if baseline.as_is.status:
        sentences.append("The command fails as it is, and passes with these hunks undone.")
    least = (
        "None of them can be left out."
        if answer.is_minimal
        else "Fewer may do: not every smaller set could be tested."
    )
    return (*sentences, f"It took {count(len(measured.runs) + 1, 'run')}. {least}")
