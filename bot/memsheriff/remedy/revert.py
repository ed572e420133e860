"""Makes a signed-off revert in a scratch worktree. It never resolves a conflict."""

import os
from collections.abc import Callable
from dataclasses import replace

from memsheriff.commits import Revert
from memsheriff.edges.git.repository import GitError, Repository
from memsheriff.edges.git.scratch import scratch_worktree
from memsheriff.errors import BadInputError
from memsheriff.remedy.dependents import later_commits
from memsheriff.wording import revert_message


def make_revert(
    repository: Repository,
    sha: str,
    onto: str,
    author: str,
    keep: Callable[[Repository], None] | None = None,
) -> Revert:
    """If the revert applies, `keep` is called while the scratch worktree's HEAD is the new commit."""
    if not repository.is_ancestor(sha, onto):
        raise BadInputError(f"{sha[:10]} is not in the history of {onto[:10]}, so there is nothing to revert")
    (commit,) = repository.commits([sha])
    dependents, same_files = (
        tuple(repository.commits(shas)) for shas in later_commits(repository, sha, onto)
    )
    revert = Revert(commit, onto, tuple(repository.changed_files(sha)), dependents, same_files)
    with scratch_worktree(repository, _environment(author)) as scratch:
        _check_out_nothing(scratch, onto)
        mainline = ["--mainline=1"] if len(repository.parents(sha)) > 1 else []
        try:
            scratch.run("revert", "--no-commit", *mainline, sha)
        except GitError:
            if conflicts := scratch.paths("diff", "-z", "--name-only", "--diff-filter=U"):
                return replace(revert, conflicts=tuple(conflicts))
            raise
        tree = scratch.text("write-tree", "--missing-ok")
        if tree == repository.text("rev-parse", f"{onto}^{{tree}}"):
            return revert
        message = revert_message(commit, author).encode()
        scratch.run("update-ref", "HEAD", scratch.text("commit-tree", tree, "-p", onto, stdin=message))
        if keep:
            keep(scratch)
        return replace(revert, files=tuple(scratch.changed_files("HEAD")), tree=tree, patch=_patch(scratch))


def _environment(author: str) -> dict[str, str]:
    name, _, address = author.removesuffix(">").rpartition(" <")
    return {
        # Nobody's merge drivers, filters or line-end settings may change the result.
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        **{f"GIT_{role}_NAME": name for role in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{role}_EMAIL": address for role in ("AUTHOR", "COMMITTER")},
    }


def _check_out_nothing(scratch: Repository, onto: str) -> None:
    """git merges in memory, so writing out a large project's files would only cost time."""
    scratch.run("config", "core.sparseCheckout", "true")
    (scratch.path / ".git/info/sparse-checkout").write_text("!/*\n")
    scratch.run("update-ref", "--no-deref", "HEAD", onto)
    scratch.run(
        "read-tree", "-m", "-u", onto
    )  # unlike checkout, it does not mind a copy that lacks some files


def _patch(scratch: Repository) -> str:
    arguments = ("diff-tree", "-p", "--binary", "--find-renames", "HEAD^", "HEAD")
    try:
        return scratch.run(*arguments)[1].decode()
    except UnicodeDecodeError:
        # Text in another encoding survives JSON only in git's binary form.
        (scratch.path / ".git/info/attributes").write_text("* -diff\n")
        return scratch.run(*arguments)[1].decode(errors="surrogateescape")
