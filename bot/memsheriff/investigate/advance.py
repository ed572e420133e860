"""The reconciler. `advance` reads an investigation's state and takes its next step."""

import logging
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from memsheriff.context import ProjectContext
from memsheriff.drafts.policy import paused
from memsheriff.drafts.propose import culprit_to_remedy, propose
from memsheriff.drafts.resolution import dismissed
from memsheriff.edges import clock
from memsheriff.edges.git.repository import GitError
from memsheriff.ingest.logs import log_of, read_mirrors
from memsheriff.investigate import drift as course
from memsheriff.model.commits import History
from memsheriff.model.errors import MemsheriffError
from memsheriff.model.investigation import Investigation, Triage, TriagedFailure
from memsheriff.model.reasons import Refusal
from memsheriff.model.subject import Subject, subject_of
from memsheriff.notify.annotations import annotate
from memsheriff.runners import runs
from memsheriff.search.by_reading import ReadingTracker
from memsheriff.search.plan import SearchPlan, plan_search
from memsheriff.search.suspects import rank_suspects
from memsheriff.triage.intake import shares_cause, without_search
from memsheriff.triage.rules import Finding, reconsider
from memsheriff.triage.track import Tracker
from memsheriff_bisect import Verdict

log = logging.getLogger(__name__)

# Buildkite's shortest retention. After it, the builds that a search needs may be gone.
_LONGEST_LIFE = timedelta(days=30)


class _Turn(NamedTuple):
    investigation: Investigation
    is_waiting: bool = False


def advance(context: ProjectContext, investigation_id: int) -> bool:
    """True while the investigation waits for a run. Safe to repeat, and to kill anywhere."""
    store = context.investigations
    with context.exclusive(str(investigation_id)):
        try:
            while (investigation := store.get(investigation_id)) and investigation.is_open:
                before = store.runs(investigation_id)
                turn = _step(context, replace(investigation, error=None))
                store.save(turn.investigation)
                # A run that was refused, or was over at once, leaves nothing to wait for.
                if all(run.is_open for run in store.runs(investigation_id)[len(before) :]):
                    annotate(context, turn.investigation)
                    return turn.is_waiting
        except MemsheriffError as error:
            if investigation := store.get(investigation_id):
                store.save(replace(investigation, error=str(error)))
            raise
    return False


def _step(context: ProjectContext, investigation: Investigation) -> _Turn:
    if investigation.dismissal:  # triage opens a flake again if it keeps failing, but a person's word stands
        return _Turn(course.tell(context, dismissed(investigation)))
    primary = context.investigations.primary(investigation.id)
    runs.follow(context, context.investigations.runs_of_steps(context.pipeline, primary.steps))
    history = _history(context, investigation)
    if refusal := _is_over(investigation, history):
        return _Turn(replace(investigation, is_open=False, refusal=refusal))
    plan = _step_of_a_move if investigation.triage.is_shift else _step_of_a_failure
    return plan(context, history, investigation, primary)


def _step_of_a_failure(
    context: ProjectContext, history: History, investigation: Investigation, primary: TriagedFailure
) -> _Turn:
    others, job = (
        context.investigations.triaged_failures(investigation.id)[1:],
        context.builds.job(primary.job),
    )
    tracker = Tracker(context, history, subject_of(primary, job, log_of(context, job)))
    for triaged in (primary, *others):
        read_mirrors(context, context.builds.job(triaged.job))
    plan = _search(context, history, investigation, primary, tracker)
    investigation = plan.investigation

    baseline = tuple(s for s in plan.observations if s.job.id == primary.baseline)
    if finding := reconsider(replace(tracker.glance(), earlier=baseline), tracker.log):
        _release_strangers(context, history, investigation, others, everyone=True)
        return _Turn(_closed_early(context, investigation, primary, finding))
    turn = _run(context, investigation, plan)
    # A person may ask for a suspect's proposal once the search has stopped, as for want of budget.
    if turn.is_waiting or (plan.runs and not investigation.wish):
        return turn
    _release_strangers(context, history, investigation, others, everyone=False)
    if culprit := culprit_to_remedy(investigation):
        if refusal := runs.left_alone(context, investigation):
            return _Turn(replace(investigation, refusal=refusal))
        proposed = propose(context, investigation, culprit)
        return _Turn(proposed, bool(proposed.awaiting))
    return _Turn(
        replace(turn.investigation, is_open=investigation.decision.verdict is not Verdict.NO_CULPRIT)
    )


def _step_of_a_move(
    context: ProjectContext, history: History, investigation: Investigation, primary: TriagedFailure
) -> _Turn:
    """No job failed, so there is nothing to triage again and no remedy to propose."""
    investigation, shift = course.before_search(context, history, investigation)
    if not shift:
        return _Turn(course.tell(context, investigation))
    plan = _search(context, history, investigation, primary, ReadingTracker(context, history, primary, shift))
    is_searching = plan.runs or plan.is_waiting
    investigation = plan.investigation if is_searching else course.after_search(context, plan.investigation)
    return _run(context, course.tell(context, investigation), plan)


def _search(
    context: ProjectContext,
    history: History,
    investigation: Investigation,
    primary: TriagedFailure,
    tracker: Tracker,
) -> SearchPlan:
    plan = plan_search(
        context, history, _with_suspects(context, investigation, tracker.subject, primary), tracker
    )
    culprits = (culprit.sha for culprit in plan.investigation.decision.culprits)
    files = tuple(path for sha in culprits for path in context.mirror.repository.changed_files(sha))
    searched = replace(plan.investigation, culprit_files=files)
    if is_news := searched.decision != investigation.decision:
        log.info("Investigation %d: %s", investigation.id, searched.decision.reason)
    # What held it back is most likely still there, and stays in sight until the step has ended.
    shown = searched if is_news else replace(searched, refusal=investigation.refusal)
    context.investigations.save(shown, plan.observations)
    return replace(plan, investigation=searched)


def _run(context: ProjectContext, investigation: Investigation, plan: SearchPlan) -> _Turn:
    """Stops the runs that have nothing more to tell, and starts those that the search wants."""
    for run in plan.needless:
        runs.cancel(context, run)
    is_waiting, pause = plan.is_waiting, context.overrides.pause()
    for run in plan.runs:
        if refusal := paused(pause.by) if pause else runs.start(context, investigation, run):
            if is_waiting:  # a run under way may yet decide it
                break
            return _Turn(replace(investigation, refusal=refusal), refusal.rule == runs.BUSY)
        is_waiting = True
    return _Turn(investigation, is_waiting)


def _with_suspects(
    context: ProjectContext, investigation: Investigation, subject: Subject, primary: TriagedFailure
) -> Investigation:
    shas = [commit.sha for commit in investigation.range]
    ranked = {suspect.sha for suspect in investigation.suspects}
    if ranked - {commit.sha for commit in investigation.docs_only} == set(shas):
        return investigation
    green = log_of(context, context.builds.job(primary.baseline)).facts if primary.baseline else None
    red, repository = subject.log.facts, context.mirror.repository
    try:
        suspects = rank_suspects(
            repository, shas, failure=subject.failure, job=subject.job.name, red=red, green=green
        )
    except GitError as error:
        log.warning("Searching without a ranking of suspects: %s", error)
        return investigation
    return replace(investigation, suspects=tuple(suspects))


def _history(context: ProjectContext, investigation: Investigation) -> History:
    """A mirror that is merely behind, as after a restore, must not pass for a force-push."""
    history, builds = context.mirror.history(), context.builds.builds_by_commit()
    newest = max(builds, key=lambda commit: builds[commit][-1].number)
    needed = (newest, *(commit.sha for commit in investigation.range[-1:]))
    return history if all(sha in history.position for sha in needed) else context.mirror.fetch()


def _is_over(investigation: Investigation, history: History) -> Refusal | None:
    if any(commit.sha not in history.position for commit in investigation.range):
        return Refusal("history_rewritten", "The branch was force-pushed, and no longer holds these commits.")
    if clock.now() - investigation.opened_at > _LONGEST_LIFE:
        return Refusal("expired", f"It was open for {_LONGEST_LIFE.days} days.")
    return None


def _closed_early(
    context: ProjectContext, investigation: Investigation, primary: TriagedFailure, finding: Finding
) -> Investigation:
    """A culprit that was proved stays named, but a branch that has recovered needs no revert."""
    context.investigations.update_failure(
        primary, replace(primary, triage=finding.triage, reason=finding.reason)
    )
    closed = replace(investigation, is_open=False, triage=finding.triage, reason=finding.reason, refusal=None)
    if finding.triage is Triage.ALREADY_FIXED:
        closed = replace(closed, refusal=Refusal("recovered", finding.reason))
    if finding.triage is Triage.FLAKE or closed.decision.verdict is not Verdict.CONFIRMED:
        closed = replace(closed, decision=without_search(finding))
    return closed


def _release_strangers(
    context: ProjectContext,
    history: History,
    investigation: Investigation,
    others: list[TriagedFailure],
    *,
    everyone: bool,
) -> None:
    """Failures joined on a likeness. Those that the outcome does not explain get their own investigation."""
    if not everyone and investigation.decision.verdict is Verdict.NO_CULPRIT:
        return
    leaving = [
        triaged
        for triaged in others
        if triaged.triage is Triage.REGRESSION
        and (everyone or not shares_cause(context, history, investigation, triaged))
    ]
    gone = {(triaged.steps[0], triaged.test) for triaged in leaving}
    for triaged in others:
        if (triaged.steps[0], triaged.test) in gone:
            context.investigations.release_failure(triaged)
