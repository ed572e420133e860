"""Finds the later commits that changed lines which a commit changed, by following those lines forward."""

from collections.abc import Sequence
from itertools import pairwise

from memsheriff.edges.git.changes import FileChange, Hunk, Span, changed_blobs, file_changes, hunks_between
from memsheriff.edges.git.repository import Repository

_WHOLE_FILE: list[Span] = [(-1, 1 << 62)]  # with the place before its first line


def later_commits(repository: Repository, sha: str, onto: str) -> tuple[list[str], list[str]]:
    """The dependents, and the commits that only touched the same files. Both oldest first."""
    # A file's lines are looked up only once a later commit touches it.
    owned: dict[str, FileChange | list[Span]] = {
        change.new_path: change
        for change in file_changes(repository, repository.base_of(sha), sha, "--find-renames")
    }
    dependents: list[str] = []
    neighbours: list[str] = []
    descent = list(pairwise(_path(repository, sha, onto)))
    touched = changed_blobs(repository, ((commit, parent) for parent, commit in descent))
    for parent, commit in descent:
        if not owned.keys() & touched[commit].keys():
            continue
        overlaps = False
        moved = {}
        for change in file_changes(repository, parent, commit, "--find-renames"):
            if change.old_path in owned:
                spans, hunks = _spans(repository, owned.pop(change.old_path)), _hunks(repository, change)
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


def _spans(repository: Repository, ours: FileChange | list[Span]) -> list[Span]:
    if isinstance(ours, list):
        return ours
    return _WHOLE_FILE if (hunks := _hunks(repository, ours)) is None else [hunk.new for hunk in hunks]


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


def _hunks(repository: Repository, change: FileChange) -> list[Hunk] | None:
    """None if the change is to the file as a whole: it is added, deleted, binary or a submodule."""
    before, after = change.before, change.after
    if not before or not after or before.is_submodule or after.is_submodule:
        return None
    return [] if before.blob == after.blob else hunks_between(repository, before, after) or None
