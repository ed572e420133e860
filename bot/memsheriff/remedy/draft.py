"""Opens a culprit's one draft pull request, or finds the one that is there already."""

import logging
from dataclasses import replace
from datetime import UTC, datetime

from memsheriff.edges.github.payloads import PullRequest
from memsheriff.errors import RejectedError
from memsheriff.investigation import Investigation, Proposal, PullState, Refusal, Remedy
from memsheriff.remedy.candidates import candidates
from memsheriff.remedy.follow import link_draft
from memsheriff.remedy.measure_by_probe import measured_so_far
from memsheriff.remedy.policy import Situation, rule_on
from memsheriff.remedy.situation import other_drafts_today
from memsheriff.report.cases import load_case
from memsheriff.report.compose import report
from memsheriff.report.markdown import to_markdown
from memsheriff.watch import Watch
from memsheriff.wording import branch_of

log = logging.getLogger(__name__)

GITHUB_REFUSED = "github_refused"


def open_draft(
    watch: Watch, investigation: Investigation, situation: Situation, proposal: Proposal
) -> Investigation:
    sha = proposal.culprit
    before = watch.follow_ups.of(sha).drafted_at
    with watch.exclusive("daily cap"):  # another culprit's draft may have taken the last place meanwhile
        situation = replace(situation, drafts_today=other_drafts_today(watch, sha))
        if refusal := rule_on(situation, proposal).refusal:
            return replace(investigation, refusal=refusal)
        watch.follow_ups.update(sha, drafted_at=datetime.now(UTC), opening=proposal)
    body = to_markdown(report(load_case(watch.database, investigation), as_pull_request=True))
    try:
        pull = watch.github.open_draft(branch=proposal.branch, title=proposal.title, body=body)
        log.info("Opened the draft %s", pull.url)
    except RejectedError as error:
        if not (found := watch.github.find_pull_request(proposal.branch)):
            watch.follow_ups.update(sha, drafted_at=before, opening=None)
            return replace(investigation, refusal=Refusal(GITHUB_REFUSED, f"`{error}`"))
        pull = found
    return _link(watch, investigation, proposal, pull)


def our_pull_request(watch: Watch, sha: str, only: Remedy | None) -> tuple[Remedy, PullRequest] | None:
    """Asked of GitHub, which remembers what a lost answer or a lost database does not."""
    remedies = [only] if only else list(Remedy)
    found = [(r, pull) for r in remedies if (pull := watch.github.find_pull_request(branch_of(r, sha)))]
    return max(found, key=lambda one: (one[1].state is not PullState.CLOSED, one[1].number), default=None)


def adopt(
    watch: Watch, investigation: Investigation, sha: str, remedy: Remedy, pull: PullRequest
) -> Investigation:
    branch, follow_up = branch_of(remedy, sha), watch.follow_ups.of(sha)
    known = (follow_up.proposal, follow_up.opening, investigation.proposal)
    if not (proposal := next((one for one in known if one and one.branch == branch), None)):
        bare = Proposal(remedy.value, sha, pull.head.sha, branch, True, (), (), (), (), title=pull.title)
        measured = measured_so_far(watch, investigation, sha)
        proposal = next(candidates(watch, investigation, sha, remedy, measured), bare)
    return _link(watch, investigation, proposal, pull)


def _link(watch: Watch, investigation: Investigation, proposal: Proposal, pull: PullRequest) -> Investigation:
    follow_up, refusal = watch.follow_ups.of(proposal.culprit), None
    if pull.state is PullState.CLOSED:
        detail = f"The draft #{pull.number} was closed, and only a person may open it again."
        refusal = Refusal("closed_before", detail)
        if follow_up.pull_state is PullState.OPEN and follow_up.pull_request != pull.number:
            return replace(investigation, refusal=refusal)  # the open one of the other kind stands
    return replace(investigation, proposal=link_draft(watch, proposal, pull).proposal, refusal=refusal)
