"""Named locks that hold across processes: files beside SQLite, and leases in PostgreSQL."""

import logging
import random
import threading
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Protocol
from weakref import WeakValueDictionary

import sqlalchemy as sa

from memsheriff.model.errors import MemsheriffError, StoreError
from memsheriff.store.database import Database
from memsheriff.store.worker_tables import leases

log = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 6
_LONGEST_NAP_SECONDS = 1


class Locks(Protocol):
    def hold(self, name: str) -> AbstractContextManager[object]:
        """Waits for the lock. It is not reentrant."""


def locks_of(database: Database, stopping: threading.Event) -> Locks:
    return _Files(database) if database.is_sqlite else _Leases(database, stopping)


class _Files:
    """SQLite means one host, whose kernel frees the locks of a process that dies."""

    def __init__(self, database: Database) -> None:
        self.hold = database.file_lock


class _Mine(threading.local):
    tokens: tuple[str, ...] = ()


class _Leases:
    """A lease runs out unless its process renews it. One that was paused meanwhile can write no more."""

    def __init__(self, database: Database, stopping: threading.Event) -> None:
        self._database, self._stopping = database, stopping
        self._mine = _Mine()
        self._guard = threading.Lock()
        self._held: set[str] = set()
        self._turns: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        database.fence = self._fence
        threading.Thread(target=self._renew_until_closed, name="leases", daemon=True).start()

    @contextmanager
    def hold(self, name: str) -> Iterator[None]:
        token = uuid.uuid4().hex
        with self._guard:
            turn = self._turns.setdefault(name, threading.Semaphore())
        with turn:  # so that one thread of a process asks the database, and the others sleep
            self._acquire(name, token)
            outer = self._mine.tokens
            try:
                self._mine.tokens = (*outer, token)
                with self._guard:
                    self._held.add(token)
                yield
            finally:
                self._mine.tokens = outer
                with self._guard:
                    self._held.discard(token)
                with suppress(StoreError):  # it then runs out
                    self._database.at_once(leases.delete().where(leases.c.token == token))

    def _acquire(self, name: str, token: str) -> None:
        database, nap = self._database, 0.01
        lease = {"token": token, "expires": database.clock + database.lease_seconds}
        claim = (
            database.upsert(leases)
            .values(name=name, **lease)
            .on_conflict_do_update(
                index_elements=["name"], set_=lease, where=leases.c.expires < database.clock
            )
        )
        while not database.at_once(claim.returning(leases.c.name)):
            if self._stopping.wait(random.uniform(0, nap)):
                raise MemsheriffError(f"stopped while waiting for the lock {name}")
            nap = min(2 * nap, _LONGEST_NAP_SECONDS)

    def _fence(self, connection: sa.Connection) -> None:
        if tokens := self._mine.tokens:
            valid = sa.select(leases.c.token).where(
                leases.c.token.in_(tokens), leases.c.expires > self._database.clock
            )
            if len(connection.execute(valid.with_for_update(read=True, key_share=True)).all()) < len(tokens):
                raise StoreError("this process was silent for longer than lease_seconds, and lost its lock")

    def _renew_until_closed(self) -> None:
        database = self._database
        while not database.closed.wait(database.lease_seconds / RENEWALS_PER_LEASE):
            with self._guard:
                tokens = list(self._held)
            renewal = leases.update().values(expires=database.clock + database.lease_seconds)
            try:
                if tokens:
                    database.at_once(renewal.where(leases.c.token.in_(tokens)))
            except (StoreError, sa.exc.SQLAlchemyError) as error:
                log.warning("The locks were not renewed: %s", error)
