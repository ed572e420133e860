"""How a blame has ended, if it has: by a person's word, by new evidence, or by a green job."""

from collections.abc import Sequence
from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.ingest.logs import load_subject
from memsheriff.model.commits import History
from memsheriff.model.investigation import Investigation, Triage, TriagedFailure, first_of_each_test
from memsheriff.model.lifecycle import Resolution, Resolved
from memsheriff.model.reasons import Rule, Why
from memsheriff.triage.rules import Finding, reconsider
from memsheriff.triage.track import Tracker
from memsheriff_bisect import Outcome, Verdict


def resolution_of(
    context: ProjectContext, history: History, sha: str, sharing: Sequence[Investigation]
) -> Resolved | None:
    """`sharing` are the investigations that have blamed that commit."""
    if any(sha in one.cleared for one in sharing):
        return Resolved(Why.CLEARED_BY_A_PERSON(), resolution=Resolution.WRONG_CULPRIT)
    for dismissal in filter(None, (one.dismissal for one in sharing)):
        if not dismissal.pull_request:
            return Resolved(dismissal.reason, resolution=dismissal.resolution)
    if mended := _by_a_named_fix(sharing):
        return Resolved(mended.state.reason, resolution=Resolution.FIXED)
    if sha not in history.position:
        return Resolved(Rule.HISTORY_REWRITTEN(), resolution=Resolution.HISTORY_REWRITTEN)
    if finding := _recovery(context, history, sharing):
        is_flake = finding.triage is Triage.FLAKE
        return Resolved(finding.reason, resolution=Resolution.FLAKE if is_flake else Resolution.FIXED)
    if all(is_disproved(context, history, one, sha) for one in sharing):
        return Resolved(Why.CLEARED_BY_RUNS(), resolution=Resolution.WRONG_CULPRIT)
    return None


def _by_a_named_fix(sharing: Sequence[Investigation]) -> Investigation | None:
    """None while any job that the commit broke has outlived that fix."""
    mended = [one for one in sharing if one.state.resolution is Resolution.FIXED]
    if any(not fix.held for one in sharing if one not in mended for fix in one.outlived):
        return None
    return next((one for one in mended if one.named_fix or any(fix.held for fix in one.outlived)), None)


def is_disproved(context: ProjectContext, history: History, investigation: Investigation, sha: str) -> bool:
    """A search that ends elsewhere is not enough, since a person may have pointed it at other commits."""
    is_settled = investigation.decision.verdict in (Verdict.CONFIRMED, Verdict.NO_CULPRIT)
    if not is_settled or sha in investigation.confirmed:
        return False
    since = set(history.shas[history.position.get(sha, 0) :])
    return any(
        seen.outcome is (Outcome.GOOD if seen.job.commit in since else Outcome.BAD)
        for seen in context.investigations.observations(investigation.id)
    )


def _recovery(context: ProjectContext, history: History, sharing: Sequence[Investigation]) -> Finding | None:
    """Every job that the commit broke must pass, since a fix may reach only some of them."""
    failures = (failure for one in sharing for failure in context.investigations.failures(one.id))
    findings = []
    for triaged in first_of_each_test(failures):
        if not (finding := _passes_again(context, history, triaged)):
            return None
        findings.append(finding)
    return min(findings, key=lambda finding: finding.triage is Triage.FLAKE, default=None)


def _passes_again(context: ProjectContext, history: History, triaged: TriagedFailure) -> Finding | None:
    if (subject := load_subject(context, triaged)).job.commit not in history.position:
        return None
    tracker = Tracker(context, history, subject)
    before = tracker.observations_at(context.builds.job(triaged.baseline).commit) if triaged.baseline else []
    baseline = tuple(observation for observation in before if observation.job.id == triaged.baseline)
    return reconsider(replace(tracker.glance(), earlier=baseline), tracker.log)
