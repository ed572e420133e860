"""Starts, follows and stops runs, whatever their runner, inside the project's budgets."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from memsheriff.errors import RejectedError
from memsheriff.investigation import Action, Investigation, Refusal, Run, RunState
from memsheriff.search.runners import BY_ACTION
from memsheriff.triage.priority import ahead_of
from memsheriff.watch import Watch

BUSY = "runs_at_once"
_ON_AGENTS = "runs"


def start(watch: Watch, investigation: Investigation, run: Run) -> Refusal | None:
    """Also none if another investigation has just asked for the same run, or the runner has to wait."""
    store = watch.investigations
    with _exclusive(watch, run):
        # A budget is checked and spent in one go.
        with watch.exclusive(_ON_AGENTS) if run.action is Action.PROBE_HERE else nullcontext():
            if refusal := _over_budget(watch, investigation, run):
                return refusal
            if not store.intend(watch.pipeline, run := replace(run, requested_at=datetime.now(UTC))):
                return None
        try:
            sent = BY_ACTION[run.action].send(watch, run)
        except RejectedError:
            store.withdraw(run)  # it is known not to have happened
            raise
        if sent:
            store.save_run(sent)
        else:
            store.withdraw(run)
    return None


def follow(watch: Watch, runs: Iterable[Run]) -> None:
    """Brings those that are open up to date."""
    for target, run in {run.target: run for run in runs if run.is_open}.items():
        with _exclusive(watch, run):
            for current in watch.investigations.open_runs(watch.pipeline):
                if current.target == target:
                    _follow(watch, current)


def cancel(watch: Watch, run: Run) -> None:
    """Gives the card back, if the run is in a build of ours and no other investigation can use it."""
    with _exclusive(watch, run):
        runner = BY_ACTION[run.action]
        if watch.project.mode.may_rerun and not _is_shared(watch, run) and runner.cancel(watch, run):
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


def left_alone(watch: Watch, investigation: Investigation) -> Refusal | None:
    """If the project's settings do not select it, and no maintainer has asked for it."""
    lead = watch.investigations.lead(investigation.id)
    job, project = watch.builds.job(lead.job), watch.project
    if project.selects(job, lead.cause) or investigation.extra_runs or investigation.wish:
        return None
    if not project.selects_step(job):
        return Refusal(
            "steps", "Its step is not among `steps`. `/memsheriff bisect` searches it all the same."
        )
    return Refusal(
        "causes", f"`{lead.cause}` is not among `causes`. `/memsheriff bisect` searches it all the same."
    )


def minutes_today(watch: Watch) -> float:
    return watch.investigations.minutes_since(watch.pipeline, datetime.now(UTC) - timedelta(days=1))


def _exclusive(watch: Watch, run: Run) -> AbstractContextManager[object]:
    """No run is looked up while it is being sent."""
    is_slow_to_send = run.action is Action.PROBE_HERE
    return watch.exclusive("host" if is_slow_to_send else _ON_AGENTS)


def _follow(watch: Watch, run: Run) -> None:
    runner, project = BY_ACTION[run.action], watch.project
    if not (now := runner.follow(watch, run)):
        if not _may_yet_arrive(watch, run):
            watch.investigations.withdraw(run)  # the search will ask again if it still wants this run
        return
    limit = project.run_timeout_minutes if now.started_at else project.start_timeout_minutes
    if now.is_open and datetime.now(UTC) - (now.started_at or run.requested_at) > timedelta(minutes=limit):
        # A job that we cannot cancel may start yet, so its minutes stay reserved.
        is_stopped = project.mode.may_rerun and runner.cancel(watch, now)
        is_free = is_stopped and now.state is RunState.QUEUED
        now = replace(now, state=RunState.TIMED_OUT, minutes=0 if is_free else now.minutes)
    watch.investigations.save_run(now)


def _may_yet_arrive(watch: Watch, run: Run) -> bool:
    """A request that is merely slow keeps its place in the budgets, and is not made a second time."""
    patience = timedelta(seconds=2 * watch.database.lease_seconds)
    return run.action is not Action.PROBE_HERE and datetime.now(UTC) - run.requested_at < patience


def _on_agents(watch: Watch) -> list[Run]:
    open_runs = watch.investigations.open_runs(watch.pipeline)
    return [run for run in open_runs if run.on_gpu and run.action is not Action.PROBE_HERE]


def _no_room(watch: Watch, ahead: Sequence[Investigation]) -> Refusal | None:
    # A rerun cannot be cancelled, so one that has timed out keeps its place until its job ends.
    late = watch.investigations.timed_out_runs(watch.pipeline)
    stuck = sum(any(job.is_under_way for job in watch.builds.jobs_of_run(run)) for run in late)
    if (room := watch.project.runs_at_once - stuck) <= 0:
        return Refusal(
            "no_agent", "Its earlier runs have timed out, and their jobs are still queued or running."
        )

    def is_full() -> bool:
        """A memory failure's search keeps its place between two runs."""
        running = _on_agents(watch)
        return len(running) + len({one.id for one in ahead} - {run.investigation for run in running}) >= room

    if is_full() and not ahead:  # whoever waits behind a memory failure leaves it the requests too
        for other in _on_agents(watch):
            _follow(watch, other)
    first = ", and memory failures go first" if ahead else ""
    detail = f"It waits for its turn: `runs_at_once` is {watch.project.runs_at_once}{first}."
    return Refusal(BUSY, detail) if is_full() else None


def _is_shared(watch: Watch, run: Run) -> bool:
    store = watch.investigations
    for other in filter(None, map(store.get, set(store.open_ids(watch.pipeline)) - {run.investigation})):
        steps = (*store.lead(other.id).steps, *([other.probing.step] if other.probing else []))
        if run.step in steps and any(commit.sha == run.commit for commit in other.commits):
            return True
    return False


def _over_budget(watch: Watch, investigation: Investigation, run: Run) -> Refusal | None:
    project, store = watch.project, watch.investigations
    if not (project.mode.may_rerun or run.action is Action.PROBE_HERE):
        return Refusal("mode", "Mode `report` allows no reruns.")
    if refusal := left_alone(watch, investigation):
        return refusal
    if not run.on_gpu:
        return None
    allowed = project.max_runs + investigation.extra_runs
    if run.counts and sum(own.counts for own in store.runs(investigation.id)) >= allowed:
        detail = (
            f"The budget of {allowed} reruns is spent. `/memsheriff retry` or a higher `max_runs` resumes it."
        )
        return Refusal("budget", detail)
    ahead = ahead_of(watch, investigation.id)
    if run.action is not Action.PROBE_HERE and (refusal := _no_room(watch, ahead)):
        return refusal
    if any(one.refusal and one.refusal.rule == "gpu_minutes" for one in ahead):
        return Refusal(
            "gpu_minutes", "A memory failure is waiting for the day's GPU minutes, and goes first."
        )
    if (spent := minutes_today(watch)) + run.minutes > project.gpu_minutes_per_day:
        return Refusal(
            "gpu_minutes",
            f"The next run takes about {run.minutes:,.0f} GPU minutes, and {spent:,.0f} of the day's "
            f"{project.gpu_minutes_per_day:,g} are spent. It goes on when there is room.",
        )
    return None
