"""The classes of failure, as an ordered list of rules. The first that applies gives the class."""

from collections.abc import Callable
from dataclasses import dataclass

from memsheriff.ci import Job
from memsheriff.investigation import Log, Sighting, Triage
from memsheriff.triage.judge import ABSENT, OTHER_HARDWARE, Subject, hardware_of
from memsheriff.triage.track import Track
from memsheriff_bisect import Outcome
from memsheriff_probes.comparison import Change, pair_of
from memsheriff_probes.facts import Cause, LogFacts
from memsheriff_probes.series import Series, clearest

# An idle card holds about half a gigabyte of context, and varies by far less than this.
_LEFTOVER_BYTES = 1 << 30

LogOf = Callable[[Job], Log]


@dataclass(frozen=True)
class Finding:
    triage: Triage
    reason: str  # anything from a log is set in backticks, and shown as code


def classify_alone(subject: Subject) -> Finding | None:
    """What needs no other run to tell."""
    failure = subject.failure
    if failure.cause is Cause.INFRASTRUCTURE:
        return Finding(Triage.INFRASTRUCTURE, "The machine or a service failed, not the code.")
    if subject.log.error and failure.cause is Cause.TEST_FAILURE:
        return Finding(Triage.UNKNOWN, f"The log could not be read: {subject.log.error}.")
    if failure.cause is not Cause.DEVICE_BUSY:
        return None
    return _leftover(subject) or Finding(
        Triage.INFRASTRUCTURE,
        "Something else held the card's memory, and no earlier test in the job had used it.",
    )


def classify(track: Track, log_of: LogOf) -> Finding:
    for rule in (_crowded_out, _flaked_on_retry, _flaked_before, _fixed, _failing_before, _never_passed):
        if finding := rule(track, log_of):
            return finding
    assert track.baseline, "the last rule covers every failure without one"
    reason = (
        f"It passed in build {track.baseline.job.build}, and has not failed between that build and this one."
    )
    if _passes_here(track):
        reason = "It passes on this commit only sometimes, since a step in its memory readings."
    return Finding(Triage.REGRESSION, reason)


def reconsider(track: Track, log_of: LogOf) -> Finding | None:
    """What a retry or a later commit can show after a search has begun."""
    return _flaked_on_retry(track, log_of) or _fixed(track, log_of)


def step_of(subject: Subject, baseline: LogFacts) -> Change | None:
    """The reading that moved most clearly in the engine start that ran out of memory."""
    pair = pair_of(subject.failure, baseline, subject.log.facts)
    return clearest(pair.changes) if pair and subject.failure.cause.ran_out_of_memory else None


def _crowded_out(track: Track, log_of: LogOf) -> Finding | None:
    subject = track.subject
    if not (track.baseline and subject.failure.cause.ran_out_of_memory):
        return None
    pair = pair_of(subject.failure, log_of(track.baseline.job).facts, subject.log.facts)
    at_start = (c for c in pair.changes if c.after.line < (subject.failure.line or 0)) if pair else ()
    if any(change.metric == "device_free" and change.delta < -_LEFTOVER_BYTES for change in at_start):
        return _leftover(subject)
    return None


def _leftover(subject: Subject) -> Finding | None:
    """Names the last test that ran while the card was still free."""
    failure, facts = subject.failure, subject.log.facts
    victims = {f.test for f in facts.failures if f.cause is Cause.DEVICE_BUSY} | {failure.test}
    line = min(f.line or 0 for f in (*facts.failures, failure) if f.test in victims)
    free = [r for r in facts.readings if r.metric == "device_free" and not r.rank and r.line < line]
    victims |= {r.test for r in free if r.value < free[0].value - _LEFTOVER_BYTES}
    users = [start.test for start in facts.engines if start.line < line and start.test not in victims]
    others = [
        test.test
        for test in facts.tests
        if test.line < line and test.test not in victims and test.result != "skipped"
    ]
    if earlier := next(filter(None, reversed(users or others)), None):
        return Finding(
            Triage.LEFTOVER_MEMORY, f"The card was still in use after an earlier test, `{earlier}`."
        )
    return None


def _passes_here(track: Track) -> Sighting | None:
    return next((s for s in track.same_commit if s.outcome is Outcome.GOOD), None)


def _keeps_the_step(track: Track, passing: Sighting, log_of: LogOf) -> bool:
    """Whether a run that passed shows the failing run's readings, and so only scraped through."""
    step = track.baseline and step_of(track.subject, log_of(track.baseline.job).facts)
    reading = step and Series.of(step.after).reading_in(log_of(passing.job).facts)
    # A budget drawn at random also moves between runs, but does not land in the same place twice.
    return bool(step and reading and abs(reading.value - step.after.value) < abs(step.delta) / 4)


def _flaked_on_retry(track: Track, log_of: LogOf) -> Finding | None:
    if (passing := _passes_here(track)) and not _keeps_the_step(track, passing, log_of):
        return Finding(
            Triage.FLAKE, f"The same test passed on the same commit, in build {passing.job.build}."
        )
    return None


def _flaked_before(track: Track, log_of: LogOf) -> Finding | None:
    if not (track.baseline and track.older_failures) or track.earlier_reds:
        return None
    if any(
        sighting.outcome is Outcome.BAD for sighting in (*track.same_commit, *filter(None, [track.latest]))
    ):
        return None
    if step_of(track.subject, log_of(track.baseline.job).facts):
        return None
    builds = ", ".join(dict.fromkeys(str(sighting.job.build) for sighting in track.older_failures[:3]))
    return Finding(
        Triage.FLAKE, f"It comes and goes: the same failure is in build {builds}, with passes since."
    )


def _fixed(track: Track, log_of: LogOf) -> Finding | None:
    latest = track.latest
    if latest and latest.outcome is Outcome.GOOD and not _keeps_the_step(track, latest, log_of):
        return Finding(
            Triage.ALREADY_FIXED, f"It passes again on a later commit, in build {latest.job.build}."
        )
    return None


def _failing_before(track: Track, _log_of: LogOf) -> Finding | None:
    if reds := track.earlier_reds:
        return Finding(
            Triage.ALREADY_FAILING, f"It has failed in the same way since build {reds[0].job.build}."
        )
    return None


def _never_passed(track: Track, log_of: LogOf) -> Finding | None:
    if track.baseline:
        return None
    if moved := next((s for s in track.earlier if s.note == OTHER_HARDWARE), None):
        was = hardware_of(moved.job, log_of(moved.job).facts)
        reason = (
            f"It has no baseline on `{track.subject.hardware}`: build {moved.job.build} ran it on `{was}`."
        )
        return Finding(Triage.NEW_TEST, reason)
    if lacking := next((s for s in track.earlier if s.note == ABSENT), None):
        return Finding(
            Triage.NEW_TEST, f"It has no baseline: build {lacking.job.build} did not run this test."
        )
    if track.earlier or track.step_existed:
        return Finding(
            Triage.UNKNOWN, "No earlier build ran this test and passed it, so there is no baseline."
        )
    return Finding(Triage.NEW_TEST, "It has no baseline: no earlier build has this step.")
