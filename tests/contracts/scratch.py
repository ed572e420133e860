"""A pipeline and a repository to try things on. Neither knows whether its service is the real one."""

import json
import time
import uuid
from dataclasses import dataclass

from memsheriff.config import Project, Settings
from memsheriff.edges.buildkite.client import Buildkite
from memsheriff.edges.git.mirror import Mirror
from memsheriff.edges.github.api import Api
from memsheriff.edges.github.client import GitHub
from memsheriff.edges.github.credentials import credentials_of
from memsheriff.model.ci import TAG

_MOST_LOOKS = 300
_SHORT_PAUSE = 0.05


class Scratch:
    pause: float

    def until(self, look):
        """The first answer that is not empty. A real service takes its time, and its lists lag."""
        for _ in range(_MOST_LOOKS):
            if answer := look():
                return answer
            time.sleep(self.pause)
        raise AssertionError("it never happened")


@dataclass
class ScratchPipeline(Scratch):
    client: Buildkite
    name: str
    commit: str
    branch: str  # a made-up label, as on memsheriff's own builds, and new for each test
    pause: float = _SHORT_PAUSE

    def start(self, tag="contract", **variables):
        return self.client.create(
            self.name, self.commit, self.branch, "A contract test", variables, {TAG: tag}
        )

    def ended(self, build):
        """With its jobs, once none of them is under way."""

        def look():
            now = self.client.build(self.name, build.number)
            return now.is_over and not any(job.is_under_way for job in now.jobs) and now

        return self.until(look)

    def run(self, **options):
        return self.ended(self.start(**options))

    def pages(self, **filters):
        return list(self.client.builds(self.name, self.branch, **filters))

    def log(self, job):
        return self.client.read_log(self.name, job, b"".join)

    def annotations(self, build):
        """By context. memsheriff never reads one, so its client has no method for this."""
        path = f"/organizations/{self.name.replace('/', '/pipelines/')}/builds/{build.number}/annotations"
        listed = self.client._call("GET", path, lambda response: json.loads(response.read()))
        return {annotation["context"]: annotation for annotation in listed}


class ScratchRepository(Scratch):
    def __init__(self, api_url, git_url, token, name, folder, pause=_SHORT_PAUSE):
        api, self.pause = Api(api_url), pause
        credentials = credentials_of(Settings(github_token=token), api)
        self.client = GitHub(api, credentials, Project(pipeline="any/pipeline", repository=name))
        self.mirror = Mirror(folder / "contract", git_url, name, "main", credentials.token)
        self.login, self.tip = credentials.login(name), self.mirror.fetch().tip
        self.branch = f"memsheriff/contract-{uuid.uuid4().hex[:12]}"

    def commit(self):
        """A new child of the branch's tip, which only the mirror has."""
        identity = ("-c", "user.name=memsheriff", "-c", "user.email=noreply@memsheriff.invalid")
        making = ("commit-tree", "--no-gpg-sign", "-p", self.tip, f"{self.tip}^{{tree}}")
        return self.mirror.repository.text(*identity, *making, "-m", f"Contract test {uuid.uuid4()}")

    def push(self):
        self.mirror.push(sha := self.commit(), self.branch, replacing=self.mirror.remote_branch(self.branch))
        return sha

    def open(self, title="A contract test", body=""):
        return self.client.open_draft(branch=self.branch, title=title, body=body)

    def draft(self, **text):
        self.push()
        return self.open(**text)

    def close(self):
        """GitHub closes a pull request whose branch is deleted."""
        if sha := self.mirror.remote_branch(self.branch):
            self.mirror.push("", self.branch, replacing=sha)
