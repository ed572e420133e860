"""Who is signed in to the dashboard. Only digests are kept, so a copy of the database signs nobody in."""

import hashlib
from datetime import timedelta

import sqlalchemy as sa

from memsheriff.edges import clock
from memsheriff.store.database import Database
from memsheriff.store.people_tables import sessions

LIFE = timedelta(days=14)


class Sessions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, secret: str) -> None:
        self._database.execute(
            sessions.delete().where(sessions.c.since < clock.now() - LIFE),
            sessions.insert().values(digest=_digest(secret), since=clock.now()),
        )

    def is_live(self, secret: str) -> bool:
        own = (sessions.c.digest == _digest(secret), sessions.c.since >= clock.now() - LIFE)
        return bool(self._database.column(sa.select(sessions.c.digest).where(*own)))

    def end(self, secret: str) -> None:
        self._database.execute(sessions.delete().where(sessions.c.digest == _digest(secret)))


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
