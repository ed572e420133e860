"""The work queue, and the only module that knows DBOS.

Tasks are short and have no DBOS steps, so that one in flight finishes on newer code. They carry
ids only, and run at least once: the reconciler makes repeats harmless.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

from memsheriff.store.database import Database

_APPLICATION = "memsheriff"
# A constant. DBOS's default changes with the code, and would strand the tasks of an older release.
_VERSION = "tasks-v1"
_KEEP_HISTORY_SECONDS = 3600


class Kind(StrEnum):
    """Stored in the queue, so a name that has been released must stay."""

    POLL = "poll"
    SYNC = "sync"
    TRIAGE = "triage"
    ADVANCE = "advance"
    WARN = "warn"
    FOLLOW = "follow"
    COMMENTS = "comments"


# Triage reads many logs. On a queue of its own it cannot keep the searches, or a `pause`, waiting.
_QUEUES = {
    Kind.POLL: "read",
    Kind.SYNC: "read",
    Kind.TRIAGE: "read",
    Kind.ADVANCE: "advance",
    Kind.WARN: "read",
    Kind.FOLLOW: "advance",
    Kind.COMMENTS: "comments",
}
_CONCURRENCY = {"read": 4, "advance": 8, "comments": 2}


@dataclass(frozen=True)
class Task:
    kind: Kind
    project: str
    number: int = 0  # of a build or an investigation

    @property
    def key(self) -> str:
        """Tasks with one key never overlap."""
        return f"{self.kind} {self.project} {self.number}"


class Queue:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._url = database.url.render_as_string(hide_password=False)
        self._client: DBOSClient | None = None

    def start(self, handlers: Mapping[Kind, Callable[[str, int], None]]) -> None:
        DBOS(
            config={
                "name": _APPLICATION,
                "system_database_url": self._url,
                "application_version": _VERSION,
                "executor_id": "serve",  # fixed, so that a restart takes up what the last process left
                "serializer": DBOSPortableJSONSerializer(),
                "enable_otlp": False,
                "log_level": "WARNING",
            }
        )
        for kind, handler in handlers.items():
            DBOS.workflow(name=kind.value)(handler)
        DBOS.migrate(self._url)
        self._client = DBOSClient(
            system_database_url=self._url,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
        )
        DBOS.launch()
        for name, concurrency in _CONCURRENCY.items():
            DBOS.register_queue(
                name, partition_concurrency=1, worker_concurrency=concurrency, polling_interval_sec=0.1
            )

    def stop(self) -> None:
        DBOS.destroy(destroy_registry=True, workflow_completion_timeout_sec=10)
        if self._client:
            self._client.destroy()

    def put(self, task: Task, connection: sa.Connection | None = None) -> None:
        """With a connection, the task commits or rolls back together with the caller's rows."""
        if connection is None:
            with self._database.write() as own:
                return self.put(task, own)
        assert self._client, "start() comes first"
        options = EnqueueOptions(
            workflow_name=task.kind.value, queue_name=_QUEUES[task.kind], queue_partition_key=task.key
        )
        self._client.enqueue_in_transaction(connection, options, task.project, task.number)
        return None

    def busy_keys(self) -> set[str | None]:
        assert self._client, "start() comes first"
        waiting = self._client.list_workflows(
            status=["ENQUEUED", "PENDING"], load_input=False, load_output=False
        )
        return {workflow.queue_partition_key for workflow in waiting}

    def prune(self) -> None:
        assert self._client, "start() comes first"
        horizon = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(time.time() - _KEEP_HISTORY_SECONDS))
        done = self._client.list_workflows(
            status=["SUCCESS", "ERROR"], end_time=horizon, limit=1000, load_input=False, load_output=False
        )
        if done:
            self._client.delete_workflows([workflow.workflow_id for workflow in done])
