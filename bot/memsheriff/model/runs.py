"""The runs that memsheriff asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Self

from memsheriff.model.ci import Job
from memsheriff_probes.probes.result import ProbeResult


class Action(StrEnum):
    """Those that code outside the runners has to know. A new runner can name its own."""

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
class Run:
    """One run that memsheriff asked for."""

    investigation: int
    commit: str
    step: str
    action: str  # by which its runner is found
    target: str  # the block step to unblock, the job to retry, or the tag of a pick or of a build of ours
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
        return self.action == Action.BUILD or (job.step == self.step and job.id not in self.earlier_jobs)

    def with_jobs(self, jobs: Sequence[Job], now: datetime, *, is_over: bool) -> Self:
        starts = [job.started_at for job in jobs if job.started_at]
        spent = self.cards * sum(replace(job, finished_at=job.finished_at or now).minutes for job in jobs)
        state = RunState.FINISHED if is_over else RunState.RUNNING if starts else RunState.QUEUED
        minutes = spent if is_over else max(spent, self.minutes)
        return replace(self, state=state, minutes=minutes, started_at=min(starts, default=None))
