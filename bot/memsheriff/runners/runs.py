"""Starts, follows and stops runs, whatever their runner, inside the project's budgets."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import timedelta

from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.model.errors import DeniedError, RejectedError
from memsheriff.model.investigation import Investigation
from memsheriff.model.reasons import Reason, Rule
from memsheriff.model.runs import Action, Run, RunState
from memsheriff.runners import BY_ACTION
from memsheriff.runners.priority import ahead_of, keeping_a_place

_ON_AGENTS = "runs"


def start(context: ProjectContext, investigation: Investigation, run: Run) -> Reason | None:
    """Also none if another investigation has just asked for the same run, or the runner has to wait."""
    with _exclusive(context, run):
        # A budget is checked and spent in one go.
        with context.exclusive(_ON_AGENTS) if run.action == Action.PROBE_HERE else nullcontext():
            if refusal := _over_budget(context, investigation, run):
                return refusal
            if not context.runs.intend(run := replace(run, requested_at=clock.now())):
                return None
        try:
            sent = BY_ACTION[run.action].send(context, run)
        except (RejectedError, DeniedError):
            context.runs.withdraw(run)  # it is known not to have happened
            raise
        if sent:
            context.runs.save(sent)
        else:
            context.runs.withdraw(run)
    return None


def follow(context: ProjectContext, runs: Iterable[Run]) -> None:
    """Brings those that are open up to date."""
    for target, run in {run.target: run for run in runs if run.is_open}.items():
        with _exclusive(context, run):
            for current in context.runs.open():
                if current.target == target:
                    _follow(context, current)


def cancel(context: ProjectContext, run: Run) -> None:
    """Gives the card back, if the run is in a build of ours and no other investigation can use it."""
    with _exclusive(context, run):
        runner = BY_ACTION[run.action]
        if context.project.mode.may_rerun and not _is_shared(context, run) and runner.cancel(context, run):
            context.runs.save(replace(runner.follow(context, run) or run, state=RunState.CANCELED))


def tidy(context: ProjectContext) -> None:
    """A run can outlive its investigation, and then nothing else looks at it."""
    wanted = set(context.investigations.open_ids(context.pipeline))
    orphans = [run for run in context.runs.open() if run.investigation not in wanted]
    follow(context, orphans)
    for run in context.runs.open():
        if run.investigation not in wanted:
            cancel(context, run)


def left_alone(context: ProjectContext, investigation: Investigation) -> Reason | None:
    """If the project's settings do not select it, and no maintainer has asked for it."""
    primary = context.investigations.primary(investigation.id)
    job, project = context.builds.job(primary.job), context.project
    if project.selects(job, primary.cause) or investigation.searches_asked or investigation.request:
        return None
    return Rule.CAUSES(cause=primary.cause) if project.selects_step(job) else Rule.STEPS()


def minutes_today(context: ProjectContext) -> float:
    return context.runs.minutes_since(clock.now() - timedelta(days=1))


def _exclusive(context: ProjectContext, run: Run) -> AbstractContextManager[object]:
    """No run is looked up while it is being sent."""
    is_slow_to_send = run.action == Action.PROBE_HERE
    return context.exclusive("host" if is_slow_to_send else _ON_AGENTS)


def _follow(context: ProjectContext, run: Run) -> None:
    runner, project = BY_ACTION[run.action], context.project
    if not (now := runner.follow(context, run)):
        if not _may_yet_arrive(context, run):
            context.runs.withdraw(run)  # the search will ask again if it still wants this run
        return
    limit = project.run_timeout_minutes if now.started_at else project.start_timeout_minutes
    if now.is_open and clock.now() - (now.started_at or run.requested_at) > timedelta(minutes=limit):
        # A job that we cannot cancel may start yet, so its minutes stay reserved.
        is_stopped = project.mode.may_rerun and runner.cancel(context, now)
        is_free = is_stopped and now.state is RunState.QUEUED
        now = replace(now, state=RunState.TIMED_OUT, minutes=0 if is_free else now.minutes)
    context.runs.save(now)


def _may_yet_arrive(context: ProjectContext, run: Run) -> bool:
    """A request that is merely slow keeps its place in the budgets, and is not made a second time."""
    patience = timedelta(seconds=2 * context.database.lease_seconds)
    return run.action != Action.PROBE_HERE and clock.now() - run.requested_at < patience


def _on_agents(context: ProjectContext) -> list[Run]:
    return [run for run in context.runs.open() if run.on_gpu and run.action != Action.PROBE_HERE]


def _no_room(context: ProjectContext, investigation: int, ahead: Sequence[Investigation]) -> Reason | None:
    # A rerun cannot be cancelled, so one that has timed out keeps its place until its job ends.
    late = context.runs.timed_out()
    stuck = sum(any(job.is_under_way for job in context.builds.jobs_of_run(run)) for run in late)
    if (room := context.project.runs_at_once - stuck) <= 0:
        return Rule.NO_AGENT()
    first = keeping_a_place(context, investigation, ahead)

    def is_full() -> bool:
        running = _on_agents(context)
        return len(running) + len(first - {run.investigation for run in running}) >= room

    if is_full() and not ahead:  # whoever waits behind a memory failure leaves it the requests too
        for other in _on_agents(context):
            _follow(context, other)
    rule = Rule.RUNS_AT_ONCE__MEMORY if ahead else Rule.RUNS_AT_ONCE
    return rule(limit=context.project.runs_at_once) if is_full() else None


def _is_shared(context: ProjectContext, run: Run) -> bool:
    store = context.investigations
    for other in filter(None, map(store.get, set(store.open_ids(context.pipeline)) - {run.investigation})):
        steps = (*store.primary(other.id).steps, *([other.probing.step] if other.probing else []))
        if run.step in steps and any(commit.sha == run.commit for commit in other.commits):
            return True
    return False


def _over_budget(context: ProjectContext, investigation: Investigation, run: Run) -> Reason | None:
    project = context.project
    if not (project.mode.may_rerun or run.action == Action.PROBE_HERE):
        return Rule.MODE__RUNS()
    if refusal := left_alone(context, investigation):
        return refusal
    if not run.on_gpu:
        return None
    allowed = project.max_runs + investigation.extra_runs
    if run.counts and sum(own.counts for own in context.runs.of(investigation.id)) >= allowed:
        return Rule.BUDGET(runs=allowed)
    if run.minutes > project.gpu_minutes_per_day:  # it would wait for ever, and others behind it
        return Rule.GPU_MINUTES__TOO_FEW(minutes=run.minutes, limit=project.gpu_minutes_per_day)
    ahead = ahead_of(context, investigation.id)
    if run.action != Action.PROBE_HERE and (refusal := _no_room(context, investigation.id, ahead)):
        return refusal
    if any(one.state.blocker and one.state.blocker.code is Rule.GPU_MINUTES for one in ahead):
        return Rule.GPU_MINUTES__MEMORY()
    if (spent := minutes_today(context)) + run.minutes > project.gpu_minutes_per_day:
        return Rule.GPU_MINUTES(minutes=run.minutes, spent=spent, limit=project.gpu_minutes_per_day)
    return None
