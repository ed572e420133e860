"""From a culprit to its one draft: candidates, policy, our branch, validation, pull request, comment.

Every write is stored as an intent first and looked up before it is sent, so that this can be
repeated, or killed between any two lines.
"""

from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.drafts import signs
from memsheriff.drafts.branch import publish
from memsheriff.drafts.candidates import candidates
from memsheriff.drafts.draft import GITHUB_REFUSED, adopt, open_draft, our_pull_request
from memsheriff.drafts.follow import close_replaced, holding, tell_of_validation, tell_the_author
from memsheriff.drafts.measure_by_probe import measure_by_probe, measured_so_far
from memsheriff.drafts.policy import PolicyInput, is_temporary, rule_on
from memsheriff.drafts.policy_input import policy_input_of, pull_request_of, with_github
from memsheriff.drafts.runs import Pending
from memsheriff.drafts.validate import validate
from memsheriff.edges import clock
from memsheriff.edges.github.payloads import PullRequest
from memsheriff.model.blame import Blame
from memsheriff.model.investigation import Investigation
from memsheriff.model.proposals import Proposal, PullState, RejectedCandidate, Remedy, ValidationResult
from memsheriff.model.reasons import Refusal
from memsheriff.patches.strategies.partial_revert import Measured
from memsheriff.report.proposal import is_validated
from memsheriff.runners import runs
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


def propose(context: ProjectContext, investigation: Investigation, sha: str) -> Investigation:
    """The investigation stays open for its validation, and while what holds it back can pass."""
    is_confirmed = investigation.decision.verdict is Verdict.CONFIRMED
    blamed = [culprit.sha for culprit in investigation.decision.culprits] if is_confirmed else [sha]
    with holding(context, blamed):  # two investigations can reach one culprit
        for culprit in [] if context.look_only else blamed:
            _record_blame(context, investigation, culprit)
        given = policy_input_of(context, investigation, sha)
        may_write = context.project.mode.may_propose and not given.paused_by
        investigation = _decide(context, investigation, given, may_write)
        context.investigations.save(investigation)
        if not may_write:
            return investigation
        close_replaced(context, context.blames.of(sha))
        if not investigation.refusal or investigation.refusal.rule not in ("already_reverted", "cleared"):
            for culprit in (one for one in blamed if one not in investigation.cleared):
                refusal = tell_the_author(context, _intend_comment(context, investigation, culprit))
                investigation = replace(investigation, refusal=investigation.refusal or refusal)
        return replace(
            investigation, is_open=bool(investigation.awaiting) or is_temporary(investigation.refusal)
        )


def _decide(
    context: ProjectContext, investigation: Investigation, given: PolicyInput, may_write: bool
) -> Investigation:
    sha = given.culprit.sha
    if investigation.proposal and investigation.proposal.culprit != sha:
        investigation = replace(investigation, proposal=None)
    if investigation.awaiting and may_write and _has_runs_under_way(context, investigation):
        return investigation
    investigation = replace(investigation, awaiting=None)
    if held := _still_held(context, investigation, given, may_write):
        return held
    if may_write and not given.is_cleared:
        return _act(context, investigation, given)
    return _first_that_holds(context, investigation, given, measured_so_far(context, investigation, sha))


def _still_held(
    context: ProjectContext, investigation: Investigation, given: PolicyInput, may_write: bool
) -> Investigation | None:
    """While the stored proposal has to wait anyway, each sweep is spared the work of git and GitHub."""
    stored, blame = investigation.proposal, context.blames.get(given.culprit.sha)
    if not stored or given.only not in (None, stored.remedy):
        return None
    refusal = rule_on(given, stored).refusal
    is_held = not may_write or (is_temporary(refusal) and not (blame and blame.drafted_at))
    return replace(investigation, refusal=refusal) if is_held else None


def _act(context: ProjectContext, investigation: Investigation, given: PolicyInput) -> Investigation:
    sha, only = given.culprit.sha, given.only
    if ours := our_pull_request(context, sha, only):
        return _tried_too(context, adopt(context, investigation, sha, *ours), ours[1])
    if _is_anothers_turn(context, investigation, sha):
        return replace(investigation, awaiting=_WAITS_FOR_ANOTHER)
    given = with_github(context, investigation, given)
    measured = None if only is Remedy.REVERT else measure_by_probe(context, investigation, sha)
    if isinstance(measured, Pending):
        return replace(investigation, awaiting=measured.what)
    return _first_that_holds(context, investigation, given, measured)


def _is_anothers_turn(context: ProjectContext, investigation: Investigation, sha: str) -> bool:
    """A culprit has one branch, and two investigations that both tried their fixes there would never end."""
    others = map(context.investigations.get, set(context.blames.of(sha).investigations) - {investigation.id})
    return any(
        other and other.is_open and other.awaiting not in (None, _WAITS_FOR_ANOTHER) for other in others
    )


def _tried_too(context: ProjectContext, investigation: Investigation, pull: PullRequest) -> Investigation:
    """A draft that was made for other jobs, or could not be run then, has yet to be tried on these."""
    proposal = investigation.proposal
    if (
        not (proposal and context.project.one_step)
        or investigation.refusal
        or pull.state is not PullState.OPEN
    ):
        return investigation
    known, heads = proposal.validation, context.blames.of(proposal.culprit).heads
    is_known = known and known.investigation == investigation.id
    if (is_known and (is_validated(proposal) or not investigation.extra_runs)) or pull.head.sha not in heads:
        return investigation
    validation = validate(context, investigation, replace(proposal, head=pull.head.sha))
    if isinstance(validation, Pending):
        return replace(investigation, awaiting=validation.what)
    proposal = replace(proposal, validation=validation)
    tell_of_validation(context, pull.number, investigation.id, proposal)
    refusal = Refusal(_FAILED, validation.detail) if validation.trial is ValidationResult.FAILED else None
    return replace(investigation, proposal=proposal, refusal=refusal)


def _has_runs_under_way(context: ProjectContext, investigation: Investigation) -> bool:
    runs.follow(context, context.investigations.runs(investigation.id))
    return any(run.is_open and run.branch for run in context.investigations.runs(investigation.id))


def _first_that_holds(
    context: ProjectContext, investigation: Investigation, given: PolicyInput, measured: Measured | None
) -> Investigation:
    stored, result = investigation.proposal, replace(investigation, refusal=_NO_FIX)
    # Candidates share a branch, so one that has failed must not be pushed over the next.
    failed = {one.title: one for one in (stored.passed_over if stored else ()) if one.refusal.rule == _FAILED}
    passed_over: list[RejectedCandidate] = []
    for candidate in candidates(context, investigation, given.culprit.sha, given.only, measured):
        ruling = rule_on(given, candidate)
        proposal = replace(
            _with_warning(candidate, given), overruled=ruling.overruled, passed_over=tuple(passed_over)
        )
        refusal = failed[proposal.title].refusal if proposal.title in failed else ruling.refusal
        result = replace(investigation, proposal=proposal, refusal=refusal)
        if not refusal:
            result = _carry_out(context, result, given, proposal)
        if not result.refusal or is_temporary(result.refusal) or result.refusal.rule == GITHUB_REFUSED:
            break
        passed_over.append(RejectedCandidate(proposal.strategy, result.refusal, proposal.title))
    return result


def _carry_out(
    context: ProjectContext, investigation: Investigation, given: PolicyInput, proposal: Proposal
) -> Investigation:
    """A refusal from here gives way to the next candidate, unless it is GitHub's."""
    context.investigations.save(investigation)
    pushed = publish(context, proposal)
    if isinstance(pushed, Refusal):
        return replace(investigation, refusal=pushed)
    validation = validate(context, investigation, pushed)
    if isinstance(validation, Pending):
        return replace(investigation, proposal=pushed, awaiting=validation.what)
    pushed = replace(pushed, validation=validation)
    investigation = replace(investigation, proposal=pushed)
    if validation.trial is ValidationResult.FAILED:
        return replace(investigation, refusal=Refusal(_FAILED, validation.detail))
    return open_draft(context, investigation, given, pushed)


def _with_warning(proposal: Proposal, given: PolicyInput) -> Proposal:
    issues = signs.closed_issues(given.description, given.project.repository)
    is_a_fix = signs.is_bug_fix(given.culprit.subject) or "bug" in given.labels
    if proposal.remedy is Remedy.REVERT and is_a_fix:
        return replace(proposal, undoes_a_fix=True, brings_back=issues)
    return proposal


def _record_blame(context: ProjectContext, investigation: Investigation, sha: str) -> None:
    number = investigation.commit(sha).pull_request
    known = context.blames.get(sha) or Blame(context.pipeline, sha, (), clock.now(), number)
    sharing = tuple(dict.fromkeys((*known.investigations, investigation.id)))
    context.blames.save(replace(known, investigations=sharing, is_done=False))


def _intend_comment(context: ProjectContext, investigation: Investigation, sha: str) -> Blame:
    blame = context.blames.of(sha)
    if blame.comment is not None:
        return blame
    pull = pull_request_of(context, investigation.commit(sha))
    return context.blames.update(sha, culprit_pull=pull.number if pull else None, comment="")
