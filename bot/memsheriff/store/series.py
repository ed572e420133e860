"""Series, their points and their findings, as pages read them. Each method is one or two queries.

`store.series_writer` fills them, and `commands.accept` makes a change the new baseline.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

import sqlalchemy as sa

from memsheriff.model.series import FindingState, Shift, StoredFinding, StoredPoint, StoredSeries, Value
from memsheriff.store.database import Database
from memsheriff.store.search import series_with
from memsheriff.store.series_tables import findings, points, series
from memsheriff.store.tables import jobs


class Order(StrEnum):
    HEADROOM = "headroom"  # closest to running out first
    NEWEST = "newest"
    NAME = "name"


@dataclass(frozen=True)
class Filter:
    project: str | None = None
    step: str | None = None
    hardware: str | None = None
    model: str | None = None
    metric: str | None = None
    search: str = ""  # words, each of which is in the job's name, step, test, model, metric or hardware
    has_headroom: bool = False
    with_retired: bool = False

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        exact = {name: getattr(self, name) for name in ("project", *FACETS)}
        return [
            *(series.c[name] == value for name, value in exact.items() if value),
            *series_with(self.search),
            *([series.c.headroom_share.is_not(None)] if self.has_headroom else []),
            *([] if self.with_retired else [series.c.is_current == sa.true(), series.c.is_running]),
        ]


FACETS = ("step", "hardware", "model", "metric")
_ORDERS: dict[Order, tuple[sa.ColumnElement[object], ...]] = {
    Order.HEADROOM: (series.c.headroom_share.nulls_last(),),
    Order.NEWEST: (series.c.at.desc(),),
    Order.NAME: (series.c.name, series.c.test, series.c.metric),
}


class SeriesStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def page(
        self, wanted: Filter, order: Order = Order.HEADROOM, limit: int = 50, offset: int = 0
    ) -> list[StoredSeries]:
        query = series.select().where(*wanted.conditions()).order_by(*_ORDERS[order], series.c.id)
        return self._database.load(StoredSeries, query.limit(limit).offset(offset))

    def count(self, wanted: Filter) -> int:
        query = sa.select(sa.func.count().label("count")).select_from(series).where(*wanted.conditions())
        return int(self._database.read(query)[0]["count"])

    def choices(self, facet: str, project: str | None = None) -> list[str]:
        """The values that a filter on `project` or one of `FACETS` can take."""
        column = series.c[facet]
        query = sa.select(column).where(column.is_not(None), *Filter(project).conditions())
        return self._database.column(query.distinct().order_by(column))

    def get(self, number: int) -> StoredSeries | None:
        return self.by_id([number]).get(number)

    def by_id(self, numbers: Collection[int]) -> dict[int, StoredSeries]:
        found = self._database.load(StoredSeries, series.select().where(series.c.id.in_(numbers)))
        return {one.id: one for one in found}

    def of_families(self, families: Collection[str]) -> list[StoredSeries]:
        return self._database.load(StoredSeries, series.select().where(series.c.family.in_(families)))

    def points(self, number: int, limit: int | None = None, before: int | None = None) -> list[StoredPoint]:
        """The newest `limit` points before that position, oldest first."""
        query = (
            sa.select(points, jobs.c.build, jobs.c.url, jobs.c.finished_at.label("at"))
            .join_from(points, jobs)
            .where(points.c.series == number, *([] if before is None else [points.c.position < before]))
            .order_by(points.c.position.desc(), jobs.c.finished_at.desc())
        )
        return self._database.load(StoredPoint, query.limit(limit))[::-1]

    def values(self, number: int, limit: int) -> list[Value]:
        """The newest points of CI's own jobs, oldest first."""
        query = sa.select(*(points.c[name] for name in Value._fields)).order_by(points.c.position.desc())
        own = query.where(points.c.series == number, ~points.c.is_rerun).limit(limit)
        return [Value(**row) for row in reversed(self._database.read(own))]

    def nearest(self, numbers: Collection[int], position: int) -> dict[int, int]:
        """The position of each series' last point from CI's own jobs, up to this one."""
        query = sa.select(points.c.series, sa.func.max(points.c.position).label("position")).where(
            points.c.series.in_(numbers), points.c.position <= position, ~points.c.is_rerun
        )
        return {
            row["series"]: row["position"] for row in self._database.read(query.group_by(points.c.series))
        }

    def steps(self, project: str) -> list[str]:
        """Those that print readings, closest to running out first."""
        query = sa.select(series.c.step).where(*Filter(project).conditions()).group_by(series.c.step)
        closest = query.order_by(sa.func.min(series.c.headroom_share).nulls_last(), series.c.step)
        return self._database.column(closest)

    def investigations(self, project: str) -> list[int]:
        """Those that hold a finding, oldest first."""
        column = findings.c.investigation
        query = sa.select(column).where(findings.c.project == project, column.is_not(None))
        return self._database.column(query.distinct().order_by(column))

    def shifts_of(self, investigation: int) -> list[Shift]:
        return self._shifts(self.findings_of(investigation))

    def shifts_in_play(self, project: str, since: datetime) -> list[Shift]:
        """Recent findings that lack an investigation, or that could still leave theirs."""
        state, is_new = findings.c.state, findings.c.investigation.is_(None)
        counts = (state == FindingState.STANDING) | (is_new & (state == FindingState.RECOVERED))
        return self._shifts(
            self._findings(findings.c.project == project, findings.c.found_at >= since, counts)
        )

    def _shifts(self, found: list[StoredFinding]) -> list[Shift]:
        by_id = self.by_id({finding.series for finding in found}) if found else {}
        return [Shift(finding, by_id[finding.series]) for finding in found]

    def findings_of_series(self, numbers: Collection[int]) -> list[StoredFinding]:
        return self._findings(findings.c.series.in_(numbers))

    def findings_of(self, investigation: int) -> list[StoredFinding]:
        return self._findings(findings.c.investigation == investigation)

    def standing_in(self, project: str, step: str) -> list[Shift]:
        own = sa.select(series.c.id).where(series.c.project == project, series.c.step == step)
        return self._shifts(
            self._findings(findings.c.series.in_(own), findings.c.state == FindingState.STANDING)
        )

    def standing(self, project: str) -> list[StoredFinding]:
        return self._findings(findings.c.project == project, findings.c.state == FindingState.STANDING)

    def _findings(self, *conditions: sa.ColumnElement[bool]) -> list[StoredFinding]:
        query = findings.select().where(*conditions).order_by(findings.c.first_changed, findings.c.id)
        return self._database.load(StoredFinding, query)
