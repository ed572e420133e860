"""The early warning's actions. Like the others they change stored facts only, and leave an audit entry."""

from dataclasses import replace

from memsheriff.commands.actions import Asker, entry_of, note
from memsheriff.context import ProjectContext
from memsheriff.model.audit import AuditEntry
from memsheriff.model.reasons import Refusal
from memsheriff.model.series import FindingState
from memsheriff.premerge.check import lock_of
from memsheriff.store.pull_checks import PullChecks
from memsheriff.store.series import SeriesStore
from memsheriff.store.series_writer import SeriesWriter

_ACTION = "accept"


def accept(context: ProjectContext, asker: Asker, investigation: int) -> AuditEntry:
    """Accepts the shift of every series in the investigation, which the reconciler then closes."""
    with context.exclusive(str(investigation)):
        found = context.investigations.get(investigation)
        if not found or found.project != context.pipeline:
            unknown = Refusal("no_investigation", f"There is no investigation {investigation}.")
            return note(context, asker, _ACTION, unknown)
        baselines = {
            finding.series: finding.first_changed
            for finding in SeriesStore(context.database).findings_of(investigation)
            if finding.state is FindingState.STANDING
        }
        if not baselines:
            return note(
                context, asker, _ACTION, Refusal("nothing_to_accept", "No change of a reading stands in it.")
            )
        return _accept(context, asker, baselines, investigation)


def accept_series(context: ProjectContext, asker: Asker, series: int) -> AuditEntry:
    """Accepts all that one series has done up to its newest point."""
    found = SeriesStore(context.database).get(series)
    if not found or found.project != context.pipeline:
        return note(context, asker, _ACTION, Refusal("no_series", f"There is no series {series}."))
    return _accept(context, asker, {series: found.position}, None)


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


def _accept(
    context: ProjectContext, asker: Asker, baselines: dict[int, int], investigation: int | None
) -> AuditEntry:
    if known := context.overrides.recorded(asker.key):
        return known
    which = f"{len(baselines)} series" if investigation else f"series {next(iter(baselines))}"
    detail = f"The new level of {which} is the baseline."
    entry = replace(entry_of(context, asker, _ACTION, detail), investigation=investigation)
    SeriesWriter(context.database, context.pipeline).accept(asker.name, baselines, entry)
    return entry
