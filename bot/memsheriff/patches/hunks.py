"""A commit's hunks, each as the edit that would undo it on a later commit."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class CulpritHunk:
    key: str  # the same whichever commit it is undone on, so results can be stored under it
    path: str
    weight: float  # how likely it is to be the cause, relative to the others
    start: int | None = None  # counted from 0 in the commit to patch; none for a whole file
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    earlier: Entry | None = None  # what a whole file was before


@dataclass(frozen=True)
class Hunks:
    reversible: tuple[CulpritHunk, ...] = ()
    overtaken: tuple[str, ...] = ()  # the keys of those that later commits changed or touched


def hunks_of(bench: Workbench, culprit: str, frames: Sequence[str] = ()) -> Hunks:
    reversible, overtaken = [], []
    for path, (before, after) in bench.changed_by(culprit).items():
        name = path.rpartition("/")[2]
        weight = (1.0 if is_shipped_source(path) else 0.05) * (
            4 if any(name in frame for frame in frames) else 1
        )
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
    return Hunks(tuple(reversible), tuple(overtaken))


def reversal(bench: Workbench, hunks: Hunks, keys: Collection[str]) -> Changes:
    by_path = defaultdict(list)
    for hunk in hunks.reversible:
        if hunk.key in keys:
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


def _weight(lines: Sequence[str]) -> float:
    code = [line for line in lines if not _COMMENT.match(line)]
    if not code:
        return 0.05
    return 3 if any(map(MEMORY_WORDS.search, code)) else 1
