"""The reconciler: load, decide, act, save. Each of its turns can be repeated, or killed anywhere."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from memsheriff.context import ProjectContext
from memsheriff.drafts.follow import holding
from memsheriff.drafts.propose import propose
from memsheriff.edges import clock
from memsheriff.investigate.drift import DRIFT
from memsheriff.investigate.failure import FAILURE, release_unrelated
from memsheriff.investigate.fixes import follow_fix
from memsheriff.investigate.subjects import Action, Evidence, SubjectKind
from memsheriff.model.ci import Job
from memsheriff.model.commits import History
from memsheriff.model.errors import MemsheriffError
from memsheriff.model.investigation import Investigation
from memsheriff.model.lifecycle import (
    LONGEST_LIFE,
    OPEN_PHASES,
    CulpritFound,
    Event,
    ProposalWaits,
    Resolution,
    Resolved,
    SearchGoesOn,
    TimelineEntry,
    transition,
)
from memsheriff.model.observations import JobObservation
from memsheriff.model.reasons import Reason, Rule, Why
from memsheriff.model.runs import Run, RunState
from memsheriff.runners import runs
from memsheriff.search.plan import SearchPlan
from memsheriff_bisect import Outcome


class _Done(NamedTuple):
    investigation: Investigation
    events: Sequence[Event]
    is_waiting: bool = False


def advance(context: ProjectContext, number: int) -> bool:
    """Takes an investigation as far as it can go now, and notifies people. True while it waits for a run."""
    store, is_waiting = context.investigations, False
    with context.exclusive(str(number)):
        try:
            if (investigation := store.get(number)) and not investigation.is_open:
                follow_fix(context, investigation)
            while (investigation := store.get(number)) and investigation.is_open:
                asked = len(context.runs.of(number))
                is_waiting = _turn(context, replace(investigation, error=None))
                # A run that was refused, or was over at once, leaves nothing to wait for.
                if all(run.is_open for run in context.runs.of(number)[asked:]):
                    break
            if investigation := store.get(number):
                _kind_of(investigation).notify(context, investigation)
                if not (investigation.is_notified or context.overrides.pause()):
                    store.mark(number, is_notified=True)
        except MemsheriffError as error:
            if investigation := store.get(number):
                store.save(replace(investigation, error=str(error)))
            raise
    return is_waiting


def _turn(context: ProjectContext, investigation: Investigation) -> bool:
    ended, evidence = _load(context, investigation)
    action = decide(evidence)
    # Two investigations can reach one culprit, and each goes by the other's stored phase.
    blamed = [*evidence.investigation.confirmed, action.propose_for] if action.propose_for else []
    with holding(context, blamed):
        done = _act(context, evidence, action)
        _save(context, done, ended, evidence.plan.observations if evidence.plan else ())
    return done.is_waiting


def _kind_of(investigation: Investigation) -> SubjectKind:
    return DRIFT if investigation.triage.is_shift else FAILURE


def _load(context: ProjectContext, investigation: Investigation) -> tuple[list[Run], Evidence]:
    """With the runs that had ended before their results were gathered."""
    store = context.investigations
    runs.follow(context, context.runs.of_steps(store.primary(investigation.id).steps))
    ended = [run for run in context.runs.of(investigation.id) if not run.is_open]
    history = _history(context, investigation)
    if any(commit.sha not in history.position for commit in investigation.range):
        resolved = Resolved(Rule.HISTORY_REWRITTEN(), resolution=Resolution.HISTORY_REWRITTEN)
    elif clock.now() - (investigation.begun_at or investigation.opened_at) > LONGEST_LIFE:
        resolved = Resolved(Rule.EXPIRED(days=LONGEST_LIFE.days), resolution=Resolution.EXPIRED)
    else:
        return ended, _kind_of(investigation).load(context, history, investigation)
    return ended, Evidence(investigation, resolved=resolved)


def decide(evidence: Evidence) -> Action:
    """Pure."""
    investigation, plan = evidence.investigation, evidence.plan
    if evidence.resolved:
        return Action(evidence.resolved)
    # A person may ask for a suspect's proposal, and gets it once no more run can be started.
    if plan and (plan.is_waiting or (plan.runs and not investigation.request)):
        return Action()
    return _kind_of(investigation).conclude(evidence)


def _act(context: ProjectContext, evidence: Evidence, action: Action) -> _Done:
    investigation, plan = evidence.investigation, evidence.plan
    is_waiting, blocker = (
        _start_runs(context, investigation, plan) if plan and not evidence.resolved else (False, None)
    )
    if is_waiting or (plan and plan.runs and action == Action()):
        return _Done(investigation, [SearchGoesOn(blocker)], is_waiting)
    release_unrelated(context, investigation, action.event)
    if not action.propose_for:
        return _Done(investigation, [action.event or SearchGoesOn(blocker)])
    found = CulpritFound(Why.BLAMED(commit=action.propose_for[:10]))
    if action.event:
        return _Done(investigation, [found, action.event])
    if refusal := runs.left_alone(context, investigation):
        return _Done(investigation, [found, ProposalWaits(refusal)])
    proposal, events = propose(context, investigation, action.propose_for)
    state = reduce(transition, [found, *events], investigation.state)
    is_waiting = state.phase in OPEN_PHASES and state.reason is not None and not state.blocker
    return _Done(replace(investigation, proposal=proposal), [found, *events], is_waiting)


def _start_runs(
    context: ProjectContext, investigation: Investigation, plan: SearchPlan
) -> tuple[bool, Reason | None]:
    """Also stops the needless ones. Gives whether there is a run to wait for, and what blocks the next."""
    for run in plan.needless:
        runs.cancel(context, run)
    is_waiting, pause = plan.is_waiting, context.overrides.pause()
    for run in plan.runs:
        if refusal := Rule.PAUSED(by=pause.by) if pause else runs.start(context, investigation, run):
            # A run that is under way may yet decide it.
            return (True, None) if is_waiting else (refusal.waits_for_room, refusal)
        is_waiting = True
    return is_waiting, plan.blocker


def _save(context: ProjectContext, done: _Done, ended: Sequence[Run], seen: Sequence[JobObservation]) -> None:
    # A rerun that has finished since its results were gathered is left to the next turn.
    now = (run for run in context.runs.of(done.investigation.id) if not run.is_open)
    runs_ended = [
        run for run in now if run in ended or run.probe or run.branch or run.state is not RunState.FINISHED
    ]
    entries = [_entry(run, seen, context.builds.jobs_of_run(run)) for run in runs_ended]
    context.investigations.save(done.investigation, *done.events, ended=entries)


def _entry(run: Run, seen: Sequence[JobObservation], jobs: Sequence[Job]) -> TimelineEntry:
    results = {Outcome.GOOD: Why.RERUN_GOOD, Outcome.BAD: Why.RERUN_BAD}
    ran = [job for job in jobs if job.ran and not job.retried]
    code, url = Why.RERUN_ENDED, run.url
    if result := next((s for s in seen if s.outcome in results and run.owns(s.job)), None):
        assert result.outcome
        code, url = results[result.outcome], result.job.url
    elif run.probe:
        code = Why.PROBE_ENDED
    elif run.branch and ran and run.state is RunState.FINISHED:
        code = Why.VALIDATION_GREEN if all(job.passed for job in ran) else Why.VALIDATION_RED
    elif run.branch:
        code = Why.VALIDATION_ENDED
    reason = code(commit=run.commit[:10], state=run.state.replace("_", " "))
    return TimelineEntry(clock.now(), reason, url, key=run.target)


def _history(context: ProjectContext, investigation: Investigation) -> History:
    """A mirror that is merely behind, as after a restore, must not pass for a force-push."""
    history, newest = context.mirror.history(), context.builds.newest_commit()
    needed = (newest, *(commit.sha for commit in investigation.range[-1:]))
    return history if all(sha in history.position for sha in needed) else context.mirror.fetch()
