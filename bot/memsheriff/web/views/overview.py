"""The overview: what needs a person, what is red, what will be, and how well the bot is doing."""

from collections.abc import Sequence
from datetime import timedelta
from statistics import median
from textwrap import shorten

from pydantic import BaseModel

from memsheriff.config import Mode
from memsheriff.context import Installation
from memsheriff.edges import clock
from memsheriff.model.audit import Pause
from memsheriff.model.lifecycle import Phase, Resolution
from memsheriff.model.tasks import TaskFailure
from memsheriff.report.case import Case
from memsheriff.report.cases import Depth, load_cases
from memsheriff.report.notes import by_rule, pull_link
from memsheriff.report.root_cause import Column, arithmetic, side_of
from memsheriff.report.verdict import explanation
from memsheriff.store import activity, listings
from memsheriff.store.listings import Group, Wanted
from memsheriff.store.series import Filter, Order, SeriesStore
from memsheriff.store.task_failures import TaskFailures
from memsheriff.text.document import Code, Text, with_code
from memsheriff.text.figures import CAUSES, name_of_test
from memsheriff.web.views.rich import Rich
from memsheriff.web.views.rows import Row, row_of
from memsheriff.web.views.series import SeriesRow, series_rows
from memsheriff_bisect import Verdict

_GROUPS = (Group.WAITING, Group.RED, Group.DRIFTING)
_SHOWN = 6
_LONGEST_ERROR = 160
_RECORD = timedelta(days=90)


class Entry(Row):
    is_red: bool
    why: Rich
    next_step: Rich | None  # what a person should do


class Section(BaseModel):
    total: int
    entries: list[Entry]  # the newest, without those that an earlier group shows
    elsewhere: int  # how many an earlier group shows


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


class Overview(BaseModel):
    waiting: Section
    red: Section
    drifting: Section
    failing: list[TaskFailure]  # tasks that keep failing, or whose token was turned down
    searching: int
    recent: list[Row]
    closest: list[SeriesRow]
    projects: list[ProjectState]
    record: Record


def overview(installation: Installation, project: str | None) -> Overview:
    database, now = installation.database, clock.now()
    contexts = [w for w in installation.contexts.values() if project in (None, w.pipeline)]
    only = [project] if project else None
    states = {Group.RED: listings.numbers(database, Wanted(only, Group.RED))}
    for state in (Group.WAITING, Group.DRIFTING, Group.OPEN):
        states[state] = listings.numbers(database, Wanted(only, state, red=states[Group.RED]))
    shown: dict[Group, list[int]] = {}
    for state in _GROUPS:
        taken = {number for numbers in shown.values() for number in numbers}
        shown[state] = [number for number in states[state] if number not in taken][:_SHOWN]
    chosen = [number for numbers in shown.values() for number in numbers]
    cases = {
        case.investigation.id: case
        for case in load_cases(database, listings.numbered(database, chosen), Depth.EXPLANATION)
    }
    recent = [i for i in listings.find(database, Wanted(only), len(chosen) + _SHOWN) if i.id not in cases]

    def group(state: Group) -> Section:
        return Section(
            total=len(states[state]),
            entries=[_entry(cases[n], n in states[Group.RED], state is Group.WAITING) for n in shown[state]],
            elsewhere=len(cases.keys() & states[state]) - len(shown[state]),
        )

    minutes = activity.minutes_by_project(database, now - timedelta(days=1))
    pauses = activity.pauses_by_project(database)
    reached = activity.reached_projects(database)
    poll_errors = {s.project: s.error for s in TaskFailures(database).failing(project) if s.kind == "poll"}
    closest = SeriesStore(database).page(Filter(project, has_headroom=True), Order.HEADROOM, _SHOWN)
    return Overview(
        waiting=group(Group.WAITING),
        red=group(Group.RED),
        drifting=group(Group.DRIFTING),
        failing=TaskFailures(database).lasting([context.pipeline for context in contexts], _SHOWN),
        searching=len(states[Group.OPEN]),
        recent=[row_of(case) for case in load_cases(database, recent[:_SHOWN], Depth.HEADLINE)],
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


def _entry(case: Case, is_red: bool, is_waiting: bool) -> Entry:
    next_step = _next_step(case) if is_waiting else _about_drift(case)
    return Entry(**dict(row_of(case)), is_red=is_red, why=_why(case), next_step=next_step)


def _why(case: Case) -> Text:
    if case.investigation.decision.verdict is Verdict.CONFIRMED or case.investigation.triage.is_shift:
        return explanation(case)
    failure = case.reds[0].subjects[0].failure
    victim = name_of_test(failure.test, "The job")
    if not failure.cause.ran_out_of_memory:
        return (victim, ": ", Code(shorten(failure.text, _LONGEST_ERROR, placeholder="…")))
    red = Column("", case.reds[0].source.job.url)
    sums = arithmetic(side_of(case.reds[0].source.facts, failure), None, red, red)
    return (victim, f" {CAUSES[failure.cause]}. ", sums.text if sums else "")


def _next_step(case: Case) -> Text:
    investigation = case.investigation
    state, proposal = investigation.state, investigation.proposal
    if investigation.error and investigation.is_open:
        return ("Its last attempt failed, and will be made again: ", Code(investigation.error))
    if state.phase is Phase.IN_REVIEW and proposal:
        return (f"Review the draft {proposal.remedy} ", pull_link(proposal), ".")
    if state.reason and state.reason.rule:
        return ("Stopped", by_rule(state.reason))
    if state.phase is Phase.HANDED_OVER:
        return "The draft was closed. Fix it in another way, or dismiss it."
    if investigation.is_open:
        return "No run has been possible for a day. Name a narrower range, or dismiss it."
    return (with_code(str(investigation.reason)), " Name a range to bisect, or dismiss it.")


def _about_drift(case: Case) -> Text | None:
    if not case.shifts or any(run.is_open for run in case.runs):
        return None
    return "Fix it, or accept the new level as the baseline."


def _record(blames: Sequence[activity.BlameRecord]) -> Record:
    resolutions = [blame.resolution for blame in blames if blame.resolution]
    stood = sum(resolution in (Resolution.MERGED, Resolution.FIXED) for resolution in resolutions)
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
