"""The early warning's actions. Like the others they change stored facts only, and leave an audit entry."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from memsheriff.commands.actions import Asker, entry_of, note
from memsheriff.context import ProjectContext
from memsheriff.model.audit import AuditEntry
from memsheriff.model.lifecycle import Resolution, Resolved
from memsheriff.model.reasons import Refusal, Rule
from memsheriff.model.series import FindingState, Shift
from memsheriff.premerge.check import lock_of
from memsheriff.store.pull_checks import PullChecks
from memsheriff.store.series import SeriesStore
from memsheriff.store.series_writer import SeriesWriter
from memsheriff.text.figures import METRICS, count, level, short_test
from memsheriff.text.inert import quoted

_ACTION = "accept"
_NOTHING = Refusal("nothing_to_accept", "No change of a reading stands in it.")
_CHANGED = Refusal(
    "changed", "Its shifts are no longer those that were shown. Reload the page, and look again."
)
_MOST_NAMED = 3


def accept(
    context: ProjectContext, asker: Asker, investigation: int, shown: Collection[int] | None = None
) -> AuditEntry:
    """Accepts an investigation's shifts. The reconciler closes it once none stands.

    `shown` has the ids of those that the person saw. By default, all that stand.
    """
    with context.exclusive(str(investigation)):
        found = context.investigations.get(investigation)
        if not found or found.project != context.pipeline:
            unknown = Refusal("no_investigation", f"There is no investigation {investigation}.")
            return note(context, asker, _ACTION, unknown)
        if known := context.overrides.recorded(asker.key):
            return known
        if not (shifts := _standing(context, [investigation])):
            return note(context, asker, _ACTION, _NOTHING)
        if not (chosen := _chosen(shifts, shown)):
            return note(context, asker, _ACTION, _CHANGED)
        accepted = [*chosen, *_moved_with(chosen, shifts)]
        left = _without(accepted, shifts)
        rest = f" Still standing: {_named(left)}." if left else ""
        return _accept(context, asker, accepted, f"Accepted {_named(accepted)}.{rest}", investigation)


def accept_series(
    context: ProjectContext, asker: Asker, series: int, shown: Collection[int] | None = None
) -> AuditEntry:
    """Accepts a series' shifts, and what moved with them in the same engine start.

    `shown` has the ids of those that the person saw. By default, all that stand.
    """
    store = SeriesStore(context.database)
    found = store.get(series)
    if not found or found.project != context.pipeline:
        return note(context, asker, _ACTION, Refusal("no_series", f"There is no series {series}."))
    if known := context.overrides.recorded(asker.key):
        return known
    nearby = store.standing_in(found.project, found.step)
    if not (own := [shift for shift in nearby if shift.series.id == series]):
        return note(context, asker, _ACTION, _NOTHING)
    if not (chosen := _chosen(own, shown)):
        return note(context, asker, _ACTION, _CHANGED)
    dependent = _moved_with(chosen, nearby)
    accepted = [*chosen, *dependent]
    homes = {shift.finding.investigation for shift in accepted if shift.finding.investigation}
    left = _without(accepted, [*own, *_standing(context, homes)])

    along = f", with {count(len(dependent), 'reading')} of the same engine start" if dependent else ""
    rest = f"Still standing: {_named(left)}." if left else "Nothing is left standing."
    entry = _accept(context, asker, accepted, f"Accepted {_named(chosen)}{along}. {rest}", None)
    for number in homes - {shift.finding.investigation for shift in left}:
        _close_drift(context, asker, number)
    return entry


def check(context: ProjectContext, asker: Asker, pull: int) -> AuditEntry:
    """Has the next periodic pass compare a pull request with its merge base, and say so whatever it finds."""
    if not context.project.mode.may_propose:
        return note(
            context, asker, "check", Refusal("mode", f"Mode `{context.project.mode}` allows no comments.")
        )
    checks = PullChecks(context.database, context.pipeline)
    with context.exclusive(lock_of(pull)):
        if known := context.overrides.recorded(asker.key):
            return known
        checks.save(replace(checks.of(pull), is_due=True, is_asked=True, read=(), compared=0))
        detail = f"The result for `{context.pipeline}` goes into memsheriff's memory comment on #{pull}."
        context.overrides.record(entry := entry_of(context, asker, "check", detail))
        return entry


def accept_before_merge(context: ProjectContext, asker: Asker, pull: int) -> AuditEntry | None:
    """None if its comment shows no shift. Once it is merged, a larger shift is still investigated."""
    checks = PullChecks(context.database, context.pipeline)
    with context.exclusive(lock_of(pull)):
        if not (found := checks.of(pull)).shifts:
            return None
        if known := context.overrides.recorded(asker.key):
            return known
        checks.save(replace(found, accepted=found.shifts, accepted_by=asker.name, is_due=True))
        detail = f"What #{pull} shifts becomes the baseline when it is merged."
        context.overrides.record(entry := entry_of(context, asker, _ACTION, detail))
        return entry


def _standing(context: ProjectContext, investigations: Collection[int]) -> list[Shift]:
    shifts = (shift for n in investigations for shift in SeriesStore(context.database).shifts_of(n))
    return [shift for shift in shifts if shift.finding.state is FindingState.STANDING]


def _chosen(standing: Sequence[Shift], shown: Collection[int] | None) -> list[Shift]:
    """None at all, if one that was shown no longer stands."""
    chosen = [shift for shift in standing if shown is None or shift.finding.id in shown]
    return chosen if shown is None or len(chosen) == len(set(shown)) else []


def _moved_with(chosen: Sequence[Shift], standing: Sequence[Shift]) -> list[Shift]:
    """The other readings of the same engine starts."""
    own = {shift.series.id for shift in chosen}
    return [shift for shift in standing if shift.series.id not in own and any(map(shift.goes_with, chosen))]


def _without(accepted: Sequence[Shift], standing: Sequence[Shift]) -> list[Shift]:
    gone = {shift.finding.id for shift in accepted}
    return list({shift.finding.id: shift for shift in standing if shift.finding.id not in gone}.values())


def _accept(
    context: ProjectContext, asker: Asker, shifts: Sequence[Shift], detail: str, investigation: int | None
) -> AuditEntry:
    entry = replace(entry_of(context, asker, _ACTION, detail), investigation=investigation)
    SeriesWriter(context.database, context.pipeline).accept(asker.name, [s.finding for s in shifts], entry)
    return entry


def _close_drift(context: ProjectContext, asker: Asker, number: int) -> None:
    """A failure's investigation can hold shifts too, and goes on without them."""
    found = context.investigations.get(number)
    if found and found.triage.is_shift and found.is_open:
        accepted = Resolved(Rule.ACCEPTED__BY_SERIES(by=asker.name), resolution=Resolution.ACCEPTED)
        context.investigations.apply(number, accepted)


def _named(shifts: Sequence[Shift]) -> str:
    """Each change once, by the reading that speaks for it."""
    ranked, leading = sorted(shifts, key=lambda shift: shift.series.precedence), list[Shift]()
    for shift in ranked:
        if not any(map(shift.goes_with, leading)):
            leading.append(shift)
    more = [f"and {len(leading) - _MOST_NAMED} more"] if len(leading) > _MOST_NAMED else []
    return "; ".join([*map(_figures, leading[:_MOST_NAMED]), *more])


def _figures(shift: Shift) -> str:
    series, finding = shift.series, shift.finding
    test = f"{quoted(short_test(series.test))} in " if series.test else ""
    before, after = (level(value, series.is_size) for value in (finding.before, finding.after))
    metric = METRICS.get(series.metric) or quoted(series.metric)
    return f"{metric} from {before} to {after} for {test}{quoted(series.name)}"
