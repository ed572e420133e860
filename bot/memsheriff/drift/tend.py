"""The early warning's one task, which the sweep repeats. It is safe to kill anywhere."""

from datetime import UTC, datetime, timedelta

from memsheriff.drift.collect import LOCK, collect, fetch_finished_jobs
from memsheriff.drift.examine import examine
from memsheriff.drift.opening import place_findings
from memsheriff.drift.pulls import check_pulls
from memsheriff.drift.retention import prune
from memsheriff.errors import Problems
from memsheriff.store.backlog import Backlog
from memsheriff.watch import Watch

_CATCH_UP = timedelta(days=7)  # anything older is left to `backfill`
_MOST_BATCHES = 20


def tend(watch: Watch) -> None:
    with Problems() as problems:
        with watch.exclusive(LOCK):
            prune(watch)
            # Also without the early warning, since a job is red until the store has a pass of it.
            is_complete = fetch_finished_jobs(watch, datetime.now(UTC) - _CATCH_UP)
            if is_complete and watch.project.drift.green_jobs:
                _read_and_examine(watch, problems)
        check_pulls(watch)


def _read_and_examine(watch: Watch, problems: Problems) -> None:
    backlog = Backlog(watch.database, watch.pipeline, watch.reader, datetime.now(UTC) - _CATCH_UP)
    for _ in range(_MOST_BATCHES):
        if not collect(watch, backlog, problems):
            break
    examine(watch, backlog.steps())
    place_findings(watch)
