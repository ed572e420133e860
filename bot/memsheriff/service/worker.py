"""What each task does, and the sweep that heals whatever a lost event or a failed task left undone."""

import logging
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from memsheriff.advance import advance
from memsheriff.commands.comments import answer_comments, poll_comments
from memsheriff.drift.tend import tend
from memsheriff.errors import RejectedError
from memsheriff.ingest.builds import notice, poll, sync_build
from memsheriff.remedy.follow import follow_through
from memsheriff.search import runs
from memsheriff.service.attempts import DIED, attempt, is_a_bug
from memsheriff.service.inlet import Inlet
from memsheriff.service.keeper import Keeper
from memsheriff.service.queue import Kind, Queue, Task
from memsheriff.store.fleet import shared
from memsheriff.store.setbacks import Setbacks
from memsheriff.triage.intake import triage_waiting
from memsheriff.triage.priority import must_give_way
from memsheriff.watch import Installation, Watch

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._queue = Queue(installation.database)
        self._inlet, self._keeper = Inlet(installation, self._queue), Keeper(installation, self._queue)
        self.accept = self._inlet.accept
        self._setbacks, self._turn = Setbacks(installation.database), shared(installation.database, "sweep")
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
        with self._installation.locks.hold("queue migration"):
            self._queue.migrate()
        # A new token or setting arrives with a new process, but so does the end of a task that kills it.
        self._setbacks.make_all_due(but_for=DIED)
        self._keeper.join_fleet()
        self._queue.start(
            self._keeper.worker,
            lambda task: self._run(task, steps[task.kind]),
            self._installation.config.poll_seconds,
        )
        self._keeper.watch_fleet()
        self._sweeper.start()
        log.info("Working as %s", self._keeper.worker)

    def drain(self) -> None:
        """Webhooks are still stored meanwhile, for whichever worker comes next."""
        log.info("Stopping once the tasks that are running have ended")
        self._installation.stopping.set()
        self._queue.drain()

    def close(self) -> None:
        if not self._installation.stopping.is_set():
            self.drain()
        if self._sweeper.is_alive():
            self._sweeper.join()
        self._inlet.close()
        self._queue.close()
        self._keeper.leave()

    def wake(self, project: str, investigation: int | None) -> None:
        """After a person's action on one investigation, or on what bears on any."""
        for number in self._installation.watches[project].investigations.open_ids(project):
            if investigation in (None, number):
                self._queue.put(Task(Kind.ADVANCE, project, number))
        self._queue.put(Task(Kind.FOLLOW, project))  # which closes a dismissed draft

    def _run(self, task: Task, step: Callable[[Watch, int], None]) -> None:
        # A task can outlive its project's place in the configuration.
        if watch := self._installation.watches.get(task.project):
            attempt(self._installation, task, lambda: step(watch, task.number))

    def _put_unless_set_back(self, task: Task) -> None:
        setback = self._setbacks.get(task.project, task.kind, task.number)
        if not (setback and setback.retry_at > datetime.now(UTC)):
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
            sync_build(watch, build, only_failed=True)
        except RejectedError as error:
            if error.status != 404:
                raise
            log.warning("Ignoring an event: %s", error)
        notice(watch, build)
        watch.events.mark_handled(watch.pipeline, build, newest)
        if watch.builds.awaiting_triage():
            self._put_unless_set_back(Task(Kind.TRIAGE, watch.pipeline))
        for investigation in watch.investigations.of_build(watch.pipeline, build):
            if investigation.is_open and not investigation.look_only:
                self._put_unless_set_back(Task(Kind.ADVANCE, watch.pipeline, investigation.id))

    def _triage(self, watch: Watch, _number: int) -> None:
        before = set(watch.investigations.open_ids(watch.pipeline))
        try:
            triage_waiting(watch)
        finally:
            for opened in set(watch.investigations.open_ids(watch.pipeline)) - before:
                self._queue.put(Task(Kind.ADVANCE, watch.pipeline, opened))

    def _advance(self, watch: Watch, investigation: int) -> None:
        if must_give_way(watch, investigation):
            return  # the sweep asks again
        advance(watch, investigation)
        if watch.builds.awaiting_triage() and not must_give_way(watch):
            self._put_unless_set_back(Task(Kind.TRIAGE, watch.pipeline))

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
        is_first = True
        while True:
            pause = self._installation.config.poll_seconds
            try:
                # One sweep for each period, however many workers there are.
                with self._turn.edit() as (turn, now):
                    if is_mine := is_first or turn.get("due", now) <= now:
                        turn["due"] = now + pause
                    pause = min(pause, turn["due"] - now)
                if is_mine:
                    self._sweep()
                is_first = False
            except Exception as error:
                log.warning("The sweep failed, and will run again: %s", error, exc_info=is_a_bug(error))
            if self._installation.stopping.wait(pause):
                return

    def _sweep(self) -> None:
        busy = {entry.key for entry in self._queue.unfinished()}
        for project, watch in self._installation.watches.items():
            # A failed task is run again even if nothing is left for it to do, which takes it off the list.
            failed = (s for s in self._setbacks.failing(project) if s.kind in set(Kind))
            again = (Task(Kind(setback.kind), project, setback.number) for setback in failed)
            for task in dict.fromkeys((*_undone(self._installation, watch), *again)):
                if task.key not in busy:
                    self._put_unless_set_back(task)
        self._queue.prune()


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
