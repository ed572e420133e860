"""A throwaway worktree that borrows a repository's objects and writes nothing back.

`git worktree add` would write to the user's repository, and leave a trace there if we were killed.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from memsheriff.edges.git.repository import Repository, require_recent_git


def committing_as(author: str) -> dict[str, str]:
    """The environment in which to make commits. `author` is of the form `Name <address>`."""
    require_recent_git()
    name, _, address = author.removesuffix(">").rpartition(" <")
    return {
        # Nobody's merge drivers, filters, diff or line-end settings may change the result.
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        **{f"GIT_{role}_NAME": name for role in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{role}_EMAIL": address for role in ("AUTHOR", "COMMITTER")},
    }


@contextmanager
def scratch_worktree(
    source: Repository, environment: Mapping[str, str] | None = None
) -> Iterator[Repository]:
    common = Path(source.text("rev-parse", "--path-format=absolute", "--git-common-dir"))
    with tempfile.TemporaryDirectory(prefix="memsheriff-", ignore_cleanup_errors=True) as folder:
        scratch = Repository(Path(folder), environment)
        object_format = source.text("rev-parse", "--show-object-format")
        scratch.run("init", "--quiet", "--template=", f"--object-format={object_format}")
        own = scratch.path / ".git"
        (own / "info").mkdir(exist_ok=True)
        # A commit's .gitattributes can name any filter that this host has set up, and so have it run.
        (own / "info/attributes").write_text("* !filter\n")
        (own / "objects/info/alternates").write_bytes(bytes(common / "objects") + b"\n")
        if (common / "shallow").exists():
            shutil.copy(common / "shallow", own / "shallow")
        # Builds derive their version from tags, and replacements can stand in for missing objects.
        refs = source.text("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags", "refs/replace")
        (own / "packed-refs").write_bytes(f"{refs}\n".lstrip("\n").encode(errors="surrogateescape"))
        _share_promisors(source, scratch)
        yield scratch


def _share_promisors(source: Repository, scratch: Repository) -> None:
    """A partial clone fetches file contents on demand, and so must its scratch copy."""
    _, listed = source.run("config", "--get-regexp", r"^remote\..*\.promisor$", tolerate=[1])
    for line in listed.decode().splitlines():
        remote = line.split()[0].removesuffix(".promisor")
        scratch.run("config", f"{remote}.url", source.text("config", f"{remote}.url"))
        scratch.run("config", f"{remote}.promisor", "true")
