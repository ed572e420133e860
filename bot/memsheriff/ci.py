"""Builds and jobs, reduced to what memsheriff decides by."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

TAG = "memsheriff"  # the meta-data key that marks a build of ours
_RAN = frozenset({"passed", "failed", "timed_out"})
_HELD = frozenset({"blocked", "waiting", "pending"})
_UNDER_WAY = frozenset(
    {"limiting", "limited", "platform_limiting", "platform_limited", "scheduled", "reserved", "assigned"}
    | {"accepted", "running", "canceling", "timing_out"}
)
# The agent was lost (-1), or could not lock its git mirror (94). A stopped agent gives 255, but so
# can a test, so that case goes by the signal's reason.
_AGENT_EXITS = frozenset({-1, 94})


@dataclass(frozen=True)
class Job:
    id: str
    build: int
    commit: str
    kind: str  # script, manual (a gate) or trigger
    key: str | None
    step: str  # the same in every build and shard: the key or else the name, and any matrix values
    name: str
    state: str
    url: str | None = None
    queue: str | None = None
    shard: int | None = None
    soft_failed: bool = False
    retried: bool = False
    unblockable: bool = False
    exit_status: int | None = None
    signal_reason: str | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    # `organisation/slug/number` of another pipeline's build: the one that a trigger job started,
    # or the one in which this job ran on a trigger's behalf.
    elsewhere: str | None = None
    # Digests of its build's variables: those that choose the software, and all that are not harmless.
    setup: str = ""
    environment: str = ""

    @property
    def ran(self) -> bool:
        return self.kind == "script" and self.state in _RAN

    @property
    def passed(self) -> bool:
        return self.ran and self.state == "passed" and not self.soft_failed

    @property
    def failed_hard(self) -> bool:
        return self.ran and self.state != "passed" and not self.soft_failed

    @property
    def is_held(self) -> bool:
        return self.state in _HELD

    @property
    def is_under_way(self) -> bool:
        return self.state in _UNDER_WAY

    @property
    def lost_its_agent(self) -> bool:
        by_signal = self.signal_reason not in (None, "cancel")
        return self.state != "passed" and (by_signal or self.exit_status in _AGENT_EXITS)

    @property
    def minutes(self) -> float:
        if not (self.started_at and self.finished_at):
            return 0
        return max(0, (self.finished_at - self.started_at).total_seconds() / 60)


@dataclass(frozen=True)
class Build:
    number: int
    commit: str
    branch: str
    state: str
    url: str | None
    is_pull_request: bool
    created_at: datetime | None
    finished_at: datetime | None
    jobs: tuple[Job, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # never stored
    tag: str | None = None  # if memsheriff created it
    pull: int | None = None  # its pull request's number; never stored

    @property
    def is_over(self) -> bool:
        """Or stopped at a gate, which nobody will open."""
        return self.state not in ("creating", "scheduled", "running", "failing", "canceling", "waiting")
