"""Opens a culprit's one draft pull request, or finds the one that is there already."""

import logging
from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.drafts.candidates import candidates
from memsheriff.drafts.follow import link_draft
from memsheriff.drafts.measure_by_probe import measured_so_far
from memsheriff.drafts.policy import PolicyInput, rule_on
from memsheriff.drafts.policy_input import other_drafts_today
from memsheriff.edges import clock
from memsheriff.edges.github.payloads import PullRequest
from memsheriff.model.errors import RejectedError
from memsheriff.model.investigation import Investigation
from memsheriff.model.proposals import Proposal, PullState, Remedy
from memsheriff.model.reasons import Refusal
from memsheriff.report.cases import load_case
from memsheriff.report.compose import report
from memsheriff.text.inert import branch_of
from memsheriff.text.markdown import to_markdown

log = logging.getLogger(__name__)

GITHUB_REFUSED = "github_refused"


def open_draft(
    context: ProjectContext, investigation: Investigation, given: PolicyInput, proposal: Proposal
) -> Investigation:
    sha = proposal.culprit
    before = context.blames.of(sha).drafted_at
    with context.exclusive("daily cap"):  # another culprit's draft may have taken the last place meanwhile
        given = replace(given, drafts_today=other_drafts_today(context, sha))
        if refusal := rule_on(given, proposal).refusal:
            return replace(investigation, refusal=refusal)
        context.blames.update(sha, drafted_at=clock.now(), opening=proposal)
    body = to_markdown(report(load_case(context.database, investigation), as_pull_request=True))
    try:
        pull = context.github.open_draft(branch=proposal.branch, title=proposal.title, body=body)
        log.info("Opened the draft %s", pull.url)
    except RejectedError as error:
        if not (found := context.github.find_pull_request(proposal.branch)):
            context.blames.update(sha, drafted_at=before, opening=None)
            return replace(investigation, refusal=Refusal(GITHUB_REFUSED, f"`{error}`"))
        pull = found
    return _link(context, investigation, proposal, pull)


def our_pull_request(
    context: ProjectContext, sha: str, only: Remedy | None
) -> tuple[Remedy, PullRequest] | None:
    """Asked of GitHub, which remembers what a lost answer or a lost database does not."""
    remedies = [only] if only else list(Remedy)
    found = [(r, pull) for r in remedies if (pull := context.github.find_pull_request(branch_of(r, sha)))]
    return max(found, key=lambda one: (one[1].state is not PullState.CLOSED, one[1].number), default=None)


def adopt(
    context: ProjectContext, investigation: Investigation, sha: str, remedy: Remedy, pull: PullRequest
) -> Investigation:
    branch, blame = branch_of(remedy, sha), context.blames.of(sha)
    known = (blame.proposal, blame.opening, investigation.proposal)
    if not (proposal := next((one for one in known if one and one.branch == branch), None)):
        bare = Proposal(remedy.value, sha, pull.head.sha, branch, True, (), (), (), (), title=pull.title)
        measured = measured_so_far(context, investigation, sha)
        proposal = next(candidates(context, investigation, sha, remedy, measured), bare)
    return _link(context, investigation, proposal, pull)


def _link(
    context: ProjectContext, investigation: Investigation, proposal: Proposal, pull: PullRequest
) -> Investigation:
    blame, refusal = context.blames.of(proposal.culprit), None
    if pull.state is PullState.CLOSED:
        detail = f"The draft #{pull.number} was closed, and only a person may open it again."
        refusal = Refusal("closed_before", detail)
        if blame.pull_state is PullState.OPEN and blame.pull_request != pull.number:
            return replace(investigation, refusal=refusal)  # the open one of the other kind stands
    return replace(investigation, proposal=link_draft(context, proposal, pull).proposal, refusal=refusal)
