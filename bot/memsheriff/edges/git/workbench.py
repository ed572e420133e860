"""Reads one commit's files and makes patches against it, from git objects alone."""

import codecs
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

from memsheriff.edges.git.changes import file_changes, patch_between
from memsheriff.edges.git.repository import Entry, Repository
from memsheriff.edges.git.scratch import committing_as, scratch_worktree

_LARGEST_FILE = 2 << 20
# So that equal changes make equal commits.
_FIXED_DATES = {"GIT_AUTHOR_DATE": "@1 +0000", "GIT_COMMITTER_DATE": "@1 +0000"}

Changes = Mapping[str, Entry | None]  # by path; none removes the file


class Workbench:
    """New objects go to `scratch`, so the source repository is only read."""

    def __init__(self, scratch: Repository, commit: str) -> None:
        self.scratch, self.commit = scratch, commit
        self._contents: dict[str, bytes | None] = {}

    @cached_property
    def files(self) -> dict[str, Entry]:
        return self.scratch.files(self.commit)

    def read(self, path: str) -> str | None:
        return self.text_of(self.files.get(path))

    def text_of(self, entry: Entry | None) -> str | None:
        """Nothing for a link, a submodule, a binary or huge file, or one that the repository lacks."""
        content = self._content(entry.blob) if entry and entry.mode.startswith("100") else None
        return None if content is None else content.decode(_encoding(content))

    def rewritten(self, path: str, text: str) -> Entry:
        """A new version of a file that `read` gave, in the same encoding and mode."""
        entry = self.files[path]
        content = text.encode(_encoding(self._content(entry.blob) or b""), errors="replace")
        return Entry(entry.mode, self.scratch.text("hash-object", "-w", "--stdin", stdin=content))

    def changed_by(self, sha: str) -> dict[str, tuple[Entry | None, Entry | None]]:
        """Each file's entry before and after a commit."""
        changes = file_changes(self.scratch, self.scratch.base_of(sha), sha, "--no-renames")
        return {change.new_path: (change.before, change.after) for change in changes}

    def patch(self, changes: Changes) -> str:
        return patch_between(self.scratch, self.commit, self._tree(changes))

    def scratch_commit(self, changes: Changes, message: str) -> str:
        """A child of the commit, to measure. It can be pushed from `scratch`."""
        return self.scratch.text(
            "commit-tree", self._tree(changes), "-p", self.commit, stdin=message.encode()
        )

    def _tree(self, changes: Changes) -> str:
        removed = Entry("0", "0" * len(self.commit))
        rows = "".join(f"{' '.join(entry or removed)}\t{path}\0" for path, entry in changes.items())
        self.scratch.run("read-tree", self.commit)
        self.scratch.run("update-index", "-z", "--index-info", stdin=rows.encode(errors="surrogateescape"))
        return self.scratch.text("write-tree", "--missing-ok")

    def _content(self, blob: str) -> bytes | None:
        if blob not in self._contents:
            status, size = self.scratch.run("cat-file", "-s", blob, tolerate=[128])
            is_readable = not status and int(size) <= _LARGEST_FILE
            content = self.scratch.run("cat-file", "blob", blob)[1] if is_readable else b"\0"
            self._contents[blob] = None if b"\0" in content else content
        return self._contents[blob]


@contextmanager
def workbench(repository: Repository, commit: str) -> Iterator[Workbench]:
    environment = committing_as("memsheriff <memsheriff@localhost>") | _FIXED_DATES
    with scratch_worktree(repository, environment) as scratch:
        yield Workbench(scratch, commit)


def _encoding(content: bytes) -> str:
    """No guess at what the text means: any encoding will do that gives the same bytes back."""
    try:
        content.decode()
    except UnicodeDecodeError:
        return "latin-1"
    return "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"
