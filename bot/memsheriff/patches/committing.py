"""A scratch worktree in which one commit is made, under our name, on top of a base."""

from collections.abc import Iterator
from contextlib import contextmanager

from memsheriff.edges.git.repository import GitError, Repository
from memsheriff.edges.git.scratch import committing_as, scratch_worktree


@contextmanager
def worktree_on(repository: Repository, onto: str, author: str) -> Iterator[Repository]:
    with scratch_worktree(repository, committing_as(author)) as scratch:
        # git merges in memory, so writing out a large project's files would only cost time.
        scratch.run("config", "core.sparseCheckout", "true")
        (scratch.path / ".git/info/sparse-checkout").write_text("!/*\n")
        scratch.run("update-ref", "--no-deref", "HEAD", onto)
        # Unlike checkout, this does not mind a copy that lacks some files.
        scratch.run("read-tree", "-m", "-u", onto)
        yield scratch


def merge(scratch: Repository, *command: str) -> tuple[str, ...]:
    """Runs a git command that merges into the index, and gives the paths that conflict."""
    try:
        scratch.run(*command)
    except GitError:
        if conflicts := scratch.paths("diff", "-z", "--name-only", "--diff-filter=U"):
            return tuple(conflicts)
        raise
    return ()


def commit_staged(scratch: Repository, message: str) -> str | None:
    """Moves HEAD to a commit of the index and gives its tree, unless nothing has changed."""
    tree = scratch.text("write-tree", "--missing-ok")
    if tree == scratch.text("rev-parse", "HEAD^{tree}"):
        return None
    scratch.run("update-ref", "HEAD", scratch.text("commit-tree", tree, "-p", "HEAD", stdin=message.encode()))
    return tree
