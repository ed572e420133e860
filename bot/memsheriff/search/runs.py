"""Starts, follows and stops runs, whatever their runner, inside the project's budgets."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from memsheriff.investigation import Investigation, Refusal, Run, RunState
from memsheriff.search.runners import BY_ACTION
from memsheriff.watch import Watch

_LOCK = "runs"  # a budget is checked and spent in one go, and no run is looked up while it is being sent
BUSY = "runs_at_once"


def start(watch: Watch, investigation: Investigation, run: Run) -> Refusal | None:
    """Also none if another investigation has just asked for the same run."""
    store = watch.investigations
    with watch.exclusive(_LOCK):
        if refusal := _over_budget(watch, investigation, run):
            return refusal
        if store.intend(watch.pipeline, run):
            store.save_run(BY_ACTION[run.action].send(watch, run))
    return None


def follow(watch: Watch, runs: Iterable[Run]) -> None:
    """Brings those that are open up to date."""
    if targets := {run.target for run in runs if run.is_open}:
        with watch.exclusive(_LOCK):
            for run in watch.investigations.open_runs(watch.pipeline):
                if run.target in targets:
                    _follow(watch, run)


def cancel(watch: Watch, run: Run) -> None:
    """Gives the card back, if the run is in a build of ours."""
    with watch.exclusive(_LOCK):
        runner = BY_ACTION[run.action]
        if watch.project.mode.may_rerun and runner.cancel(watch, run):
            watch.investigations.save_run(replace(runner.follow(watch, run) or run, state=RunState.CANCELED))


def tidy(watch: Watch) -> None:
    """A run can outlive its investigation, and then nothing else looks at it."""
    store = watch.investigations
    wanted = set(store.open_ids(watch.pipeline))
    orphans = [run for run in store.open_runs(watch.pipeline) if run.investigation not in wanted]
    follow(watch, orphans)
    for run in store.open_runs(watch.pipeline):
        if run.investigation not in wanted:
            cancel(watch, run)


def minutes_today(watch: Watch) -> float:
    return watch.investigations.minutes_since(watch.pipeline, datetime.now(UTC) - timedelta(days=1))


def _follow(watch: Watch, run: Run) -> None:
    runner, project = BY_ACTION[run.action], watch.project
    if not (now := runner.follow(watch, run)):
        watch.investigations.withdraw(run)  # the search will ask again if it still wants this run
        return
    limit = project.run_timeout_minutes
    if now.state is RunState.QUEUED:
        limit = min(limit, project.start_timeout_minutes)
    if now.is_open and datetime.now(UTC) - run.requested_at > timedelta(minutes=limit):
        # A job that we cannot cancel may start yet, so its minutes stay reserved.
        is_stopped = project.mode.may_rerun and runner.cancel(watch, now)
        is_free = is_stopped and now.state is RunState.QUEUED
        now = replace(now, state=RunState.TIMED_OUT, minutes=0 if is_free else now.minutes)
    watch.investigations.save_run(now)


def _over_budget(watch: Watch, investigation: Investigation, run: Run) -> Refusal | None:
    project, store = watch.project, watch.investigations
    if not project.mode.may_rerun:
        return Refusal("mode", "Mode `report` allows no reruns.")
    allowed = project.max_runs + investigation.extra_runs
    if sum(own.counts for own in store.runs(investigation.id)) >= allowed:
        detail = (
            f"The budget of {allowed} reruns is spent. `/memsheriff retry` or a higher `max_runs` resumes it."
        )
        return Refusal("budget", detail)
    if len(store.open_runs(watch.pipeline)) >= project.runs_at_once:
        for other in store.open_runs(watch.pipeline):
            _follow(watch, other)
        if len(store.open_runs(watch.pipeline)) >= project.runs_at_once:
            return Refusal(BUSY, f"It waits for its turn: `runs_at_once` is {project.runs_at_once}.")
    if (spent := minutes_today(watch)) + run.minutes > project.gpu_minutes_per_day:
        return Refusal(
            "gpu_minutes",
            f"The next run takes about {run.minutes:,.0f} GPU minutes, and {spent:,.0f} of the day's "
            f"{project.gpu_minutes_per_day:,g} are spent. It goes on when there is room.",
        )
    return None
