"""Which workers are alive, and the values that they share."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

import sqlalchemy as sa

from memsheriff.edges.shared import InMemory, Shared, Snapshot
from memsheriff.store.database import Database
from memsheriff.store.worker_tables import shared_values, workers


class Workers:
    def __init__(self, database: Database) -> None:
        self._database = database

    def beat(self, worker: str) -> None:
        expires = self._database.clock + self._database.lease_seconds
        self._database.at_once(self._database.putting(workers, {"id": worker, "expires": expires}))

    def leave(self, worker: str) -> None:
        gone = (workers.c.id == worker) | (workers.c.expires < self._database.clock)
        self._database.at_once(workers.delete().where(gone))

    def alive(self) -> set[str]:
        is_alive = workers.c.expires > self._database.clock
        return set(self._database.column(sa.select(workers.c.id).where(is_alive)))


def shared(database: Database, name: str) -> Shared:
    return InMemory() if database.is_sqlite else _InDatabase(database, name)


class _InDatabase:
    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name
        self._own = shared_values.c.name == name

    def read(self) -> Snapshot:
        value = sa.select(shared_values.c.value).where(self._own).scalar_subquery()
        with self._database.write(alone=False) as connection:  # for its fence
            values, now = connection.execute(sa.select(value, self._database.clock)).one()
        return Snapshot(values or {}, now)

    @contextmanager
    def edit(self) -> Iterator[Snapshot]:
        insert = self._database.upsert(shared_values).values(name=self._name, value={})
        lock = insert.on_conflict_do_update(index_elements=["name"], set_={"value": shared_values.c.value})
        with self._database.write(alone=False) as connection:
            before, now = connection.execute(
                lock.returning(shared_values.c.value, self._database.clock)
            ).one()
            yield Snapshot(values := deepcopy(before), now)
            if values != before:
                connection.execute(shared_values.update().where(self._own).values(value=values))
