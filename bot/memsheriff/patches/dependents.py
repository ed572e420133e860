"""Finds the later commits that changed lines which a commit changed, by following those lines forward."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from memsheriff.edges.git.repository import Repository

_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_NO_FILE = re.compile("0+")

# Lines `start` up to, but not including, `end`. An empty span is the place where lines were deleted.
Span = tuple[int, int]
_WHOLE_FILE: list[Span] = [(0, 1 << 62)]


@dataclass(frozen=True)
class Hunk:
    old: Span
    new: Span


@dataclass(frozen=True)
class _FileChange:
    old_path: str
    new_path: str
    old_blob: str
    new_blob: str


def later_commits(repository: Repository, sha: str, onto: str) -> tuple[list[str], list[str]]:
    """The dependents, and the commits that only touched the same files. Both oldest first."""
    owned = {
        change.new_path: _WHOLE_FILE
        if (hunks := _hunks(repository, change)) is None
        else [h.new for h in hunks]
        for change in _file_changes(repository, repository.base_of(sha), sha)
    }
    dependents: list[str] = []
    neighbours: list[str] = []
    steps = list(pairwise(_path(repository, sha, onto)))
    touched = _touched_files(repository, steps)
    for parent, commit in steps:
        if not owned.keys() & touched.get(commit, set()):
            continue
        overlaps = False
        moved = {}
        for change in _file_changes(repository, parent, commit):
            if change.old_path in owned:
                spans, hunks = owned.pop(change.old_path), _hunks(repository, change)
                overlaps |= hunks is None or any(_overlap(span, hunk.old) for span in spans for hunk in hunks)
                moved[change.new_path] = (
                    _WHOLE_FILE if hunks is None else [follow(span, hunks) for span in spans]
                )
        owned |= moved
        (dependents if overlaps else neighbours).append(commit)
    return dependents, neighbours


def follow(span: Span, hunks: Sequence[Hunk]) -> Span:
    """Where a span's lines, or those that replaced them, are after a change."""
    start, end = span
    for hunk in hunks:
        (old_start, old_end), (new_start, new_end) = hunk.old, hunk.new
        in_place = old_end - old_start == new_end - new_start
        if _overlap(span, hunk.old):
            if old_start <= span[0]:
                start = new_start + (span[0] - old_start if in_place else 0)
            end = span[1] + new_end - old_end if old_end <= span[1] or in_place else new_end
        elif old_end <= span[0]:
            start, end = span[0] + new_end - old_end, span[1] + new_end - old_end
    return start, end


def _overlap(ours: Span, theirs: Span) -> bool:
    """An insertion counts inside our lines but not beside them, and where we deleted some."""
    return (ours[0] < theirs[1] and theirs[0] < ours[1]) or ours == theirs


def _path(repository: Repository, sha: str, onto: str) -> list[str]:
    """One line of descent, along first parents wherever they descend from `sha`."""
    listed = repository.text("rev-list", "--parents", "--ancestry-path", onto, f"^{sha}", "--").splitlines()
    parents = {commit: rest for commit, *rest in map(str.split, listed)}
    path = [onto]
    while path[-1] != sha:
        path.append(next(parent for parent in parents[path[-1]] if parent == sha or parent in parents))
    return path[::-1]


def _touched_files(repository: Repository, steps: Sequence[tuple[str, str]]) -> dict[str, set[str]]:
    """One git call for the whole range, so that commits elsewhere in the tree cost nothing more."""
    pairs = "".join(f"{commit} {parent}\n" for parent, commit in steps).encode()
    commits = {commit for _, commit in steps}
    touched: dict[str, set[str]] = {}
    files: set[str] = set()
    for word in repository.text("diff-tree", "--stdin", "-r", "-z", "--name-only", stdin=pairs).split("\0"):
        if word in commits:
            files = touched[word] = set()
        else:
            files.add(word)
    return touched


def _file_changes(repository: Repository, old: str, new: str) -> Iterator[_FileChange]:
    words = iter(repository.paths("diff-tree", "-r", "-z", "--raw", "--find-renames", old, new))
    for header in words:
        old_mode, new_mode, old_blob, new_blob, status = header[1:].split()
        old_path = next(words)
        new_path = next(words) if status.startswith("R") else old_path
        if "160000" in (old_mode, new_mode):  # a submodule has no lines
            old_blob = new_blob = "0"
        yield _FileChange(old_path, new_path, old_blob, new_blob)


def _hunks(repository: Repository, change: _FileChange) -> list[Hunk] | None:
    """None if the change is to the file as a whole: it is added, deleted or binary."""
    if _NO_FILE.fullmatch(change.old_blob) or _NO_FILE.fullmatch(change.new_blob):
        return None
    if change.old_blob == change.new_blob:
        return []
    options = ("--unified=0", "--inter-hunk-context=0", "--no-ext-diff", "--no-textconv", "--no-color")
    _, diff = repository.run("diff", *options, change.old_blob, change.new_blob)
    return [Hunk(_span(*m.group(1, 2)), _span(*m.group(3, 4))) for m in _HUNK.finditer(diff)] or None


def _span(first: bytes, count: bytes | None) -> Span:
    length = 1 if count is None else int(count)
    start = int(first) + (length == 0)  # for no lines, git names the line before
    return start, start + length
