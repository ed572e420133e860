"""Starts both stand-ins around one new repository."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import yaml

from memsheriff.edges.http_server import address_of, listen, serving
from memsheriff.sandbox.agent import SHELL
from memsheriff.sandbox.buildkite import BuildkiteStandIn
from memsheriff.sandbox.github import GitHubStandIn
from memsheriff.sandbox.origin import Origin
from memsheriff.sandbox.pipeline import Pipeline
from memsheriff.sandbox.steps import Step

PIPELINE, PROBE_PIPELINE, REPOSITORY = "sandbox/ci", "sandbox/probes", "sandbox/miniserve"


@dataclass(frozen=True)
class World:
    origin: Origin
    pipeline: Pipeline
    probes: Pipeline
    buildkite: BuildkiteStandIn
    github: GitHubStandIn
    webhook_secret: str = "sandbox-webhook-secret"

    @property
    def settings(self) -> dict[str, str]:
        """What points memsheriff at this world."""
        return {
            "buildkite_api_url": f"{self.pipeline.url}/v2",
            "buildkite_token": self.buildkite.token,
            "buildkite_webhook_secret": self.webhook_secret,
            "github_api_url": self.github.url,
            "github_token": self.github.token,
            "github_webhook_secret": self.webhook_secret,
            "git_url": self.github.url,
        }


def _probe_steps() -> list[Step]:
    """From the file that users are given, so that it is what gets tested."""
    (step,) = yaml.safe_load((files("memsheriff") / "probe-pipeline.yml").read_text())["steps"]
    script = step["command"].replace("$$", "$")
    return [
        Step(
            step["key"],
            step["label"],
            (SHELL, "-ec", script),
            queue="cpu",
            optional=False,
            soft_fail=step["soft_fail"],
        )
    ]


@contextmanager
def new_world(folder: Path) -> Iterator[World]:
    origin, buildkite = Origin(folder, REPOSITORY), BuildkiteStandIn()
    with listen("127.0.0.1", 0) as for_buildkite, listen("127.0.0.1", 0) as for_github:
        pipeline = buildkite.pipelines[PIPELINE] = Pipeline(PIPELINE, origin, address_of(for_buildkite))
        probes = buildkite.pipelines[PROBE_PIPELINE] = Pipeline(
            PROBE_PIPELINE, origin, pipeline.url, _probe_steps()
        )
        github = GitHubStandIn(origin, address_of(for_github))
        with (
            serving(buildkite.app(), for_buildkite),
            serving(github.app(), for_github),
            closing(pipeline),
            closing(probes),
        ):
            yield World(origin, pipeline, probes, buildkite, github)
