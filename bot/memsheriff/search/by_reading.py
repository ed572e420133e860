"""The search's view of jobs that pass: each is judged by its reading alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from memsheriff.context import ProjectContext
from memsheriff.ingest.logs import load_subject
from memsheriff.ingest.samples import samples_of
from memsheriff.model.ci import Job
from memsheriff.model.commits import History
from memsheriff.model.hardware import same_hardware
from memsheriff.model.investigation import Investigation, Triage, TriagedFailure
from memsheriff.model.observations import JobObservation, Note
from memsheriff.model.series import Shift
from memsheriff.model.subject import failures_of
from memsheriff.search.by_probe import ProbePlan, hint_of
from memsheriff.triage.track import Tracker
from memsheriff_bisect import Decision, Observation, Outcome, Question, decide
from memsheriff_probes.facts import Cause, LogFacts, Reading

_MOST_RUNS_FOR_AN_IMPROVEMENT = 6
T = TypeVar("T")


class ShiftTracker(Tracker):
    """Good is nearer the old level, and bad nearer the new one, whichever is better for users."""

    def __init__(
        self, context: ProjectContext, history: History, primary: TriagedFailure, shift: Shift
    ) -> None:
        subject, self.shift = load_subject(context, primary), shift
        super().__init__(
            context, history, replace(subject, failure=replace(subject.failure, engine=shift.series.engine))
        )

    def reading_in(self, job: Job, facts: LogFacts) -> Reading | None:
        series = self.shift.series
        own = replace(facts, readings=tuple(r for r in facts.readings if r.test == series.test))
        alike = (s.reading for s in samples_of(series.project, job, own) if s.settings == series.settings)
        return series.in_log.reading_in(LogFacts(readings=tuple(alike)))

    def is_at_the_new_level(self, observation: JobObservation) -> bool:
        finding, value = self.shift.finding, observation.value
        return value is not None and abs(value - finding.after) <= max(
            3 * finding.noise, abs(finding.delta) / 10
        )

    def outcome_of(self, reading: Reading) -> Outcome:
        finding = self.shift.finding
        has_moved = abs(reading.value - finding.after) < abs(reading.value - finding.before)
        return Outcome.BAD if has_moved else Outcome.GOOD

    def _judge(self, job: Job, siblings: Sequence[Job]) -> JobObservation:
        log = self.log(job)
        if not same_hardware(self.subject.job, self.subject.log.facts, job, log.facts):
            return JobObservation(job, Outcome.CANNOT_TEST, Note.OTHER_HARDWARE)
        if reading := self.reading_in(job, log.facts):
            return JobObservation(job, self.outcome_of(reading))
        if any(failure.cause is Cause.INFRASTRUCTURE for failure in failures_of(job, log)):
            return JobObservation(job, Outcome.CANNOT_TEST, Note.INFRASTRUCTURE)
        return JobObservation(
            job,
            Outcome.CANNOT_TEST,
            Note.OTHER_SETTINGS if self.shift.series.in_log.reading_in(log.facts) else Note.ABSENT,
        )


def decide_by_reading(question: Question, probed: ProbePlan | None, _: Sequence[JobObservation]) -> Decision:
    """An outcome only repeats what its reading says, and would count twice. A probe only steers."""

    def bare(observation: Observation) -> Observation:
        return (
            observation if observation.outcome is Outcome.CANNOT_TEST else replace(observation, outcome=None)
        )

    observations = tuple(map(bare, question.observations))
    prior = hint_of(question, probed) or question.prior
    return decide(replace(question, observations=observations, needs_failure=False, prior=prior))


def is_probe_only(investigation: Investigation) -> bool:
    """An improvement that nobody has asked to have searched."""
    return investigation.triage is Triage.IMPROVEMENT and not investigation.searches_asked


def affordable(
    investigation: Investigation, observations: Sequence[JobObservation], offers: dict[str, T]
) -> dict[str, T]:
    """An improvement gets runs only to prove a commit that a probe or CI's own results have found."""
    if not is_probe_only(investigation):
        return offers
    shas, seen = [commit.sha for commit in investigation.commits], {s.job.commit for s in observations}
    probed = [culprit.sha for culprit in investigation.probing.culprits] if investigation.probing else []
    allowed = {shas[shas.index(sha) - back] for sha in probed for back in (0, 1)} - seen
    found = probed or (investigation.decision.range if len(investigation.decision.range) == 1 else ())
    before = shas[: shas.index(found[0])] if found else []
    if not any(s.fresh and s.value is not None and s.job.commit in before for s in observations):
        allowed |= set(before[-1:] if allowed else before)
    if found and not allowed and sum(s.fresh for s in observations) < _MOST_RUNS_FOR_AN_IMPROVEMENT:
        return offers
    return {sha: offer for sha, offer in offers.items() if sha in allowed}
