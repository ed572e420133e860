"""What a job's log says, and what that shows about a failure."""

from dataclasses import dataclass

from memsheriff.model.ci import Job
from memsheriff.model.reasons import ReasonCode
from memsheriff_bisect import Observation, Outcome
from memsheriff_probes.facts import LogFacts


@dataclass(frozen=True)
class Log:
    facts: LogFacts
    error: str | None = None  # why it could not be read


class Note(ReasonCode):
    """Why a job says nothing about a failure."""

    ABSENT = "the test did not run"
    NOTHING_RAN = "its log shows no test that ran"
    OTHER_HARDWARE = "it ran on other hardware"
    OTHER_SETTINGS = "the test asked for other settings"
    OTHER_FAILURE = "it failed in another way"
    SOFT_FAILURE = "it failed softly"
    INFRASTRUCTURE = "infrastructure failed"
    NO_LOG = "its log could not be read"


@dataclass(frozen=True)
class JobObservation:
    """What one job says about one failure: an observation, with its source."""

    job: Job
    outcome: Outcome | None  # none if only the reading is known, from a job that has not run to its end
    note: Note | None = None
    value: float | None = None
    line: int | None = None  # of the reading that gave `value`
    fresh: bool = False  # it started after the first failure

    def for_the_search(self) -> Observation | None:
        if self.note is Note.INFRASTRUCTURE:
            return None
        job = self.job
        return Observation(job.commit, self.outcome, self.value, self.fresh, str(job.build), agent=job.agent)

    def drew_other_hardware(self, red: Job) -> bool:
        """One queue may hold several kinds of card, so another try may get the failing one's."""
        return self.note is Note.OTHER_HARDWARE and self.job.queue == red.queue
