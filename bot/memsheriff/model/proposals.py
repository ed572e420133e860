"""A patch for a culprit, and what has become of it."""

from dataclasses import dataclass
from enum import StrEnum

from memsheriff.model.commits import Commit
from memsheriff.model.reasons import Refusal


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
    refusal: Refusal
    title: str = ""


class ValidationResult(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not_run"  # or it gave no answer


@dataclass(frozen=True)
class Validation:
    trial: ValidationResult
    detail: str
    url: str | None = None
    build: int | None = None
    jobs: tuple[str, ...] = ()  # those in which a failing test passed
    investigation: int | None = None  # whose failing jobs were run
    sweep: str | None = None  # what the probe found around it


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
    overruled: tuple[Refusal, ...] = ()  # the rules that a person's wish lifted
    passed_over: tuple[RejectedCandidate, ...] = ()
    patch: str = ""  # to show, and so cut short if it is long
    arithmetic: tuple[str, ...] = ()
    suggestions: tuple[str, ...] = ()  # fixes that could only be put in words
    validation: Validation | None = None

    @property
    def remedy(self) -> Remedy:
        return Remedy.REVERT if self.strategy == "revert" else Remedy.FIX
