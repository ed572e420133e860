"""Webhook deliveries, until the build that they point to has been read."""

from collections.abc import Collection

import sqlalchemy as sa

from memsheriff.edges import clock
from memsheriff.model.tasks import Delivery
from memsheriff.store.database import Database
from memsheriff.store.tables import events


class Events:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, connection: sa.Connection, arrived: Collection[Delivery]) -> set[Delivery]:
        """Returns those that were not stored before."""
        now = clock.now()
        # In one order, or two processes that are given the same deliveries could wait for each other.
        rows = [vars(event) | {"received_at": now} for event in sorted(arrived, key=lambda e: e.digest)]
        insert = self._database.upsert(events).on_conflict_do_nothing().returning(events.c.digest)
        new = set(connection.execute(insert, rows).scalars())
        return {event for event in arrived if event.digest in new}

    def unhandled(self, project: str) -> dict[int, int]:
        """For each build, the id of its newest event that is still waiting."""
        query = sa.select(events.c.build, sa.func.max(events.c.id).label("id")).group_by(events.c.build)
        waiting = query.where(events.c.project == project, events.c.handled_at.is_(None))
        return {row["build"]: row["id"] for row in self._database.read(waiting)}

    def mark_handled(self, project: str, build: int, up_to: int) -> None:
        waiting = (events.c.project == project, events.c.build == build, events.c.handled_at.is_(None))
        self._database.execute(
            events.update().where(*waiting, events.c.id <= up_to).values(handled_at=clock.now())
        )
