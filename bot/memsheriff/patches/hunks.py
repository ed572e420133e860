"""A commit's hunks, each as the edit that would undo it on a later commit."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import pairwise

from memsheriff.edges.git.changes import Hunk, Span, hunks_between
from memsheriff.edges.git.repository import Entry
from memsheriff.edges.git.workbench import Changes, Workbench
from memsheriff.patches.source.edits import lines_of
from memsheriff_bisect.suspects.files import is_shipped_source

MEMORY_WORDS = re.compile(
    r"alloc|batch|block|buf|byte|cache|capacity|captur|chunk|dtype|empty|graph|len(?!\()|memory|pad|"
    r"partition|pool|reserve|scratch|seq|shape|size|slot|token|workspace|zeros|[kmg]i?b\b",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"\s*(?:#(?!\s*(?:define|if|include))|//|$)")
_DIFF = ("--histogram", "--text")
MOST_FILES = 300  # of a culprit that are taken apart, at about 20 ms each

Progress = Callable[[Sequence[str], str], Iterable[str]]  # gives the items back, and shows how far that is


def unwatched(items: Sequence[str], _: str) -> Iterable[str]:
    return items


@dataclass(frozen=True)
class CulpritHunk:
    key: str  # the same whichever commit it is undone on, so results can be stored under it
    path: str
    weight: float  # how likely it is to be the cause, relative to the others
    start: int | None = None  # counted from 0 in the commit to patch; none for a whole file
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    earlier: Entry | None = None  # what a whole file was before

    @property
    def changes_the_product(self) -> bool:
        return is_shipped_source(self.path) and (
            self.start is None or bool(code_in(self.added + self.removed))
        )

    def has_line(self, path: str, line: int) -> bool:
        """Whether the culprit wrote that line, which is counted from 1."""
        return path == self.path and (self.start is None or 0 < line - self.start <= len(self.added))


@dataclass(frozen=True)
class Hunks:
    reversible: tuple[CulpritHunk, ...] = ()
    overtaken: tuple[str, ...] = ()  # the keys of those that later commits changed or touched
    unread_files: int = 0

    @property
    def overtaken_files(self) -> list[str]:
        return [re.sub(r":\d+$", "", key) for key in self.overtaken]

    @property
    def are_all(self) -> bool:
        return not self.overtaken and not self.unread_files


def hunks_of(bench: Workbench, culprit: str, traced: Collection[str], progress: Progress) -> Hunks:
    """`traced` are the files in the traceback."""
    reversible, overtaken, changed = [], [], bench.changed_by(culprit)
    weights = {
        path: (1 if is_shipped_source(path) else 0.05) * (4 if path in traced else 1) for path in changed
    }
    likeliest = sorted(changed, key=lambda path: (-weights[path], not MEMORY_WORDS.search(path)))[:MOST_FILES]
    for path in progress(sorted(likeliest), "Reading the culprit's files"):
        (before, after), weight = changed[path], weights[path]
        now, old, new = bench.files.get(path), bench.text_of(before), bench.text_of(after)
        if not before or not after or old is None or new is None or before.blob == after.blob:
            if now == after:
                reversible.append(CulpritHunk(path, path, weight / 2, earlier=before))
            else:
                overtaken.append(path)
            continue
        is_text = bench.read(path) is not None
        later = hunks_between(bench.scratch, after, now, *_DIFF) if now and is_text else None
        old_lines, new_lines = lines_of(old), lines_of(new)
        for taken, put in hunks_between(bench.scratch, before, after, *_DIFF):
            key, start = f"{path}:{put[0] + 1}", None if later is None else _moved(put, later)
            removed, added = tuple(old_lines[slice(*taken)]), tuple(new_lines[slice(*put)])
            if start is None:
                overtaken.append(key)
            else:
                reversible.append(
                    CulpritHunk(key, path, weight * _weight(removed + added), start, added, removed)
                )
    return Hunks(tuple(reversible), tuple(overtaken), len(changed) - len(likeliest))


def single_lines(hunk: CulpritHunk) -> Iterator[CulpritHunk]:
    """A hunk in parts that undo one line each. A line goes with the earlier one that is most like it."""
    if hunk.start is None:
        yield hunk
        return
    file, _, first = hunk.key.rpartition(":")
    earlier = list(hunk.removed)

    def part(offset: int, added: Sequence[str], removed: Sequence[str]) -> CulpritHunk:
        key = f"{file}:{int(first) + offset}{'' if added else ' (deleted lines)'}"
        start, weight = (hunk.start or 0) + offset, _weight([*added, *removed])
        return replace(hunk, key=key, weight=weight, start=start, added=tuple(added), removed=tuple(removed))

    for offset, line in enumerate(hunk.added):
        is_in_step = len(earlier) == len(hunk.added) - offset
        was = earlier[:1] if is_in_step else get_close_matches(line, earlier, 1)
        if was:
            place = earlier.index(was[0])
            yield from [part(offset, (), earlier[:place])] if place else []
            del earlier[: place + 1]
        yield part(offset, [line], was)
    if earlier:
        yield part(len(hunk.added), (), earlier)


def keeps_blocks(bench: Workbench, parts: Sequence[CulpritHunk]) -> bool:
    """Whether undoing these single lines leaves no block without its head, and none empty.

    Without its `elif`, a branch joins the one above. That can cure the run that is measured, and change
    every other.
    """
    for path in {part.path for part in parts}:
        own = {part.start: part for part in parts if part.path == path and part.added}
        lines = enumerate(lines_of(bench.read(path) or ""))
        code = [
            (own.get(number), len(line) - len(line.lstrip())) for number, line in lines if code_in([line])
        ]
        deleted_at: list[int] = []  # the depths of the heads that go, of the blocks that are open
        for part, depth in code:
            deleted_at = [head for head in deleted_at if head < depth]
            if deleted_at and not part:
                return False
            deleted_at += [depth] if part and not part.removed else []
        kept = [index for index, (part, _) in enumerate(code) if not part or part.removed]
        if any(code[head + 1][1] > code[head][1] >= code[after][1] for head, after in pairwise(kept)):
            return False
    return True


def reversal(bench: Workbench, hunks: Iterable[CulpritHunk]) -> Changes:
    """`hunks` are in the order of the diff."""
    by_path = defaultdict(list)
    for hunk in hunks:
        by_path[hunk.path].append(hunk)
    changes: dict[str, Entry | None] = {}
    for path, own in by_path.items():
        if own[0].start is None:
            changes[path] = own[0].earlier
            continue
        lines = lines_of(bench.read(path) or "")
        for hunk in reversed(own):
            lines[hunk.start : (hunk.start or 0) + len(hunk.added)] = hunk.removed
        changes[path] = bench.rewritten(path, "".join(lines))
    return changes


def _moved(lines: Span, later: Sequence[Hunk]) -> int | None:
    """Where lines are after later changes. As in git, a change that only touches them is a conflict."""
    start, end = lines
    offset = 0
    for (old_start, old_end), (_, new_end) in later:
        if old_start <= end and start <= old_end:
            return None
        if old_end < start:
            offset = new_end - old_end
    return start + offset


def code_in(lines: Sequence[str]) -> list[str]:
    return [line for line in lines if not _COMMENT.match(line)]


def _weight(lines: Sequence[str]) -> float:
    code = code_in(lines)
    if not code:
        return 0.05
    return 3 if any(map(MEMORY_WORDS.search, code)) else 1
