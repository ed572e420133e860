"""Finds where a failing test ran before its step was renamed, or before it moved to another step."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property

from memsheriff.context import ProjectContext
from memsheriff.edges.git.pipeline_files import declared_steps
from memsheriff.ingest.builds import jobs_beside
from memsheriff.ingest.logs import log_of
from memsheriff.model.ci import Build, Job
from memsheriff.model.hardware import same_hardware
from memsheriff.model.subject import Subject

# Each log costs one of Buildkite's 50 requests a minute.
_MOST_CANDIDATES = 8


class FormerSteps:
    def __init__(self, context: ProjectContext, subject: Subject) -> None:
        self._context, self._subject = context, subject
        self._tried: set[tuple[str, int | None]] = set()

    def find(
        self, commit: str, builds: Iterable[Build], known: Collection[str], *, is_absent: bool, is_new: bool
    ) -> str | None:
        """`is_absent`: our step ran in these builds without the test. `is_new`: it did not exist yet."""
        if len(self._tried) >= _MOST_CANDIDATES:
            return None
        ours, test = self._subject.job, self._subject.failure.test
        jobs = [job for build in builds for job in self._context.builds.jobs_of_build(build.number)]
        declared = declared_steps(self._context.mirror.repository, ours.commit)
        if ours.key not in declared and not is_absent and any(job.picker_round for job in jobs):
            # Nothing shows that our step was not merely left out, so only its own label may stand for it.
            jobs = [job for job in jobs if _label(job) == _label(ours)]
        current = {job.step for job in self._neighbours} | {job.step for job in jobs if job.key in declared}
        ran = [job for job in jobs if job.ran and job.step not in known and job.setup == ours.setup]
        gone = [job for job in ran if job.step not in current]
        # A step that has since been removed is the likeliest, and may have last run further back.
        removed = declared_steps(self._context.mirror.repository, commit).keys() - declared.keys()
        is_new = is_new and not removed
        if not test:
            # A script names no test, so only its label can show that just the key has changed.
            return next((job.step for job in gone if _label(job) == _label(ours)), None)
        words = _words(f"{ours.name} {ours.step} {test.partition('::')[0]}")
        candidates = sorted(
            ran if is_absent or is_new else gone,
            key=lambda job: (
                job.step in current,
                job.queue != ours.queue,
                -len(words & _words(f"{job.name} {job.step}")),
            ),
        )
        for job in candidates:
            if (job.step, job.shard) in self._tried or len(self._tried) >= _MOST_CANDIDATES:
                continue
            self._tried.add((job.step, job.shard))
            if self._ran_it(job, test) and (
                job.step not in current or self._gave_it_up(job.step, test, is_absent)
            ):
                return job.step
            if job.step not in current and _label(job) == _label(ours) and not is_absent:
                return job.step  # its log may lack `-v`
        return None

    @cached_property
    def _neighbours(self) -> list[Job]:
        return jobs_beside(self._context, self._subject.job)

    def _ran_it(self, job: Job, test: str) -> bool:
        subject, facts = self._subject, log_of(self._context, job).facts
        return bool(facts.result_of(test)) and same_hardware(subject.job, subject.log.facts, job, facts)

    def _gave_it_up(self, step: str, test: str, if_unknown: bool) -> bool:
        """A test that now runs in two steps, perhaps with other variables, is new to the second."""
        jobs = [job for job in self._neighbours if job.step == step and job.ran]
        return not any(self._ran_it(job, test) for job in jobs) if jobs else if_unknown


def _label(job: Job) -> tuple[str, str]:
    """With the values of its matrix cell, which follow the key."""
    return job.name, job.step.removeprefix(job.key) if job.key else ""


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower()))
