"""What every runner does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from memsheriff.ci import Job
from memsheriff.config import Project
from memsheriff.investigation import Action, Refusal, Run, Sighting
from memsheriff.watch import Watch


@dataclass(frozen=True)
class Place:
    """One commit, with all that is known of the failing step there."""

    investigation: int
    commit: str
    red: Job
    minutes: float  # that a run of the step takes
    jobs: Sequence[Job]
    gates: Sequence[Job]
    sightings: Sequence[Sighting]
    tried: Sequence[Run]  # by any investigation, on any commit


class Runner(Protocol):
    actions: tuple[Action, ...]

    def send(self, watch: Watch, run: Run) -> Run:
        """Asks for a run that is stored as an intent, and returns its new state."""

    def follow(self, watch: Watch, run: Run) -> Run | None:
        """An open run's state now. None if the request for it never arrived."""

    def cancel(self, watch: Watch, run: Run) -> bool:
        """False if the run is not ours to cancel."""


class JobRunner(Runner, Protocol):
    """A runner of the failing job itself, among which the search chooses."""

    cost: float

    def offer(self, project: Project, place: Place) -> Run | None: ...


def forbidden(project: Project, *jobs: Job) -> Refusal | None:
    """A release step that failed has a gate like any other, and must stay shut all the same."""
    for job in jobs:
        for word in project.never_run:
            if re.search(rf"(?<![a-z]){re.escape(word.lower())}", f"{job.key or ''} {job.name}".lower()):
                return Refusal("never_run", f"`{job.name}` holds the word `{word}`, so it is never rerun.")
    return None
