import os
import subprocess
import threading
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import yaml

from contracts.scratch import ScratchPipeline, ScratchRepository
from driver import eventually
from memsheriff.config import Settings
from memsheriff.edges.buildkite.client import Buildkite
from memsheriff.sandbox.pipeline import Pipeline
from memsheriff.sandbox.steps import Step
from memsheriff.sandbox.world import REPOSITORY

SERVICES = ["stand-in", "real"]
REAL = {name: field.default for name, field in Settings.model_fields.items()}


def supplied(*names):
    if missing := [name for name in names if not os.environ.get(name)]:
        pytest.skip(f"it needs a scratch of your own: set {', '.join(missing)}")
    return [os.environ[name] for name in names]


@pytest.fixture(params=SERVICES)
def pipeline(request):
    if request.param == "real":
        name, commit, token = supplied(
            *(f"TEST_BUILDKITE_{part}" for part in ("PIPELINE", "COMMIT", "TOKEN"))
        )
        yield from _connected(REAL["buildkite_api_url"], token, name, commit, pause=3)
    else:
        story = request.getfixturevalue("story")
        with _played(story) as played:
            yield from _connected(f"{played.url}/v2", story.buildkite.token, played.name, story.commit())


@pytest.fixture(params=SERVICES)
def repository(request, tmp_path):
    if request.param == "real":
        name, token = supplied("TEST_GITHUB_REPOSITORY", "TEST_GITHUB_TOKEN")
        scratch = ScratchRepository(REAL["github_api_url"], REAL["git_url"], token, name, tmp_path, pause=2)
    else:
        story = request.getfixturevalue("story")
        story.fetch_over_http()
        github = story.github
        github.merge("A change")
        github.access.roles[github.login] = "write"
        scratch = ScratchRepository(github.url, github.url, github.token, REPOSITORY, tmp_path)
    with closing(scratch):
        yield scratch


def _connected(url, token, name, commit, **options):
    with closing(Buildkite(url, token, threading.Event())) as client:
        yield ScratchPipeline(client, name, commit, f"memsheriff/contract-{uuid.uuid4().hex[:12]}", **options)


@contextmanager
def _played(story):
    """The stand-in plays the very file that a scratch pipeline is given."""
    entries = yaml.safe_load((Path(__file__).parent / "pipeline.yml").read_text())["steps"]
    steps = [_step(entry) for entry in entries if "command" in entry]
    played = Pipeline("sandbox/scratch", story.world.origin, story.pipeline.url, steps)

    def execute(_origin, _commit, arguments, variables, _meta_data):
        if "CONTRACT_SECONDS" in variables:  # nothing would end the stand-in's process when it is cancelled
            eventually(lambda: played.builds[-1]["state"] == "canceled")
            return 0, b""
        done = subprocess.run(arguments, env={"PATH": os.defpath, **variables}, capture_output=True)
        return done.returncode, done.stdout

    played.execute, story.buildkite.pipelines[played.name] = execute, played
    with closing(played):
        yield played


def _step(entry):
    return Step(
        entry["key"],
        entry["label"],
        ("/bin/sh", "-ec", entry["command"].replace("$$", "$")),
        optional="depends_on" in entry,
        gate=entry.get("depends_on", ""),
        soft_fail=entry.get("soft_fail", False),
        permit_on_passed="retry" in entry,
        parallelism=entry.get("parallelism"),
    )
