"""What people told memsheriff: the pause switch, their overrides, and the audit log of both."""

from collections.abc import Iterable
from datetime import datetime

import sqlalchemy as sa

from memsheriff.model.audit import AuditEntry, Pause
from memsheriff.model.investigation import Investigation
from memsheriff.model.lifecycle import Event
from memsheriff.store.database import Database, row_of
from memsheriff.store.investigations import update_investigation
from memsheriff.store.people_tables import audit, blames, overrides, pauses
from memsheriff.store.tables import investigations


class Overrides:
    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project

    def pause(self) -> Pause | None:
        """While there is one, nothing is written outside but answers to commands."""
        found = self._database.load(Pause, pauses.select().where(pauses.c.project == self._project))
        return next(iter(found), None)

    def switch(self, entry: AuditEntry, *, paused: bool) -> None:
        with self._database.write() as connection:
            connection.execute(audit.insert().values(row_of(entry, audit)))
            connection.execute(pauses.delete().where(pauses.c.project == self._project))
            if paused:
                connection.execute(pauses.insert().values(project=self._project, by=entry.by, since=entry.at))

    def save(
        self,
        entry: AuditEntry | None,
        investigation: Investigation,
        events: Iterable[Event],
        culprits: list[str],
    ) -> None:
        """One transaction, so that an action and its record stand or fall together.

        There is no entry when it is the facts that overtake a person's word, as when a named fix fails.
        """
        followed = (blames.c.project == self._project, blames.c.culprit.in_(culprits))
        own = investigations.c.id == investigation.id
        row = row_of(investigation, overrides, investigation=investigation.id)
        with self._database.write() as connection:
            if entry:
                connection.execute(audit.insert().values(row_of(entry, audit)))
            connection.execute(self._database.putting(overrides, row))
            update_investigation(connection, investigation, events)
            connection.execute(investigations.update().where(own).values(dry_run=False))
            connection.execute(blames.update().where(*followed).values(is_done=False))

    def record(self, entry: AuditEntry) -> None:
        self._database.execute(audit.insert().values(row_of(entry, audit)))

    def recorded(self, key: str | None) -> AuditEntry | None:
        return next(iter(self._entries(audit.c.key == key)), None) if key else None

    def trail(self, investigation: int | None = None, limit: int = 100) -> list[AuditEntry]:
        """Newest first."""
        conditions = [] if investigation is None else [audit.c.investigation == investigation]
        return self._entries(*conditions, limit=limit)

    def asked_by(self, by: str, since: datetime) -> list[AuditEntry]:
        return self._entries(audit.c.by == by, audit.c.at >= since)

    def _entries(self, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[AuditEntry]:
        query = audit.select().where(audit.c.project == self._project, *conditions)
        return self._database.load(AuditEntry, query.order_by(audit.c.id.desc()).limit(limit))
