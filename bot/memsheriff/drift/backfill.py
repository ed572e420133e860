"""Loads history into the series. All progress is in the store, so it goes on where it was stopped."""

import logging
from dataclasses import dataclass
from datetime import datetime, timedelta

from memsheriff.context import ProjectContext
from memsheriff.drift.collect import LOCK, collect
from memsheriff.drift.examine import examine
from memsheriff.drift.opening import place_findings
from memsheriff.edges import clock
from memsheriff.ingest.builds import need_jobs, save_watched
from memsheriff.model.errors import Problems
from memsheriff.store.backlog import Backlog

log = logging.getLogger(__name__)

CURSOR = "*backfill"  # every build created from its `listed_from` to its `polled_to` is stored
_STILL_RUNNING = timedelta(days=1)


@dataclass(frozen=True)
class Loaded:
    builds: int
    jobs: int


def backfill(context: ProjectContext, days: float) -> Loaded:
    """It writes nothing outside, and leaves half of the rate limit to the service."""
    since = clock.now() - timedelta(days=days)
    builds = _list(context, since)
    for build in context.builds.lacking_jobs(since):
        context.buildkite.wait_for_spare()
        need_jobs(context, build)
    backlog, jobs = Backlog(context.database, context.pipeline, context.reader, since), 0
    with Problems() as problems:
        while backlog.next_jobs(1):
            context.buildkite.wait_for_spare()
            with context.exclusive(LOCK):  # without a service, nobody would ever triage
                jobs += collect(context, backlog, problems, before_triage=True)
            log.info(
                "%s: %d jobs read, at least %d to go", context.pipeline, jobs, sum(backlog.steps().values())
            )
        with context.exclusive(LOCK):
            examine(context, ())
            place_findings(context)
    return Loaded(builds, jobs)


def _list(context: ProjectContext, since: datetime) -> int:
    known, top = context.builds.cursor(CURSOR), clock.now() - _STILL_RUNNING
    pages, listed, may_skip = context.buildkite.builds(context.pipeline, context.project.branch), 0, True
    while page := next(pages, None):
        listed += len(save_watched(context, (b for b in page if not b.created_at or b.created_at >= since)))
        reached = max(since, page[-1].created_at or since)
        log.info("%s: %d builds listed, back to %s", context.pipeline, listed, f"{reached:%Y-%m-%d %H:%M}")
        if (
            may_skip
            and known.listed_from
            and known.polled_to
            and known.listed_from < reached <= known.polled_to
        ):
            reached, may_skip = known.listed_from, False
            # Buildkite's times have milliseconds and its filter has none.
            pages = context.buildkite.builds(
                context.pipeline, context.project.branch, created_to=reached + timedelta(seconds=1)
            )
        if reached <= (known.polled_to or top):  # until then, the stretch listed earlier is worth more
            context.builds.move_cursor(CURSOR, listed_from=reached, polled_to=top)
        if reached <= since:
            break
        context.buildkite.wait_for_spare()
    return listed
