"""Measures a candidate: with the failing settings, and then with their neighbours."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace

from memsheriff.model.fixes import Figures
from memsheriff.patches.candidates import Candidate, Kind, Ladder
from memsheriff.patches.context import PatchContext
from memsheriff.patches.experiment import Experiment, Trial
from memsheriff.patches.measurements import ENOUGH, Baseline, Run
from memsheriff.text.figures import count
from memsheriff.text.inert import quoted
from memsheriff_bisect import Outcome
from memsheriff_probes.facts import same_path
from memsheriff_probes.probes import wording
from memsheriff_probes.series import Series, is_incidental

_MOST_FIGURES = 8


@dataclass(frozen=True)
class Dropped:
    title: str
    why: str  # a sentence


def checked(context: PatchContext, candidate: Candidate) -> Candidate | Dropped:
    """A candidate that no run can judge comes back as it is, unmeasured."""
    experiment = context.experiment
    if not experiment or experiment.why_useless:
        return candidate
    if candidate.kind is Kind.TEST:
        return _checked_setting(context, experiment, candidate)
    if not candidate.changes:
        return candidate
    what = f"with {quoted(candidate.fix.title)}"
    result = _judged(experiment.baseline, candidate, experiment.run(Trial(what, candidate.changes)))
    if isinstance(result, Dropped) or not result.fix.is_measured or candidate.kind is Kind.REVERT:
        return result
    if not (neighbours := experiment.neighbours(candidate.changes, what)):
        return result
    if neighbours.broken:
        return Dropped(candidate.fix.title, f"It breaks a neighbour. {wording.failing(neighbours.broken)}")
    if not neighbours.tested:
        return _adding(result, "No configuration around it could be tested.")
    rest = "" if neighbours.are_all else " Time or runs ran out before the others."
    return _adding(result, f"It breaks none of {count(neighbours.tested, 'configuration')} around it.{rest}")


def _checked_setting(context: PatchContext, experiment: Experiment, edit: Candidate) -> Candidate | Dropped:
    """A probe does not read the test, and is handed the setting. Any other command has to run the test."""
    as_is, (knob,) = experiment.baseline.as_is, edit.fix.knobs
    is_handed = bool(as_is.probe and knob.name in as_is.probe.knobs)
    if not (as_is.fails and (is_handed or (edit.changes and _runs_the_test(context, as_is)))):
        return edit

    def run(candidate: Candidate) -> Run:
        value = candidate.fix.knobs[0].after
        what = f"with {knob.name}={value}"
        return experiment.run(
            Trial(what, knobs={knob.name: value}) if is_handed else Trial(what, candidate.changes)
        )

    if not (ladder := edit.ladder) or not ladder.values:
        return _judged(experiment.baseline, edit, run(edit))

    def at_edge(value: float) -> Run:
        return run(ladder.candidate_at(ladder.without_margin(value)))

    # Most settings have no bearing on a given failure, which the boldest value shows in one run.
    values = ladder.values
    while (first := run(boldest := ladder.candidate_at(values[-1]))).status:
        if len(values) == 1 or experiment.baseline.judge(first) is Outcome.BAD:
            return edit if first.cannot_test else _judged(experiment.baseline, boldest, first)
        values = values[: len(values) // 2]  # it was so bold that something else broke
    value = values[bisect_left(values[:-1], True, key=lambda each: not at_edge(each).fails)]
    found, edge = ladder.candidate_at(value), at_edge(value)
    if edge.cannot_test or (final := run(found)).cannot_test:
        return edit
    result = _judged(experiment.baseline, found, final)
    return result if isinstance(result, Dropped) else _adding(result, _margin(ladder, value, edge))


def _runs_the_test(context: PatchContext, run: Run) -> bool:
    """A job without tests can be told by its error alone."""
    assert context.failure
    return any(
        same_path(failure.test, context.test)
        if failure.test and context.test
        else not run.probe and failure.signature == context.failure.signature
        for failure in run.facts.failures
    )


def _margin(ladder: Ladder, value: float, edge: Run) -> str:
    milder = f"{ladder.without_margin(value):,}"
    if edge.fails:
        return f"There is little margin: it fails with {milder}, and nothing bolder than {value:,} would do."
    return f"It passes with {milder} too, which is the margin."


def _judged(baseline: Baseline, candidate: Candidate, run: Run) -> Candidate | Dropped:
    title = candidate.fix.title
    if run.cannot_test:
        return candidate
    if run.fails:
        how = "still fails" if baseline.judge(run) is Outcome.BAD else "fails in a new way"
        said = run.probe.measurement.reason if run.probe else next((f.text for f in run.facts.failures), None)
        words = f": {quoted(said[:200].removesuffix('.'))}" if said else ""
        return Dropped(title, f"With it, the command {how}{words}.")
    if baseline.as_is.fails:
        sentence = "The command fails as it is, and passes with this."
    elif (outcome := baseline.judge(run)) is Outcome.GOOD:
        sentence = f"It gives back {baseline.share_back(run):.0%} of what the culprit took."
    elif outcome is Outcome.BAD:
        return Dropped(
            title, f"It gives back {baseline.share_back(run):.0%}, where {ENOUGH:.0%} is required."
        )
    else:
        return candidate
    figures = sorted(_figures(baseline, run), key=lambda row: not row.is_size)[:_MOST_FIGURES]
    fix = replace(candidate.fix, is_measured=True, figures=tuple(figures))
    return _adding(replace(candidate, fix=fix), sentence)


def _adding(candidate: Candidate, sentence: str) -> Candidate:
    return replace(candidate, fix=replace(candidate.fix, arithmetic=(*candidate.fix.arithmetic, sentence)))


def _figures(baseline: Baseline, run: Run) -> Iterator[Figures]:
    """The readings that differ among the three runs."""
    runs = (baseline.undone, baseline.as_is, run)
    sources = {Series.of(r): r.source for r in run.facts.readings if not is_incidental(r.metric)}
    for series, source in sources.items():
        before, red, after = ((r.value if (r := series.reading_in(each.facts)) else None) for each in runs)
        if red != after or before not in (None, after):
            yield Figures(
                series.metric, before, red, after, series.is_size, "command" if source == "log" else source
            )
