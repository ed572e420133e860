"""Builds and jobs, reduced to what memsheriff decides by."""

import re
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
# The agent was lost (-1), never reached its container (-10), or could not lock its git mirror (94).
# A stopped agent gives 255, but so can a test, so that case goes by the signal's reason.
_AGENT_EXITS = frozenset({-1, -10, 94})
_CONTAINER_DIED = -7  # under Kubernetes, where the usual cause is a kill for memory

# The picker's names. From the second round on, each ends in the round's number.
PICKER_FIELD = "more-jobs"
PICKER_INPUT, PICKER_UPLOAD = f"run-{PICKER_FIELD}", f"upload-{PICKER_FIELD}"
_OF_THE_PICKER = re.compile(rf"(?:{PICKER_INPUT}|{PICKER_UPLOAD})(?:-(\d{{1,4}}))?")


@dataclass(frozen=True)
class Job:
    id: str
    build: int
    commit: str
    kind: str  # script, manual (a block step) or trigger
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
    started_at: datetime | None = None  # for a block step, when it was unblocked
    finished_at: datetime | None = None
    # `organisation/slug/number` of another pipeline's build: the one that a trigger job started,
    # or the one in which this job ran on a trigger's behalf.
    elsewhere: str | None = None
    # Digests of its build's variables: those that choose the software, and all that are not harmless.
    setup: str = ""
    environment: str = ""
    agent: str | None = None  # the machine that ran it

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
        by_signal = self.signal_reason not in (None, "cancel") and self.exit_status != _CONTAINER_DIED
        return self.state != "passed" and (by_signal or self.exit_status in _AGENT_EXITS)

    @property
    def is_over(self) -> bool:
        return not (self.is_held or self.is_under_way)

    @property
    def picker_round(self) -> int | None:
        """If this is the input step that stands for the steps left out, or the job that uploads them."""
        found = _OF_THE_PICKER.fullmatch(self.key or "")
        return int(found[1] or 1) if found else None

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
    created_at: datetime | None
    finished_at: datetime | None
    is_pull_request: bool = False  # none that is stored
    jobs: tuple[Job, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # never stored
    tag: str | None = None  # if memsheriff created it
    pull: int | None = None  # its pull request's number; never stored
    picked: frozenset[str] = frozenset()  # the keys that anyone has given its picker; never stored
    is_scheduled: bool = False  # as a nightly is
    setup: str = ""  # as in `Job`
    environment: str = ""

    @property
    def is_canceled(self) -> bool:
        """No job can start in it."""
        return self.state in ("canceling", "canceled", "skipped", "not_run")

    @property
    def is_over(self) -> bool:
        """Or stopped at a block step, which nobody will open."""
        return self.state not in ("creating", "scheduled", "running", "failing", "canceling", "waiting")


@dataclass(frozen=True)
class DeclaredStep:
    """As a commit's pipeline files have it, whether or not a build holds it."""

    key: str
    label: str
    depends_on: tuple[str, ...] = ()
