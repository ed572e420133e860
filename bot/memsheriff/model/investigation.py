"""An investigation and its parts, as they are stored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum

from memsheriff.model.commits import Commit
from memsheriff.model.lifecycle import OPEN_PHASES, UNOPENED, Resolution, State
from memsheriff.model.proposals import Proposal, ProposalRequest
from memsheriff.model.reasons import Reason, Refusal, Rule, Why
from memsheriff.model.runs import ProbeCall
from memsheriff_bisect import Culprit, Decision, Observation, Question, Verdict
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
    # No job failed: a reading shifted.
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
    reason: Reason
    steps: tuple[str, ...]  # the job's step, and any earlier name of it
    baseline: str | None = None  # a job

    @property
    def leaking_test(self) -> object:
        return self.reason.facts["test"] if self.reason.code is Why.LEFT_BY_A_TEST else None


def first_of_each_test(failures: Iterable[TriagedFailure]) -> list[TriagedFailure]:
    """One for each test of each step, in the order given."""
    first: dict[tuple[str, str | None], TriagedFailure] = {}
    for failure in failures:
        first.setdefault((failure.steps[0], failure.test), failure)
    return list(first.values())


@dataclass(frozen=True)
class Probing:
    """How far a probe has got an investigation."""

    step: str  # of its runs
    call: ProbeCall
    metric: str | None = None
    is_size: bool = False
    set_aside: Reason | None = None  # why the job is bisected instead
    culprits: tuple[Culprit, ...] = ()
    before: str | None = None  # the commits on either side of them
    after: str | None = None
    last_touched: Mapping[str, Commit] = field(default_factory=dict)  # by `file:line`, as of `after`


@dataclass(frozen=True)
class Dismissal:
    resolution: Resolution  # a flake, fixed, or just dismissed
    by: str
    pull_request: int | None = None  # the fix

    @property
    def reason(self) -> Reason:
        if self.pull_request:
            return Rule.DISMISSED__FIXED(by=self.by, pull=self.pull_request)
        return (Rule.DISMISSED__FLAKE if self.resolution is Resolution.FLAKE else Rule.DISMISSED)(by=self.by)


@dataclass(frozen=True)
class OutlivedFix:
    """A merged pull request that was to mend a job, which then failed again."""

    pull_request: int
    commit: str
    held: bool | None = None  # the job passes with it, so a later commit broke it anew. None until known


@dataclass(frozen=True)
class Investigation:
    id: int
    project: str
    triage: Triage
    reason: Reason  # for that triage
    opened_at: datetime
    decision: Decision
    web_url: str | None  # of the repository, so that a report outlives its project's configuration
    state: State = UNOPENED  # only an event changes it: saving an investigation leaves it alone
    begun_at: datetime | None = None  # when its latest search began, which only that event changes
    is_notified: bool = True  # every message about it shows its present state
    dry_run: bool = False  # opened by `investigate` without `--act`, so the service leaves it alone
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
    proposal: Proposal | None = None
    outlived: tuple[OutlivedFix, ...] = ()  # oldest first
    named: tuple[str, ...] = ()  # of a drift: the commits whose pull requests have had a comment
    error: str | None = None  # why the last attempt to advance it failed; it will be tried again
    # What people said. Only `store.overrides` stores these; saving an investigation leaves them alone.
    cleared: tuple[str, ...] = ()  # commits that a maintainer called innocent
    extra_runs: int = 0  # granted on top of the project's `max_runs`
    searches_asked: int = 0
    is_range_given: bool = False
    request: ProposalRequest | None = None
    dismissal: Dismissal | None = None

    @property
    def is_open(self) -> bool:
        return self.state.phase in OPEN_PHASES

    @property
    def named_fix(self) -> int | None:
        return self.dismissal.pull_request if self.dismissal else None

    def has_outlived(self, pull_request: int | None) -> bool:
        """Its job has failed after that was merged, and has not been seen to pass with it."""
        return any(fix.pull_request == pull_request and not fix.held for fix in self.outlived)

    def as_a_flake(self, reason: Reason) -> "Investigation":
        decision = Decision(Verdict.NO_CULPRIT, str(reason))
        return replace(self, triage=Triage.FLAKE, reason=reason, decision=decision)

    @property
    def refusal(self) -> Refusal | None:
        """The rule that blocks it, or that closed it."""
        reason = self.state.reason
        return Refusal(reason.rule, str(reason)) if reason and reason.rule else None

    @property
    def culprit(self) -> str | None:
        """The one to remedy. A mere suspect counts only if a person has asked."""
        shas = [culprit.sha for culprit in self.decision.culprits]
        if self.request and self.request.culprit in shas:
            return self.request.culprit
        return min(shas, key=lambda sha: sha in self.cleared) if self.confirmed else None

    @property
    def confirmed(self) -> list[str]:
        is_proved = self.decision.verdict is Verdict.CONFIRMED
        return [culprit.sha for culprit in self.decision.culprits if is_proved]

    @property
    def commits(self) -> tuple[Commit, ...]:
        return (*self.earlier, self.good, *self.range) if self.good else ()

    def commit(self, sha: str) -> Commit:
        return next((commit for commit in self.commits if commit.sha == sha), Commit(sha, ""))

    def question(self, observations: Iterable[Observation], runnable: Mapping[str, float]) -> Question:
        """What the search is asked about its range, whether of jobs, of a probe or in a replay."""
        assert self.good, "only a range is searched"
        return Question(
            self.good.sha,
            tuple(commit.sha for commit in self.range),
            tuple(observations),
            runnable,
            prior={suspect.sha: suspect.weight for suspect in self.suspects},
            cleared=frozenset(self.cleared),
        )
