"""An investigation and its parts, as they are stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from typing import Self

from memsheriff.ci import Job
from memsheriff.commits import Commit
from memsheriff_bisect import Culprit, Decision, Outcome
from memsheriff_bisect.suspects import Suspect
from memsheriff_probes.facts import Cause, LogFacts
from memsheriff_probes.probes.result import ProbeResult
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
    def is_move(self) -> bool:
        return self in (Triage.DRIFT, Triage.IMPROVEMENT)


@dataclass(frozen=True)
class Log:
    facts: LogFacts
    error: str | None = None  # why it could not be read


@dataclass(frozen=True)
class Member:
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
class Sighting:
    """What one job says about one failure: an observation, with its source."""

    job: Job
    outcome: Outcome | None  # none if only the reading is known, from a job that has not run to its end
    note: str = ""
    value: float | None = None
    line: int | None = None  # of the reading that gave `value`
    fresh: bool = False  # it started after the first failure


@dataclass(frozen=True)
class Refusal:
    """Why memsheriff did not take the next step. `rule` is a stable name."""

    rule: str
    detail: str


class Action(StrEnum):
    UNBLOCK = "unblock"
    PICK = "pick"
    RETRY = "retry"
    BUILD = "build"
    PROBE_JOB = "probe_job"
    PROBE_HERE = "probe_here"


class RunState(StrEnum):
    INTENDED = "intended"  # recorded, but Buildkite may or may not have been told
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    CANCELED = "canceled"
    REFUSED = "refused"
    TIMED_OUT = "timed_out"


OPEN_STATES = (RunState.INTENDED, RunState.QUEUED, RunState.RUNNING)


BUNDLE = ".memsheriff-probe.pyz"  # the probes' code, in the checkout where one runs


@dataclass(frozen=True)
class ProbeCall:
    name: str
    arguments: tuple[str, ...]
    needs_bundle: bool  # or it is the project's own program
    pipeline: str | None  # without one, it runs on this host
    on_gpu: bool
    timeout_minutes: float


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


@dataclass(frozen=True)
class Run:
    """One run that memsheriff asked for."""

    investigation: int
    commit: str
    step: str
    action: Action
    target: str  # the gate to unblock, the job to retry, or the tag of a pick or of a build of ours
    requested_at: datetime
    minutes: float  # of each card in use: an estimate, until it is over
    build: int | None = None
    earlier_jobs: tuple[str, ...] = ()  # of its step and build, and over before it was asked for
    state: RunState = RunState.INTENDED
    step_keys: tuple[str, ...] = ()
    # For a build of ours.
    like_build: int | None = None  # the build whose set-up variables it copies
    branch: str | None = None  # without one, it gets a label of its own
    url: str | None = None
    probe: ProbeCall | None = None
    started_at: datetime | None = None
    result: ProbeResult | None = None
    cards: float = 1  # that each of its jobs holds

    @property
    def is_open(self) -> bool:
        return self.state in OPEN_STATES

    @property
    def counts(self) -> bool:
        """Towards the search's budget. A run on a proposal's branch is no part of the search."""
        never_began = self.state is RunState.FINISHED and self.build and not self.started_at
        return self.on_gpu and not (self.branch or never_began) and self.state is not RunState.REFUSED

    @property
    def on_gpu(self) -> bool:
        return not self.probe or self.probe.on_gpu

    def owns(self, job: Job) -> bool:
        if job.build != self.build or self.probe or self.state is RunState.REFUSED:
            return False
        return self.action is Action.BUILD or (job.step == self.step and job.id not in self.earlier_jobs)

    def with_jobs(self, jobs: Sequence[Job], *, is_over: bool) -> Self:
        starts, now = [job.started_at for job in jobs if job.started_at], datetime.now(UTC)
        spent = self.cards * sum(replace(job, finished_at=job.finished_at or now).minutes for job in jobs)
        state = RunState.FINISHED if is_over else RunState.RUNNING if starts else RunState.QUEUED
        minutes = spent if is_over else max(spent, self.minutes)
        return replace(self, state=state, minutes=minutes, started_at=min(starts, default=None))


class Remedy(StrEnum):
    REVERT = "revert"
    FIX = "fix"  # any strategy but the full revert


class PullState(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    MERGED = "merged"


@dataclass(frozen=True)
class Wish:
    """A person asked for this kind of proposal, for this commit and no other."""

    remedy: Remedy
    culprit: str
    by: str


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
class PassedOver:
    """A better candidate than the one proposed, and what stopped it."""

    strategy: str
    refusal: Refusal
    title: str = ""


class Trial(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not_run"  # or it gave no answer


@dataclass(frozen=True)
class Validation:
    trial: Trial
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
    passed_over: tuple[PassedOver, ...] = ()
    patch: str = ""  # to show, and so cut short if it is long
    arithmetic: tuple[str, ...] = ()
    suggestions: tuple[str, ...] = ()  # fixes that could only be put in words
    validation: Validation | None = None

    @property
    def remedy(self) -> Remedy:
        return Remedy.REVERT if self.strategy == "revert" else Remedy.FIX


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
    wish: Wish | None = None
    dismissal: Dismissal | None = None

    @property
    def commits(self) -> tuple[Commit, ...]:
        return (*self.earlier, self.good, *self.range) if self.good else ()

    def commit(self, sha: str) -> Commit:
        return next((commit for commit in self.commits if commit.sha == sha), Commit(sha, ""))
