"""What each task does, and the periodic pass that heals what a lost event or a failed task left undone."""

import logging
import threading
from collections.abc import Callable, Iterator

from memsheriff.commands.comments import answer_comments, poll_comments
from memsheriff.context import Installation, ProjectContext
from memsheriff.edges import clock
from memsheriff.ingest.builds import notice, poll, sync_build
from memsheriff.investigate.advance import advance
from memsheriff.investigate.follow import follow_through
from memsheriff.investigate.tell import tell
from memsheriff.model.errors import NotFoundError
from memsheriff.notify.chat import chats_of
from memsheriff.runners import runs
from memsheriff.runners.priority import must_give_way
from memsheriff.service.attempts import attempt, is_a_bug
from memsheriff.service.early_warning import warn_early
from memsheriff.service.heartbeat import Heartbeat
from memsheriff.service.queue import Kind, Queue, Task
from memsheriff.service.receiver import WebhookReceiver
from memsheriff.store.task_failures import TaskFailures
from memsheriff.store.workers import shared
from memsheriff.triage.intake import triage_waiting

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._queue = Queue(installation.database)
        self._receiver = WebhookReceiver(installation, self._queue)
        self._heartbeat = Heartbeat(installation, self._queue)
        self.accept = self._receiver.accept
        self._failures = TaskFailures(installation.database)
        self._turn = shared(installation.database, "sweep")
        self._periodic = threading.Thread(target=self._repeat_the_pass, name="periodic pass", daemon=True)

    def start(self) -> None:
        work: dict[Kind, Callable[[ProjectContext, int], None]] = {
            Kind.POLL: self._poll,
            Kind.SYNC: self._sync,
            Kind.TRIAGE: self._triage,
            Kind.ADVANCE: self._advance,
            Kind.WARN: lambda context, _: warn_early(context),
            Kind.FOLLOW: lambda context, _: follow_through(context),
            Kind.COMMENTS: self._comments,
            Kind.TELL: self._tell,
        }
        for chat in chats_of(self._installation.settings):
            log.info("Messages go to %s", chat.name)  # which refuses a malformed URL
        with self._installation.locks.hold("queue migration"):
            self._queue.migrate()
        self._failures.make_all_due()
        self._heartbeat.start()
        self._queue.start(
            self._heartbeat.worker,
            lambda task: self._run(task, work[task.kind]),
            self._installation.config.poll_seconds,
        )
        self._heartbeat.watch_the_others()
        self._periodic.start()
        log.info("Working as %s", self._heartbeat.worker)

    def drain(self) -> None:
        """Webhooks are still stored meanwhile, for whichever worker comes next."""
        log.info("Stopping once the tasks that are running have ended")
        self._installation.stopping.set()
        self._queue.drain()

    def close(self) -> None:
        if not self._installation.stopping.is_set():
            self.drain()
        if self._periodic.is_alive():
            self._periodic.join()
        self._receiver.close()
        self._queue.close()
        self._heartbeat.leave()

    def wake(self, project: str, investigation: int | None) -> None:
        """After a person's action on one investigation, or on what bears on any."""
        for number in self._installation.contexts[project].investigations.due_ids(project):
            if investigation in (None, number):
                self._queue.put(Task(Kind.ADVANCE, project, number))
        self._queue.put(Task(Kind.FOLLOW, project))  # which closes a dismissed draft

    def _run(self, task: Task, work: Callable[[ProjectContext, int], None]) -> None:
        # A task can outlive its project's place in the configuration.
        if context := self._installation.contexts.get(task.project):
            attempt(self._installation, task, lambda: work(context, task.number))

    def _put_when_due(self, task: Task) -> None:
        failure = self._failures.get(task.project, task.kind, task.number)
        if not (failure and failure.retry_at > clock.now()):
            self._queue.put(task)

    def _triage_what_waits(self, context: ProjectContext) -> None:
        if context.builds.awaiting_triage():
            self._put_when_due(Task(Kind.TRIAGE, context.pipeline))

    def _poll(self, context: ProjectContext, _number: int) -> None:
        poll(context)
        runs.tidy(context)
        self._triage_what_waits(context)

    def _sync(self, context: ProjectContext, build: int) -> None:
        # One look at the build answers every event about it that is waiting.
        if not (newest := context.events.unhandled(context.pipeline).get(build)):
            return
        try:
            sync_build(context, build, only_failed=True)
        except NotFoundError as error:
            log.warning("Ignoring an event: %s", error)
        notice(context, build)
        context.events.mark_handled(context.pipeline, build, newest)
        self._triage_what_waits(context)
        for investigation in context.investigations.of_build(context.pipeline, build):
            if investigation.is_open and not investigation.dry_run:
                self._put_when_due(Task(Kind.ADVANCE, context.pipeline, investigation.id))

    def _triage(self, context: ProjectContext, _number: int) -> None:
        before = set(context.investigations.open_ids(context.pipeline))
        try:
            triage_waiting(context)
        finally:
            for opened in set(context.investigations.open_ids(context.pipeline)) - before:
                self._queue.put(Task(Kind.ADVANCE, context.pipeline, opened))

    def _advance(self, context: ProjectContext, investigation: int) -> None:
        if must_give_way(context, investigation):
            return  # the periodic pass asks again
        advance(context, investigation)
        if not must_give_way(context):
            self._triage_what_waits(context)

    def _comments(self, context: ProjectContext, _number: int) -> None:
        contexts = self._installation.contexts_of(context.project.repository)
        try:
            poll_comments(contexts)
        finally:  # a list that cannot be read must not hold up what a webhook brought
            answer_comments(contexts)

    def _tell(self, context: ProjectContext, number: int) -> None:
        """Each channel has a task of its own, so that one that is down holds up no other."""
        settings = self._installation.settings
        for chat in chats_of(settings):
            if chat.number == number:
                tell(context, chat, settings.public_url and settings.public_url.rstrip("/"))

    def _repeat_the_pass(self) -> None:
        is_first = True
        while True:
            pause = self._installation.config.poll_seconds
            try:
                # One pass for each period, however many workers there are.
                with self._turn.edit() as (turn, now):
                    if is_mine := is_first or turn.get("due", now) <= now:
                        turn["due"] = now + pause
                    pause = min(pause, turn["due"] - now)
                if is_mine:
                    self._periodic_pass()
                is_first = False
            except Exception as error:
                log.warning(
                    "The periodic pass failed, and will run again: %s", error, exc_info=is_a_bug(error)
                )
            if self._installation.stopping.wait(pause):
                return

    def _periodic_pass(self) -> None:
        busy = {entry.key for entry in self._queue.unfinished()}
        for project, context in self._installation.contexts.items():
            # A failed task is run again even if nothing is left for it to do, which takes it off the list.
            failed = (s for s in self._failures.failing(project) if s.kind in set(Kind))
            again = (Task(Kind(failure.kind), project, failure.number) for failure in failed)
            for task in dict.fromkeys((*_undone(self._installation, context), *again)):
                if task.key not in busy:
                    self._put_when_due(task)
        self._queue.prune()


def _undone(installation: Installation, context: ProjectContext) -> Iterator[Task]:
    project = context.pipeline
    yield Task(Kind.POLL, project)
    yield from (Task(Kind.SYNC, project, build) for build in context.events.unhandled(project))
    if context.builds.awaiting_triage():
        yield Task(Kind.TRIAGE, project)
    yield from (Task(Kind.ADVANCE, project, number) for number in context.investigations.due_ids(project))
    yield Task(Kind.WARN, project)
    yield from (Task(Kind.TELL, project, chat.number) for chat in chats_of(installation.settings))
    if context.blames.unfinished():
        yield Task(Kind.FOLLOW, project)
    if context.github.has_credentials and context is installation.contexts_of(context.project.repository)[0]:
        yield Task(Kind.COMMENTS, project)
