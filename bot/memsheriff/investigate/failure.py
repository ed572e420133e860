"""A failed job as the subject of an investigation."""

import logging
from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.drafts.follow import holding, notify_author
from memsheriff.ingest.logs import load_subject, read_mirrors
from memsheriff.investigate.fixes import try_the_fix
from memsheriff.investigate.searching import search
from memsheriff.investigate.subjects import Action, Evidence, SubjectKind
from memsheriff.model.commits import History
from memsheriff.model.errors import OutsideError
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.lifecycle import DraftFaulted, Event, NoDraft, Resolution, Resolved
from memsheriff.model.reasons import Rule
from memsheriff.notify.annotations import Annotation
from memsheriff.notify.messages import keep, was_sent
from memsheriff.report.cases import load_case
from memsheriff.report.compose import annotation
from memsheriff.search.by_failure import decide_by_failure
from memsheriff.triage.intake import shares_cause, without_search
from memsheriff.triage.rules import reconsider
from memsheriff.triage.track import Tracker
from memsheriff_bisect import Verdict

log = logging.getLogger(__name__)


def _load(context: ProjectContext, history: History, investigation: Investigation) -> Evidence:
    if not (trial := try_the_fix(context, history, investigation)):
        return _search(context, history, investigation)
    if trial.resolved or (trial.plan and (trial.plan.runs or trial.plan.is_waiting)):
        return trial
    evidence = _search(context, history, trial.investigation)
    if not (trial.plan and evidence.plan):
        return evidence
    seen = [*evidence.plan.observations, *trial.plan.observations]  # so the timeline has the trial's result
    return replace(evidence, plan=replace(evidence.plan, observations=seen))


def _search(context: ProjectContext, history: History, investigation: Investigation) -> Evidence:
    failures = context.investigations.failures(investigation.id)
    primary = failures[0]
    tracker = Tracker(context, history, load_subject(context, primary))
    for failure in failures:
        read_mirrors(context, context.builds.job(failure.job))
    evidence = search(context, history, investigation, tracker, decide_by_failure)
    seen = evidence.plan.observations if evidence.plan else ()
    baseline = tuple(observation for observation in seen if observation.job.id == primary.baseline)
    if not (finding := reconsider(replace(tracker.glance(), earlier=baseline), tracker.log)):
        return evidence

    # A culprit that was proved stays named, but a branch that has recovered needs no revert.
    context.investigations.update_failure(
        primary, replace(primary, triage=finding.triage, reason=finding.reason)
    )
    closed = replace(evidence.investigation, triage=finding.triage, reason=finding.reason)
    is_flake = finding.triage is Triage.FLAKE
    if investigation.confirmed and not closed.confirmed:  # the later pass has only blurred the proof
        closed = replace(closed, decision=investigation.decision)
    if is_flake or not closed.confirmed:
        closed = replace(closed, decision=without_search(finding))
    resolution = Resolution.FLAKE if is_flake else Resolution.RECOVERED
    return Evidence(closed, evidence.plan, Resolved(finding.reason, resolution=resolution))


def _conclude(evidence: Evidence) -> Action:
    investigation = evidence.investigation
    if investigation.decision.verdict is Verdict.NO_CULPRIT:
        return Action(Resolved(resolution=Resolution.NO_CULPRIT))
    draft = investigation.proposal.pull_request if investigation.proposal else None
    if draft and investigation.has_outlived(draft) and investigation.culprit and not investigation.request:
        return Action(NoDraft(Rule.FIX_FAILED(pull=draft)), investigation.culprit)
    return Action(propose_for=investigation.culprit)


def release_unrelated(context: ProjectContext, investigation: Investigation, event: Event | None) -> None:
    """Failures joined on a likeness. Those that the outcome does not explain go back to triage."""
    resolution = event.resolution if isinstance(event, Resolved) else None
    if resolution not in (None, Resolution.FLAKE, Resolution.RECOVERED):
        return
    others = context.investigations.failures(investigation.id)[1:]
    gone = {
        (failure.steps[0], failure.test)
        for failure in others
        if failure.triage is Triage.REGRESSION
        and (resolution or not shares_cause(context, context.mirror.history(), investigation, failure))
    }
    for failure in others:
        if (failure.steps[0], failure.test) in gone:
            context.investigations.release_failure(failure)


def _notify(context: ProjectContext, investigation: Investigation) -> None:
    if context.overrides.pause():
        return
    if context.project.mode.may_propose and not investigation.is_notified:
        for sha in investigation.confirmed or filter(None, [investigation.culprit]):
            with holding(context, [sha]):
                if (blame := context.blames.get(sha)) and (refusal := notify_author(context, blame)):
                    context.investigations.apply(investigation.id, DraftFaulted(refusal))
    if context.project.mode.may_rerun and investigation.range:  # what was never searched is no news
        _annotate(context, investigation)


def _annotate(context: ProjectContext, investigation: Investigation) -> None:
    """On the build that failed, where people look first. It is a courtesy, so a failure stops nothing."""
    build = context.builds.job(context.investigations.primary(investigation.id).job).build
    channel, name = (
        Annotation(build, "error" if investigation.confirmed else "info"),
        f"memsheriff-{investigation.id}",
    )
    if investigation.confirmed or not investigation.is_open or was_sent(context, channel, name):
        try:
            keep(context, channel, name, annotation(load_case(context.database, investigation)))
        except OutsideError as error:
            log.warning("Build %d is not annotated: %s", build, error)


FAILURE = SubjectKind(_load, _conclude, _notify)
