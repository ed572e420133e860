"""The Buildkite stand-in's state: builds, gates and jobs, and an agent that really runs them."""

import hashlib
import hmac
import json
import ssl
import threading
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import httpx

from memsheriff.edges import clock
from memsheriff.sandbox.agent import as_the_agent_logs_it, execute
from memsheriff.sandbox.origin import Origin
from memsheriff.sandbox.picker import UPLOADED, BadPickError, Round
from memsheriff.sandbox.steps import Step

Json = dict[str, Any]


def now() -> str:
    return clock.now().isoformat(timespec="milliseconds").replace("+00:00", "Z")


def plain_client() -> httpx.Client:
    """For webhooks to this machine. It trusts no certificate, since loading them is slow."""
    return httpx.Client(trust_env=False, timeout=10, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


@dataclass(frozen=True)
class Webhook:
    url: str
    secret: str


class Pipeline:
    """Builds and jobs are kept in the API's own shape, so that a test can plant any state."""

    def __init__(self, name: str, origin: Origin, url: str, steps: Sequence[Step] = ()) -> None:
        self.name, self.origin, self.url = name, origin, url
        self.builds: list[Json] = []
        self.logs: dict[str, bytes] = {}
        self.webhook: Webhook | None = None
        self.environment: dict[str, str] = {}  # of the machines, whatever the commit
        self.agent_is_free = threading.Event()
        self.agent_is_free.set()
        # With this set, a job prints up to the line that holds it, and runs on until `finish_jobs`.
        self.lingers: bytes | None = None
        self.annotations: dict[tuple[int, str], Json] = {}
        self.execute = execute  # what cannot afford a process for each job plants the output instead
        self.has_picker = False  # new builds leave optional steps out, and do not put them behind block steps
        self.settings: Json = {}  # further fields of the pipeline's own description
        self.lock = threading.RLock()
        self._lingering: list[Callable[[], None]] = []
        self._declared: dict[str, Sequence[Step]] = {
            "": steps
        }  # by commit, as the pipeline file would have them
        self._steps: dict[str, Step] = {}
        self._gated: dict[str, list[Json]] = {}
        self._rounds: dict[str, Round] = {}  # by upload job
        self._http = plain_client()
        self._agent = ThreadPoolExecutor(1, "agent")

    @property
    def api_url(self) -> str:
        organisation, _, slug = self.name.partition("/")
        return f"{self.url}/v2/organizations/{organisation}/pipelines/{slug}"

    def describe(self) -> Json:
        return {
            "slug": self.name.partition("/")[2],
            "url": self.api_url,
            "web_url": f"{self.url}/{self.name}",
            "repository": f"git@github.com:{self.origin.name}.git",
            "default_branch": "main",
            **self.settings,
        }

    def add_build(
        self,
        commit: str,
        steps: Sequence[Step],
        run: Collection[Step] = (),
        *,
        is_planted: bool = False,
        **fields: object,
    ) -> Json:
        """`run` are the optional steps that start by themselves. `fields` replace the build's own.

        No job of a planted build starts: the caller says how each ended.
        """
        with self.lock:
            number = len(self.builds) + 101
            build: Json = {
                "id": str(uuid.uuid4()),
                "number": number,
                "url": f"{self.api_url}/builds/{number}",
                "web_url": f"{self.url}/{self.name}/builds/{number}",
                "commit": commit,
                "branch": "main",
                "state": "passed",
                "source": "webhook",
                "pull_request": None,
                "created_at": now(),
                "finished_at": None,
                "jobs": [],
                **fields,
            }
            self.builds.append(build)
            if "meta_data" not in fields:
                self._declared[commit] = steps
            left_out = [step for step in steps if step.optional and step not in run]
            ready = self._add_steps(build, [step for step in steps if step not in left_out])
            if not self.has_picker:
                for step in left_out:
                    gate = self._add_gate(build, step.gate.format(key=step.key), f"Run {step.label}")
                    self._gated[gate["id"]] = self._add_steps(build, [step])
            else:
                self._open_round(build, Round(1, tuple(left_out)))
            self._schedule(build, [] if is_planted else ready)
            return build

    def create(self, commit: str, **fields: Any) -> Json:
        """As in vLLM's pipeline, a variable selects steps, and an unknown key fails the build."""
        for older in self.builds:  # as `cancel_running_branch_builds` does
            if older["branch"] == fields["branch"] and not older["finished_at"]:
                self.cancel(older)
        steps = self._declared.get(commit, list(self._declared.values())[-1])
        if only := fields.get("env", {}).get("VLLM_CI_ONLY_STEP_KEYS"):
            steps = [step for step in steps if step.key in json.loads(only)]
            if len(steps) < len(json.loads(only)):
                steps = [Step(None, "bootstrap", ("-c", "raise KeyError('Unknown step key')"), queue="cpu")]
        return self.add_build(commit, steps, steps if only else (), source="api", **fields)

    def cancel(self, build: Json) -> None:
        for job in build["jobs"]:
            if job["state"] in ("scheduled", "running"):
                job.update(state="canceled", finished_at=now())
        build.update(state="canceled", finished_at=now())

    def finish_jobs(self) -> None:
        with self.lock:
            self.lingers, lingering, self._lingering = None, self._lingering, []
        for finish in lingering:
            finish()

    def unblock(self, build: Json, gate: Json, fields: Mapping[str, str] | None = None) -> None:
        if fields:
            build.setdefault("meta_data", {}).update(fields)
        gate.update(state="unblocked", unblockable=False, unblocked_at=now())
        self._schedule(build, self._gated[gate["id"]])

    def may_retry(self, job: Json) -> bool:
        is_permitted = job["state"] == "passed" and self._steps[job["id"]].permit_on_passed
        return not job.get("retried") and (
            job["state"] in ("failed", "timed_out", "canceled") or is_permitted
        )

    def retry(self, build: Json, old: Json) -> Json:
        with self.lock:
            new = self._add_job(build, self._steps[old["id"]], old["parallel_group_index"])
            new.update(
                retries_count=old["retries_count"] + 1,
                retry_source={"job_id": old["id"], "retry_type": "manual"},
            )
            old.update(retried=True, retried_in_job_id=new["id"])
            self._schedule(build, [new])
            return new

    def wait(self) -> None:
        """Until every job scheduled so far has run, and every job that those uploaded."""
        for _ in range(2):
            self._agent.submit(lambda: None).result()

    def close(self) -> None:
        self.webhook = None
        self.agent_is_free.set()
        self._agent.shutdown(cancel_futures=True)
        self._http.close()

    def deliver(self, event: str, build: Json, job: Json | None = None) -> None:
        if not (webhook := self.webhook):
            return
        with self.lock:
            without_jobs = {name: value for name, value in build.items() if name != "jobs"}
            payload = {
                "event": event,
                "build": without_jobs,
                "pipeline": self.describe(),
                **({"job": job} if job else {}),
            }
            body = json.dumps(payload).encode()
        timestamp = str(int(time.time()))
        signature = hmac.new(
            webhook.secret.encode(), f"{timestamp}.".encode() + body, hashlib.sha256
        ).hexdigest()
        headers = {
            "X-Buildkite-Event": event,
            "X-Buildkite-Signature": f"timestamp={timestamp},signature={signature}",
        }
        with suppress(httpx.HTTPError):  # a failed delivery is not sent again
            self._http.post(webhook.url, content=body, headers=headers)

    def _add_gate(self, build: Json, key: str, label: str) -> Json:
        gate: Json = {"id": str(uuid.uuid4()), "type": "manual", "label": label, "state": "blocked"}
        gate.update(step_key=key, unblockable=True)
        build["jobs"].append(gate)
        return gate

    def _add_steps(self, build: Json, steps: Sequence[Step]) -> list[Json]:
        return [
            self._add_job(build, step, shard)
            for step in steps
            for shard in (range(step.parallelism) if step.parallelism else [None])
        ]

    def _open_round(self, build: Json, round_: Round) -> None:
        if round_.left_out:
            gate = self._add_gate(build, round_.name("run-more-jobs"), "Run more jobs")
            (upload,) = self._gated[gate["id"]] = self._add_steps(build, [round_.upload_step])
            self._rounds[upload["id"]] = round_

    def _upload(self, build: Json, round_: Round) -> tuple[int, bytes]:
        with self.lock:
            meta_data = build.setdefault("meta_data", {})
            try:
                picked = round_.picked(meta_data)
            except BadPickError as error:
                return 1, str(error).encode()
            uploaded = [*meta_data.get(UPLOADED, "").split(), *(str(step.key) for step in picked)]
            meta_data[UPLOADED] = "\n".join(sorted(uploaded))
            rest = tuple(step for step in round_.left_out if step not in picked)
            jobs = self._add_steps(build, picked)
            self._open_round(build, Round(round_.number + 1, rest))
            self._schedule(build, jobs)
            return 0, b"Uploaded"

    def _add_job(self, build: Json, step: Step, shard: int | None) -> Json:
        job_id = str(uuid.uuid4())
        job: Json = {
            "id": job_id,
            "type": "script",
            "name": step.label.replace("%N", str((shard or 0) + 1)),
            "step_key": step.key,
            "state": "blocked",
            "command": step.command,
            "web_url": f"{build['web_url']}#{job_id}",
            "agent_query_rules": [f"queue={step.queue}"],
            "parallel_group_index": shard,
            "parallel_group_total": step.parallelism,
            "soft_failed": False,
            "retried": False,
            "retries_count": 0,
            **dict.fromkeys(("exit_status", "signal_reason", "started_at", "finished_at")),
        }
        self._steps[job_id] = step
        build["jobs"].append(job)
        return job

    def _schedule(self, build: Json, jobs: Sequence[Json]) -> None:
        for job in jobs:
            job["state"] = "scheduled"
            self._agent.submit(self._run, build, job)
        _settle(build)

    def _run(self, build: Json, job: Json) -> None:
        self.agent_is_free.wait()
        step = self._steps[job["id"]]
        with self.lock:
            if job["state"] == "canceled":
                return
            needed = (j for j in build["jobs"] if j["step_key"] in step.depends_on and not j.get("retried"))
            if any(other["state"] not in ("passed", "blocked") for other in needed):
                job["state"] = "waiting_failed"
                _settle(build)
                return
            job.update(state="running", started_at=now(), agent={"name": "sandbox-1", "hostname": "sandbox"})
        variables = {
            "BUILDKITE_BUILD_NUMBER": str(build["number"]),
            "BUILDKITE_PARALLEL_JOB": str(job["parallel_group_index"] or 0),
            "BUILDKITE_RETRY_COUNT": str(job["retries_count"]),
            **build.get("env", {}),
            **step.environment,
            **self.environment,
        }
        if round_ := self._rounds.get(job["id"]):
            status, output = self._upload(build, round_)
        else:
            status, output = self.execute(
                self.origin, build["commit"], step.arguments, variables, build.get("meta_data", {})
            )
        log = as_the_agent_logs_it(output, status)
        with self.lock:
            if self.lingers and not round_:
                self.logs[job["id"]] = log[: log.index(b"\n", log.find(self.lingers)) + 10]
                self._lingering.append(partial(self._finish, build, job, status, log))
                return
        self._finish(build, job, status, log)

    def _finish(self, build: Json, job: Json, status: int, log: bytes) -> None:
        with self.lock:
            if job["state"] == "canceled":
                return
            self.logs[job["id"]], step = log, self._steps[job["id"]]
            job.update(state="failed" if status else "passed", exit_status=status, finished_at=now())
            if status == 125:  # the agent takes it for a container that could not be started
                job.update(exit_status=-1, signal_reason="process_run_error")
            began = datetime.fromisoformat(job["started_at"]) - timedelta(minutes=step.minutes)
            job["started_at"] = began.isoformat(timespec="milliseconds").replace("+00:00", "Z")
            job["soft_failed"] = bool(status and step.soft_fail)
            _settle(build)
        self.deliver("job.finished", build, job)
        if build["finished_at"]:
            self.deliver("build.finished", build)


def _settle(build: Json) -> None:
    """A build that stops at a gate keeps its state, so a green build does not show that a step ran."""
    jobs = [job for job in build["jobs"] if not job.get("retried")]
    is_running = any(job["state"] in ("scheduled", "running") for job in jobs)
    has_failed = any(job["state"] in ("failed", "timed_out") and not job["soft_failed"] for job in jobs)
    states = ("running", "failing") if is_running else ("passed", "failed")
    build.update(state=states[has_failed], finished_at=None if is_running else now())
    build["blocked"] = any(job["state"] == "blocked" for job in jobs)
