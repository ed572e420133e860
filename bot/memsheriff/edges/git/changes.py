"""What changed between two trees or two blobs: the files, their hunks, and the patch."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memsheriff.edges.git.repository import Entry, Repository

_HUNK_HEADER = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
ONLY_CHANGED_LINES = ("--unified=0", "--inter-hunk-context=0", "--no-ext-diff", "--no-textconv", "--no-color")
EACH_COMMIT = ("--stdin", "--always", "--root", "-r")

# Lines `start` up to, but not including, `end`, counted from 0. An empty span is a place between lines.
Span = tuple[int, int]


class Hunk(NamedTuple):
    old: Span
    new: Span


class FileChange(NamedTuple):
    old_path: str
    new_path: str
    before: Entry | None
    after: Entry | None


def file_changes(repository: Repository, old: str, new: str, *options: str) -> Iterator[FileChange]:
    words = iter(repository.paths("diff-tree", "-r", "-z", *options, old, new))
    for header in words:
        path = next(words)
        is_renamed = header.split()[-1].startswith("R")
        yield FileChange(path, next(words) if is_renamed else path, *_entries_in(header))


def changed_blobs(repository: Repository, pairs: Iterable[Sequence[str]]) -> dict[str, dict[str, list[str]]]:
    """For each commit, given with its parent: its paths' versions. It is one call, and reads only trees."""
    stdin = "".join(" ".join(pair) + "\n" for pair in pairs).encode()
    words = iter(repository.text("diff-tree", *EACH_COMMIT, "-z", "--no-renames", stdin=stdin).split("\0"))
    commits: dict[str, dict[str, list[str]]] = {}
    blobs: dict[str, list[str]] = {}
    for word in words:
        if word.startswith(":"):
            blobs[next(words)] = [one.blob for one in _entries_in(word) if one and not one.is_submodule]
        elif word:
            blobs = commits[word] = {}
    return commits


def _entries_in(header: str) -> tuple[Entry | None, Entry | None]:
    """A file before and after, from its header in git's raw format. The mode of no file is 0."""
    old_mode, new_mode, old_blob, new_blob, _ = header.removeprefix(":").split()
    return (
        Entry(old_mode, old_blob) if int(old_mode) else None,
        Entry(new_mode, new_blob) if int(new_mode) else None,
    )


def hunks_between(repository: Repository, before: Entry, after: Entry, *options: str) -> list[Hunk]:
    if before.blob == after.blob:
        return []
    _, diff = repository.run("diff", *ONLY_CHANGED_LINES, *options, before.blob, after.blob)
    return [Hunk(_span(*found[:2]), _span(*found[2:])) for found in _HUNK_HEADER.findall(diff)]


def patch_between(scratch: Repository, old: str, new: str) -> str:
    """For `git apply`. It needs a scratch worktree, whose attributes it may change for a moment."""
    arguments = ("diff-tree", "-p", "--binary", "--find-renames", old, new)
    try:
        return scratch.run(*arguments)[1].decode()
    except UnicodeDecodeError:
        # Text in another encoding survives JSON only in git's binary form.
        attributes = scratch.path / ".git/info/attributes"
        before = attributes.read_text()
        attributes.write_text(f"{before}* -diff\n")
        try:
            return scratch.run(*arguments)[1].decode(errors="surrogateescape")
        finally:
            attributes.write_text(before)


def _span(first: bytes, count: bytes) -> Span:
    length = int(count or 1)
    start = int(first) - bool(length)  # git names an empty span by the line before it
    return start, start + length
