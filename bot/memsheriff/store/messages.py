"""A digest of what each of our messages last said."""

from collections.abc import Iterable

import sqlalchemy as sa

from memsheriff.store.database import Database
from memsheriff.store.people_tables import messages


class Messages:
    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project

    def digest(self, key: str) -> str | None:
        query = messages.select().where(messages.c.project == self._project, messages.c.key == key)
        return next((row["digest"] for row in self._database.read(query)), None)

    def keys(self, prefix: str) -> list[str]:
        own = (messages.c.project == self._project, messages.c.key.startswith(prefix, autoescape=True))
        return self._database.column(sa.select(messages.c.key).where(*own))

    def save(self, keys: Iterable[str], digest: str) -> None:
        rows = ({"project": self._project, "key": key, "digest": digest} for key in keys)
        self._database.execute(*(self._database.putting(messages, row) for row in rows))
