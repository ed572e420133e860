"""The tasks whose last attempt failed, and when each is tried again."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from memsheriff.store.database import Database, row_of
from memsheriff.store.fleet_tables import setbacks

LASTING = 3  # failures in a row


@dataclass(frozen=True)
class Setback:
    project: str
    kind: str
    number: int  # of the build for `sync`, of the investigation for `advance`, and otherwise 0
    failures: int  # in a row
    error: str
    is_denied: bool  # a token was turned down, which only a person can cure
    since: datetime
    retry_at: datetime


class Setbacks:
    def __init__(self, database: Database) -> None:
        self._database = database

    def failing(self, project: str | None = None) -> list[Setback]:
        """Those that need a person come first, and then the oldest."""
        return self._find(*([setbacks.c.project == project] if project else []))

    def lasting(self, projects: Collection[str], most: int) -> list[Setback]:
        """Those worth showing to a person, which one passing fault is not."""
        is_lasting = setbacks.c.is_denied | (setbacks.c.failures >= LASTING)
        return self._find(setbacks.c.project.in_(projects), is_lasting)[:most]

    def get(self, project: str, kind: str, number: int) -> Setback | None:
        return next(iter(self._find(*_is(project, kind, number))), None)

    def save(self, setback: Setback) -> None:
        row = row_of(setback, setbacks)
        insert = self._database.upsert(setbacks).values(row)
        self._database.at_once(insert.on_conflict_do_update(index_elements=setbacks.primary_key, set_=row))

    def clear(self, setback: Setback) -> None:
        self._database.at_once(setbacks.delete().where(*_is(setback.project, setback.kind, setback.number)))

    def make_all_due(self, *, but_for: str) -> None:
        self._database.at_once(
            setbacks.update().where(setbacks.c.error != but_for).values(retry_at=datetime.now(UTC))
        )

    def _find(self, *conditions: sa.ColumnElement[bool]) -> list[Setback]:
        query = setbacks.select().where(*conditions).order_by(setbacks.c.is_denied.desc(), setbacks.c.since)
        return self._database.load(Setback, query)


def _is(project: str, kind: str, number: int) -> list[sa.ColumnElement[bool]]:
    return [setbacks.c.project == project, setbacks.c.kind == kind, setbacks.c.number == number]
