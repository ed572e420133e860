"""The runs that memsheriff has asked for, or is about to."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from memsheriff.model.runs import OPEN_STATES, Run, RunState
from memsheriff.store.database import Database, row_of
from memsheriff.store.tables import runs


class Runs:
    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project

    def intend(self, run: Run) -> bool:
        """False if another investigation has already claimed the same target."""
        insert = self._database.upsert(runs).values(row_of(run, runs, project=self._project))
        with self._database.write() as connection:
            return connection.scalar(insert.on_conflict_do_nothing().returning(runs.c.id)) is not None

    def withdraw(self, run: Run) -> None:
        self._database.execute(runs.delete().where(runs.c.target == run.target))

    def save(self, run: Run) -> None:
        self._database.execute(runs.update().where(runs.c.target == run.target).values(row_of(run, runs)))

    def open(self) -> list[Run]:
        return self._find(runs.c.state.in_(OPEN_STATES))

    def timed_out(self) -> list[Run]:
        """Those in CI's own builds."""
        return self._find(
            runs.c.state == RunState.TIMED_OUT, runs.c.like_build.is_(None), runs.c.probe.is_(None)
        )

    def minutes_since(self, since: datetime) -> float:
        own = (runs.c.project == self._project, runs.c.requested_at >= since)
        return float(self._database.column(sa.select(sa.func.sum(runs.c.minutes)).where(*own))[0] or 0)

    def of(self, investigation: int) -> list[Run]:
        return self._find(runs.c.investigation == investigation)

    def in_build(self, number: int) -> list[Run]:
        return self._find(*in_build(self._project, number))

    def of_steps(self, steps: Sequence[str]) -> list[Run]:
        return self._find(runs.c.step.in_(steps))

    def _find(self, *conditions: sa.ColumnElement[bool]) -> list[Run]:
        query = runs.select().where(runs.c.project == self._project, *conditions)
        return self._database.load(Run, query.order_by(runs.c.id))


def in_build(project: str, number: int) -> list[sa.ColumnElement[bool]]:
    """A probe's build is in another pipeline, which has numbers of its own."""
    return [runs.c.project == project, runs.c.build == number, runs.c.probe.is_(None)]
