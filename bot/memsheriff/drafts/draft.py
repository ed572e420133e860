"""Opens a culprit's one draft pull request, or finds the one that is there already."""

import logging
from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.drafts.candidates import candidates
from memsheriff.drafts.measure_by_probe import measured_so_far
from memsheriff.drafts.policy import PolicyInput, rule_on
from memsheriff.drafts.policy_input import other_drafts_today
from memsheriff.edges import clock
from memsheriff.edges.github.payloads import PullRequest
from memsheriff.model.blame import Blame
from memsheriff.model.errors import RejectedError
from memsheriff.model.investigation import Investigation
from memsheriff.model.proposals import Proposal, PullState, Remedy
from memsheriff.model.reasons import Reason, Rule
from memsheriff.notify.comments import Comment
from memsheriff.notify.messages import keep, was_sent
from memsheriff.report.cases import load_case
from memsheriff.report.compose import report
from memsheriff.report.notes import reopened_note
from memsheriff.text.inert import branch_of
from memsheriff.text.markdown import to_markdown

log = logging.getLogger(__name__)


def open_draft(
    context: ProjectContext, investigation: Investigation, given: PolicyInput, proposal: Proposal
) -> PullRequest | Reason:
    sha = proposal.culprit
    before = context.blames.of(sha).drafted_at
    with context.exclusive("daily cap"):  # another culprit's draft may have taken the last place meanwhile
        if refusal := rule_on(
            replace(given, drafts_today=other_drafts_today(context, sha)), proposal
        ).refusal:
            return refusal
        context.blames.update(sha, drafted_at=clock.now(), opening=proposal)
    case = load_case(context.database, replace(investigation, proposal=proposal))
    body = to_markdown(report(case, as_pull_request=True))
    try:
        pull = context.github.open_draft(branch=proposal.branch, title=proposal.title, body=body)
    except RejectedError as error:
        if found := context.github.find_pull_request(proposal.branch):
            return found
        context.blames.update(sha, drafted_at=before, opening=None)
        return Rule.GITHUB_REFUSED(error=str(error))
    log.info("Opened the draft %s", pull.url)
    return pull


def was_closed_by_us(context: ProjectContext, blame: Blame, pull: PullRequest) -> bool:
    is_closed = pull.state is PullState.CLOSED and pull.number == blame.pull_request
    return is_closed and blame.has_closed and was_sent(context, Comment(pull.number), "closed")


def reopen_draft(context: ProjectContext, sha: str, pull: PullRequest) -> PullRequest:
    """GitHub refuses if the branch is gone, and the draft then stays closed."""
    try:
        pull = context.github.reopen(pull.number)
    except RejectedError as error:
        log.warning("The draft #%d stays closed: %s", pull.number, error)
        return pull
    context.blames.update(sha, has_closed=False, resolved=None)
    keep(context, Comment(pull.number), "closed", reopened_note())
    log.info("Reopened the draft %s", pull.url)
    return pull


def our_pull_request(
    context: ProjectContext, sha: str, only: Remedy | None
) -> tuple[Remedy, PullRequest] | None:
    """Asked of GitHub, which remembers what a lost answer or a lost database does not."""
    remedies = [only] if only else list(Remedy)
    found = [(r, pull) for r in remedies if (pull := context.github.find_pull_request(branch_of(r, sha)))]
    return max(found, key=lambda one: (one[1].state is not PullState.CLOSED, one[1].number), default=None)


def proposal_in(
    context: ProjectContext, investigation: Investigation, sha: str, remedy: Remedy, pull: PullRequest
) -> Proposal:
    """What a pull request of ours proposes: as stored, or else made again."""
    branch, blame = branch_of(remedy, sha), context.blames.of(sha)
    known = (blame.proposal, blame.opening, investigation.proposal)
    if proposal := next((one for one in known if one and one.branch == branch), None):
        return proposal
    bare = Proposal(remedy.value, sha, pull.head.sha, branch, True, (), (), (), (), title=pull.title)
    measured = measured_so_far(context, investigation, sha)
    return next(candidates(context, investigation, sha, remedy, measured), bare)
