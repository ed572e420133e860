"""Before a merge: compares a pull request's readings with the branch's at its merge base.

Its author controls its logs. So they are never stored, a reading counts only if the branch has its
series, and the comment takes every name from that series.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from memsheriff.context import ProjectContext
from memsheriff.drift.collect import history_with, may_read
from memsheriff.drift.examine import sensitivity_of, values_of
from memsheriff.edges import clock
from memsheriff.ingest.builds import POLL_OVERLAP, with_digests
from memsheriff.ingest.logs import fetch_log
from memsheriff.ingest.samples import samples_of
from memsheriff.model.ci import Build, Job
from memsheriff.model.commits import History
from memsheriff.model.errors import NotFoundError, Problems
from memsheriff.model.premerge import LEEWAY, PullCheck, PullShift
from memsheriff.model.proposals import PullState
from memsheriff.model.series import StoredSeries
from memsheriff.notify.comments import Comment
from memsheriff.notify.messages import keep, was_sent
from memsheriff.premerge.comment import check_comment, no_comparison
from memsheriff.store.pull_checks import PullChecks
from memsheriff.store.series import SeriesStore
from memsheriff.text.document import Document
from memsheriff_bisect.drift import Movement, Point, check_reading
from memsheriff_probes.harm import worse_when

_CURSOR = "*pull requests"  # no branch can have this name
_OLDEST = timedelta(days=1)  # after a long outage, the authors have moved on
_CORRECTED_FOR = timedelta(days=7)


class _Own(NamedTuple):
    """A reading of the pull request's."""

    value: float
    build: int
    url: str | None
    line: int


def lock_of(pull: int) -> str:
    return f"pull{pull % 16}"


def check_pulls(context: ProjectContext) -> None:
    if not (context.project.mode.may_propose and context.github.has_credentials):
        return
    checks, steps = (
        PullChecks(context.database, context.pipeline),
        SeriesStore(context.database).steps(context.pipeline),
    )
    if context.project.drift.pull_requests and steps and may_read(context):
        _poll(context, checks)
    approximate = checks.approximate(clock.now() - _CORRECTED_FOR)
    with Problems() as problems:
        for act, number in (
            *((_check, c.pull) for c in checks.due()),
            *((_correct, c.pull) for c in approximate),
        ):
            if not may_read(context):
                break
            with problems.put_off(), context.exclusive(lock_of(number)):
                if (check := checks.of(number)).is_asked or not context.overrides.pause():
                    act(context, checks, check, steps)


def _poll(context: ProjectContext, checks: PullChecks) -> None:
    now = clock.now()
    newest = since = max(context.builds.cursor(_CURSOR).polled_to or now, now - _OLDEST)
    for page in context.buildkite.builds(context.pipeline, None, finished_from=since - POLL_OVERLAP):
        for build in page:
            newest = max(newest, build.finished_at or newest)
            if build.pull and not build.tag and build.state != "skipped":
                with context.exclusive(lock_of(build.pull)):
                    check = checks.of(build.pull)
                    if build.number >= (check.build or 0) and build.finished_at != check.finished_at:
                        checks.save(replace(_of_build(check, build), is_due=True))
    context.builds.move_cursor(_CURSOR, polled_to=newest)


def _of_build(check: PullCheck, build: Build) -> PullCheck:
    check = check if check.build == build.number else replace(check, read=(), compared=0)
    return replace(check, build=build.number, finished_at=build.finished_at)


def _check(context: ProjectContext, checks: PullChecks, check: PullCheck, steps: list[str]) -> None:
    def give_up(why: str) -> None:
        if check.is_asked:
            _say(context, check, no_comparison(why, check, _series(context, check)))
        checks.save(replace(check, is_due=False, is_asked=False))

    pull = context.github.pull_request(check.pull)
    if not pull or pull.state is not PullState.OPEN:
        return give_up("This is no open pull request.")
    if pull.base.ref != context.project.branch:
        return give_up(f"It is not a pull request against `{context.project.branch}`.")
    head = pull.head.sha
    page = next(context.buildkite.builds(context.pipeline, None, commit=head), [])
    own = (build for build in page if (build.pull, build.commit, build.tag) == (check.pull, head, None))
    builds = (context.buildkite.build(context.pipeline, build.number) for build in own)
    if not (build := next((b for b in builds if any(job.ran for job in b.jobs)), None)):
        return give_up(f"No job of `{context.pipeline}` has finished on its newest commit, `{head[:10]}`.")
    base = context.github.merge_base(head)
    history = history_with(context, {base}) if base else History(())
    if not base or base not in history.position:
        return give_up(f"It has no merge base among the commits of `{context.project.branch}`.")

    check, jobs = _of_build(check, build), _jobs(context, check, with_digests(build, context.project), steps)
    for job in (job for job in jobs[: context.project.drift.pull_request_logs] if job.id not in check.read):
        if not may_read(context):
            return None
        found = dict(_compare(context, history, base, job))
        # A shift stands until its step runs again, since a push may run other steps.
        rerun = {one.id for one in _series(context, check).values() if one.step == job.step}
        outdated = {shift.series for shift in check.shifts if shift.build != job.build} & rerun
        shifts = (
            *(shift for shift in check.shifts if shift.series not in outdated | found.keys()),
            *filter(None, found.values()),
        )
        check = checks.save(
            replace(check, read=(*check.read, job.id), compared=check.compared + len(found), shifts=shifts)
        )
    if check.shifts or check.is_asked or was_sent(context, Comment(check.pull), _name(context)):
        _notify(context, check, build, base, jobs)
    checks.save(replace(check, is_due=False, is_asked=False))
    return None


def _jobs(context: ProjectContext, check: PullCheck, build: Build, steps: list[str]) -> list[Job]:
    """Steps that moved in an earlier build first, then those closest to running out."""
    moved = {one.step for one in _series(context, check).values()}
    jobs = (job for job in build.jobs if job.ran and not job.retried and job.step in steps)
    return sorted(
        jobs, key=lambda job: (job.id not in check.read, job.step not in moved, steps.index(job.step))
    )


def _compare(
    context: ProjectContext, history: History, base: str, job: Job
) -> Iterator[tuple[int, PullShift | None]]:
    """Each series that can be judged, with its shift if it has one."""
    samples = {s.key.family: s for s in samples_of(context.pipeline, job, fetch_log(context, job).facts)}
    for series in SeriesStore(context.database).of_families(samples):
        sample = samples[series.family]
        if (series.settings, series.reader) != (sample.settings, context.reader):
            continue
        own = _Own(sample.reading.value, job.build, job.url, sample.reading.line)
        movement, shift = _judge(context, history, series, base, own)
        if movement is not Movement.UNKNOWN:
            yield series.id, shift


def _judge(
    context: ProjectContext, history: History, series: StoredSeries, base: str, own: _Own
) -> tuple[Movement, PullShift | None]:
    values, position = values_of(context, history, series), history.position[base]
    points = [Point(value.position, value.value) for value in values]
    verdict = check_reading(points, sensitivity_of(context, series), position, own.value)
    if verdict.movement is not Movement.MOVED:
        return verdict.movement, None
    nearest = max(value.position for value in values if value.position <= position)
    old = min(
        (v for v in values if v.position == nearest), key=lambda v: abs(v.value - (verdict.before or 0))
    )
    return verdict.movement, PullShift(
        series.id,
        old.value,
        own.value,
        (own.value - old.value) * worse_when(series.metric, series.is_size) > 0,
        context.builds.job(old.job).url,
        old.line,
        base,
        position - nearest,
        own.build,
        own.url,
        own.line,
    )


def _correct(context: ProjectContext, checks: PullChecks, check: PullCheck, steps: list[str]) -> None:
    """Edits the comment even if the pull request has since been merged, or pushed to."""
    outcomes = dict(_judged_again(context, check))
    # Until its newest build has been read, there is no comparison to write about.
    if check.is_due or not (outcomes and check.build and check.read):
        return
    corrected = replace(
        check,
        shifts=tuple(filter(None, (outcomes.get(shift, shift) for shift in check.shifts))),
        accepted=tuple(filter(None, (_still_accepted(s, outcomes.get(s, s)) for s in check.accepted))),
    )
    known = next((shift.base for shift in check.shifts if shift.build == check.build), None)
    with suppress(NotFoundError):  # a build that is gone must not fail every periodic pass
        build = with_digests(context.buildkite.build(context.pipeline, check.build), context.project)
        if base := known or context.github.merge_base(build.commit):
            _notify(context, corrected, build, base, _jobs(context, check, build, steps))
    checks.save(corrected)


def _judged_again(context: ProjectContext, check: PullCheck) -> Iterator[tuple[PullShift, PullShift | None]]:
    """The shifts that a reading nearer to their merge base changes, or takes away. No log is read again."""
    history, store = context.mirror.history(), SeriesStore(context.database)
    approximate = [shift for shift in check.shifts if not shift.is_exact and shift.base in history.position]
    nearest = {
        base: store.nearest([shift.series for shift in approximate], history.position[base])
        for base in {shift.base for shift in approximate}
    }
    for shift in approximate:
        is_nearer = nearest[shift.base].get(shift.series, -1) > history.position[shift.base] - shift.gap
        if is_nearer and (series := store.get(shift.series)):
            own = _Own(shift.after, shift.build, shift.url, shift.line)
            movement, new = _judge(context, history, series, shift.base, own)
            if movement is not Movement.UNKNOWN and new != shift:
                yield shift, new


def _still_accepted(old: PullShift, new: PullShift | None) -> PullShift | None:
    """A maintainer who accepted a shift did not accept a much larger one."""
    return new if not new or 0 < new.delta / old.delta <= LEEWAY else old


def _notify(context: ProjectContext, check: PullCheck, build: Build, base: str, jobs: list[Job]) -> None:
    unread = sum(job.id not in check.read for job in jobs)
    _say(context, check, check_comment(check, build, base, _series(context, check), unread))


def _series(context: ProjectContext, check: PullCheck) -> dict[int, StoredSeries]:
    return SeriesStore(context.database).by_id([shift.series for shift in check.shifts])


def _say(context: ProjectContext, check: PullCheck, document: Document) -> None:
    keep(context, Comment(check.pull), _name(context), document, insist=check.is_asked)


def _name(context: ProjectContext) -> str:
    return f"check:{context.pipeline}"
