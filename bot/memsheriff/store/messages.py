"""A digest of what each of our messages last said."""

from memsheriff.store.database import Database
from memsheriff.store.people_tables import messages


class Messages:
    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project

    def digest(self, key: str) -> str | None:
        query = messages.select().where(messages.c.project == self._project, messages.c.key == key)
        return next((row["digest"] for row in self._database.read(query)), None)

    def save(self, key: str, digest: str) -> None:
        self._database.execute(
            self._database.putting(messages, {"project": self._project, "key": key, "digest": digest})
        )
