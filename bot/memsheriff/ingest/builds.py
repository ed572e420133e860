"""Brings the watched branch's builds from Buildkite into the store."""

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta

from memsheriff.config import Project
from memsheriff.context import ProjectContext
from memsheriff.model.ci import Build, Job
from memsheriff.model.commits import History
from memsheriff.model.errors import DeniedError, NotFoundError, RejectedError
from memsheriff.store.builds import ALL_JOBS, FAILED_JOBS

log = logging.getLogger(__name__)

TRIGGERED = " > "  # joins a trigger's step to the step that ran on its behalf
# A build can appear in Buildkite's list a little after the time at which it finished.
POLL_OVERLAP = timedelta(minutes=5)
_FIRST_POLL = 30  # builds
_STEPS_ONE_BY_ONE = 2  # after so many of one build, it is cheaper in requests to fetch all its jobs


def why_not_watched(build: Build, project: Project) -> str | None:
    """A fork's branch can be called `main` too. Triage also checks that git has the commit on the branch."""
    if build.is_pull_request:
        return f"build {build.number} is of a pull request"
    if build.tag:
        return f"build {build.number} is one of memsheriff's own"
    if build.branch != project.branch:
        return f"build {build.number} is not of the watched branch, {project.branch}"
    return None


def sync_build(context: ProjectContext, number: int, *, only_failed: bool = False) -> Build:
    """Stores a build as it is now, with all its jobs or with those that failed."""
    build = context.buildkite.build(context.pipeline, number, only_failed=only_failed)
    for watched in save_watched(context, [build]):
        context.builds.save_jobs(watched, FAILED_JOBS if only_failed else ALL_JOBS)
    return build


def sync_step(context: ProjectContext, build: Build, key: str | None) -> None:
    """Stores one step's jobs as they are now, or without a key all jobs."""
    if not key:
        sync_build(context, build.number)
        return
    found = context.buildkite.jobs_of_step(context.pipeline, build, key)
    jobs = tuple(replace(job, setup=build.setup, environment=build.environment) for job in found)
    context.builds.save_jobs(replace(build, jobs=jobs), key)


def need_jobs(context: ProjectContext, build: Build, key: str | None = None, *, afresh: bool = False) -> bool:
    """Makes sure that the store has one step's jobs, or without a key all. True if it had to fetch them."""
    fetched = context.builds.fetched(build.number)
    if fetched & {ALL_JOBS, key} and not afresh:
        return False
    is_one_too_many = not afresh and len(fetched - {FAILED_JOBS}) >= _STEPS_ONE_BY_ONE
    try:
        sync_step(context, build, None if is_one_too_many else key)
    except NotFoundError:  # Buildkite has deleted the build, so there is no more to have
        context.builds.save_jobs(build, ALL_JOBS)
    except RejectedError:
        context.builds.save_jobs(replace(build, jobs=()), key or ALL_JOBS)
    return True


def jobs_beside(context: ProjectContext, job: Job) -> list[Job]:
    """All the jobs of a job's build."""
    if build := context.builds.build(job.build):
        need_jobs(context, build)
    return context.builds.jobs_of_build(job.build)


def save_own_build(context: ProjectContext, build: Build) -> None:
    context.builds.save([build := with_digests(build, context.project)])
    context.builds.save_jobs(build, ALL_JOBS)


def notice(context: ProjectContext, number: int) -> None:
    """Asks for triage of a build's failures. Builds that are merely stored are evidence only."""
    # An old build is news again when we unblock a step in it, but a failure that the poll has passed is not.
    ours = [run.requested_at for run in context.runs.in_build(number)]
    polled_to = context.builds.cursor(context.project.branch).polled_to
    since = min(*ours, polled_to or ours[0]) - POLL_OVERLAP if ours else None
    context.builds.ask_for_triage(number, since)


def poll(context: ProjectContext) -> None:
    """Catches what webhooks missed. The very first poll takes only the newest builds."""
    branch = context.project.branch
    since = context.builds.cursor(branch).polled_to
    pages = context.buildkite.builds(context.pipeline, branch, finished_from=since and since - POLL_OVERLAP)
    newest = since
    for page in pages if since else [next(pages, [])[:_FIRST_POLL]]:
        _save_news(context, page, with_retried=since is not None)
        newest = max(
            filter(None, [newest, *(build.finished_at or build.created_at for build in page)]), default=None
        )
    if since:
        for page in context.buildkite.builds(context.pipeline, branch, unfinished=True):
            _save_news(context, page)
    context.builds.move_cursor(branch, polled_to=newest)


def list_back_to(context: ProjectContext, history: History, position: int) -> bool:
    """Fetches earlier builds until those from this commit on are stored. True if it fetched any."""
    branch = context.project.branch
    cursor = context.builds.cursor(branch)
    if cursor.listed_all or history.position.get(cursor.listed_commit or "", len(history.shas)) < position:
        return False
    # Buildkite's times have milliseconds and its filter has none.
    until = cursor.listed_from and cursor.listed_from + timedelta(seconds=1)
    for page in context.buildkite.builds(context.pipeline, branch, created_to=until):
        log.info("Fetched %d earlier builds of %s", len(page), context.pipeline)
        save_watched(context, page)
        # One rebuild of an old commit must not pass for the list having got that far.
        oldest = [history.position[build.commit] for build in page if build.commit in history.position][-3:]
        if oldest:
            context.builds.move_cursor(
                branch, listed_from=page[-1].created_at, listed_commit=history.shas[max(oldest)]
            )
            if max(oldest) < position:
                return True
    context.builds.move_cursor(branch, listed_all=True)
    return True


def expand_trigger(context: ProjectContext, trigger: Job) -> list[Job]:
    """Stores the jobs of a triggered build as jobs of the build that asked for them."""
    pipeline, _, number = (trigger.elsewhere or "").rpartition("/")
    parent = context.builds.build(trigger.build)
    if not parent or pipeline.partition("/")[0] != context.pipeline.partition("/")[0]:
        return []
    try:
        triggered = context.buildkite.build(pipeline, int(number))
    except (RejectedError, DeniedError) as error:
        if error.status == 401:
            raise
        return []
    jobs = [
        replace(
            job,
            build=trigger.build,
            commit=trigger.commit,
            elsewhere=trigger.elsewhere,
            key=None,
            step=trigger.step + TRIGGERED + job.step,
        )
        for job in triggered.jobs
        if job.kind == "script"
    ]
    context.builds.save_jobs(replace(parent, jobs=tuple(jobs)), None)
    return jobs


def _save_news(context: ProjectContext, builds: Iterable[Build], *, with_retried: bool = False) -> None:
    """`with_retried`: also the failures in builds that passed after all, which cost a request to find."""
    for build in save_watched(context, builds):
        if build.state in ("scheduled", "running") or (build.state == "passed" and not with_retried):
            continue
        try:
            if not (build.is_over and context.builds.fetched(build.number) & {ALL_JOBS, FAILED_JOBS}):
                sync_build(context, build.number, only_failed=True)
        except RejectedError as error:  # or this one build would fail every poll, and all triage with it
            log.warning("Ignoring build %d: %s", build.number, error)
        notice(context, build.number)


def save_watched(context: ProjectContext, builds: Iterable[Build]) -> list[Build]:
    watched = [with_digests(b, context.project) for b in builds if not why_not_watched(b, context.project)]
    context.builds.save(watched)
    return watched


def with_digests(build: Build, project: Project) -> Build:
    def digest(names: Iterable[str]) -> str:
        values = [
            (name, build.variables[name]) for name in sorted(names) if build.variables[name] not in ("", "0")
        ]
        return hashlib.sha256(repr(values).encode()).hexdigest()[:12] if values else ""

    names = build.variables.keys()
    setup, environment = (
        digest(names & project.setup_env),
        digest(names - {*project.harmless_env, *(project.one_step or ())}),
    )
    jobs = tuple(replace(job, setup=setup, environment=environment) for job in build.jobs)
    return replace(build, jobs=jobs, setup=setup, environment=environment)
