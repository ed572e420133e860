"""From a culprit to its one draft: candidates, policy, our branch, validation, pull request.

Every write is stored as an intent first and looked up before it is sent, so that this can be
repeated, or killed between any two lines.
"""

from dataclasses import replace
from typing import NamedTuple

from memsheriff.context import ProjectContext
from memsheriff.drafts import signs
from memsheriff.drafts.branch import publish
from memsheriff.drafts.candidates import candidates
from memsheriff.drafts.draft import open_draft, our_pull_request, proposal_in, reopen_draft, was_closed_by_us
from memsheriff.drafts.follow import close_replaced, link_draft
from memsheriff.drafts.measure_by_probe import measure_by_probe, measured_so_far
from memsheriff.drafts.policy import PolicyInput, rule_on
from memsheriff.drafts.policy_input import policy_input_of, pull_request_of, with_github
from memsheriff.drafts.runs import Pending
from memsheriff.drafts.validate import validate
from memsheriff.edges import clock
from memsheriff.edges.github.payloads import PullRequest
from memsheriff.model.blame import Blame
from memsheriff.model.fixes import Fixes
from memsheriff.model.investigation import Investigation
from memsheriff.model.lifecycle import (
    CandidateRejected,
    DraftFaulted,
    DraftOpened,
    Event,
    NoDraft,
    Phase,
    ProposalWaits,
    ValidationGoesOn,
)
from memsheriff.model.proposals import Proposal, PullState, RejectedCandidate, Remedy, ValidationResult
from memsheriff.model.reasons import Reason, Rule, Why
from memsheriff.notify.comments import Comment
from memsheriff.notify.messages import keep
from memsheriff.report.notes import SIGNATURE
from memsheriff.report.proposal import validation_blocks
from memsheriff.runners import runs


class Progress(NamedTuple):
    proposal: Proposal | None
    events: tuple[Event, ...] = ()


def propose(context: ProjectContext, investigation: Investigation, sha: str) -> Progress:
    """The caller holds the locks of the blamed commits, since two investigations can reach one culprit."""
    blamed = investigation.confirmed or [sha]
    for culprit in [] if context.dry_run else blamed:
        _record_blame(context, investigation, culprit)
    if investigation.proposal and investigation.proposal.culprit != sha:
        investigation = replace(investigation, proposal=None)
    given = policy_input_of(context, investigation, sha)
    progress = _still_waiting(context, investigation, given) or _go_on(context, investigation, given)
    if given.may_write:
        close_replaced(context, context.blames.of(sha))
        codes = {
            event.reason.code for event in progress.events if isinstance(event, NoDraft) and event.reason
        }
        for culprit in () if codes & {Rule.ALREADY_REVERTED, Rule.CLEARED} else blamed:
            _intend_comment(context, investigation, culprit)
    return progress


def _still_waiting(
    context: ProjectContext, investigation: Investigation, given: PolicyInput
) -> Progress | None:
    """While the stored proposal has to wait anyway, each pass is spared the work of git and GitHub."""
    stored, blame = investigation.proposal, context.blames.get(given.culprit.sha)
    if given.may_write and _is_trying_a_fix(investigation) and _has_runs_under_way(context, investigation):
        return Progress(stored)
    if not stored or given.only not in (None, stored.remedy):
        return None
    refusal = rule_on(given, stored).refusal
    is_held = refusal and refusal.is_temporary and not (blame and blame.drafted_at)
    return Progress(stored, (ProposalWaits(refusal),)) if is_held or not given.may_write else None


def _go_on(context: ProjectContext, investigation: Investigation, given: PolicyInput) -> Progress:
    sha, stored = given.culprit.sha, investigation.proposal
    if given.is_cleared or not given.may_write:
        return _first_that_holds(context, investigation, given, measured_so_far(context, investigation, sha))
    if ours := our_pull_request(context, sha, given.only):
        remedy, pull = ours
        proposal = proposal_in(context, investigation, sha, remedy, pull)
        if investigation.confirmed and was_closed_by_us(context, context.blames.of(sha), pull):
            if refusal := rule_on(with_github(context, investigation, given), proposal).refusal:
                return _refused(proposal, refusal)
            pull = reopen_draft(context, sha, pull)
        return _tried_too(context, investigation, _linked(context, investigation, proposal, pull), pull)
    # A culprit has one branch, and two investigations that both tried their fixes there would never end.
    others = map(context.investigations.get, set(context.blames.of(sha).investigations) - {investigation.id})
    if any(other and _is_trying_a_fix(other) for other in others):
        return Progress(stored, (ProposalWaits(Why.ANOTHERS_TURN()),))
    given = with_github(context, investigation, given)
    measured = None if given.only is Remedy.REVERT else measure_by_probe(context, investigation, sha)
    if isinstance(measured, Pending):
        return Progress(stored, (ProposalWaits(measured.reason),))
    return _first_that_holds(context, investigation, given, measured)


def _is_trying_a_fix(investigation: Investigation) -> bool:
    state = investigation.state
    return state.phase is Phase.VALIDATING or bool(state.reason and state.reason.code is Why.MEASURING)


def _has_runs_under_way(context: ProjectContext, investigation: Investigation) -> bool:
    runs.follow(context, context.runs.of(investigation.id))
    return any(run.is_open and run.branch for run in context.runs.of(investigation.id))


def _first_that_holds(
    context: ProjectContext, investigation: Investigation, given: PolicyInput, measured: Fixes | None
) -> Progress:
    known = investigation.proposal.rejected if investigation.proposal else ()
    # Candidates share a branch, so one that has failed must not be pushed over the next.
    failed = {
        one.change: one.reason for one in known if one.reason.rule == Rule.VALIDATION_FAILED.public_name
    }
    rejected: list[RejectedCandidate] = []
    proposal, result = investigation.proposal, Progress(None, (NoDraft(Rule.NO_FIX()),))
    for candidate in candidates(context, investigation, given.culprit.sha, given.only, measured):
        ruling = rule_on(given, candidate)
        proposal = replace(
            _with_warning(candidate, given), overruled=ruling.overruled, rejected=tuple(rejected)
        )
        if refusal := failed.get(proposal.change) or ruling.refusal:
            result = _refused(proposal, refusal)
        else:
            result = _carry_out(context, investigation, given, proposal)
        event, proposal = result.events[0], result.proposal
        if (
            not (proposal and isinstance(event, NoDraft) and event.reason)
            or event.reason.code is Rule.GITHUB_REFUSED
        ):
            break
        rejected.append(RejectedCandidate(proposal.strategy, event.reason, proposal.title, proposal.change))
    (event,) = result.events
    news = [
        CandidateRejected(one.reason) for one in (proposal.rejected if proposal else ()) if one not in known
    ]
    # Where nothing may be written it stays open, and the rules look again once something may.
    return Progress(proposal, (*news, event if given.may_write else ProposalWaits(event.reason)))


def _refused(proposal: Proposal, reason: Reason) -> Progress:
    return Progress(proposal, (ProposalWaits(reason) if reason.is_temporary else NoDraft(reason),))


def _carry_out(
    context: ProjectContext, investigation: Investigation, given: PolicyInput, proposal: Proposal
) -> Progress:
    context.investigations.save(replace(investigation, proposal=proposal))
    pushed = publish(context, proposal)
    if isinstance(pushed, Reason):
        return _refused(proposal, pushed)
    validation = validate(context, investigation, pushed)
    if isinstance(validation, Pending):
        return Progress(pushed, (ValidationGoesOn(validation.reason),))
    pushed = replace(pushed, validation=validation)
    if validation.result is ValidationResult.FAILED:
        return _refused(pushed, validation.reasons[0])
    pull = open_draft(context, investigation, given, pushed)
    return (
        _refused(pushed, pull) if isinstance(pull, Reason) else _linked(context, investigation, pushed, pull)
    )


def _linked(
    context: ProjectContext, investigation: Investigation, proposal: Proposal, pull: PullRequest
) -> Progress:
    if pull.state is not PullState.CLOSED:
        drafted = DraftOpened(Why.DRAFTED(remedy=proposal.remedy, pull=pull.number), pull.url)
        return Progress(link_draft(context, proposal, pull).proposal, (drafted,))
    blame, closed = context.blames.of(proposal.culprit), Rule.CLOSED_BEFORE(pull=pull.number)
    if blame.pull_state is PullState.OPEN and blame.pull_request != pull.number:  # the other kind stands
        return Progress(investigation.proposal, (DraftOpened(), DraftFaulted(closed)))
    return Progress(link_draft(context, proposal, pull).proposal, (NoDraft(closed),))


def _tried_too(
    context: ProjectContext, investigation: Investigation, progress: Progress, pull: PullRequest
) -> Progress:
    """A draft that was made for other jobs, or could not be run then, has yet to be tried on these."""
    proposal = progress.proposal
    if not (proposal and context.project.one_step) or pull.state is not PullState.OPEN:
        return progress
    is_known = proposal.validation and proposal.validation.investigation == investigation.id
    is_settled = is_known and (proposal.is_validated or not investigation.searches_asked)
    if is_settled or pull.head.sha not in context.blames.of(proposal.culprit).heads:
        return progress
    validation = validate(context, investigation, replace(proposal, head=pull.head.sha))
    if isinstance(validation, Pending):
        return Progress(proposal, (ValidationGoesOn(validation.reason),))
    proposal = replace(proposal, validation=validation)
    note = (*validation_blocks(proposal, is_offered=True), SIGNATURE)
    keep(context, Comment(pull.number), f"validation-{investigation.id}", note, insist=True)
    has_failed = validation.result is ValidationResult.FAILED
    return Progress(
        proposal, (*progress.events, *([DraftFaulted(validation.reasons[0])] if has_failed else []))
    )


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


def _intend_comment(context: ProjectContext, investigation: Investigation, sha: str) -> None:
    if sha not in investigation.cleared and not context.blames.of(sha).notifies_author:
        pull = pull_request_of(context, investigation.commit(sha))
        context.blames.update(sha, culprit_pull=pull.number if pull else None, notifies_author=True)
