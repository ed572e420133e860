"""Starts both stand-ins around one new repository."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from memsheriff.http_server import address_of, listen, serving
from memsheriff.sandbox.buildkite import BuildkiteStandIn
from memsheriff.sandbox.github import GitHubStandIn
from memsheriff.sandbox.origin import Origin
from memsheriff.sandbox.pipeline import Pipeline

PIPELINE, REPOSITORY = "sandbox/ci", "sandbox/miniserve"


@dataclass(frozen=True)
class World:
    origin: Origin
    pipeline: Pipeline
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


@contextmanager
def new_world(folder: Path) -> Iterator[World]:
    origin, buildkite = Origin(folder, REPOSITORY), BuildkiteStandIn()
    with listen("127.0.0.1", 0) as for_buildkite, listen("127.0.0.1", 0) as for_github:
        pipeline = buildkite.pipelines[PIPELINE] = Pipeline(PIPELINE, origin, address_of(for_buildkite))
        github = GitHubStandIn(origin, address_of(for_github))
        with serving(buildkite.app(), for_buildkite), serving(github.app(), for_github), closing(pipeline):
            yield World(origin, pipeline, buildkite, github)
