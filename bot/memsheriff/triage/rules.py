"""The classes of failure, as an ordered list of rules. The first that applies gives the class."""

from collections.abc import Callable
from dataclasses import dataclass

from memsheriff.model.ci import Job
from memsheriff.model.hardware import hardware_of
from memsheriff.model.investigation import Triage
from memsheriff.model.observations import JobObservation, Log, Note
from memsheriff.model.reasons import Reason, Rule, Why
from memsheriff.model.subject import Subject
from memsheriff.triage.shifts import TAKERS, needs_less, same_settings, shift_of, shows_the_shift
from memsheriff.triage.track import Track
from memsheriff_bisect import Outcome
from memsheriff_probes.comparison import pair_of
from memsheriff_probes.facts import Cause, LogFacts

# An idle card holds about half a gigabyte of context, and varies by far less than this.
_LEFTOVER_BYTES = 1 << 30
_MOST_PASSES_READ = 5

LogOf = Callable[[Job], Log]


@dataclass(frozen=True)
class Finding:
    triage: Triage
    reason: Reason


def classify_alone(subject: Subject) -> Finding | None:
    """What needs no other run to tell."""
    failure = subject.failure
    if failure.cause is Cause.INFRASTRUCTURE:
        return Finding(Triage.INFRASTRUCTURE, Why.MACHINE_FAILED())
    if subject.log.error and failure.cause is Cause.TEST_FAILURE:
        return Finding(Triage.UNKNOWN, Why.LOG_UNREADABLE(error=subject.log.error))
    if failure.cause is not Cause.DEVICE_BUSY or _follows_its_own_engine(subject):
        return None
    return _leftover(subject) or Finding(Triage.INFRASTRUCTURE, Why.CARD_HELD())


def classify(track: Track, log_of: LogOf) -> Finding:
    for rule in (_crowded_out, _flaked_on_retry, _flaked_before, _fixed, _failing_before, _never_passed):
        if finding := rule(track, log_of):
            return finding
    assert track.baseline, "the last rule covers every failure without one"
    if _passes_here(track):
        return Finding(Triage.REGRESSION, Why.PASSES_SOMETIMES())
    return Finding(Triage.REGRESSION, Why.PASSED_BEFORE(build=track.baseline.job.build))


def reconsider(track: Track, log_of: LogOf) -> Finding | None:
    """What a retry or a later commit can show after a search has begun."""
    return _flaked_on_retry(track, log_of) or _fixed(track, log_of)


def _crowded_out(track: Track, log_of: LogOf) -> Finding | None:
    subject = track.subject
    if not (track.baseline and subject.failure.cause.ran_out_of_memory) or _follows_its_own_engine(subject):
        return None
    pair = pair_of(subject.failure, log_of(track.baseline.job).facts, subject.log.facts)
    at_start = (c for c in pair.changes if c.after.line < (subject.failure.line or 0)) if pair else ()
    if any(change.metric == "device_free" and change.delta < -_LEFTOVER_BYTES for change in at_start):
        return _leftover(subject)
    return None


def _follows_its_own_engine(subject: Subject) -> bool:
    """The test had the card for an earlier engine. Whether that lets go of it is up to the code."""
    failure, facts = subject.failure, subject.log.facts
    earlier = {
        start.engine
        for start in facts.engines
        if (start.test, start.command_key) == (failure.test, failure.command_key)
        and start.engine < (failure.engine or 0)
    }
    if not failure.test and facts.sessions:
        return False  # those may be any test's
    own = [r for r in facts.readings if r.test == failure.test and r.engine in earlier]
    return any(r.metric in ("weights", "kv_cache_available", "kv_cache_tokens") for r in own)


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
        return Finding(Triage.LEFTOVER_MEMORY, Why.LEFT_BY_A_TEST(test=earlier))
    return None


def _passes_here(track: Track) -> JobObservation | None:
    return next((s for s in track.same_commit if s.outcome is Outcome.GOOD), None)


def _is_marginal_pass(track: Track, passing: JobObservation, log_of: LogOf) -> bool:
    """Whether a run that passed shows the failing run's readings, and so only scraped through."""
    subject, facts = track.subject, log_of(passing.job).facts
    if not track.baseline or not same_settings(subject, facts) or needs_less(subject, facts):
        return False
    return shows_the_shift(subject, log_of(track.baseline.job).facts, facts)


def _flaked_on_retry(track: Track, log_of: LogOf) -> Finding | None:
    if (passing := _passes_here(track)) and not _is_marginal_pass(track, passing, log_of):
        return Finding(Triage.FLAKE, Why.PASSED_ON_RETRY(build=passing.job.build))
    return None


def _flaked_before(track: Track, log_of: LogOf) -> Finding | None:
    if not track.baseline or track.earlier_reds:
        return None
    if any(
        observation.outcome is Outcome.BAD
        for observation in (*track.same_commit, *filter(None, [track.latest]))
    ):
        return None
    subject, baseline, older = track.subject, log_of(track.baseline.job).facts, track.isolated_failures
    if shift_of(subject, baseline):
        return _dipped_before(track, baseline, log_of)
    if not older:
        return None
    builds = ", ".join(dict.fromkeys(str(observation.job.build) for observation in older[:3]))
    return Finding(Triage.FLAKE, Why.COMES_AND_GOES(builds=builds))


def _dipped_before(track: Track, baseline: LogFacts, log_of: LogOf) -> Finding | None:
    """A shift is no sign of a commit if the reading has been there before, for one run, and came back."""
    subject, jobs = track.subject, [observation.job for observation in track.isolated_failures]
    pair = pair_of(subject.failure, baseline, subject.log.facts)
    if pair and not pair.settings and not any(c.is_clear and c.metric in TAKERS for c in pair.changes):
        # Nothing explains the fall, so it is worth reading some passes too.
        passes = track.older_passes[:_MOST_PASSES_READ]
        low = [shows_the_shift(subject, baseline, log_of(job).facts, or_worse=True) for job in passes]
        neighbours = zip(passes, [False, *low], low, low[1:], strict=False)
        jobs += [job for job, later, dipped, earlier in neighbours if dipped and not (later or earlier)]
    for job in jobs:
        facts = log_of(job).facts
        # The same change of settings twice is a change that was reverted, and has landed again.
        is_relanded = not same_settings(subject, baseline) and same_settings(subject, facts)
        if not is_relanded and shows_the_shift(subject, baseline, facts, or_worse=True):
            return Finding(Triage.FLAKE, Why.DIPPED_BEFORE(build=job.build))
    return None


def _fixed(track: Track, log_of: LogOf) -> Finding | None:
    latest = track.latest
    if latest and latest.outcome is Outcome.GOOD and not _is_marginal_pass(track, latest, log_of):
        return Finding(Triage.ALREADY_FIXED, Rule.RECOVERED(build=latest.job.build))
    return None


def _failing_before(track: Track, _log_of: LogOf) -> Finding | None:
    if reds := track.earlier_reds:
        return Finding(Triage.ALREADY_FAILING, Why.FAILING_SINCE(build=reds[0].job.build))
    return None


def _never_passed(track: Track, log_of: LogOf) -> Finding | None:
    if track.baseline:
        return None
    if moved := next((s for s in track.earlier if s.note is Note.OTHER_HARDWARE), None):
        was = hardware_of(moved.job, log_of(moved.job).facts)
        reason = Why.RAN_ELSEWHERE(hardware=str(track.subject.hardware), build=moved.job.build, was=str(was))
        return Finding(Triage.NEW_TEST, reason)
    if lacking := next((s for s in track.earlier if s.note is Note.ABSENT), None):
        return Finding(Triage.NEW_TEST, Why.TEST_IS_NEW(build=lacking.job.build))
    if track.looked_back:
        return Finding(Triage.UNKNOWN, Why.BEYOND_LOOKBACK(commits=track.looked_back))
    if track.earlier or track.step_existed:
        return Finding(Triage.UNKNOWN, Why.NEVER_PASSED())
    return Finding(Triage.NEW_TEST, Why.STEP_IS_NEW())
