"""Makes a signed-off revert in a scratch worktree. It never resolves a conflict."""

from collections.abc import Callable
from dataclasses import replace

from memsheriff.edges.git.changes import patch_between
from memsheriff.edges.git.repository import Repository
from memsheriff.model.commits import Revert
from memsheriff.model.errors import BadInputError
from memsheriff.patches.committing import commit_staged, merge, worktree_on
from memsheriff.patches.dependents import later_commits
from memsheriff.text.inert import revert_message


def make_revert(
    repository: Repository,
    sha: str,
    onto: str,
    author: str,
    keep: Callable[[Repository], object] | None = None,
) -> Revert:
    """If the revert applies, `keep` is called while the scratch worktree's HEAD is the new commit."""
    if not repository.is_ancestor(sha, onto):
        raise BadInputError(f"{sha[:10]} is not in the history of {onto[:10]}, so there is nothing to revert")
    (commit,) = repository.commits([sha])
    dependents, same_files = (
        tuple(repository.commits(shas)) for shas in later_commits(repository, sha, onto)
    )
    revert = Revert(commit, onto, tuple(repository.changed_files(sha)), dependents, same_files)
    with worktree_on(repository, onto, author) as scratch:
        mainline = ["--mainline=1"] if len(repository.parents(sha)) > 1 else []
        if conflicts := merge(scratch, "revert", "--no-commit", *mainline, sha):
            return replace(revert, conflicts=conflicts)
        if not (tree := commit_staged(scratch, revert_message(commit, author))):
            return revert
        if keep:
            keep(scratch)
        patch = patch_between(scratch, "HEAD^", "HEAD")
        return replace(revert, files=tuple(scratch.changed_files("HEAD")), tree=tree, patch=patch)
