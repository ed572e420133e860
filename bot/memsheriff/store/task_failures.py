"""The tasks whose last attempt failed, and when each is tried again."""

from collections.abc import Collection

import sqlalchemy as sa

from memsheriff.edges import clock
from memsheriff.model.tasks import TaskFailure
from memsheriff.store.database import Database, row_of
from memsheriff.store.worker_tables import task_failures

LASTING = 3  # failures in a row


class TaskFailures:
    def __init__(self, database: Database) -> None:
        self._database = database

    def failing(self, project: str | None = None) -> list[TaskFailure]:
        """Those that need a person come first, and then the oldest."""
        return self._find(*([task_failures.c.project == project] if project else []))

    def lasting(self, projects: Collection[str], most: int) -> list[TaskFailure]:
        """Those worth showing to a person, which one passing fault is not."""
        is_lasting = task_failures.c.is_denied | (task_failures.c.failures >= LASTING)
        return self._find(task_failures.c.project.in_(projects), is_lasting)[:most]

    def get(self, project: str, kind: str, number: int) -> TaskFailure | None:
        return next(iter(self._find(*_is(project, kind, number))), None)

    def save(self, failure: TaskFailure) -> None:
        self._database.at_once(self._database.putting(task_failures, row_of(failure, task_failures)))

    def clear(self, failure: TaskFailure) -> None:
        self._database.at_once(
            task_failures.delete().where(*_is(failure.project, failure.kind, failure.number))
        )

    def make_all_due(self) -> None:
        """A new token or setting arrives with a new process, but so does the end of a task that kills it."""
        self._database.at_once(
            task_failures.update().where(~task_failures.c.killed_its_worker).values(retry_at=clock.now())
        )

    def _find(self, *conditions: sa.ColumnElement[bool]) -> list[TaskFailure]:
        order = (task_failures.c.is_denied.desc(), task_failures.c.since)
        return self._database.load(TaskFailure, task_failures.select().where(*conditions).order_by(*order))


def _is(project: str, kind: str, number: int) -> list[sa.ColumnElement[bool]]:
    own = task_failures.c
    return [own.project == project, own.kind == kind, own.number == number]
