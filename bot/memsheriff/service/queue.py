"""The work queue, and the only module that knows DBOS.

Tasks are short and have no DBOS steps, so that one in flight finishes on newer code. They carry
ids only, and run at least once: the reconciler makes repeats harmless.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

from memsheriff.store.database import Database, failure_of, is_outage

_APPLICATION = "memsheriff"
# A constant. DBOS's default changes with the code, and would strand the tasks of an older release.
_VERSION = "tasks-v1"
_KEEP_HISTORY_SECONDS = 3600
_HURRIED_SECONDS = 10  # whoever polls more often than this is watching, as in the demo
_DRAIN_SECONDS = 20  # inside the 30 that Kubernetes allows by default


class Kind(StrEnum):
    """Stored in the queue, so a name that has been released must stay."""

    POLL = "poll"
    SYNC = "sync"
    TRIAGE = "triage"
    ADVANCE = "advance"
    WARN = "warn"
    FOLLOW = "follow"
    COMMENTS = "comments"
    TELL = "tell"


# Triage reads many logs. On a queue of its own it cannot keep the searches, or a `pause`, waiting.
_QUEUES = {
    Kind.POLL: "read",
    Kind.SYNC: "read",
    Kind.TRIAGE: "read",
    Kind.ADVANCE: "advance",
    Kind.WARN: "read",
    Kind.FOLLOW: "advance",
    Kind.COMMENTS: "comments",
    Kind.TELL: "tell",
}
_CONCURRENCY = {"read": 4, "advance": 8, "comments": 2, "tell": 4}


@dataclass(frozen=True)
class Task:
    kind: Kind
    project: str
    number: int = 0  # of a build, an investigation or a channel

    @property
    def key(self) -> str:
        """Tasks with one key never overlap."""
        return f"{self.kind} {self.project} {self.number}"

    @classmethod
    def of_key(cls, key: str) -> Self:
        kind, project, number = key.split(" ")
        return cls(Kind(kind), project, int(number))


@dataclass(frozen=True)
class Entry:
    """A task that is queued or running."""

    id: str
    key: str
    queue: str | None
    worker: str | None  # that has taken it
    queued_at: float


@contextmanager
def _as_store_error() -> Iterator[None]:
    """DBOS has connections of its own, and lets their errors through."""
    try:
        yield
    except sa.exc.SQLAlchemyError as error:
        if is_outage(error):
            raise failure_of(error) from error
        raise


class Queue:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._url = database.url.render_as_string(hide_password=False)
        self._started: DBOSClient | None = None
        self._running: Counter[str] = Counter()
        self._guard = threading.Lock()

    @_as_store_error()
    def migrate(self) -> None:
        DBOS.migrate(self._url)
        self._started = DBOSClient(
            system_database_url=self._url,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            system_database_pool_size=2,
            retry_connection_errors=False,
            sys_db_idle_transaction_timeout_sec=self._database.lease_seconds,
        )

    @_as_store_error()
    def start(self, worker: str, run: Callable[[Task], None], poll_seconds: float) -> None:
        DBOS(
            config={
                "name": _APPLICATION,
                "system_database_url": self._url,
                "application_version": _VERSION,
                "executor_id": worker,
                "serializer": DBOSPortableJSONSerializer(),
                "enable_otlp": False,
                "log_level": "WARNING",
                "sys_db_pool_size": 5,
                "sys_db_idle_transaction_timeout_sec": self._database.lease_seconds,
            }
        )
        for kind in Kind:
            DBOS.workflow(name=kind.value)(self._workflow(kind, run))
        DBOS.launch()
        # Looking for tasks is most of what an idle worker does, and on PostgreSQL all ask the one server.
        seconds = 0.25 if self._database.is_sqlite and poll_seconds < _HURRIED_SECONDS else 0.5
        for name, concurrency in _CONCURRENCY.items():
            DBOS.register_queue(
                name, partition_concurrency=1, worker_concurrency=concurrency, polling_interval_sec=seconds
            )

    def drain(self) -> None:
        """Takes no more tasks, and waits a while for those that are running. New ones can still be put."""
        DBOS.destroy(destroy_registry=True, workflow_completion_timeout_sec=_DRAIN_SECONDS)

    def close(self) -> None:
        if self._started:
            self._started.destroy()

    def put(self, task: Task, connection: sa.Connection | None = None, *, in_seconds: float = 0) -> None:
        """With a connection, the task commits or rolls back together with the caller's rows."""
        if connection is None:
            with self._database.write(alone=False) as own:
                return self.put(task, own, in_seconds=in_seconds)
        options = EnqueueOptions(
            workflow_name=task.kind.value, queue_name=_QUEUES[task.kind], queue_partition_key=task.key
        )
        if in_seconds:
            options["delay_seconds"] = in_seconds
        self._client.enqueue_in_transaction(connection, options, task.project, task.number)
        return None

    @_as_store_error()
    def unfinished(self) -> list[Entry]:
        found = self._client.list_workflows(
            status=["DELAYED", "ENQUEUED", "PENDING"], load_input=False, load_output=False
        )
        return [
            Entry(
                one.workflow_id,
                one.queue_partition_key or "",
                one.queue_name,
                one.executor_id if one.status == "PENDING" else None,
                (one.created_at or 0) / 1000,
            )
            for one in found
        ]

    def is_running(self, entry: Entry) -> bool:
        """In this process."""
        return self._running[entry.key] > 0

    @_as_store_error()
    def put_back(self, entry: Entry) -> None:
        # Without its queue's name it would no longer be kept apart from others of its key.
        self._client.resume_workflows([entry.id], queue_name=entry.queue)

    @_as_store_error()
    def drop(self, entry: Entry) -> None:
        self._client.cancel_workflows([entry.id])

    def prune(self) -> None:
        horizon = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(time.time() - _KEEP_HISTORY_SECONDS))
        done = self._client.list_workflows(
            status=["SUCCESS", "ERROR", "CANCELLED"],
            end_time=horizon,
            limit=1000,
            load_input=False,
            load_output=False,
        )
        if done:
            self._client.delete_workflows([workflow.workflow_id for workflow in done])

    @property
    def _client(self) -> DBOSClient:
        assert self._started, "migrate() comes first"
        return self._started

    def _workflow(self, kind: Kind, run: Callable[[Task], None]) -> Callable[[str, int], None]:
        def workflow(project: str, number: int) -> None:
            task = Task(kind, project, number)
            with self._guard:
                self._running += Counter([task.key])
            try:
                run(task)
            finally:
                with self._guard:
                    self._running -= Counter([task.key])

        return workflow
