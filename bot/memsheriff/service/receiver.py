"""Stores each webhook's event together with its task, before the delivery is answered."""

import threading
import time
from concurrent.futures import Future
from queue import SimpleQueue

import sqlalchemy as sa

from memsheriff.commands.webhook import GitHubHint
from memsheriff.context import Installation
from memsheriff.ingest.webhook import Hint
from memsheriff.model.tasks import Delivery
from memsheriff.service import metrics
from memsheriff.service.queue import Kind, Queue, Task
from memsheriff.store.events import Events

# Hundreds of a build's jobs can fail together, and one look at the build answers them all.
_BETWEEN_LOOKS_SECONDS = 3
_COMMIT_SECONDS = 0.5  # an event whose commit takes longer may miss its look, and waits for the next pass


class WebhookReceiver:
    def __init__(self, installation: Installation, queue: Queue) -> None:
        self._installation, self._queue = installation, queue
        self._events = Events(installation.database)
        self._waiting: SimpleQueue[tuple[Delivery, Future[bool]] | None] = SimpleQueue()
        self._looks: dict[Task, float] = {}  # when the last look that we asked for at each build is due
        threading.Thread(target=self._store_until_closed, name="receiver", daemon=True).start()

    def close(self) -> None:
        self._waiting.put(None)

    def accept(self, hint: Hint | GitHubHint) -> str:
        """Says what became of it."""
        status = self._from_github(hint) if isinstance(hint, GitHubHint) else self._from_buildkite(hint)
        metrics.WEBHOOKS.labels(status).inc()
        return status

    def _from_buildkite(self, hint: Hint) -> str:
        event = hint.event
        context = self._installation.contexts[event.project]
        ours = () if hint.is_news else context.runs.in_build(event.build)
        if not (hint.is_news or any(run.is_open for run in ours)):
            return "ignored"
        is_new: Future[bool] = Future()
        self._waiting.put((event, is_new))
        return "accepted" if is_new.result() else "repeated"

    def _from_github(self, hint: GitHubHint) -> str:
        contexts = self._installation.contexts_of(hint.repository)
        if contexts and hint.comment:
            with contexts[0].database.write(alone=False) as connection:
                if not contexts[0].inbox.add(connection, hint.comment):
                    return "repeated"
                self._queue.put(Task(Kind.COMMENTS, contexts[0].pipeline), connection)
            return "accepted"
        is_ours = False
        for context in contexts:
            blame = context.blames.on_pull_request(hint.pull_request) if hint.pull_request else None
            if blame and blame.pull_request == hint.pull_request:
                is_ours = True
                context.blames.follow_again(blame.culprit)  # a draft can be reopened after its end
                self._queue.put(Task(Kind.FOLLOW, context.pipeline))
        return "accepted" if is_ours else "ignored"

    def _store_until_closed(self) -> None:
        """Whatever arrived during one transaction shares the next, so a burst costs few commits."""
        while True:
            taken = [self._waiting.get() for _ in range(max(1, self._waiting.qsize()))]
            if batch := [entry for entry in taken if entry]:
                self._store(batch)
            if None in taken:
                return

    def _store(self, batch: list[tuple[Delivery, Future[bool]]]) -> None:
        try:
            with self._installation.database.write(alone=False) as connection:
                new = self._events.add(connection, [event for event, _ in batch])
                looks = self._ask_for_looks({Task(Kind.SYNC, e.project, e.build) for e in new}, connection)
            self._looks = looks
        except Exception as error:  # noqa: BLE001 (each delivery's own thread raises it)
            for _, is_new in batch:
                is_new.set_exception(error)
            return
        for event, is_new in batch:
            is_new.set_result(event in new)
            new.discard(event)

    def _ask_for_looks(self, tasks: set[Task], connection: sa.Connection) -> dict[Task, float]:
        now = time.monotonic()
        looks = {task: due for task, due in self._looks.items() if due + _BETWEEN_LOOKS_SECONDS > now}
        for task in tasks:
            if looks.get(task, now) < now + _COMMIT_SECONDS:
                looks[task] = looks[task] + _BETWEEN_LOOKS_SECONDS if task in looks else now
                self._queue.put(task, connection, in_seconds=looks[task] - now)
        return looks
