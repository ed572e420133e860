"""The early warning's actions. Like the others they change stored facts only, and leave an audit entry."""

from dataclasses import replace

from memsheriff.commands.actions import Asker, entry_of, note
from memsheriff.drift.pulls import lock_of
from memsheriff.investigation import Refusal
from memsheriff.store.oversight import AuditEntry
from memsheriff.store.pull_checks import PullChecks
from memsheriff.store.series import FindingState, SeriesStore
from memsheriff.store.series_writer import SeriesWriter
from memsheriff.watch import Watch

_ACTION = "accept"


def accept(watch: Watch, asker: Asker, investigation: int) -> AuditEntry:
    """Accepts the move of every series in the investigation, which the reconciler then closes."""
    with watch.exclusive(str(investigation)):
        found = watch.investigations.get(investigation)
        if not found or found.project != watch.pipeline:
            return note(
                watch,
                asker,
                _ACTION,
                Refusal("no_investigation", f"There is no investigation {investigation}."),
            )
        baselines = {
            finding.series: finding.first_changed
            for finding in SeriesStore(watch.database).findings_of(investigation)
            if finding.state is FindingState.STANDING
        }
        if not baselines:
            return note(
                watch, asker, _ACTION, Refusal("nothing_to_accept", "No change of a reading stands in it.")
            )
        return _accept(watch, asker, baselines, investigation)


def accept_series(watch: Watch, asker: Asker, series: int) -> AuditEntry:
    """Accepts all that one series has done up to its newest point."""
    found = SeriesStore(watch.database).get(series)
    if not found or found.project != watch.pipeline:
        return note(watch, asker, _ACTION, Refusal("no_series", f"There is no series {series}."))
    return _accept(watch, asker, {series: found.position}, None)


def check(watch: Watch, asker: Asker, pull: int) -> AuditEntry:
    """Has the next sweep compare a pull request with its merge base, and say so whatever it finds."""
    if not watch.project.mode.may_propose:
        return note(
            watch, asker, "check", Refusal("mode", f"Mode `{watch.project.mode}` allows no comments.")
        )
    checks = PullChecks(watch.database, watch.pipeline)
    with watch.exclusive(lock_of(pull)):
        if known := watch.oversight.recorded(asker.key):
            return known
        checks.save(replace(checks.of(pull), is_due=True, is_asked=True, read=(), compared=0))
        detail = f"The result for `{watch.pipeline}` goes into memsheriff's memory comment on #{pull}."
        watch.oversight.record(entry := entry_of(watch, asker, "check", detail))
        return entry


def accept_before_merge(watch: Watch, asker: Asker, pull: int) -> AuditEntry | None:
    """None if its comment shows no move. Once it is merged, a larger move is still investigated."""
    checks = PullChecks(watch.database, watch.pipeline)
    with watch.exclusive(lock_of(pull)):
        if not (found := checks.of(pull)).shifts:
            return None
        if known := watch.oversight.recorded(asker.key):
            return known
        checks.save(replace(found, accepted=found.shifts, accepted_by=asker.name, is_due=True))
        detail = f"What #{pull} moves becomes the baseline when it is merged."
        watch.oversight.record(entry := entry_of(watch, asker, _ACTION, detail))
        return entry


def _accept(watch: Watch, asker: Asker, baselines: dict[int, int], investigation: int | None) -> AuditEntry:
    if known := watch.oversight.recorded(asker.key):
        return known
    which = f"{len(baselines)} series" if investigation else f"series {next(iter(baselines))}"
    detail = f"The new level of {which} is the baseline."
    entry = replace(entry_of(watch, asker, _ACTION, detail), investigation=investigation)
    SeriesWriter(watch.database, watch.pipeline).accept(asker.name, baselines, entry)
    return entry
