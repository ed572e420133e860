"""Makes a change the new baseline. Like every action it changes stored facts only, with its audit entry."""

from dataclasses import replace
from datetime import UTC, datetime

from memsheriff.commands.actions import Asker, note
from memsheriff.investigation import Refusal
from memsheriff.store.oversight import AuditEntry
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


def _accept(watch: Watch, asker: Asker, baselines: dict[int, int], investigation: int | None) -> AuditEntry:
    if known := watch.oversight.recorded(asker.key):
        return known
    which = f"{len(baselines)} series" if investigation else f"series {next(iter(baselines))}"
    detail = f"The new level of {which} is the baseline."
    entry = AuditEntry(
        watch.pipeline, datetime.now(UTC), asker.name, asker.via, _ACTION, detail, key=asker.key
    )
    entry = replace(entry, investigation=investigation)
    SeriesWriter(watch.database, watch.pipeline).accept(entry, baselines)
    return entry
