"""What each task does, and the sweep that heals whatever a lost event or a failed task left undone."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from memsheriff.advance import advance
from memsheriff.commands.comments import answer_comments, poll_comments
from memsheriff.commands.webhook import GitHubHint
from memsheriff.drift.tend import tend
from memsheriff.errors import MemsheriffError, RejectedError
from memsheriff.ingest.builds import notice, poll, sync_build
from memsheriff.ingest.webhook import Hint
from memsheriff.remedy.follow import follow_through
from memsheriff.search import runs
from memsheriff.service.queue import Kind, Queue, Task
from memsheriff.triage.intake import triage_waiting
from memsheriff.watch import Installation, Watch

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 900


class _Setback(NamedTuple):
    pause: float
    until: float


class Worker:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._queue = Queue(installation.database)
        self._setbacks: dict[str, _Setback] = {}
        self._sweeper = threading.Thread(target=self._sweep_forever, name="sweep", daemon=True)

    def start(self) -> None:
        steps = {
            Kind.POLL: self._poll,
            Kind.SYNC: self._sync,
            Kind.TRIAGE: self._triage,
            Kind.ADVANCE: self._advance,
            Kind.WARN: self._warn,
            Kind.FOLLOW: self._follow,
            Kind.COMMENTS: self._comments,
        }
        self._queue.start({kind: self._handler(kind, step) for kind, step in steps.items()})
        self._sweeper.start()

    def stop(self) -> None:
        self._installation.stopping.set()
        if self._sweeper.is_alive():
            self._sweeper.join()
        self._queue.stop()

    def accept(self, hint: Hint | GitHubHint) -> str:
        """Stores a webhook's event and its task in one transaction, and says what became of it."""
        if isinstance(hint, GitHubHint):
            return self._accept_from_github(hint)
        event = hint.event
        watch = self._installation.watches[event.project]
        ours = () if hint.is_news else watch.investigations.runs_in_build(event.project, event.build)
        if not (hint.is_news or any(run.is_open for run in ours)):
            return "ignored"
        with watch.database.write() as connection:
            if not watch.events.add(connection, event):
                return "repeated"
            self._queue.put(Task(Kind.SYNC, event.project, event.build), connection)
        return "accepted"

    def _accept_from_github(self, hint: GitHubHint) -> str:
        watches = self._installation.watches_of(hint.repository)
        if watches and hint.comment:
            with watches[0].database.write() as connection:
                if not watches[0].inbox.add(connection, hint.comment):
                    return "repeated"
                self._queue.put(Task(Kind.COMMENTS, watches[0].pipeline), connection)
            return "accepted"
        ours = [
            w for w in watches if any(f.pull_request == hint.pull_request for f in w.follow_ups.unfinished())
        ]
        for watch in ours:
            self._queue.put(Task(Kind.FOLLOW, watch.pipeline))
        return "accepted" if ours else "ignored"

    def _handler(self, kind: Kind, step: Callable[[Watch, int], None]) -> Callable[[str, int], None]:
        def handle(project: str, number: int) -> None:
            # A task can outlive its project's place in the configuration.
            if watch := self._installation.watches.get(project):
                key = Task(kind, project, number).key
                try:
                    step(watch, number)
                    self._setbacks.pop(key, None)
                except Exception as error:
                    self._back_off(key)
                    is_bug = not isinstance(error, MemsheriffError)
                    log.warning("%s of %s will be tried again: %s", kind, project, error, exc_info=is_bug)

        return handle

    def _back_off(self, key: str) -> None:
        """The sweep waits twice as long after each failure in a row. A restart tries everything at once."""
        pause = (
            self._setbacks[key].pause if key in self._setbacks else self._installation.config.poll_seconds / 4
        )
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        self._setbacks[key] = _Setback(pause, time.monotonic() + pause)

    def _put_unless_set_back(self, task: Task) -> None:
        if not ((setback := self._setbacks.get(task.key)) and setback.until > time.monotonic()):
            self._queue.put(task)

    def _poll(self, watch: Watch, _number: int) -> None:
        poll(watch)
        runs.tidy(watch)
        if watch.builds.awaiting_triage():
            self._put_unless_set_back(Task(Kind.TRIAGE, watch.pipeline))

    def _sync(self, watch: Watch, build: int) -> None:
        # One look at the build answers every event about it that is waiting.
        if not (newest := watch.events.unhandled(watch.pipeline).get(build)):
            return
        try:
            sync_build(watch, build)
        except RejectedError as error:
            if error.status != 404:
                raise
            log.warning("Ignoring an event: %s", error)
        notice(watch, build)
        watch.events.mark_handled(watch.pipeline, build, newest)
        if watch.builds.awaiting_triage():
            self._queue.put(Task(Kind.TRIAGE, watch.pipeline))
        for investigation in watch.investigations.of_build(watch.pipeline, build):
            if investigation.is_open and not investigation.look_only:
                self._queue.put(Task(Kind.ADVANCE, watch.pipeline, investigation.id))

    def _triage(self, watch: Watch, _number: int) -> None:
        before = set(watch.investigations.open_ids(watch.pipeline))
        try:
            triage_waiting(watch)
        finally:
            for opened in set(watch.investigations.open_ids(watch.pipeline)) - before:
                self._queue.put(Task(Kind.ADVANCE, watch.pipeline, opened))

    def _advance(self, watch: Watch, investigation: int) -> None:
        advance(watch, investigation)

    def _warn(self, watch: Watch, _number: int) -> None:
        tend(watch)

    def _follow(self, watch: Watch, _number: int) -> None:
        follow_through(watch)

    def _comments(self, watch: Watch, _number: int) -> None:
        watches = self._installation.watches_of(watch.project.repository)
        try:
            poll_comments(watches)
        finally:  # a list that cannot be read must not hold up what a webhook brought
            answer_comments(watches)

    def _sweep_forever(self) -> None:
        while True:
            try:
                busy = self._queue.busy_keys()
                for watch in self._installation.watches.values():
                    for task in _undone(self._installation, watch):
                        if task.key not in busy:
                            self._put_unless_set_back(task)
                self._queue.prune()
            except Exception:
                log.exception("The sweep failed, and will run again")
            if self._installation.stopping.wait(self._installation.config.poll_seconds):
                return


def _undone(installation: Installation, watch: Watch) -> Iterator[Task]:
    project = watch.pipeline
    yield Task(Kind.POLL, project)
    yield from (Task(Kind.SYNC, project, build) for build in watch.events.unhandled(project))
    if watch.builds.awaiting_triage():
        yield Task(Kind.TRIAGE, project)
    yield from (Task(Kind.ADVANCE, project, number) for number in watch.investigations.open_ids(project))
    yield Task(Kind.WARN, project)
    if watch.follow_ups.unfinished():
        yield Task(Kind.FOLLOW, project)
    if watch.github.has_credentials and watch is installation.watches_of(watch.project.repository)[0]:
        yield Task(Kind.COMMENTS, project)
