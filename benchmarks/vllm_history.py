"""Fills the stand-ins with one day of vLLM: its real commits, their builds, and a nightly at each end."""

import random
import re
import zlib
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from vllm_jobs import Incident, Script
from vllm_pipeline import Plan, changes_only_docs, plan_of, uses_a_gpu

from memsheriff.edges.git.repository import Repository
from memsheriff.sandbox.agent import as_the_agent_logs_it
from memsheriff.sandbox.github_shapes import Pull
from memsheriff.sandbox.history import plant
from memsheriff.sandbox.pipeline import Json, Pipeline
from memsheriff.sandbox.world import World

GREEN, RED = "65b7662d3f", "3e372c5ff2"  # the commits of the two nightlies
_EARLIER = 10  # commits before the green one, for control runs
_BETWEEN_BUILDS = timedelta(minutes=20)
_NIGHTLY = {"source": "schedule", "env": {"NIGHTLY": "1", "RUN_ALL": "1"}}


class Day:
    def __init__(self, clone: Repository, incident: Incident) -> None:
        self._clone, self._incident = clone, incident
        self._green, self._red = clone.resolve(GREEN), clone.resolve(RED)
        self.commits = clone.first_parents(self._red, f"{self._green}~{_EARLIER + 1}")
        self._plans = {sha: plan_of(clone, sha) for sha in self.commits}
        self._nightlies = {sha: plan_of(clone, sha, is_nightly=True) for sha in (self._green, self._red)}
        self.steps = {step.key: step for plan in self._plans.values() for step in plan.steps}

    def script(self, other_red_jobs: int) -> Script:
        """Other commits break steps that ran only in the nightlies, so each needs runs to be explained."""
        ran = {step.key for plan in self._plans.values() for step in plan.selected}
        green, red = ({step.key for step in plan.steps} for plan in self._nightlies.values())
        steps = [
            key
            for key, step in self.steps.items()
            if key in (green & red) - ran and uses_a_gpu(step) and step.label != self._incident.job
            if not (step.soft_fail or step.parallelism)
        ]
        suspects = [
            sha
            for sha in self.commits[_EARLIER + 1 :]
            if sha != self._incident.culprit and not changes_only_docs(self._clone.changed_files(sha))
        ]
        chance = random.Random(0)
        others = {key: chance.choice(suspects) for key in chance.sample(steps, other_red_jobs)}
        return Script(self.commits, self._incident, others)

    def plant(self, world: World, script: Script) -> Json:
        """Gives the red nightly, which has just ended."""
        borrow_objects(world.origin.git, self._clone)
        self._fill_gaps(world.origin.git)
        world.origin.git.run("update-ref", "refs/heads/main", self._red)
        for index, commit in enumerate(self._clone.commits(self.commits)):
            title, number = re.fullmatch(r"(.*) \(#(\d+)\)", commit.subject).groups()
            pull = Pull(int(number), title, "", "change", commit.sha, "someone", state="closed", merged=True)
            world.github.pulls[pull.number] = pull
            age = (len(self.commits) - index) * _BETWEEN_BUILDS
            build = _plant(world.pipeline, script, commit.sha, self._plans[commit.sha], age, {})
            if nightly := self._nightlies.get(commit.sha):
                age -= _BETWEEN_BUILDS if commit.sha == self._red else _BETWEEN_BUILDS / 2
                build = _plant(world.pipeline, script, commit.sha, nightly, age, _NIGHTLY)
        return build

    def _fill_gaps(self, origin: Repository) -> None:
        """A stored copy of vLLM can lack a few large pictures, without which nothing can be checked out."""
        listed = self._clone.text("rev-list", "--objects", "--missing=print", "--no-walk", self._red)
        for blob in re.findall(r"^\?(\w+)", listed, re.MULTILINE):
            path = origin.path / "objects" / blob[:2] / blob[2:]
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(zlib.compress(b"blob 0\0"))


def borrow_objects(borrower: Repository, lender: Repository) -> None:
    """Git then reads the lender's objects in place, and copies none of them."""
    objects = lender.text("rev-parse", "--path-format=absolute", "--git-path", "objects")
    Path(borrower.path, "objects", "info", "alternates").write_text(f"{objects}\n")


def _plant(
    pipeline: Pipeline, script: Script, commit: str, plan: Plan, age: timedelta, fields: Mapping[str, object]
) -> Json:
    outputs = {step.key: script.output(commit, step) for step in plan.selected}
    logs = {key: log for key, (_, log) in outputs.items()}
    build = plant(pipeline, commit, plan.steps, logs, age=age, **fields)
    for job in build["jobs"]:
        status, log = outputs.get(job["step_key"], (0, ""))
        if status:
            job.update(state="failed", exit_status=status)
            pipeline.logs[job["id"]] = as_the_agent_logs_it(log.encode(), status)
            build["state"] = "failed"
    return build
