"""Tries a proposal on its own branch: first the probe's sweep, which is cheap, then the jobs that failed."""

from collections.abc import Sequence
from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.drafts.runs import Pending, probe_on, started
from memsheriff.edges import clock
from memsheriff.ingest.logs import load_subject, log_of
from memsheriff.model.ci import Job
from memsheriff.model.hardware import gpu_minutes
from memsheriff.model.investigation import Investigation, first_of_each_test
from memsheriff.model.observations import Note
from memsheriff.model.proposals import Proposal, Validation, ValidationResult
from memsheriff.model.reasons import Reason, Rule, Why
from memsheriff.model.runs import Action, Run
from memsheriff.model.subject import Subject, judge
from memsheriff.runners.base import forbidden
from memsheriff.runners.own_build import tag_of
from memsheriff.runners.probe_calls import call_for, with_neighbours
from memsheriff.text.inert import quoted
from memsheriff_bisect import Outcome
from memsheriff_probes.probes import wording
from memsheriff_probes.probes.neighbours import newly_failing

_STEP = "validation"
_NOT_RUN = Validation(ValidationResult.NOT_RUN)
_TRIES = 2  # a second build is made only if the infrastructure failed


def validate(
    context: ProjectContext, investigation: Investigation, proposal: Proposal
) -> Validation | Pending:
    """`proposal.head` is on its branch. Safe to repeat: the runs are found again by that commit."""
    failures = first_of_each_test(context.investigations.failures(investigation.id))
    subjects = [load_subject(context, failure) for failure in failures]
    swept = _sweep(context, investigation, proposal, subjects[0])
    if isinstance(swept, Pending) or swept.result is ValidationResult.FAILED:
        return swept
    ran = _run_jobs(context, investigation, proposal, subjects)
    return (
        ran if isinstance(ran, Pending) else replace(ran, sweep=swept.sweep, investigation=investigation.id)
    )


def _sweep(
    context: ProjectContext, investigation: Investigation, proposal: Proposal, subject: Subject
) -> Validation | Pending:
    """A fix is made for the configuration that failed, and can break its neighbours."""
    assert proposal.head, "it is pushed"
    call = call_for(context.project, subject, investigation.series)
    if not (call and call.needs_bundle):
        return _NOT_RUN
    if not call.pipeline:
        return replace(_NOT_RUN, sweep=Why.SWEEP_NOT_HERE())
    before, after = (
        probe_on(context, investigation, with_neighbours(call), commit, branch)
        for commit, branch in ((proposal.onto, None), (proposal.head, proposal.branch))
    )
    if isinstance(before, Pending) or isinstance(after, Pending):
        return Pending(Why.SWEEPING(title=proposal.title))
    if not (before and before.neighbourhood and after and after.neighbourhood):
        return replace(_NOT_RUN, sweep=Why.SWEEP_CANNOT_TEST())
    if broken := newly_failing(before.neighbourhood.failing, after.neighbourhood):
        return Validation(
            ValidationResult.FAILED, (Rule.VALIDATION_FAILED__SWEEP(finding=wording.failing(broken[0])),)
        )
    tested = after.neighbourhood.tested
    return replace(_NOT_RUN, sweep=Why.SWEEP_PASSED(number=tested) if tested else Why.SWEEP_CANNOT_TEST())


def _run_jobs(
    context: ProjectContext, investigation: Investigation, proposal: Proposal, subjects: Sequence[Subject]
) -> Validation | Pending:
    assert proposal.head, "it is pushed"
    project, failed = context.project, list({s.job.step: s.job for s in subjects}.values())
    if not project.one_step:
        return Validation(ValidationResult.NOT_RUN, (Why.NO_ONE_STEP(),))
    if not (
        runnable := [job for job in failed if job.key and not job.elsewhere and not forbidden(project, job)]
    ):
        return Validation(ValidationResult.NOT_RUN, (Why.NO_STEP_TO_RUN(),))
    keys = tuple(dict.fromkeys(job.key for job in runnable if job.key))
    minutes = sum(job.minutes for job in runnable)
    on_all_cards = sum(gpu_minutes(job, log_of(context, job).facts) for job in runnable)
    for attempt in range(_TRIES):
        wanted = Run(
            investigation.id,
            proposal.head,
            _STEP,
            Action.BUILD,
            # Each `retry` gets builds of its own.
            tag_of(project.pipeline, _STEP, proposal.head, keys, investigation.searches_asked, attempt),
            clock.now(),
            on_all_cards,
            step_keys=keys,
            like_build=failed[0].build,
            branch=proposal.branch,
            cards=on_all_cards / minutes if minutes else 1,
        )
        run = started(context, investigation, wanted)
        if isinstance(run, Reason):
            return Validation(ValidationResult.NOT_RUN, (run,))
        if run is None or run.is_open:
            return Pending(Why.RUNNING_JOBS(title=proposal.title))
        verdict, is_lost = _judged(context, run, subjects)
        if not is_lost:
            break
    return verdict


def _judged(context: ProjectContext, run: Run, subjects: Sequence[Subject]) -> tuple[Validation, bool]:
    """And whether the infrastructure is why there is no answer."""
    jobs = [job for job in context.builds.jobs_of_run(run) if job.ran and not job.retried]
    shown: dict[str, None] = {}
    doubts: list[Reason] = []
    is_lost, build = False, run.build or 0

    def validation(result: ValidationResult, *reasons: Reason) -> Validation:
        return Validation(result, reasons, run.url, run.build, tuple(shown))

    for subject in subjects:
        name, siblings = quoted(subject.job.name), [job for job in jobs if job.step in subject.steps]
        seen = [judge(subject, job, log_of(context, job), siblings) for job in siblings]
        passes = [observation.job for observation in seen if observation.outcome is Outcome.GOOD]
        shown |= dict.fromkeys(job.id for job in passes)
        is_lost |= any(observation.note is Note.INFRASTRUCTURE for observation in seen)
        if any(s.outcome is Outcome.BAD for s in seen):
            return validation(ValidationResult.FAILED, Rule.VALIDATION_FAILED(job=name, build=build)), False
        if not passes and any(s.job.failed_hard and s.note is not Note.INFRASTRUCTURE for s in seen):
            reason = Rule.VALIDATION_FAILED__OTHERWISE(job=name, build=build)
            return validation(ValidationResult.FAILED, reason), False
        if not passes:
            note = seen[0].note.value if seen and seen[0].note else f"its run is {run.state}"
            doubts.append(Why.NO_RESULT(job=name, note=note))
        elif _has_new_failures(context, subject, siblings):
            doubts.append(Why.OTHER_FAILURES(job=name))
    if doubts:
        return validation(
            ValidationResult.NOT_RUN, *{str(doubt): doubt for doubt in doubts}.values()
        ), is_lost
    names = ", ".join(dict.fromkeys(quoted(subject.job.name) for subject in subjects))
    return validation(ValidationResult.PASSED, Why.ALL_PASS(jobs=names)), False


def _has_new_failures(context: ProjectContext, subject: Subject, jobs: Sequence[Job]) -> bool:
    known = {(failure.test, failure.signature) for failure in subject.log.facts.failures}
    now = (failure for job in jobs if not job.passed for failure in log_of(context, job).facts.failures)
    return any((failure.test, failure.signature) not in known for failure in now)
