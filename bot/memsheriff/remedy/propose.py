"""Opens the one draft pull request for a confirmed culprit, and links it from the culprit's own.

Every write is stored as an intent first and looked up before it is sent, so that this can be
repeated, or killed between any two lines.
"""

import logging
from dataclasses import replace
from functools import partial

from memsheriff.edges.git.repository import GitError
from memsheriff.edges.github import PullRequest
from memsheriff.errors import RejectedError
from memsheriff.investigation import Investigation, Proposal, Refusal
from memsheriff.remedy.policy import Situation, refusal_of
from memsheriff.remedy.revert import make_revert
from memsheriff.report.case import load_case
from memsheriff.report.compose import culprit_comment, report
from memsheriff.report.markdown import to_markdown
from memsheriff.watch import Watch
from memsheriff.wording import revert_branch, revert_title, reverts

log = logging.getLogger(__name__)


def propose(watch: Watch, investigation: Investigation) -> Investigation:
    """The investigation stays open only while its mode is what holds it back."""
    sha = investigation.decision.culprits[0].sha
    with watch.exclusive(sha):  # two investigations can reach one culprit
        return _propose(watch, investigation, sha)


def _propose(watch: Watch, investigation: Investigation, sha: str) -> Investigation:
    mode, proposal = watch.project.mode, investigation.proposal
    existing = watch.github.find_pull_request(revert_branch(sha)) if mode.may_propose else None
    if not proposal or proposal.culprit != sha or (mode.may_propose and not existing):
        proposal = _draft(watch, sha)
    refusal = None if existing else refusal_of(Situation(mode, proposal))
    investigation = replace(investigation, proposal=proposal, refusal=refusal)
    watch.investigations.save(investigation)
    if not mode.may_propose:
        return investigation
    if not refusal:
        result = existing or _open(watch, investigation, proposal)
        if isinstance(result, Refusal):
            investigation = replace(investigation, refusal=result)
        else:
            investigation = replace(
                investigation, proposal=replace(proposal, pull_request=result.number, url=result.url)
            )
        watch.investigations.save(investigation)
    if proposal.applies or proposal.conflicts:
        investigation = _tell_the_author(watch, investigation, sha)
    return replace(investigation, is_open=False)


def _draft(watch: Watch, sha: str) -> Proposal:
    onto, branch = watch.mirror.fetch().shas[-1], revert_branch(sha)
    keep = partial(watch.mirror.adopt, branch=branch)
    revert = make_revert(watch.mirror.repository, sha, onto, watch.project.author, keep)
    return Proposal(
        "revert",
        sha,
        onto,
        branch,
        revert.applies,
        revert.files,
        revert.conflicts,
        revert.dependents,
        revert.same_files,
    )


def _open(watch: Watch, investigation: Investigation, proposal: Proposal) -> PullRequest | Refusal:
    mirror, branch = watch.mirror, proposal.branch
    if not (pushed := mirror.remote_branch(branch)):
        try:
            mirror.push_new_branch(branch)
        except GitError as error:
            if "[remote rejected]" not in str(error):  # such as for want of the Workflows permission
                raise
            return Refusal("push_refused", f"`{error}`")
    elif reverts(proposal.culprit) not in mirror.repository.text("log", "-1", "--format=%B", pushed):
        return Refusal("branch_taken", f"`{branch}` exists, and holds someone else's work.")
    body = to_markdown(report(load_case(watch.database, investigation), as_pull_request=True))
    title = revert_title(investigation.commit(proposal.culprit))
    try:
        opened = watch.github.open_draft(branch=branch, base=watch.project.branch, title=title, body=body)
    except RejectedError as error:
        return watch.github.find_pull_request(branch) or Refusal("github_refused", f"`{error}`")
    log.info("Opened the draft %s", opened.url)
    return opened


def _tell_the_author(watch: Watch, investigation: Investigation, sha: str) -> Investigation:
    try:
        if number := watch.github.merged_by(sha) or investigation.commit(sha).pull_request:
            body = to_markdown(culprit_comment(load_case(watch.database, investigation)))
            watch.github.comment_once(number, f"<!-- memsheriff:{sha} -->", body)
    except RejectedError as error:
        return replace(investigation, refusal=investigation.refusal or Refusal("no_comment", f"`{error}`"))
    return investigation
