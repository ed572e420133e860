"""The overview: what needs a person, what is red, what will be, and how well the bot is doing."""

from collections.abc import Sequence
from datetime import timedelta
from statistics import median

from pydantic import BaseModel

from memsheriff.config import Mode
from memsheriff.context import Installation
from memsheriff.edges import clock
from memsheriff.model.audit import Pause
from memsheriff.model.tasks import TaskFailure
from memsheriff.store import activity
from memsheriff.store.red_builds import RedBuild, red_builds
from memsheriff.store.series import Filter, Order, SeriesStore
from memsheriff.store.task_failures import TaskFailures
from memsheriff.web.views.board import Board, board_of
from memsheriff.web.views.series import SeriesRow, series_rows

_SHOWN = 6
_BUILDS_SHOWN = 3
_RECORD = timedelta(days=90)


class ProjectState(BaseModel):
    pipeline: str
    branch: str
    mode: Mode
    is_reached: bool  # Buildkite has listed its builds at least once
    poll_error: str | None  # if the last poll failed
    pause: Pause | None
    gpu_minutes: float  # in the last 24 hours
    gpu_minutes_per_day: float


class Record(BaseModel):
    """Of the commits blamed in the last `days`."""

    days: int
    blamed: int
    stood: int
    withdrawn: int
    hit_rate: float | None
    seconds_to_culprit: float | None  # the median, from the investigation's opening


class Overview(Board):
    failing: list[TaskFailure]  # tasks that keep failing, or whose token was turned down
    builds: list[RedBuild]  # the newest with a failure
    closest: list[SeriesRow]
    projects: list[ProjectState]
    record: Record


def overview(installation: Installation, project: str | None) -> Overview:
    database, now = installation.database, clock.now()
    contexts = [w for w in installation.contexts.values() if project in (None, w.pipeline)]
    minutes = activity.minutes_by_project(database, now - timedelta(days=1))
    pauses = activity.pauses_by_project(database)
    reached = activity.reached_projects(database)
    poll_errors = {s.project: s.error for s in TaskFailures(database).failing(project) if s.kind == "poll"}
    closest = SeriesStore(database).page(Filter(project, has_headroom=True), Order.HEADROOM, _SHOWN)
    return Overview(
        **dict(board_of(database, [project] if project else None)),
        failing=TaskFailures(database).lasting([context.pipeline for context in contexts], _SHOWN),
        builds=red_builds(database, project, _BUILDS_SHOWN),
        closest=series_rows(database, closest),
        projects=[
            ProjectState(
                pipeline=context.pipeline,
                branch=context.project.branch,
                mode=context.project.mode,
                is_reached=context.pipeline in reached,
                poll_error=poll_errors.get(context.pipeline),
                pause=pauses.get(context.pipeline),
                gpu_minutes=round(minutes.get(context.pipeline, 0), 1),
                gpu_minutes_per_day=context.project.gpu_minutes_per_day,
            )
            for context in contexts
        ],
        record=_record(
            activity.blame_records(database, [context.pipeline for context in contexts], now - _RECORD)
        ),
    )


def _record(blames: Sequence[activity.BlameRecord]) -> Record:
    resolutions = [blame.resolution for blame in blames if blame.resolution]
    stood = sum(resolution.is_a_fix for resolution in resolutions)
    withdrawn = sum(resolution.clears_the_commit for resolution in resolutions)
    seconds = [max(0, (blame.blamed_at - blame.opened_at).total_seconds()) for blame in blames]
    return Record(
        days=_RECORD.days,
        blamed=len(blames),
        stood=stood,
        withdrawn=withdrawn,
        hit_rate=stood / (stood + withdrawn) if stood + withdrawn else None,
        seconds_to_culprit=median(seconds) if seconds else None,
    )
