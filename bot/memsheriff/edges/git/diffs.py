"""Reads many commits' diffs from git objects alone, in few calls and bounded memory."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from memsheriff.edges.git.changes import EACH_COMMIT, ONLY_CHANGED_LINES, changed_blobs
from memsheriff.edges.git.repository import Repository
from memsheriff_bisect.suspects import Diff, FileDiff
from memsheriff_bisect.suspects.files import Kind, is_same_file, kind_of

log = logging.getLogger(__name__)

# A patch is about as large as its files' two versions at worst, so their sizes bound it beforehand.
_LARGEST_FILE = 1 << 20
_LARGEST_COMMIT = 8 << 20
_LARGEST_BATCH = 32 << 20
_MOST_READ = 300  # files of one commit
_MOST_LISTED = 2000
_MOST_LINES = 1000  # added to one file, or removed from it
_MOST_TEXT = 400_000  # of one commit
_LONGEST_LINE = 300
_COMMITS_AT_ONCE = 200
_HISTORY = 2000

# By itself git names only the unindented line above a hunk, which for a method is its class.
_SCOPE = r"^([[:blank:]]*(async def|def|class|- label:|- name:) .*|[A-Za-z_].*)$"
_PATCH = ("-c", f"diff.default.xfuncname={_SCOPE}", "-c", "core.quotePath=false", "diff-tree")

_COMMIT_LINE = re.compile(r"^([0-9a-f]{40,64})$", re.MULTILINE)
_PATH_LINE = re.compile(r"^(?:--- a|\+\+\+ b)/(.*?)\t?$", re.MULTILINE)


@dataclass
class _Plan:
    """A commit's files, and which of them to read."""

    sha: str
    pair: str  # with its first parent, which gives a merge a plain diff
    blobs: dict[str, list[str]]
    readable: list[str] = field(default_factory=list)
    size: int = 0

    @property
    def is_whole(self) -> bool:
        return len(self.readable) == len(self.blobs)


def read_diffs(repository: Repository, shas: Sequence[str]) -> Iterator[Diff]:
    """In the order given. A file that is too large, or that the repository lacks, has only its path."""
    for start in range(0, len(shas), _COMMITS_AT_ONCE):
        some = shas[start : start + _COMMITS_AT_ONCE]
        subjects = {commit.sha: commit.subject for commit in repository.commits(some)}
        for batch in _batches(_plans(repository, some)):
            patches = _patches(repository, batch)
            for plan in batch:
                read = {file.path: file for file in _parse(patches.get(plan.sha, ""))}
                paths = list(plan.blobs)[:_MOST_LISTED]
                yield Diff(plan.sha, subjects[plan.sha], tuple(read.get(p) or FileDiff(p) for p in paths))


def earlier_paths(repository: Repository, sha: str) -> list[list[str]]:
    """The paths that each of the commits before this one changed."""
    # A root commit adds everything, which says nothing of what belongs together.
    options = ("--first-parent", "--parents", "--min-parents=1", "--skip=1", f"-{_HISTORY}")
    pairs = repository.text("rev-list", *options, sha, "--")
    return [list(plan.blobs) for plan in _listed(repository, pairs)]


class Sources:
    """The files of one commit, by the names that a log gives them."""

    def __init__(self, repository: Repository, sha: str) -> None:
        self._repository = repository
        self._files = repository.files(sha)

    def read(self, *names: str) -> str:
        """Nothing, unless the names fit just one file and it can be read."""
        blobs = [one.blob for path, one in self._files.items() if any(is_same_file(path, n) for n in names)]
        if len(blobs) != 1 or _sizes(self._repository, blobs).get(blobs[0], _LARGEST_FILE) >= _LARGEST_FILE:
            return ""
        return self._repository.run("cat-file", "blob", blobs[0])[1].decode(errors="replace")


def _listed(repository: Repository, with_parents: str) -> list[_Plan]:
    pairs = [line.split()[:2] for line in with_parents.splitlines()]
    blobs = changed_blobs(repository, pairs)
    return [_Plan(pair[0], " ".join(pair) + "\n", blobs[pair[0]]) for pair in pairs]


def _plans(repository: Repository, shas: Sequence[str]) -> list[_Plan]:
    stdin = "".join(f"{sha}\n" for sha in shas).encode()
    plans = _listed(
        repository, repository.text("rev-list", "--no-walk=unsorted", "--parents", "--stdin", stdin=stdin)
    )
    sizes = _sizes(repository, [blob for plan in plans for pair in plan.blobs.values() for blob in pair])
    lacking = {path for plan in plans for path, pair in plan.blobs.items() if not sizes.keys() >= set(pair)}
    if missed := sum(kind_of(path) is not Kind.PROSE for path in lacking):
        log.warning("The repository lacks the content of %d changed file(s); only their paths count", missed)
    for plan in plans:
        # Code gets the budget first.
        for path in sorted(plan.blobs, key=lambda path: kind_of(path) is not Kind.CODE):
            versions = [sizes.get(blob, _LARGEST_FILE) for blob in plan.blobs[path]]
            has_room = plan.size + sum(versions) <= _LARGEST_COMMIT and len(plan.readable) < _MOST_READ
            if has_room and max(versions, default=0) < _LARGEST_FILE:
                plan.readable.append(path)
                plan.size += sum(versions)
    return plans


def _sizes(repository: Repository, blobs: Sequence[str]) -> dict[str, int]:
    """Of those that are there."""
    stdin = "".join(f"{blob}\n" for blob in set(blobs)).encode()
    # In a partial clone cat-file would fetch the others, one at a time. rev-list leaves them out.
    options = ("--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing", "--stdin")
    _, present = repository.run("rev-list", *options, stdin=stdin)
    rows = map(str.split, repository.text("cat-file", "--batch-check", stdin=present).splitlines())
    return {row[0]: int(row[2]) for row in rows if row[1] == "blob"}


def _batches(plans: Sequence[_Plan]) -> Iterator[list[_Plan]]:
    batch: list[_Plan] = []
    for plan in plans:
        if batch and sum(other.size for other in batch) + plan.size > _LARGEST_BATCH:
            yield batch
            batch = []
        batch.append(plan)
    yield batch


def _patches(repository: Repository, batch: Sequence[_Plan]) -> dict[str, str]:
    """One call for the commits that are read whole, and one each for the few that are read in part."""
    calls: list[tuple[str, Sequence[str]]] = [("".join(plan.pair for plan in batch if plan.is_whole), ())]
    calls += [(plan.pair, plan.readable) for plan in batch if plan.readable and not plan.is_whole]
    patches: dict[str, str] = {}
    for pairs, paths in calls:
        # Paths are from the top, though the repository may have been opened in a subfolder.
        literal = [f":(top,literal){path}" for path in paths]
        _, output = repository.run(
            *(*_PATCH, *EACH_COMMIT, *ONLY_CHANGED_LINES, "--find-renames", "--", *literal),
            stdin=pairs.encode(),
            environment={"GIT_LITERAL_PATHSPECS": "0"},
        )
        parts = _COMMIT_LINE.split(output.decode(errors="surrogateescape"))
        patches.update(zip(parts[1::2], parts[2::2], strict=True))
    return patches


def _parse(patch: str) -> Iterator[FileDiff]:
    room = _MOST_TEXT
    files = []
    for section in patch.split("\ndiff --git ")[1:]:
        header, _, hunks = section.partition("\n@@")
        if paths := _PATH_LINE.findall(header):
            files.append((paths[-1], f"@@{hunks}", "\nnew file mode" in header))
    for path, hunks, is_new in sorted(files, key=lambda file: kind_of(file[0]) is not Kind.CODE):
        if room <= 0:
            return
        lines = [line[:_LONGEST_LINE] for line in hunks.split("\n")]
        added, removed = ([line[1:] for line in lines if line.startswith(s)][:_MOST_LINES] for s in "+-")
        scopes = dict.fromkeys(line[2:].partition("@@")[2] for line in lines if line.startswith("@@"))
        file = FileDiff(path, tuple(added), tuple(removed), tuple(scopes)[:_MOST_LINES], is_new)
        room -= sum(map(len, (*added, *removed)))
        yield file
