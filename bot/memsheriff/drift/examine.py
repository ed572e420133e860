"""Runs the detector on the series that have new points, and keeps their findings up to date."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields, replace

from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.model.commits import Commit, History
from memsheriff.model.series import FindingState, SeriesKey, StoredFinding, StoredSeries, Value
from memsheriff.store.series import SeriesStore
from memsheriff.store.series_writer import SeriesWriter
from memsheriff_bisect.drift import Finding, Point, Sensitivity, find_changes
from memsheriff_probes.facts import SIZE_METRICS
from memsheriff_probes.harm import is_bytes, worse_when

_BATCH = 200
_WINDOW = 1000  # points, so that a long history does not slow each new reading down
_LOGS_ROUND_TO = 2**30 / 100


def examine(context: ProjectContext, unfinished_steps: Collection[str]) -> None:
    """A step waits until its jobs are read, since half a history can show a change that is none."""
    store, writer = SeriesStore(context.database), SeriesWriter(context.database, context.pipeline)
    while batch := writer.unexamined(context.reader, unfinished_steps, _BATCH):
        history, known = context.mirror.history(), store.findings_of_series([one.id for one in batch])
        found = [
            finding
            for one in batch
            for finding in _findings(context, history, one, [f for f in known if f.series == one.id])
        ]
        writer.examined([one.id for one in batch], found)


def values_of(context: ProjectContext, history: History, series: StoredSeries) -> list[Value]:
    """CI's own. A rerun of ours on changed machines would look like a shift at the commit that we chose."""
    values = SeriesStore(context.database).values(series.id, _WINDOW)
    return [value for value in values if history.position.get(value.commit) == value.position]


def sensitivity_of(context: ProjectContext, series: StoredSeries) -> Sensitivity:
    settings = context.project.drift
    size = settings.min_size_mib * 2**20
    if not is_bytes(series.metric, series.is_size):
        size *= _units_per_byte(context, series)
    is_rounded = series.source == "log" and series.metric in SIZE_METRICS
    return Sensitivity(_LOGS_ROUND_TO if is_rounded else 0, size, settings.min_share, settings.min_history)


def _units_per_byte(context: ProjectContext, series: StoredSeries) -> float:
    """Tokens and blocks are held to the minimum size too, where the log gives the size of their cache."""
    key = SeriesKey(**{field.name: getattr(series, field.name) for field in fields(SeriesKey)})
    caches = SeriesStore(context.database).of_families(
        [replace(key, metric="kv_cache_available", is_size=True).family]
    )
    return next(
        (max(0, series.value) / c.value for c in caches if c.settings == series.settings and c.value > 0), 0
    )


def _findings(
    context: ProjectContext, history: History, series: StoredSeries, known: Sequence[StoredFinding]
) -> Iterator[StoredFinding]:
    """Those that are new or have changed."""
    values, sensitivity = values_of(context, history, series), sensitivity_of(context, series)
    left = [finding for finding in known if finding.state is not FindingState.ACCEPTED]
    for change in find_changes([Point(v.position, v.value) for v in values], sensitivity, series.accepted):
        is_worse = change.delta * worse_when(series.metric, series.is_size) > 0
        if change.is_recovery and not is_worse:
            continue  # it ends a finding, and is none itself
        if any(_covers(finding, change) for finding in known if finding.state is FindingState.ACCEPTED):
            continue  # an older shift still stands, so the baseline has not moved past this one
        old = next((f for f in left if f.is_worse == is_worse and _overlap(f, change)), None)
        new = _stored(context, history, series, change, is_worse, old)
        if old:
            left.remove(old)
        if new != old:
            yield new
    # What began before the points that are left cannot be seen again, and is not wrong for that.
    positions = sorted({value.position for value in values})
    for finding in left if len(positions) >= sensitivity.min_history else ():
        if finding.state is FindingState.STANDING and finding.last_good > positions[1]:
            yield replace(finding, state=FindingState.WITHDRAWN)


def _overlap(finding: StoredFinding, change: Finding) -> bool:
    return max(finding.last_good, change.last_good) < min(finding.first_changed, change.first_changed)


def _covers(finding: StoredFinding, change: Finding) -> bool:
    return _overlap(finding, change) and change.first_changed <= finding.first_changed


def _stored(
    context: ProjectContext,
    history: History,
    series: StoredSeries,
    change: Finding,
    is_worse: bool,
    old: StoredFinding | None,
) -> StoredFinding:
    shas = [history.shas[change.last_good], history.shas[change.first_changed]]
    ends: Sequence[Commit] = (old.good, old.changed) if old else ()
    good, changed = ends if [end.sha for end in ends] == shas else context.mirror.repository.commits(shas)
    return StoredFinding(
        old.id if old else 0,
        context.pipeline,
        series.id,
        change.shape,
        is_worse,
        change.last_good,
        change.first_changed,
        good,
        changed,
        change.before,
        change.after,
        change.noise,
        change.confidence,
        old.found_at if old else clock.now(),
        FindingState.STANDING if change.recovered_at is None else FindingState.RECOVERED,
        old.investigation if old else None,
    )
