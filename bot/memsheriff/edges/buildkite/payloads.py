"""Buildkite's JSON, checked and turned into builds and jobs."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from memsheriff.model.ci import PICKER_FIELD, TAG, Build, Job
from memsheriff_probes.logs.errors import excerpt

_EMOJI = re.compile(r"(?<!\w):[a-z0-9_+-]+:")
_BUILD_ADDRESS = re.compile(
    r"/(?:organizations/)?(\w[\w.-]*)/(?:pipelines/)?(\w[\w.-]*)/builds/(\d{1,9})(?:[/?#]|$)", re.ASCII
)

_Time = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]
_Flag = Annotated[bool, BeforeValidator(bool)]  # often null


def parse_build_address(url: str) -> tuple[str, int] | None:
    """The pipeline and number in a build's web or API address."""
    found = _BUILD_ADDRESS.search(url)
    return (f"{found[1]}/{found[2]}", int(found[3])) if found else None


class _Triggered(BaseModel):
    url: str | None = None
    web_url: str | None = None


class _Agent(BaseModel):
    name: str | None = None
    hostname: str | None = None


class _JobPayload(BaseModel):
    id: str = Field(pattern=r"^[\w-]{1,64}$")
    type: str = "script"
    name: str | None = None
    label: str | None = None
    step_key: str | None = None
    state: str | None = None
    web_url: str | None = None
    agent_query_rules: list[str] | None = None
    agent: _Agent | None = None
    parallel_group_index: int | None = None
    matrix: Any = None
    soft_failed: _Flag = False
    retried: _Flag = False
    unblockable: _Flag = True
    exit_status: int | None = None
    signal_reason: str | None = None
    started_at: _Time | None = None
    unblocked_at: _Time | None = None
    finished_at: _Time | None = None
    triggered_build: _Triggered | None = None

    def job(self, build: Build) -> Job:
        name = excerpt(_EMOJI.sub("", self.name or self.label or "")) or self.step_key or "unnamed step"
        step = self.step_key or self._without_shard(name)
        if self.matrix and self.step_key:
            step += f" {json.dumps(self.matrix, sort_keys=True)}"
        queues = (
            rule.removeprefix("queue=") for rule in self.agent_query_rules or [] if rule.startswith("queue=")
        )
        triggered = self.triggered_build
        address = parse_build_address(triggered.url or triggered.web_url or "") if triggered else None
        return Job(
            id=self.id,
            build=build.number,
            commit=build.commit,
            kind=self.type,
            key=self.step_key,
            step=step,
            name=name,
            state=self.state or "unknown",
            url=self.web_url or (f"{build.url}#{self.id}" if build.url else None),
            queue=next(queues, None),
            shard=self.parallel_group_index,
            soft_failed=self.soft_failed,
            retried=self.retried,
            unblockable=self.unblockable and self.type == "manual",
            exit_status=self.exit_status,
            signal_reason=self.signal_reason or None,
            started_at=self.started_at or self.unblocked_at,
            finished_at=self.finished_at,
            elsewhere=f"{address[0]}/{address[1]}" if address else None,
            agent=excerpt(self.agent.hostname or self.agent.name or "") or None if self.agent else None,
        )

    def _without_shard(self, name: str) -> str:
        """A label can count shards from 0 or from 1, and can give their total."""
        if (index := self.parallel_group_index) is None:
            return name
        shard = rf"(?<![\w.])(?:{index}|{index + 1})(?: ?(?:/|of) ?\d+)?(?![\w.]| GPU)"
        last = max(re.finditer(shard, name), key=re.Match.start, default=None)
        return f"{name[: last.start()]}%N{name[last.end() :]}" if last else name


def _jobs_of(build: Build, payloads: list[dict[str, Any]]) -> tuple[Job, ...]:
    # Waiters are only separators, and may lack even an id.
    return tuple(
        _JobPayload.model_validate(job).job(build) for job in payloads if job.get("type") != "waiter"
    )


class _Links(BaseModel):
    next: str | None = None


class JobsPage(BaseModel):
    items: list[dict[str, Any]]
    links: _Links = _Links()

    def jobs(self, build: Build) -> tuple[Job, ...]:
        return _jobs_of(build, self.items)


class _PipelinePayload(BaseModel):
    repository: str | None = None
    default_branch: str | None = None


class BuildPayload(BaseModel):
    number: int
    commit: str
    branch: str
    state: str = "unknown"
    web_url: str | None = None
    source: str | None = None
    pull_request: Any = None
    env: dict[str, Any] | None = None
    meta_data: dict[str, Any] | None = None
    created_at: _Time | None = None
    finished_at: _Time | None = None
    jobs: list[dict[str, Any]] | None = None
    pipeline: _PipelinePayload | None = None

    def build(self) -> Build:
        build = Build(
            number=self.number,
            commit=self.commit,
            branch=self.branch,
            state=self.state,
            url=self.web_url,
            is_pull_request=bool(self.pull_request),
            created_at=self.created_at,
            finished_at=self.finished_at,
            variables={name: str(value) for name, value in (self.env or {}).items()},
            pull=self._pull(),
            tag=str(tag)[:64] if (tag := (self.meta_data or {}).get(TAG)) else None,
            picked=frozenset(self._picked()),
            is_scheduled=self.source == "schedule",
        )
        return replace(build, jobs=_jobs_of(build, self.jobs or []))

    def _picked(self) -> Iterator[str]:
        """Each round's text field and check boxes, and the list of what has been uploaded."""
        for name, keys in (self.meta_data or {}).items():
            if name.startswith(PICKER_FIELD):
                yield from str(keys).replace(",", " ").split()

    def _pull(self) -> int | None:
        number = str(self.pull_request.get("id")) if isinstance(self.pull_request, dict) else ""
        return int(number) if re.fullmatch(r"[0-9]{1,9}", number) else None
