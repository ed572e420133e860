"""How a blame has ended, if it has: by a person's word, by new evidence, or by a green job."""

from collections.abc import Sequence
from dataclasses import replace

from memsheriff.commits import History
from memsheriff.ingest.logs import log_of
from memsheriff.investigation import Ground, Investigation, Member, PullState, Refusal, Triage
from memsheriff.store.follow_ups import Ending, Fate, FollowUp
from memsheriff.triage.judge import subject_of
from memsheriff.triage.rules import Finding, reconsider
from memsheriff.triage.track import Tracker
from memsheriff.watch import Watch
from memsheriff_bisect import Decision, Verdict

_FATES = {Ground.FLAKE: Fate.FLAKE, Ground.FIXED: Fate.FIXED_OTHERWISE, Ground.OTHER: Fate.CLOSED}


def dismissed(investigation: Investigation) -> Investigation:
    dismissal = investigation.dismissal
    assert dismissal, "only a person dismisses"
    closed = replace(investigation, is_open=False, refusal=Refusal("dismissed", dismissal.reason), error=None)
    if dismissal.ground is not Ground.FLAKE:
        return closed
    decision = Decision(Verdict.NO_CULPRIT, dismissal.reason)
    return replace(closed, triage=Triage.FLAKE, reason=dismissal.reason, decision=decision)


def ending_of(watch: Watch, history: History, follow_up: FollowUp) -> Ending | None:
    sha = follow_up.culprit
    sharing = [found for number in follow_up.investigations if (found := watch.investigations.get(number))]
    if any(sha in one.cleared for one in sharing):
        return Ending(Fate.WRONG_CULPRIT, "A maintainer said that it is not the culprit.")
    for dismissal in filter(None, (one.dismissal for one in sharing)):
        if not dismissal.pull_request or _has_landed(watch, dismissal.pull_request):
            return Ending(_FATES[dismissal.ground], dismissal.reason)
    if sha not in history.position:
        return Ending(Fate.CLOSED, "The branch was force-pushed, and no longer holds the commit.")
    if finding := _recovery(watch, history, sharing):
        return Ending(Fate.FLAKE if finding.triage is Triage.FLAKE else Fate.FIXED_OTHERWISE, finding.reason)
    if all(_blames_elsewhere(one.decision, sha) for one in sharing):
        return Ending(Fate.WRONG_CULPRIT, "Further runs have cleared it.")
    return None


def _has_landed(watch: Watch, number: int) -> bool:
    pull = watch.github.pull_request(number) if watch.github.has_credentials else None
    return pull is not None and pull.state is PullState.MERGED


def _blames_elsewhere(decision: Decision, sha: str) -> bool:
    is_settled = decision.verdict in (Verdict.CONFIRMED, Verdict.NO_CULPRIT)
    return is_settled and all(culprit.sha != sha for culprit in decision.culprits)


def _recovery(watch: Watch, history: History, sharing: Sequence[Investigation]) -> Finding | None:
    """Every job that the commit broke must pass, since a fix may reach only some of them."""
    broken: dict[tuple[str, str | None], Member] = {}
    for investigation in sharing:
        for member in watch.investigations.members(investigation.id):
            broken.setdefault((member.steps[0], member.test), member)
    findings = []
    for member in broken.values():
        if not (finding := _passes_again(watch, history, member)):
            return None
        findings.append(finding)
    return min(findings, key=lambda finding: finding.triage is Triage.FLAKE, default=None)


def _passes_again(watch: Watch, history: History, member: Member) -> Finding | None:
    job = watch.builds.job(member.job)
    if job.commit not in history.position:
        return None
    tracker = Tracker(watch, history, subject_of(member, job, log_of(watch, job)))
    before = tracker.sightings_at(watch.builds.job(member.baseline).commit) if member.baseline else []
    baseline = tuple(sighting for sighting in before if sighting.job.id == member.baseline)
    return reconsider(replace(tracker.glance(), earlier=baseline), tracker.log)
