"""How far each open pull request's readings have been compared, and what was found."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime

import sqlalchemy as sa

from memsheriff.store.database import Database, row_of
from memsheriff.store.series_tables import pull_checks


@dataclass(frozen=True)
class Shift:
    """A reading of a pull request that moved beyond noise. Nothing in it is text from that log."""

    series: int
    before: float
    after: float
    is_worse: bool
    base_url: str | None
    base_line: int
    base: str  # the merge base
    gap: int  # how many commits before it `before` was read
    build: int
    url: str | None
    line: int

    @property
    def delta(self) -> float:
        return self.after - self.before

    @property
    def is_exact(self) -> bool:
        return not self.gap


@dataclass(frozen=True)
class PullCheck:
    pull: int
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    is_due: bool = False
    is_asked: bool = False  # by a person, who gets an answer whatever it is
    build: int | None = None
    finished_at: datetime | None = None  # of the build, which ends again after each retry
    read: tuple[str, ...] = ()  # its jobs
    compared: int = 0
    shifts: tuple[Shift, ...] = ()
    has_comment: bool = False
    accepted: tuple[Shift, ...] = ()
    accepted_by: str | None = None


class PullChecks:
    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project

    def of(self, pull: int) -> PullCheck:
        return next(iter(self._find(pull_checks.c.pull == pull)), PullCheck(pull))

    def due(self) -> list[PullCheck]:
        return self._find(pull_checks.c.is_due == sa.true())

    def hedged(self, since: datetime) -> list[PullCheck]:
        """Those whose comment compares a reading with one from before the merge base."""
        told = self._find(pull_checks.c.has_comment == sa.true(), pull_checks.c.at >= since)
        return [check for check in told if not all(shift.is_exact for shift in check.shifts)]

    def accepted_among(self, pulls: Collection[int]) -> list[PullCheck]:
        return self._find(pull_checks.c.pull.in_(pulls), pull_checks.c.accepted_by.is_not(None))

    def save(self, check: PullCheck) -> PullCheck:
        row = row_of(check, pull_checks, project=self._project, at=datetime.now(UTC))
        insert = self._database.upsert(pull_checks).values(row)
        with self._database.write() as connection:
            connection.execute(insert.on_conflict_do_update(index_elements=pull_checks.primary_key, set_=row))
        return check

    def _find(self, *conditions: sa.ColumnElement[bool]) -> list[PullCheck]:
        query = pull_checks.select().where(pull_checks.c.project == self._project, *conditions)
        return self._database.load(PullCheck, query.order_by(pull_checks.c.is_asked.desc(), pull_checks.c.at))
