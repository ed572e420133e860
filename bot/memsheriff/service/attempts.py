"""Runs one task. One that fails waits twice as long after each failure in a row, whoever runs it."""

import logging
from collections.abc import Callable
from datetime import timedelta

from memsheriff.context import Installation
from memsheriff.edges import clock
from memsheriff.edges.git.mirror import TokenRefusedError
from memsheriff.model.errors import DeniedError, MemsheriffError, StoreError
from memsheriff.model.tasks import TaskFailure
from memsheriff.service import metrics
from memsheriff.service.logs import about, without_secrets
from memsheriff.service.queue import Kind, Task
from memsheriff.store.database import is_outage
from memsheriff.store.task_failures import TaskFailures
from memsheriff_probes.logs.errors import excerpt

log = logging.getLogger(__name__)

_LONGEST_PAUSE_PASSES = 15
_DENIED = (DeniedError, TokenRefusedError)
_NUMBERS = {Kind.SYNC: "build", Kind.ADVANCE: "investigation"}


def attempt(installation: Installation, task: Task, work: Callable[[], None]) -> None:
    fields: dict[str, object] = {"task": task.kind.value, "project": task.project}
    fields |= {_NUMBERS[task.kind]: task.number} if task.kind in _NUMBERS else {}
    with about(fields), metrics.TASK_SECONDS.labels(task.kind).time():
        problem = None
        try:
            work()
        except Exception as error:
            is_bug, problem = is_a_bug(error), error
            level = logging.ERROR if is_bug or isinstance(error, _DENIED) else logging.WARNING
            log.log(level, "It will be tried again: %s", error, exc_info=is_bug)
        metrics.TASKS.labels(task.kind, "failed" if problem else "done").inc()
        try:
            _record(installation, task, problem)
        except StoreError as error:
            log.warning("Its outcome is not recorded: %s", error)


def is_a_bug(error: Exception) -> bool:
    """Only then is a traceback worth logging."""
    return not (isinstance(error, MemsheriffError | OSError) or is_outage(error))


def back_off(
    installation: Installation, task: Task, error: str | None, *, is_denied: bool = False
) -> TaskFailure:
    """Without an error, its worker has died."""
    task_failures, now = TaskFailures(installation.database), clock.now()
    last = task_failures.get(task.project, task.kind, task.number)
    failures, since = (last.failures + 1, last.since) if last else (1, now)
    pause = installation.config.poll_seconds * min(2 ** min(failures, 10) / 4, _LONGEST_PAUSE_PASSES)
    retry_at = now + timedelta(seconds=pause)
    text = error or "Its worker died while it ran."
    failure = TaskFailure(
        task.project, task.kind, task.number, failures, text, is_denied, since, retry_at, not error
    )
    task_failures.save(failure)
    return failure


def _record(installation: Installation, task: Task, problem: Exception | None) -> None:
    task_failures = TaskFailures(installation.database)
    if not problem and (last := task_failures.get(task.project, task.kind, task.number)):
        task_failures.clear(last)
    if not problem or isinstance(problem, StoreError) or installation.stopping.is_set():
        return  # the last two are no fault of the task's
    text = str(problem) if isinstance(problem, MemsheriffError) else f"{type(problem).__name__}: {problem}"
    error = excerpt(without_secrets(text, installation.settings))
    back_off(installation, task, error, is_denied=isinstance(problem, _DENIED))
