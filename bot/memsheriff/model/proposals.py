"""A patch for a culprit, and what has become of it."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum

from memsheriff.model.commits import Commit
from memsheriff.model.reasons import Reason


class Remedy(StrEnum):
    REVERT = "revert"
    FIX = "fix"  # any strategy but the full revert


class PullState(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    MERGED = "merged"


@dataclass(frozen=True)
class ProposalRequest:
    """A person asked for this kind of proposal, for this commit and no other."""

    remedy: Remedy
    culprit: str
    by: str


@dataclass(frozen=True)
class RejectedCandidate:
    """A better candidate than the one proposed, and what stopped it."""

    strategy: str
    reason: Reason
    title: str
    change: str  # as in `Proposal`


class ValidationResult(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not_run"  # or it gave no answer


@dataclass(frozen=True)
class Validation:
    result: ValidationResult
    reasons: tuple[Reason, ...] = ()
    url: str | None = None
    build: int | None = None
    jobs: tuple[str, ...] = ()  # those in which a failing test passed
    investigation: int | None = None  # whose failing jobs were run
    sweep: Reason | None = None  # what the probe found around it

    @property
    def detail(self) -> str:
        return " ".join(map(str, self.reasons))


@dataclass(frozen=True)
class Proposal:
    strategy: str
    culprit: str
    onto: str
    branch: str
    applies: bool
    files: tuple[str, ...]
    conflicts: tuple[str, ...]
    dependents: tuple[Commit, ...]
    same_files: tuple[Commit, ...]
    pull_request: int | None = None
    url: str | None = None
    title: str = ""
    reason: str = ""
    head: str | None = None  # its commit, if it applies
    undoes_a_fix: bool = False
    brings_back: tuple[int, ...] = ()  # the issues that the culprit closed
    overruled: tuple[Reason, ...] = ()  # the rules that a person's request lifted
    rejected: tuple[RejectedCandidate, ...] = ()
    patch: str = ""  # to show, and so cut short if it is long
    arithmetic: tuple[str, ...] = ()
    suggestions: tuple[str, ...] = ()  # fixes that could only be put in words
    validation: Validation | None = None

    @property
    def remedy(self) -> Remedy:
        return Remedy.REVERT if self.strategy == "revert" else Remedy.FIX

    @property
    def change(self) -> str:
        """A digest of the lines that it adds and removes, which stays the same while the branch moves."""
        lines = [line for line in self.patch.splitlines() if line.startswith(("+", "-"))]
        return hashlib.sha256("\n".join([self.strategy, *lines]).encode()).hexdigest()[:16]

    @property
    def is_validated(self) -> bool:
        return self.validation is not None and self.validation.result is ValidationResult.PASSED
