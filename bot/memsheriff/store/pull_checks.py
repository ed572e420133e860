"""How far each open pull request's readings have been compared, and what was found."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa

from memsheriff.edges import clock
from memsheriff.model.premerge import PullCheck
from memsheriff.store.database import Database, row_of
from memsheriff.store.series_tables import pull_checks


class PullChecks:
    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project

    def of(self, pull: int) -> PullCheck:
        return next(iter(self._find(pull_checks.c.pull == pull)), PullCheck(pull))

    def due(self) -> list[PullCheck]:
        return self._find(pull_checks.c.is_due == sa.true())

    def approximate(self, since: datetime) -> list[PullCheck]:
        """Those whose comment compares a reading with one from before the merge base."""
        recent = self._find(pull_checks.c.at >= since)
        return [check for check in recent if not all(shift.is_exact for shift in check.shifts)]

    def accepted_among(self, pulls: Collection[int]) -> list[PullCheck]:
        return self._find(pull_checks.c.pull.in_(pulls), pull_checks.c.accepted_by.is_not(None))

    def save(self, check: PullCheck) -> PullCheck:
        row = row_of(check, pull_checks, project=self._project, at=clock.now())
        self._database.execute(self._database.putting(pull_checks, row))
        return check

    def _find(self, *conditions: sa.ColumnElement[bool]) -> list[PullCheck]:
        query = pull_checks.select().where(pull_checks.c.project == self._project, *conditions)
        return self._database.load(PullCheck, query.order_by(pull_checks.c.is_asked.desc(), pull_checks.c.at))
