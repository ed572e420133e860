"""What every runner does."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from memsheriff.config import Project
from memsheriff.context import ProjectContext
from memsheriff.ingest.builds import sync_step
from memsheriff.model.ci import Job
from memsheriff.model.errors import NotFoundError
from memsheriff.model.observations import JobObservation
from memsheriff.model.reasons import Reason, Rule
from memsheriff.model.runs import Run


@dataclass(frozen=True)
class Place:
    """One commit, with all that is known of the failing step there."""

    investigation: int
    commit: str
    red: Job
    minutes: float  # that a run of the step takes, on all its cards
    cards: int  # that each of its jobs holds
    jobs: Sequence[Job]
    neighbours: Sequence[Job]  # in the commit's builds: its block steps, the picker, and what it depends on
    dead_builds: Collection[int]  # cancelled, or with a failed image: the step cannot start there
    pickable: Sequence[Job]  # a job from elsewhere, of each of its steps that the picker knows here
    observations: Sequence[JobObservation]
    tried: Sequence[Run]  # by any investigation, on any commit


class Runner(Protocol):
    actions: tuple[str, ...]

    def send(self, context: ProjectContext, run: Run) -> Run | None:
        """Asks for a run that is stored as an intent, and returns its new state. None if it has to wait."""

    def follow(self, context: ProjectContext, run: Run) -> Run | None:
        """An open run's state now. None if the request for it never arrived."""

    def cancel(self, context: ProjectContext, run: Run) -> bool:
        """False if the run is not ours to cancel."""


class JobRunner(Runner, Protocol):
    """A runner of the failing job itself, among which the search chooses."""

    setting: str  # that allows it in `runners`: "rerun" if it uses CI's own builds, "build" if it makes one
    cost: float

    def offer(self, project: Project, place: Place) -> Run | None: ...


def forbidden(project: Project, *jobs: Job) -> Reason | None:
    """A release step that failed has a block step like any other, and must stay shut all the same."""
    for job in jobs:
        if word := forbidden_word(project, f"{job.key or ''} {job.name}"):
            return Rule.NEVER_RUN(job=job.name, word=word)
    return None


def forbidden_word(project: Project, name: str) -> str | None:
    found = (
        word for word in project.never_run if re.search(rf"(?<![a-z]){re.escape(word.lower())}", name.lower())
    )
    return next(found, None)


def refreshed_jobs(context: ProjectContext, run: Run) -> list[Job] | None:
    """The jobs of a run in CI's own build, as they are now. None if the build has been deleted."""
    jobs, build = context.builds.jobs_of_run(run), context.builds.build(run.build or 0)
    if are_over(jobs) or not build:
        return jobs
    try:
        sync_step(context, build, next(iter(run.step_keys), None))
    except NotFoundError:
        return None
    return context.builds.jobs_of_run(run)


def are_over(jobs: Sequence[Job]) -> bool:
    return bool(jobs) and all(job.is_over for job in jobs)
