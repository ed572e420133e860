"""Gathers all that CI has on one failure: in the range, before it, after it, and in jobs still running."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise, takewhile

from memsheriff.context import ProjectContext
from memsheriff.ingest.running import log_so_far
from memsheriff.model.ci import Job
from memsheriff.model.commits import History
from memsheriff.model.hardware import same_hardware
from memsheriff.model.investigation import Investigation
from memsheriff.model.observations import JobObservation
from memsheriff.model.runs import Run
from memsheriff.search.by_reading import ShiftTracker
from memsheriff.triage.track import Tracker
from memsheriff_bisect import Outcome

# Each costs one read of a log.
_RESULTS_BEFORE = 10
_RESULTS_AFTER = 5


@dataclass(frozen=True)
class Gathered:
    """Each is oldest commit first."""

    before: list[JobObservation]  # the series' history, which shows its noise and flake rate
    inside: list[JobObservation]  # the range, the baseline, and control runs before it
    after: list[JobObservation]


def gather(
    context: ProjectContext,
    history: History,
    investigation: Investigation,
    tracker: Tracker,
    own: Sequence[Run],
) -> Gathered:
    assert investigation.good, "only a regression is searched"
    failed_at, _ = context.investigations.failed_between(investigation.id)
    series, by_reading = investigation.series, tracker if isinstance(tracker, ShiftTracker) else None

    def is_fresh(job: Job) -> bool:
        is_later = job.started_at and failed_at and job.started_at > failed_at
        return bool(is_later) or any(run.owns(job) for run in own)

    def results(sha: str) -> list[JobObservation]:
        found = []
        for observation in tracker.observations_at(sha):
            reading = series.reading_in(tracker.log(observation.job).facts) if series else None
            if by_reading and observation.outcome is Outcome.CANNOT_TEST:
                reading = None  # it is of another series
            value, line = (reading.value, reading.line) if reading else (None, None)
            found.append(replace(observation, value=value, line=line, fresh=is_fresh(observation.job)))
        return found

    def early(sha: str) -> Iterator[JobObservation]:
        subject = tracker.subject
        for job in tracker.jobs_at(sha):
            is_cut_short = job.state == "canceled" and any(run.owns(job) for run in own)
            if series and job.started_at and (job.is_under_way or is_cut_short):
                facts = log_so_far(context, job, series)
                reading = by_reading.reading_in(job, facts) if by_reading else series.reading_in(facts)
                if reading and same_hardware(subject.job, subject.log.facts, job, facts):
                    # A shift has no more to wait for. Of a failure, only the job's end tells.
                    outcome = by_reading.outcome_of(reading) if by_reading else None
                    yield JobObservation(job, outcome, None, reading.value, reading.line, is_fresh(job))

    good, inside = investigation.good.sha, []
    for sha in (commit.sha for commit in investigation.earlier):
        if any(map(is_fresh, tracker.jobs_at(sha))):
            inside += [s for s in (*results(sha), *early(sha)) if s.fresh]
    for sha in (good, *(commit.sha for commit in investigation.range)):
        # A failure of the baseline's commit from before this one belongs to another story.
        keeps_all = sha != good or by_reading or investigation.is_range_given
        inside += [
            s for s in (*results(sha), *early(sha)) if keeps_all or s.fresh or s.outcome is Outcome.GOOD
        ]

    older = map(results, tracker.history_before(good))
    newer = map(results, history.shas[history.position[investigation.range[-1].sha] + 1 :])
    before = _since_the_last_breakage([s for s in _some(older, _RESULTS_BEFORE) if not s.fresh])
    later = _some(newer, _RESULTS_AFTER)
    # Later commits shift readings too. Without a failure, those that stay at the new level are all there is.
    after = (
        list(takewhile(by_reading.is_at_the_new_level, later))
        if by_reading
        else [replace(observation, value=None) for observation in later]
    )
    return Gathered(_on_one_level(before, inside)[::-1], inside, after)


def _some(by_commit: Iterable[list[JobObservation]], commits: int) -> list[JobObservation]:
    found = (s for observations in islice(filter(None, by_commit), commits) for s in observations)
    return [observation for observation in found if observation.outcome is not Outcome.CANNOT_TEST]


def _since_the_last_breakage(newest_first: list[JobObservation]) -> list[JobObservation]:
    """One failure among passes shows a flake rate. Two in a row were more likely a fault, since mended."""
    for index, (newer, older) in enumerate(pairwise(newest_first)):
        if newer.outcome is older.outcome is Outcome.BAD:
            return newest_first[:index]
    return newest_first


def _on_one_level(
    newest_first: list[JobObservation], inside: Sequence[JobObservation]
) -> list[JobObservation]:
    """Readings from before an earlier shift would pass for noise. A dip that came back is, and stays."""
    values = [s.value for s in inside if s.value is not None]
    level, near = (values[0], abs(values[-1] - values[0]) / 4) if values else (0, 0)
    for index in range(len(newest_first)):
        offsets = [s.value - level for s in newest_first[index:] if s.value is not None]
        if offsets and (min(offsets) > near or max(offsets) < -near):
            return [*newest_first[:index], *(replace(s, value=None) for s in newest_first[index:])]
    return newest_first
