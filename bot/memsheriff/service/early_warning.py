"""The early warning's one task, which the periodic pass repeats. It is safe to kill anywhere."""

from datetime import timedelta

from memsheriff.context import ProjectContext
from memsheriff.drift.collect import LOCK, collect, fetch_finished_jobs
from memsheriff.drift.examine import examine
from memsheriff.drift.opening import place_findings
from memsheriff.drift.retention import prune
from memsheriff.edges import clock
from memsheriff.model.errors import Problems
from memsheriff.premerge.check import check_pulls
from memsheriff.store.backlog import Backlog

_CATCH_UP = timedelta(days=7)  # anything older is left to `backfill`
_MOST_BATCHES = 20


def warn_early(context: ProjectContext) -> None:
    with Problems() as problems:
        with context.exclusive(LOCK):
            prune(context)
            # Also without the early warning, since a job is red until the store has a pass of it.
            is_complete = fetch_finished_jobs(context, clock.now() - _CATCH_UP)
            if is_complete and context.project.drift.green_jobs:
                _read_and_examine(context, problems)
        check_pulls(context)


def _read_and_examine(context: ProjectContext, problems: Problems) -> None:
    backlog = Backlog(context.database, context.pipeline, context.reader, clock.now() - _CATCH_UP)
    for _ in range(_MOST_BATCHES):
        if not collect(context, backlog, problems):
            break
    examine(context, backlog.steps())
    place_findings(context)
