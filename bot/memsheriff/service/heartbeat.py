"""Shows that this worker is alive, and queues again what a dead one left. DBOS does neither."""

import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count

from memsheriff.context import Installation
from memsheriff.model.errors import StoreError
from memsheriff.runners import runs
from memsheriff.service import metrics
from memsheriff.service.attempts import back_off, is_a_bug
from memsheriff.service.queue import Entry, Queue, Task
from memsheriff.store.database import Database
from memsheriff.store.locks import RENEWALS_PER_LEASE
from memsheriff.store.task_failures import LASTING, TaskFailures
from memsheriff.store.workers import Workers

log = logging.getLogger(__name__)


class Heartbeat:
    def __init__(self, installation: Installation, queue: Queue) -> None:
        self._installation, self._queue = installation, queue
        self._workers = Workers(installation.database)
        self._stack, self._left = ExitStack(), threading.Event()
        self._unaccounted: dict[str, float] = {}  # since when each task has been ours, yet not running
        self._threads: list[threading.Thread] = []
        self.worker = _name(installation.database, self._stack)

    def start(self) -> None:
        """Before the queue starts, or others would take this worker's first tasks for a dead one's."""
        self._beat()
        self._repeat("heartbeat", self._beat)
        for entry in self._queue.unfinished():
            if entry.worker == self.worker:  # left by the last process of this name
                self._take_over(entry, has_died=True)

    def watch_the_others(self) -> None:
        self._repeat("takeover", self._look_around)

    def leave(self) -> None:
        self._left.set()
        for thread in self._threads:
            thread.join()
        with suppress(StoreError):  # its lease then runs out
            self._workers.leave(self.worker)
        self._stack.close()

    def _beat(self) -> None:
        try:
            self._workers.beat(self.worker)
        except StoreError:
            metrics.DATABASE_UP.set(0)
            raise
        metrics.DATABASE_UP.set(1)

    def _repeat(self, name: str, action: Callable[[], None]) -> None:
        def repeat() -> None:
            while True:
                try:
                    action()
                except Exception as error:
                    log.warning("The %s failed: %s", name, error, exc_info=is_a_bug(error))
                if self._left.wait(self._installation.config.lease_seconds / RENEWALS_PER_LEASE):
                    return

        self._threads.append(threading.Thread(target=repeat, name=name, daemon=True))
        self._threads[-1].start()

    def _look_around(self) -> None:
        if self._installation.stopping.is_set():
            return
        unfinished = self._queue.unfinished()
        abandoned = self._of_the_dead(unfinished) + self._dropped(unfinished)
        self._measure(unfinished)
        if not abandoned:
            return
        # Looked up again under a lock, or each worker would queue them, and take them from the last.
        with self._installation.locks.hold("takeover"):
            for entry in set(abandoned) & set(self._queue.unfinished()):
                self._take_over(entry, has_died=entry.worker != self.worker)

    def _take_over(self, entry: Entry, *, has_died: bool) -> None:
        log.warning("Taking over the task %s from %s", entry.key, entry.worker)
        # It may be what kills its workers, as by taking all memory. If so, it backs off like any other.
        if has_died and back_off(self._installation, Task.of_key(entry.key), None).failures >= LASTING:
            self._queue.drop(entry)
        else:
            self._queue.put_back(entry)
        metrics.TAKEN_OVER.inc()

    def _of_the_dead(self, unfinished: list[Entry]) -> list[Entry]:
        alive = {*self._workers.alive(), self.worker}  # read second: a worker is alive before it has a task
        return [entry for entry in unfinished if entry.worker and entry.worker not in alive]

    def _dropped(self, unfinished: list[Entry]) -> list[Entry]:
        """If the database goes away just as it hands us a task, nothing runs it, and its key stays taken."""
        now, lease = time.monotonic(), self._installation.config.lease_seconds
        idle = [e for e in unfinished if e.worker == self.worker and not self._queue.is_running(e)]
        self._unaccounted = {entry.id: self._unaccounted.get(entry.id, now) for entry in idle}
        return [entry for entry in idle if now - self._unaccounted[entry.id] > lease]

    def _measure(self, unfinished: list[Entry]) -> None:
        contexts = self._installation.contexts
        failing = [s for s in TaskFailures(self._installation.database).failing() if s.project in contexts]
        metrics.WORKERS.set(len(self._workers.alive()))
        metrics.UNFINISHED.set(len(unfinished))
        metrics.OLDEST.set(max((time.time() - entry.queued_at for entry in unfinished), default=0))
        metrics.FAILING.set(len(failing))
        metrics.DENIED.set(sum(failure.is_denied for failure in failing))
        metrics.OPEN.set(sum(len(w.investigations.open_ids(name)) for name, w in contexts.items()))
        metrics.GPU_MINUTES.set(sum(map(runs.minutes_today, contexts.values())))


def _name(database: Database, stack: ExitStack) -> str:
    """No two live workers share one. On SQLite a restart gets the old name, and so its tasks at once."""
    if not database.is_sqlite:
        return f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
    for name in (f"local-{number}" for number in count(1)):
        with suppress(TimeoutError):
            stack.enter_context(database.file_lock(name, wait=False))
            break
    return name
