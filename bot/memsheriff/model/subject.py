"""What one job, with its log, says about one failure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from memsheriff.model.ci import Job
from memsheriff.model.hardware import hardware_of, same_hardware
from memsheriff.model.investigation import TriagedFailure
from memsheriff.model.observations import JobObservation, Log, Note
from memsheriff_bisect import Outcome
from memsheriff_probes.facts import Cause, Failure, LogFacts, Result
from memsheriff_probes.logs.error_lines import exit_cause

_TIMED_OUT = "test_failure:timed out"
_BARE = re.compile(r"test_failure:(?:exit status \S+|timed out|Tests failed)")


@dataclass(frozen=True)
class Subject:
    """One failure, where it was seen."""

    job: Job
    log: Log
    failure: Failure
    steps: tuple[str, ...]

    @property
    def hardware(self) -> str | None:
        return hardware_of(self.job, self.log.facts)

    def seen_in(self, job: Job, log: Log) -> "Subject":
        return Subject(job, log, _find(job, log, self.failure.test, self.failure.signature), self.steps)


def subject_of(triaged: TriagedFailure, job: Job, log: Log) -> Subject:
    if triaged.triage.is_shift:  # nothing failed, so this only names the test
        return Subject(
            job, log, Failure(triaged.test, Cause.NONE, triaged.signature, None, ""), triaged.steps
        )
    return Subject(job, log, _find(job, log, triaged.test, triaged.signature), triaged.steps)


def _find(job: Job, log: Log, test: str | None, signature: str) -> Failure:
    """A newer reader may give the same failure another signature; the test then identifies it."""
    failures = failures_of(job, log)
    same_test = [failure for failure in failures if failure.test == test] or failures
    return next((failure for failure in same_test if failure.signature == signature), same_test[0])


def failures_of(job: Job, log: Log) -> list[Failure]:
    """The log's failures, corrected by the job's state, which knows things that a log cannot."""
    if job.state == "passed":
        return []
    # A job that Buildkite ends with a signal can have the exit status of a lost agent.
    if job.lost_its_agent and job.state != "timed_out":
        why = job.signal_reason or f"exit status {job.exit_status}"
        return [
            Failure(None, Cause.INFRASTRUCTURE, "infrastructure:agent-lost", None, f"The agent failed: {why}")
        ]
    failures = list({(f.test, f.signature): f for f in reversed(log.facts.failures)}.values())[::-1]
    if job.state == "timed_out":
        # Buildkite ends such a job with the same signal that the kernel uses when memory runs out.
        timeout = Failure(None, Cause.TEST_FAILURE, _TIMED_OUT, None, "The job timed out")
        ended = [replace(timeout, test=f.test, line=f.line) if _is_the_exit(f) else f for f in failures]
        return ended or [timeout]
    cause, name = exit_cause(job.exit_status)
    ending = Failure(None, cause, f"{cause}:{name}", None, f"The job exited with status {job.exit_status}")
    if cause is not Cause.TEST_FAILURE:
        # No exception ends a job with such a status, and the log may lack the line that gives it.
        failures = [f for f in failures if f.test or f.cause is not Cause.TEST_FAILURE]
    return failures or [ending]


def says_nothing(signature: str) -> bool:
    """Any two jobs can end like this, for any two reasons."""
    return _BARE.fullmatch(signature) is not None


def judge(subject: Subject, job: Job, log: Log, siblings: Sequence[Job]) -> JobObservation:
    """`siblings` are the jobs of the same step in the same build."""
    if not same_hardware(subject.job, subject.log.facts, job, log.facts):
        return JobObservation(job, Outcome.CANNOT_TEST, Note.OTHER_HARDWARE)
    test, failures = subject.failure.test, failures_of(job, log)
    if any((failure.test, failure.signature) == (test, subject.failure.signature) for failure in failures):
        return JobObservation(job, Outcome.BAD)
    if job.soft_failed or any(failure.cause is Cause.INFRASTRUCTURE for failure in failures):
        return JobObservation(
            job, Outcome.CANNOT_TEST, Note.SOFT_FAILURE if job.soft_failed else Note.INFRASTRUCTURE
        )
    result = log.facts.result_of(test) if test else None
    if result is Result.PASSED:
        return JobObservation(job, Outcome.GOOD)
    if not job.passed:
        return JobObservation(job, Outcome.CANNOT_TEST, Note.OTHER_FAILURE)
    if test and log.error:
        return JobObservation(job, Outcome.CANNOT_TEST, Note.NO_LOG)
    if result is Result.SKIPPED:
        return JobObservation(job, Outcome.CANNOT_TEST, Note.ABSENT)
    if doubt := _doubt_that_it_ran(subject, log.facts):
        return JobObservation(job, Outcome.CANNOT_TEST, doubt)
    # The log does not name its tests, so only a pass of every shard shows that this one passed.
    all_passed = all(sibling.passed for sibling in siblings if not sibling.retried)
    if job.shard is None or (all_passed and job.shard == subject.job.shard):
        return JobObservation(job, Outcome.GOOD)
    return JobObservation(job, Outcome.CANNOT_TEST, Note.ABSENT)


def _doubt_that_it_ran(subject: Subject, green: LogFacts) -> Note | None:
    """Of a job that passed, and whose log does not name the test."""
    failure = subject.failure
    own = [s for s in green.sessions if failure.command_key and s.command_key == failure.command_key]
    sessions = own or green.sessions
    if not sessions:
        return Note.NOTHING_RAN if failure.test and not green.readings else None
    if all(session.passed == 0 for session in sessions):
        is_of_pytest = failure.test or any(
            s.command_key == failure.command_key for s in subject.log.facts.sessions
        )
        return Note.NOTHING_RAN if is_of_pytest else None
    is_complete = all(session.names_all for session in sessions) and not green.truncated
    return Note.ABSENT if failure.test and is_complete else None


def _is_the_exit(failure: Failure) -> bool:
    return failure.signature in ("host_oom:killed", "infrastructure:agent-lost") or says_nothing(
        failure.signature
    )
