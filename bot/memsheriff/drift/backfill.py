"""Loads history into the series. All progress is in the store, so it goes on where it was stopped."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from memsheriff.drift.collect import LOCK, collect
from memsheriff.drift.examine import examine
from memsheriff.drift.opening import place_findings
from memsheriff.errors import Problems
from memsheriff.ingest.builds import need_jobs, save_watched
from memsheriff.store.backlog import Backlog
from memsheriff.watch import Watch

log = logging.getLogger(__name__)

CURSOR = "*backfill"  # every build created from its `listed_from` to its `polled_to` is stored
_STILL_RUNNING = timedelta(days=1)


@dataclass(frozen=True)
class Loaded:
    builds: int
    jobs: int


def backfill(watch: Watch, days: float) -> Loaded:
    """It writes nothing outside, and leaves half of the rate limit to the service."""
    since = datetime.now(UTC) - timedelta(days=days)
    builds = _list(watch, since)
    for build in watch.builds.lacking_jobs(since):
        watch.buildkite.wait_for_spare()
        need_jobs(watch, build)
    backlog, jobs = Backlog(watch.database, watch.pipeline, watch.reader, since), 0
    with Problems() as problems:
        while backlog.next_jobs(1):
            watch.buildkite.wait_for_spare()
            with watch.exclusive(LOCK):  # without a service, nobody would ever triage
                jobs += collect(watch, backlog, problems, before_triage=True)
            log.info(
                "%s: %d jobs read, at least %d to go", watch.pipeline, jobs, sum(backlog.steps().values())
            )
        with watch.exclusive(LOCK):
            examine(watch, ())
            place_findings(watch)
    return Loaded(builds, jobs)


def _list(watch: Watch, since: datetime) -> int:
    known, top = watch.builds.cursor(CURSOR), datetime.now(UTC) - _STILL_RUNNING
    pages, listed, may_skip = watch.buildkite.builds(watch.pipeline, watch.project.branch), 0, True
    while page := next(pages, None):
        listed += len(save_watched(watch, (b for b in page if not b.created_at or b.created_at >= since)))
        reached = max(since, page[-1].created_at or since)
        log.info("%s: %d builds listed, back to %s", watch.pipeline, listed, f"{reached:%Y-%m-%d %H:%M}")
        if (
            may_skip
            and known.listed_from
            and known.polled_to
            and known.listed_from < reached <= known.polled_to
        ):
            reached, may_skip = known.listed_from, False
            # Buildkite's times have milliseconds and its filter has none.
            pages = watch.buildkite.builds(
                watch.pipeline, watch.project.branch, created_to=reached + timedelta(seconds=1)
            )
        if reached <= (known.polled_to or top):  # until then, the stretch listed earlier is worth more
            watch.builds.move_cursor(CURSOR, listed_from=reached, polled_to=top)
        if reached <= since:
            break
        watch.buildkite.wait_for_spare()
    return listed
