"""Reads one commit's files and makes patches against it, from git objects alone."""

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from memsheriff.edges.git.repository import Repository
from memsheriff.edges.git.scratch import scratch_worktree

_LARGEST_FILE = 2 << 20
_HUNK_HEADER = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_ENVIRONMENT = {
    # Nobody's diff or line-end settings may change a patch, and equal changes make equal commits.
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{
        f"GIT_{role}_{part}": value
        for role in ("AUTHOR", "COMMITTER")
        for part, value in (("NAME", "memsheriff"), ("EMAIL", "memsheriff@localhost"), ("DATE", "@1 +0000"))
    },
}


class Entry(NamedTuple):
    mode: str
    blob: str


Changes = Mapping[str, Entry | None]  # by path; none removes the file


class Workbench:
    """New objects go to `scratch`, so the source repository is only read."""

    def __init__(self, scratch: Repository, commit: str) -> None:
        self.scratch, self.commit = scratch, commit
        self._contents: dict[str, bytes | None] = {}

    @cached_property
    def files(self) -> dict[str, Entry]:
        rows = (row.partition("\t") for row in self.scratch.paths("ls-tree", "-r", "-z", self.commit))
        return {path: Entry(*head.split()[::2]) for head, _, path in rows}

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
        fields = self.scratch.paths("diff-tree", "-r", "-z", "--no-renames", self.scratch.base_of(sha), sha)
        changed = {}
        for head, path in zip(fields[::2], fields[1::2], strict=True):
            words = head[1:].split()
            before, after = (Entry(words[i], words[i + 2]) if int(words[i]) else None for i in (0, 1))
            changed[path] = (before, after)
        return changed

    def changed_lines(self, before: Entry, after: Entry) -> list[tuple[range, range]]:
        """The lines that each hunk takes out and puts in, counted from 0."""
        if before.blob == after.blob:
            return []
        _, diff = self.scratch.run("diff", "-U0", "--histogram", "--text", before.blob, after.blob)
        return [(_lines(*found[:2]), _lines(*found[2:])) for found in _HUNK_HEADER.findall(diff)]

    def patch(self, changes: Changes) -> str:
        arguments = ("diff-tree", "-p", "--binary", "--find-renames", self.commit, self._tree(changes))
        try:
            return self.scratch.run(*arguments)[1].decode()
        except UnicodeDecodeError:
            attributes = self.scratch.path / ".git/info/attributes"
            before = attributes.read_text()
            attributes.write_text(
                f"{before}* -diff\n"
            )  # only the binary form carries another encoding through JSON
            try:
                return self.scratch.run(*arguments)[1].decode()
            finally:
                attributes.write_text(before)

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
    with scratch_worktree(repository, _ENVIRONMENT) as scratch:
        yield Workbench(scratch, commit)


def _encoding(content: bytes) -> str:
    """One that gives the same bytes back."""
    try:
        content.decode()
    except UnicodeDecodeError:
        return "latin-1"
    return "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"


def _lines(first: bytes, count: bytes) -> range:
    length = int(count or 1)
    start = int(first) - bool(length)  # git names an empty range by the line before it
    return range(start, start + length)
