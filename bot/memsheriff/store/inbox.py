"""The comments of one repository that may hold a command, until each has been answered."""

from datetime import datetime

import sqlalchemy as sa

from memsheriff.edges import clock
from memsheriff.store.database import Database
from memsheriff.store.people_tables import inbox, inbox_cursors


class Inbox:
    def __init__(self, database: Database, repository: str) -> None:
        self._database, self._repository = database, repository.lower()

    def add(self, connection: sa.Connection, comment: int) -> bool:
        """False for a comment that a delivery or the poll has already brought."""
        row = {"repository": self._repository, "comment": comment, "is_handled": False}
        insert = self._database.upsert(inbox).values(row).on_conflict_do_nothing()
        return connection.execute(insert.returning(inbox.c.comment)).first() is not None

    def unhandled(self) -> list[int]:
        """In the order in which they were written."""
        query = inbox.select().where(inbox.c.repository == self._repository, ~inbox.c.is_handled)
        return [row["comment"] for row in self._database.read(query.order_by(inbox.c.comment))]

    def mark_handled(self, comment: int) -> None:
        own = (inbox.c.repository == self._repository, inbox.c.comment == comment)
        self._database.execute(inbox.update().where(*own).values(is_handled=True))

    def cursor(self) -> tuple[datetime, datetime]:
        """When polling began, which is now if it has not, and how far it has got."""
        query = inbox_cursors.select().where(inbox_cursors.c.repository == self._repository)
        if rows := self._database.read(query):
            return rows[0]["began_at"], rows[0]["polled_to"]
        now = clock.now().replace(microsecond=0)  # as GitHub's times are
        row = {"repository": self._repository, "began_at": now, "polled_to": now}
        self._database.execute(self._database.upsert(inbox_cursors).values(row).on_conflict_do_nothing())
        return now, now

    def add_polled(self, comments: list[int], polled_to: datetime) -> None:
        own = inbox_cursors.c.repository == self._repository
        with self._database.write() as connection:
            for comment in comments:
                self.add(connection, comment)
            connection.execute(inbox_cursors.update().where(own).values(polled_to=polled_to))
