"""Undoes only those of the culprit's hunks that take the memory, and of those only the lines that do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from memsheriff.edges.git.workbench import Changes, Workbench
from memsheriff.model.fixes import Fix
from memsheriff.patches.candidates import Candidate, Kind, Suggested, nothing
from memsheriff.patches.context import PatchContext
from memsheriff.patches.experiment import Experiment, Trial
from memsheriff.patches.hunks import CulpritHunk, keeps_blocks, reversal, single_lines
from memsheriff.patches.measurements import Baseline
from memsheriff.patches.source.sound import is_sound, loses_a_name
from memsheriff.patches.subsets import Measure, Subset, next_measurement
from memsheriff.patches.truth import what_stays
from memsheriff.text.inert import quoted, revert_title
from memsheriff_bisect import Outcome
from memsheriff_bisect.suspects.files import is_shipped
from memsheriff_probes.probes.changes import compare_sites

_TOO_MUCH_BACK = 1.1  # of what the culprit took. Such lines fall back on some other value, and restore none
_MOST_LINES = 40  # that are tried one by one. Most single lines of a longer hunk cannot go alone
_KEPT_FOR_OTHERS = 4  # one part in so many of the runs that are left
_AT_A_SITE, _FEEDS_THE_ERROR, _BESIDE_A_SITE = 100, 10, 4  # how much likelier such a hunk is the cause
_WHY_NONE = {
    Outcome.BAD: "the command still fails, or lacks the memory, with every hunk of the product undone",
    Outcome.CANNOT_TEST: "it was not tested with every hunk of the product undone, and no fewer did",
}


def partial_revert(context: PatchContext) -> Suggested:
    hunks, culprit, experiment = context.hunks, context.culprit, context.experiment
    if not culprit or (experiment and experiment.why_useless):
        return Suggested()
    if not hunks.reversible:
        return _nothing("later commits changed every hunk of the culprit") if hunks.overtaken else Suggested()
    if not experiment:
        is_divisible = len(hunks.reversible) + len(hunks.overtaken) > 1
        needs = "it needs measurements. Give a command that shows the memory after `--`"
        return _nothing(needs) if is_divisible else Suggested()
    search = _Search(context, experiment)
    # Undoing a test makes any command pass, and gives nobody any memory back.
    shipped = [hunk for hunk in _weighed(context, experiment.baseline) if is_shipped(hunk.path)]
    if not shipped:
        return _nothing("the culprit changed nothing that reaches users")
    needed = search.fewest(shipped, search.outcome)
    # Not from the start: most halves of a large commit lose a name, and their runs still tell where to look.
    if not _Undoing(context.bench, needed, len(shipped)).keeps_names:
        needed = search.fewest(shipped, search.outcome_with_all_names)
    if not needed:
        return _nothing(_WHY_NONE[search.of_all])
    lines = [line for hunk in needed for line in single_lines(hunk)]
    if len(needed) < len(lines) <= _MOST_LINES:
        fewer = search.fewest(lines, search.outcome_of_lines)
        needed = fewer if 0 < len(fewer) < len(lines) else needed
    changes = reversal(context.bench, needed)
    if hunks.are_all and changes == reversal(context.bench, shipped):
        unproved = "no smaller part of the culprit was seen to work"
        return _nothing("all of its change to the product is needed" if search.is_minimal else unproved)
    places = ", ".join(quoted(hunk.key) for hunk in needed)
    fix = Fix(
        "partial_revert",
        f"Partly r{revert_title(culprit)[1:]}",
        f"Undoing a part of {quoted(culprit.sha[:10])} gives the memory back. In that commit: {places}. "
        f"{what_stays(context, changes)}",
        ("No part of it can be left out." if search.is_minimal else "Less may do: not all could be tested.",),
        context.bench.patch(changes),
        tuple(changes),
    )
    return Suggested([Candidate(fix, Kind.PRODUCT, changes)])


@dataclass(frozen=True)
class _Undoing:
    """Of some of the parts that a search chooses among."""

    bench: Workbench
    parts: Sequence[CulpritHunk]
    total: int

    @cached_property
    def changes(self) -> Changes:
        return reversal(self.bench, self.parts)

    @property
    def trial(self) -> Trial:
        return Trial(f"with {len(self.parts)} of {self.total} parts of the culprit undone", self.changes)

    @property
    def parses(self) -> bool:
        return all(is_sound(self.bench, path, text) for path, text in self._texts())

    @property
    def keeps_names(self) -> bool:
        return not any(loses_a_name(self.bench, path, text) for path, text in self._texts())

    def _texts(self) -> list[tuple[str, str]]:
        return [(path, self.bench.text_of(new) or "") for path, new in self.changes.items()]


class _Search:
    def __init__(self, context: PatchContext, experiment: Experiment) -> None:
        self._bench, self._experiment = context.bench, experiment
        self._spared = experiment.runs_left // _KEPT_FOR_OTHERS
        self.is_minimal = False  # the last answer
        self.of_all = Outcome.CANNOT_TEST  # with all of the last search's parts undone

    def fewest(
        self, hunks: Sequence[CulpritHunk], outcome: Callable[[_Undoing], Outcome]
    ) -> list[CulpritHunk]:
        results: dict[Subset, Outcome] = {}
        weights = {hunk.key: hunk.weight for hunk in hunks}
        while True:
            # The first subset is all of them, without which there is no answer.
            most = len(results) + (not results or self._experiment.runs_left > self._spared)
            step = next_measurement(weights, results, most)
            subset = [hunk for hunk in hunks if hunk.key in (step.subset or ())]
            if not isinstance(step, Measure):
                self.is_minimal, self.of_all = step.is_minimal, results[frozenset(weights)]
                return subset
            results[step.subset] = outcome(_Undoing(self._bench, subset, len(hunks)))

    def outcome(self, undoing: _Undoing) -> Outcome:
        if not undoing.parses:
            return Outcome.CANNOT_TEST
        return self._experiment.baseline.judge(self._experiment.run(undoing.trial))

    def outcome_with_all_names(self, undoing: _Undoing) -> Outcome:
        return self.outcome(undoing) if undoing.keeps_names else Outcome.CANNOT_TEST

    def outcome_of_lines(self, undoing: _Undoing) -> Outcome:
        """Single lines easily give code that nobody wrote, and that does what neither commit did."""
        if len(undoing.parts) == undoing.total:
            return self.outcome(undoing)
        if not keeps_blocks(self._bench, undoing.parts):
            return Outcome.CANNOT_TEST
        if (outcome := self.outcome_with_all_names(undoing)) is not Outcome.GOOD:
            return outcome
        share = self._experiment.baseline.share_back(self._experiment.run(undoing.trial))
        return Outcome.CANNOT_TEST if share and share > _TOO_MUCH_BACK else outcome


def _weighed(context: PatchContext, baseline: Baseline) -> list[CulpritHunk]:
    """The hunks at the sites that grew with the culprit are tried first."""
    before, after = baseline.undone.probe, baseline.as_is.probe
    grown = (
        [change.place for change in compare_sites(before, after) if change.delta > 0]
        if before and after
        else []
    )

    def factor(hunk: CulpritHunk) -> int:
        if any(hunk.has_line(place.file, place.line) for place in grown):
            return _AT_A_SITE
        if any(hunk.has_line(step.path, line) for step in context.feeds.steps for line in step.lines):
            return _FEEDS_THE_ERROR
        return _BESIDE_A_SITE if any(place.file == hunk.path for place in grown) else 1

    return [replace(hunk, weight=hunk.weight * factor(hunk)) for hunk in context.hunks.reversible]


def _nothing(why: str) -> Suggested:
    return nothing(f"No partial revert: {why}.")
