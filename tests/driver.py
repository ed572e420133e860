"""Tells stories to the real product: its command line and its service, against the sandbox."""

import hashlib
import hmac
import json
import sys
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import httpx

from logs import GREEN, RED
from memsheriff.cli import run
from memsheriff.edges.clock import Clock
from memsheriff.sandbox.pipeline import Webhook
from memsheriff.sandbox.steps import Step
from memsheriff.sandbox.world import PIPELINE, REPOSITORY
from scripted import JOB
from waiting import eventually

MEMSHERIFF = [sys.executable, "-m", "memsheriff"]
ACCESS_TOKEN = "test-access-token"


def step(key="gpu", *, log=None, label=None, **options):
    return Step(key, label or f"Job {key}", ("job.py", log or key), **options)


GPU = step()


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {as_toml(inner)}" for name, inner in value.items()) + "}"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list | tuple) else json.dumps(value)


def job_of(build, key="gpu"):
    return [job for job in build["jobs"] if job.get("step_key") == key][-1]


@dataclass
class Output:
    status: int
    out: str
    err: str


class Cli:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        self._capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Output(status, *self._capsys.readouterr())

    def text(self, *arguments):
        output = self(*arguments)
        assert output.status == 0, output.err
        return output.out

    def json(self, command, *arguments):
        return json.loads(self.text(command, "--json", *arguments))

    def refusal(self, *arguments):
        """The one line with which bad input is turned away."""
        output = self(*arguments)
        assert (output.status, output.out) == (2, "")
        (line,) = output.err.splitlines()
        return line

    def extract(self, log):
        Path("job.log").write_bytes(log if isinstance(log, bytes) else log.encode())
        return self.json("extract", "job.log")

    def compare(self, green, red):
        Path("green.log").write_text(green)
        Path("red.log").write_text(red)
        return self.json("compare", "green.log", "red.log")


class Service:
    def __init__(self, process, secret):
        self.process, self._secret = process, secret
        self.url = eventually(self._address)
        self.http = httpx.Client(base_url=self.url, timeout=30)

    def _address(self):
        assert self.process.status is None, self.process.log
        return self.process.address

    def signature(self, body, age=0):
        timestamp = int(time.time()) - age
        digest = hmac.new(self._secret.encode(), b"%d.%s" % (timestamp, body), hashlib.sha256).hexdigest()
        return {"X-Buildkite-Signature": f"timestamp={timestamp},signature={digest}"}

    def deliver(self, body, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = self.signature(body) if headers is None else headers
        return self.http.post("/webhooks/buildkite", content=body, headers=headers)

    def get(self, path):
        return self.http.get(path, headers={"Authorization": f"Bearer {ACCESS_TOKEN}"})

    def investigations(self):
        return self.get("/api/v1/investigations").json()["investigations"]

    def finished(self):
        return eventually(
            lambda: (found := self.investigations()) and not any(i["open"] for i in found) and found
        )

    def kill(self):
        self.process.kill()
        self.http.close()


class StoryClock(Clock):
    """Nobody sleeps by it. A wait lets the agents finish their jobs, and then counts as over."""

    def __init__(self, pipelines):
        self._pipelines, self._skipped = pipelines, timedelta(0)

    def now(self):
        return super().now() + self._skipped

    def skip(self, **span):
        self._skipped += timedelta(**span)

    def sleep(self, seconds):
        pipelines = list(self._pipelines.values())
        if any(one.lingers or not one.agent_is_free.is_set() for one in pipelines):
            super().sleep(seconds)  # the story holds jobs back, and will release them from another thread
            return
        for pipeline in pipelines:
            pipeline.wait()
        self.skip(seconds=seconds)


class Story:
    def __init__(self, world, cli, launcher=None, fetch_over_http=lambda: None):
        self.world, self.cli, self._launcher = world, cli, launcher
        self.pipeline, self.github, self.buildkite = world.pipeline, world.github, world.buildkite
        self.git, self.clock = world.origin.git, StoryClock(world.buildkite.pipelines)
        # Until it is called, the GitHub stand-in sees no fetch, and so checks no token for one.
        self.fetch_over_http = fetch_over_http
        self._services = []
        self.configure()

    def configure(self, poll_seconds=1, lease_seconds=30, extra="", **project):
        project = {"pipeline": PIPELINE, "repository": REPOSITORY, **project}
        lines = [f"poll_seconds = {poll_seconds}", f"lease_seconds = {lease_seconds}", "[[project]]"]
        lines += [f"{name} = {as_toml(value)}" for name, value in project.items()]
        Path("memsheriff.toml").write_text("\n".join([*lines, extra]))

    def commit(self, title="A change", files=None, **logs):
        """`gpu=...` sets what that job prints from this commit on; `gpu_retry=...`, when retried."""
        scripted = {f"logs/{name.replace('_', '.')}": log for name, log in logs.items()}
        return self.github.merge(title, {"job.py": JOB, **scripted, **(files or {})})

    def build(self, commit=None, steps=(GPU,), *, run=True, **fields):
        commit = commit or self.git.resolve("main")
        build = self.pipeline.add_build(commit, steps, steps if run else (), **fields)
        self.pipeline.wait()
        return build

    def ran(self, steps=(GPU,), **logs):
        """A commit whose build ran every step."""
        return self.build(self.commit(**logs), steps)

    def gated(self, count=1, steps=(GPU,), **changes):
        """Commits whose builds left every step behind its gate. The first holds the changes."""
        shas = [self.commit(**(changes if index == 0 else {})) for index in range(count)]
        for sha in shas:
            self.build(sha, steps, run=False)
        return shas

    def regression(self, green, red, steps=(GPU,), **culprit):
        """A baseline, eight commits of which the fourth breaks the job, and a red build."""
        self.ran(steps, gpu=green)
        self.gated(3, steps)
        sha, *_ = self.gated(5, steps, gpu=red, **culprit)
        return sha, self.build(steps=steps)

    def short_regression(self, green=GREEN, red=RED, steps=(GPU,), **culprit):
        """The same with two commits, for a story that is not about the search."""
        self.ran(steps, gpu=green)
        self.gated(1, steps)
        (sha,) = self.gated(1, steps, gpu=red, **culprit)
        return sha, self.build(steps=steps)

    def retry(self, build, key="gpu"):
        self.pipeline.retry(build, job_of(build, key))
        self.pipeline.wait()

    def investigate(self, build, *options):
        return self.cli.json("investigate", build["web_url"], *options)["investigations"]

    def only(self, build, *options):
        (investigation,) = self.investigate(build, *options)
        return investigation

    def report(self, build):
        return self.cli.text("investigate", build["web_url"], "--markdown")

    @property
    def writes(self):
        return self.buildkite.traffic.writes + self.github.traffic.writes

    @property
    def requests_to_run(self):
        return [write for write in self.buildkite.traffic.writes if not write.endswith("/annotations")]

    def serve(self, monkeypatch, webhooks=True):
        monkeypatch.setenv("MEMSHERIFF_ACCESS_TOKEN", ACCESS_TOKEN)
        self.fetch_over_http()
        process = self._launcher.start("serve", data_dir=None)
        self._services.append(service := Service(process, self.world.webhook_secret))
        if webhooks:
            self.pipeline.webhook = Webhook(f"{service.url}/webhooks/buildkite", self.world.webhook_secret)
        return service

    def event(self, build, kind="build.finished"):
        return {"event": kind, "build": {**build, "jobs": None}, "pipeline": self.pipeline.describe()}

    def stop_services(self):
        for service in self._services:
            service.process.end()
            service.http.close()
