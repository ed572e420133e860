"""From a culprit to its one draft: candidates, policy, our branch, validation, pull request, comment.

Every write is stored as an intent first and looked up before it is sent, so that this can be
repeated, or killed between any two lines.
"""

from dataclasses import replace
from datetime import UTC, datetime

from memsheriff.edges.github.payloads import PullRequest
from memsheriff.investigation import Investigation, PassedOver, Proposal, PullState, Refusal, Remedy, Trial
from memsheriff.remedy import signs
from memsheriff.remedy.branch import publish
from memsheriff.remedy.candidates import candidates
from memsheriff.remedy.draft import GITHUB_REFUSED, adopt, open_draft, our_pull_request
from memsheriff.remedy.follow import close_replaced, holding, tell_of_validation, tell_the_author
from memsheriff.remedy.measure_by_probe import measure_by_probe, measured_so_far
from memsheriff.remedy.policy import Situation, rule_on, will_pass
from memsheriff.remedy.situation import pull_request_of, situation_of, with_github
from memsheriff.remedy.strategies.partial_revert import Measured
from memsheriff.remedy.trial_runs import Pending
from memsheriff.remedy.validate import validate
from memsheriff.report.proposal import is_validated
from memsheriff.search import runs
from memsheriff.store.follow_ups import FollowUp
from memsheriff.watch import Watch
from memsheriff_bisect import Verdict

_WAITS_FOR_ANOTHER = "Another investigation of the same commit is trying its fix first."
_FAILED = "validation_failed"
_NO_FIX = Refusal("no_fix", "None of memsheriff's strategies gives a fix for this failure.")


def culprit_to_remedy(investigation: Investigation) -> str | None:
    """A mere suspect counts only if a person has asked."""
    shas, wish = [culprit.sha for culprit in investigation.decision.culprits], investigation.wish
    if wish and wish.culprit in shas:
        return wish.culprit
    is_confirmed = investigation.decision.verdict is Verdict.CONFIRMED
    return min(shas, key=lambda sha: sha in investigation.cleared) if is_confirmed else None


def propose(watch: Watch, investigation: Investigation, sha: str) -> Investigation:
    """The investigation stays open for its validation, and while what holds it back can pass."""
    is_confirmed = investigation.decision.verdict is Verdict.CONFIRMED
    blamed = [culprit.sha for culprit in investigation.decision.culprits] if is_confirmed else [sha]
    with holding(watch, blamed):  # two investigations can reach one culprit
        for culprit in [] if watch.look_only else blamed:
            _record_blame(watch, investigation, culprit)
        situation = situation_of(watch, investigation, sha)
        may_write = watch.project.mode.may_propose and not situation.paused_by
        investigation = _decide(watch, investigation, situation, may_write)
        watch.investigations.save(investigation)
        if not may_write:
            return investigation
        close_replaced(watch, watch.follow_ups.of(sha))
        if not investigation.refusal or investigation.refusal.rule not in ("already_reverted", "cleared"):
            for culprit in (one for one in blamed if one not in investigation.cleared):
                refusal = tell_the_author(watch, _intend_comment(watch, investigation, culprit))
                investigation = replace(investigation, refusal=investigation.refusal or refusal)
        return replace(
            investigation, is_open=bool(investigation.awaiting) or will_pass(investigation.refusal)
        )


def _decide(
    watch: Watch, investigation: Investigation, situation: Situation, may_write: bool
) -> Investigation:
    sha = situation.culprit.sha
    if investigation.proposal and investigation.proposal.culprit != sha:
        investigation = replace(investigation, proposal=None)
    if investigation.awaiting and may_write and _has_runs_under_way(watch, investigation):
        return investigation
    investigation = replace(investigation, awaiting=None)
    if held := _still_held(watch, investigation, situation, may_write):
        return held
    if may_write and not situation.is_cleared:
        return _act(watch, investigation, situation)
    return _first_that_holds(watch, investigation, situation, measured_so_far(watch, investigation, sha))


def _still_held(
    watch: Watch, investigation: Investigation, situation: Situation, may_write: bool
) -> Investigation | None:
    """While the stored proposal has to wait anyway, each sweep is spared the work of git and GitHub."""
    stored, follow_up = investigation.proposal, watch.follow_ups.get(situation.culprit.sha)
    if not stored or situation.only not in (None, stored.remedy):
        return None
    refusal = rule_on(situation, stored).refusal
    is_held = not may_write or (will_pass(refusal) and not (follow_up and follow_up.drafted_at))
    return replace(investigation, refusal=refusal) if is_held else None


def _act(watch: Watch, investigation: Investigation, situation: Situation) -> Investigation:
    sha, only = situation.culprit.sha, situation.only
    if ours := our_pull_request(watch, sha, only):
        return _tried_too(watch, adopt(watch, investigation, sha, *ours), ours[1])
    if _is_anothers_turn(watch, investigation, sha):
        return replace(investigation, awaiting=_WAITS_FOR_ANOTHER)
    situation = with_github(watch, investigation, situation)
    measured = None if only is Remedy.REVERT else measure_by_probe(watch, investigation, sha)
    if isinstance(measured, Pending):
        return replace(investigation, awaiting=measured.what)
    return _first_that_holds(watch, investigation, situation, measured)


def _is_anothers_turn(watch: Watch, investigation: Investigation, sha: str) -> bool:
    """A culprit has one branch, and two investigations that both tried their fixes there would never end."""
    others = map(watch.investigations.get, set(watch.follow_ups.of(sha).investigations) - {investigation.id})
    return any(
        other and other.is_open and other.awaiting not in (None, _WAITS_FOR_ANOTHER) for other in others
    )


def _tried_too(watch: Watch, investigation: Investigation, pull: PullRequest) -> Investigation:
    """A draft that was made for other jobs, or could not be run then, has yet to be tried on these."""
    proposal = investigation.proposal
    if not (proposal and watch.project.one_step) or investigation.refusal or pull.state is not PullState.OPEN:
        return investigation
    known, heads = proposal.validation, watch.follow_ups.of(proposal.culprit).heads
    is_known = known and known.investigation == investigation.id
    if (is_known and (is_validated(proposal) or not investigation.extra_runs)) or pull.head.sha not in heads:
        return investigation
    validation = validate(watch, investigation, replace(proposal, head=pull.head.sha))
    if isinstance(validation, Pending):
        return replace(investigation, awaiting=validation.what)
    proposal = replace(proposal, validation=validation)
    tell_of_validation(watch, pull.number, investigation.id, proposal)
    refusal = Refusal(_FAILED, validation.detail) if validation.trial is Trial.FAILED else None
    return replace(investigation, proposal=proposal, refusal=refusal)


def _has_runs_under_way(watch: Watch, investigation: Investigation) -> bool:
    runs.follow(watch, watch.investigations.runs(investigation.id))
    return any(run.is_open and run.branch for run in watch.investigations.runs(investigation.id))


def _first_that_holds(
    watch: Watch, investigation: Investigation, situation: Situation, measured: Measured | None
) -> Investigation:
    stored, result = investigation.proposal, replace(investigation, refusal=_NO_FIX)
    # Candidates share a branch, so one that has failed must not be pushed over the next.
    failed = {one.title: one for one in (stored.passed_over if stored else ()) if one.refusal.rule == _FAILED}
    passed_over: list[PassedOver] = []
    for candidate in candidates(watch, investigation, situation.culprit.sha, situation.only, measured):
        ruling = rule_on(situation, candidate)
        proposal = replace(
            _with_warning(candidate, situation), overruled=ruling.overruled, passed_over=tuple(passed_over)
        )
        refusal = failed[proposal.title].refusal if proposal.title in failed else ruling.refusal
        result = replace(investigation, proposal=proposal, refusal=refusal)
        if not refusal:
            result = _carry_out(watch, result, situation, proposal)
        if not result.refusal or will_pass(result.refusal) or result.refusal.rule == GITHUB_REFUSED:
            break
        passed_over.append(PassedOver(proposal.strategy, result.refusal, proposal.title))
    return result


def _carry_out(
    watch: Watch, investigation: Investigation, situation: Situation, proposal: Proposal
) -> Investigation:
    """A refusal from here gives way to the next candidate, unless it is GitHub's."""
    watch.investigations.save(investigation)
    pushed = publish(watch, proposal)
    if isinstance(pushed, Refusal):
        return replace(investigation, refusal=pushed)
    validation = validate(watch, investigation, pushed)
    if isinstance(validation, Pending):
        return replace(investigation, proposal=pushed, awaiting=validation.what)
    pushed = replace(pushed, validation=validation)
    investigation = replace(investigation, proposal=pushed)
    if validation.trial is Trial.FAILED:
        return replace(investigation, refusal=Refusal(_FAILED, validation.detail))
    return open_draft(watch, investigation, situation, pushed)


def _with_warning(proposal: Proposal, situation: Situation) -> Proposal:
    issues = signs.closed_issues(situation.description, situation.project.repository)
    is_a_fix = signs.is_bug_fix(situation.culprit.subject) or "bug" in situation.labels
    if proposal.remedy is Remedy.REVERT and is_a_fix:
        return replace(proposal, undoes_a_fix=True, brings_back=issues)
    return proposal


def _record_blame(watch: Watch, investigation: Investigation, sha: str) -> None:
    number = investigation.commit(sha).pull_request
    known = watch.follow_ups.get(sha) or FollowUp(watch.pipeline, sha, (), datetime.now(UTC), number)
    sharing = tuple(dict.fromkeys((*known.investigations, investigation.id)))
    watch.follow_ups.save(replace(known, investigations=sharing, is_done=False))


def _intend_comment(watch: Watch, investigation: Investigation, sha: str) -> FollowUp:
    follow_up = watch.follow_ups.of(sha)
    if follow_up.comment is not None:
        return follow_up
    pull = pull_request_of(watch, investigation.commit(sha))
    return watch.follow_ups.update(sha, culprit_pull=pull.number if pull else None, comment="")
