"""Commits, their reverts, and their order on the watched branch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

_PULL_REQUEST = re.compile(r"\(#(\d{1,9})\)$|^Merge pull request #(\d{1,9})\b")


@dataclass(frozen=True)
class Commit:
    sha: str
    subject: str

    @property
    def pull_request(self) -> int | None:
        found = _PULL_REQUEST.search(self.subject)
        return int(found[1] or found[2]) if found else None


@dataclass(frozen=True)
class Revert:
    commit: Commit
    onto: str
    files: tuple[str, ...]
    dependents: tuple[Commit, ...]
    same_files: tuple[Commit, ...]  # later commits that touched its files, but not its lines
    conflicts: tuple[str, ...] = ()
    tree: str | None = None  # the result, if there is one and it differs from `onto`
    patch: str | None = None

    @property
    def applies(self) -> bool:
        return self.tree is not None


class History:
    """A branch's first-parent commits, oldest first. Builds are ordered by this, not by their numbers."""

    def __init__(self, shas: Sequence[str]) -> None:
        self.shas = tuple(shas)

    @cached_property
    def position(self) -> dict[str, int]:
        return {sha: index for index, sha in enumerate(self.shas)}

    @property
    def tip(self) -> str | None:
        return self.shas[-1] if self.shas else None

    def between(self, good: str, bad: str) -> tuple[str, ...]:
        """The commits after `good`, up to `bad`."""
        return self.shas[self.position[good] + 1 : self.position[bad] + 1]
