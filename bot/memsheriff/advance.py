"""The reconciler. `advance` reads an investigation's state and takes its next step."""

import logging
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from memsheriff.commits import History
from memsheriff.drift import course
from memsheriff.edges.git.repository import GitError
from memsheriff.errors import MemsheriffError
from memsheriff.ingest.logs import log_of
from memsheriff.investigation import Investigation, Member, Refusal, Triage
from memsheriff.remedy.annotate import annotate
from memsheriff.remedy.ending import dismissed
from memsheriff.remedy.policy import paused
from memsheriff.remedy.propose import culprit_to_remedy, propose
from memsheriff.search import runs
from memsheriff.search.by_reading import ReadingTracker
from memsheriff.search.step import Step, search_step
from memsheriff.search.suspects import rank_suspects
from memsheriff.triage.intake import shares_cause, without_search
from memsheriff.triage.judge import Subject, subject_of
from memsheriff.triage.mirrors import read_mirrors
from memsheriff.triage.rules import Finding, reconsider
from memsheriff.triage.track import Tracker
from memsheriff.watch import Watch
from memsheriff_bisect import Verdict

log = logging.getLogger(__name__)

# Buildkite's shortest retention. After it, the builds that a search needs may be gone.
_LONGEST_LIFE = timedelta(days=30)


class _Turn(NamedTuple):
    investigation: Investigation
    is_waiting: bool = False


def advance(watch: Watch, investigation_id: int) -> bool:
    """True while the investigation waits for a run. Safe to repeat, and to kill anywhere."""
    store = watch.investigations
    with watch.exclusive(str(investigation_id)):
        try:
            while (investigation := store.get(investigation_id)) and investigation.is_open:
                before = store.runs(investigation_id)
                turn = _step(watch, replace(investigation, error=None))
                store.save(turn.investigation)
                # A run that was refused, or was over at once, leaves nothing to wait for.
                if all(run.is_open for run in store.runs(investigation_id)[len(before) :]):
                    annotate(watch, turn.investigation)
                    return turn.is_waiting
        except MemsheriffError as error:
            if investigation := store.get(investigation_id):
                store.save(replace(investigation, error=str(error)))
            raise
    return False


def _step(watch: Watch, investigation: Investigation) -> _Turn:
    if investigation.dismissal:  # triage opens a flake again if it keeps failing, but a person's word stands
        return _Turn(course.tell(watch, dismissed(investigation)))
    lead = watch.investigations.lead(investigation.id)
    runs.follow(watch, watch.investigations.runs_of_steps(watch.pipeline, lead.steps))
    history = _history(watch, investigation)
    if refusal := _is_over(investigation, history):
        return _Turn(replace(investigation, is_open=False, refusal=refusal))
    step = _step_of_a_move if investigation.triage.is_move else _step_of_a_failure
    return step(watch, history, investigation, lead)


def _step_of_a_failure(watch: Watch, history: History, investigation: Investigation, lead: Member) -> _Turn:
    others, job = watch.investigations.members(investigation.id)[1:], watch.builds.job(lead.job)
    tracker = Tracker(watch, history, subject_of(lead, job, log_of(watch, job)))
    for member in (lead, *others):
        read_mirrors(watch, watch.builds.job(member.job))
    step = _search(watch, history, investigation, lead, tracker)
    investigation = step.investigation

    baseline = tuple(s for s in step.sightings if s.job.id == lead.baseline)
    if finding := reconsider(replace(tracker.glance(), earlier=baseline), tracker.log):
        _release_strangers(watch, history, investigation, others, everyone=True)
        return _Turn(_closed_early(watch, investigation, lead, finding))
    turn = _run(watch, investigation, step)
    # A person may ask for a suspect's proposal once the search has stopped, as for want of budget.
    if turn.is_waiting or (step.runs and not investigation.wish):
        return turn
    _release_strangers(watch, history, investigation, others, everyone=False)
    if culprit := culprit_to_remedy(investigation):
        if refusal := runs.left_alone(watch, investigation):
            return _Turn(replace(investigation, refusal=refusal))
        proposed = propose(watch, investigation, culprit)
        return _Turn(proposed, bool(proposed.awaiting))
    return _Turn(
        replace(turn.investigation, is_open=investigation.decision.verdict is not Verdict.NO_CULPRIT)
    )


def _step_of_a_move(watch: Watch, history: History, investigation: Investigation, lead: Member) -> _Turn:
    """No job failed, so there is nothing to triage again and no remedy to propose."""
    investigation, move = course.before_search(watch, history, investigation)
    if not move:
        return _Turn(course.tell(watch, investigation))
    step = _search(watch, history, investigation, lead, ReadingTracker(watch, history, lead, move))
    is_searching = step.runs or step.is_waiting
    investigation = step.investigation if is_searching else course.after_search(watch, step.investigation)
    return _run(watch, course.tell(watch, investigation), step)


def _search(
    watch: Watch, history: History, investigation: Investigation, lead: Member, tracker: Tracker
) -> Step:
    step = search_step(watch, history, _with_suspects(watch, investigation, tracker.subject, lead), tracker)
    culprits = (culprit.sha for culprit in step.investigation.decision.culprits)
    files = tuple(path for sha in culprits for path in watch.mirror.repository.changed_files(sha))
    searched = replace(step.investigation, culprit_files=files)
    if is_news := searched.decision != investigation.decision:
        log.info("Investigation %d: %s", investigation.id, searched.decision.reason)
    # What held it back is most likely still there, and stays in sight until the step has ended.
    shown = searched if is_news else replace(searched, refusal=investigation.refusal)
    watch.investigations.save(shown, step.sightings)
    return replace(step, investigation=searched)


def _run(watch: Watch, investigation: Investigation, step: Step) -> _Turn:
    """Stops the runs that have nothing more to tell, and starts those that the search wants."""
    for run in step.needless:
        runs.cancel(watch, run)
    is_waiting, pause = step.is_waiting, watch.oversight.pause()
    for run in step.runs:
        if refusal := paused(pause.by) if pause else runs.start(watch, investigation, run):
            if is_waiting:  # a run under way may yet decide it
                break
            return _Turn(replace(investigation, refusal=refusal), refusal.rule == runs.BUSY)
        is_waiting = True
    return _Turn(investigation, is_waiting)


def _with_suspects(
    watch: Watch, investigation: Investigation, subject: Subject, lead: Member
) -> Investigation:
    shas = [commit.sha for commit in investigation.range]
    ranked = {suspect.sha for suspect in investigation.suspects}
    if ranked - {commit.sha for commit in investigation.docs_only} == set(shas):
        return investigation
    green = log_of(watch, watch.builds.job(lead.baseline)).facts if lead.baseline else None
    red, repository = subject.log.facts, watch.mirror.repository
    try:
        suspects = rank_suspects(
            repository, shas, failure=subject.failure, job=subject.job.name, red=red, green=green
        )
    except GitError as error:
        log.warning("Searching without a ranking of suspects: %s", error)
        return investigation
    return replace(investigation, suspects=tuple(suspects))


def _history(watch: Watch, investigation: Investigation) -> History:
    """A mirror that is merely behind, as after a restore, must not pass for a force-push."""
    history, builds = watch.mirror.history(), watch.builds.builds_by_commit()
    newest = max(builds, key=lambda commit: builds[commit][-1].number)
    needed = (newest, *(commit.sha for commit in investigation.range[-1:]))
    return history if all(sha in history.position for sha in needed) else watch.mirror.fetch()


def _is_over(investigation: Investigation, history: History) -> Refusal | None:
    if any(commit.sha not in history.position for commit in investigation.range):
        return Refusal("history_rewritten", "The branch was force-pushed, and no longer holds these commits.")
    if datetime.now(UTC) - investigation.opened_at > _LONGEST_LIFE:
        return Refusal("expired", f"It was open for {_LONGEST_LIFE.days} days.")
    return None


def _closed_early(
    watch: Watch, investigation: Investigation, lead: Member, finding: Finding
) -> Investigation:
    """A culprit that was proved stays named, but a branch that has recovered needs no revert."""
    watch.investigations.update_member(lead, replace(lead, triage=finding.triage, reason=finding.reason))
    closed = replace(investigation, is_open=False, triage=finding.triage, reason=finding.reason, refusal=None)
    if finding.triage is Triage.ALREADY_FIXED:
        closed = replace(closed, refusal=Refusal("recovered", finding.reason))
    if finding.triage is Triage.FLAKE or closed.decision.verdict is not Verdict.CONFIRMED:
        closed = replace(closed, decision=without_search(finding))
    return closed


def _release_strangers(
    watch: Watch, history: History, investigation: Investigation, others: list[Member], *, everyone: bool
) -> None:
    """Failures joined on a likeness. Those that the outcome does not explain get their own investigation."""
    if not everyone and investigation.decision.verdict is Verdict.NO_CULPRIT:
        return
    leaving = [
        member
        for member in others
        if member.triage is Triage.REGRESSION
        and (everyone or not shares_cause(watch, history, investigation, member))
    ]
    gone = {(member.steps[0], member.test) for member in leaving}
    for member in others:
        if (member.steps[0], member.test) in gone:
            watch.investigations.release_member(member)
