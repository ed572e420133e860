"""An investigation and its parts, as they are stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from memsheriff.model.commits import Commit
from memsheriff.model.proposals import Proposal, ProposalRequest
from memsheriff.model.reasons import Refusal
from memsheriff.model.runs import ProbeCall
from memsheriff_bisect import Culprit, Decision
from memsheriff_bisect.suspects import Suspect
from memsheriff_probes.facts import Cause
from memsheriff_probes.series import Series


class Triage(StrEnum):
    REGRESSION = "regression"
    FLAKE = "flake"
    INFRASTRUCTURE = "infrastructure"
    LEFTOVER_MEMORY = "leftover_memory"
    ALREADY_FAILING = "already_failing"
    ALREADY_FIXED = "already_fixed"
    NEW_TEST = "new_test"
    UNKNOWN = "unknown"
    # No job failed: a reading moved.
    DRIFT = "drift"
    IMPROVEMENT = "improvement"

    @property
    def is_shift(self) -> bool:
        return self in (Triage.DRIFT, Triage.IMPROVEMENT)


@dataclass(frozen=True)
class TriagedFailure:
    """One failure of one job, in the investigation that explains it."""

    job: str
    test: str | None
    cause: Cause
    signature: str
    triage: Triage
    reason: str
    steps: tuple[str, ...]  # the job's step, and any earlier name of it
    baseline: str | None = None  # a job


@dataclass(frozen=True)
class Probing:
    """How far a probe has got an investigation."""

    step: str  # of its runs
    call: ProbeCall
    metric: str | None = None
    is_size: bool = False
    given_up: str | None = None  # why the job is bisected instead
    culprits: tuple[Culprit, ...] = ()
    before: str | None = None  # the commits on either side of them
    after: str | None = None
    last_touched: Mapping[str, Commit] = field(default_factory=dict)  # by `file:line`, as of `after`


class Ground(StrEnum):
    FLAKE = "flake"
    FIXED = "fixed"
    OTHER = "other"


@dataclass(frozen=True)
class Dismissal:
    ground: Ground
    by: str
    pull_request: int | None = None  # the fix

    @property
    def reason(self) -> str:
        return {
            Ground.FLAKE: f"`{self.by}` called the failure a flake.",
            Ground.FIXED: f"`{self.by}` named #{self.pull_request} as the fix.",
            Ground.OTHER: f"`{self.by}` dismissed it.",
        }[self.ground]


@dataclass(frozen=True)
class Investigation:
    id: int
    project: str
    triage: Triage
    reason: str
    opened_at: datetime
    decision: Decision
    web_url: str | None  # of the repository, so that a report outlives its project's configuration
    is_open: bool = False
    look_only: bool = False  # opened by `investigate` without `--act`, so the service leaves it alone
    # For a regression: some ancestors for a control run, the baseline's commit, then the range.
    earlier: tuple[Commit, ...] = ()
    good: Commit | None = None
    range: tuple[Commit, ...] = ()
    # Taken out of the range: CI has no steps for them, and each has its parent's result.
    docs_only: tuple[Commit, ...] = ()
    series: Series | None = None  # the reading that the search follows
    suspects: tuple[Suspect, ...] = ()  # likeliest first
    probing: Probing | None = None
    # The closest good and bad jobs so far. What differs between them is what the culprit did.
    last_good: str | None = None
    first_bad: str | None = None
    culprit_files: tuple[str, ...] = ()
    refusal: Refusal | None = None
    proposal: Proposal | None = None
    awaiting: str | None = None  # the runs that its proposal waits for
    annotated: str | None = None  # a digest of what its build was last told
    told: Mapping[str, str] = field(default_factory=dict)  # of a move: what each blamed commit last heard
    error: str | None = None  # why the last step failed; it will be tried again
    # What people said. Only `commands.actions` stores these; saving an investigation leaves them alone.
    cleared: tuple[str, ...] = ()  # commits that a maintainer called innocent
    extra_runs: int = 0  # granted on top of the project's `max_runs`
    wish: ProposalRequest | None = None
    dismissal: Dismissal | None = None

    @property
    def commits(self) -> tuple[Commit, ...]:
        return (*self.earlier, self.good, *self.range) if self.good else ()

    def commit(self, sha: str) -> Commit:
        return next((commit for commit in self.commits if commit.sha == sha), Commit(sha, ""))
