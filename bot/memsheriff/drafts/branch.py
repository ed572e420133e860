"""Pushes and refreshes our own branch. A commit that is not on record as ours is never replaced."""

from dataclasses import replace
from datetime import timedelta

from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.edges.git.mirror import PushRefusedError
from memsheriff.edges.github.payloads import PullRequest
from memsheriff.model.blame import Blame
from memsheriff.model.proposals import Proposal, Remedy
from memsheriff.model.reasons import Reason, Rule
from memsheriff.patches.committing import commit_staged, merge, worktree_on
from memsheriff.patches.dependents import later_commits
from memsheriff.text.inert import quoted

_MOST_NAMED = 10


def publish(context: ProjectContext, proposal: Proposal) -> Proposal | Reason:
    """What is already pushed stays as it is though the base has moved, so that its runs still count."""
    assert proposal.head, "the policy lets through only what applies"
    pushed = context.mirror.remote_branch(proposal.branch)
    if pushed and _is_the_same_change(context, pushed, proposal.head):
        return replace(proposal, head=pushed, onto=context.mirror.repository.base_of(pushed))
    if pushed and pushed not in context.blames.of(proposal.culprit).heads:
        return Rule.BRANCH_TAKEN(branch=proposal.branch)
    return _push(context, proposal, proposal.head, pushed) or proposal


def refresh(context: ProjectContext, blame: Blame, pull: PullRequest, onto: str) -> Blame:
    """Moves the draft's commit onto the branch's tip. `stale` then says why not, if not."""
    proposal, now = blame.proposal, clock.now()
    assert proposal, "it has a pull request"
    waited = (now - blame.tried_at) / timedelta(minutes=1) if blame.tried_at else float("inf")
    if onto == (blame.tried_onto or proposal.onto) or waited < context.project.refresh_minutes:
        return blame
    head = context.mirror.remote_branch(proposal.branch)
    if not pull.draft:
        stale: Reason | None = Rule.TAKEN_OVER__READY()
    elif not head or head not in blame.heads:
        stale = Rule.TAKEN_OVER()
    else:
        stale = (
            None if context.mirror.repository.base_of(head) == onto else _move(context, proposal, head, onto)
        )
    return replace(context.blames.of(blame.culprit), stale=stale, tried_onto=onto, tried_at=now)


def _move(context: ProjectContext, proposal: Proposal, head: str, onto: str) -> Reason | None:
    repository = context.mirror.repository
    with worktree_on(repository, onto, context.project.author) as scratch:
        if conflicts := merge(scratch, "cherry-pick", "--no-commit", head):
            return Rule.CONFLICT__REFRESH(onto=onto[:10], files=_named(list(conflicts)))
        if not commit_staged(scratch, repository.text("log", "-1", "--format=%B", head) + "\n"):
            return Rule.ALREADY_REVERTED__REFRESH(onto=onto[:10])
        if proposal.remedy is Remedy.REVERT:
            known = {commit.sha for commit in proposal.dependents}
            later, _ = later_commits(repository, proposal.culprit, onto)
            if dependents := [sha[:10] for sha in later if sha not in known]:
                return Rule.DEPENDENTS__REFRESH(commits=_named(dependents))
        moved = context.mirror.adopt(scratch)
    return _push(context, proposal, moved, head)


def _push(context: ProjectContext, proposal: Proposal, head: str, replacing: str | None) -> Reason | None:
    blame = context.blames.of(proposal.culprit)
    context.blames.save(replace(blame, heads=(*blame.heads, head)))
    try:
        context.mirror.push(head, proposal.branch, replacing=replacing)
    except PushRefusedError as error:
        if "refusing to allow" in str(error) and "workflow" in str(error):
            return Rule.WORKFLOWS_PERMISSION()
        return Rule.PUSH_REFUSED(error=quoted(str(error)))
    return None


def _is_the_same_change(context: ProjectContext, pushed: str, head: str) -> bool:
    """The same patch, message and committer, on any commit of the watched branch."""
    repository = context.mirror.repository

    def essence(sha: str) -> tuple[str, str]:
        diff = repository.run("diff-tree", "-p", "--binary", repository.base_of(sha), sha)[1]
        patch_id = repository.text("patch-id", "--stable", stdin=diff).partition(" ")[0]
        return patch_id, repository.text("log", "-1", "--format=%ce %B", sha)

    is_on_the_branch = repository.base_of(pushed) in context.mirror.history().position
    return is_on_the_branch and essence(pushed) == essence(head)


def _named(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMED
    listed = ", ".join(map(quoted, names[:_MOST_NAMED]))
    return listed + (f" and {rest} more" if rest > 0 else "")
