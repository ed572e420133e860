"""Takes each new hard failure through triage, into a new investigation or one that shares its cause."""

import logging
from dataclasses import replace
from datetime import timedelta

from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.ingest.builds import expand_trigger, list_back_to, need_jobs, notice, poll
from memsheriff.ingest.logs import load_subject, log_of
from memsheriff.model.ci import Job
from memsheriff.model.commits import History
from memsheriff.model.errors import Problems
from memsheriff.model.investigation import Investigation, Triage, TriagedFailure
from memsheriff.model.lifecycle import Resolution, Resolved, SearchBegun
from memsheriff.model.subject import Subject, failures_of, says_nothing
from memsheriff.runners.priority import must_give_way
from memsheriff.triage.mechanism import Mechanism
from memsheriff.triage.ranges import first_control, with_range
from memsheriff.triage.rules import Finding, classify, classify_alone
from memsheriff.triage.shifts import shift_of
from memsheriff.triage.track import Track, Tracker
from memsheriff_bisect import Decision, Outcome, Verdict
from memsheriff_probes.series import Series

log = logging.getLogger(__name__)

_RECENT_INVESTIGATIONS = 200
# Failures of one kind, further apart than this, are taken for separate incidents.
_ONE_INCIDENT = timedelta(hours=6)
_BLAMELESS = (Triage.FLAKE, Triage.INFRASTRUCTURE, Triage.LEFTOVER_MEMORY)


def triage_waiting(context: ProjectContext) -> None:
    """Failures that have to give way to a memory failure go on waiting."""
    with context.exclusive("triage"):
        if _not_ours(context, context.builds.awaiting_triage()):
            poll(context)  # baselines and fixes may be in builds of which no webhook has told us
            _triage(context, context.builds.awaiting_triage(), may_give_way=True)


def triage_build(context: ProjectContext, number: int) -> None:
    with context.exclusive("triage"):
        _triage(context, context.builds.hard_failures(number), may_give_way=False)


def _triage(context: ProjectContext, failed: list[Job], *, may_give_way: bool) -> None:
    """One job that cannot be dealt with does not hold up the others. Its error is raised at the end."""
    with Problems() as problems:
        jobs: dict[Job, None] = {}
        for job in _not_ours(context, failed):
            with problems.put_off():
                jobs |= dict.fromkeys(_failed_behind(context, job))
        history = context.mirror.fetch() if jobs else History(())
        is_memory: dict[Job, bool] = {}
        for job in jobs:
            with problems.put_off():
                is_memory[job] = job.commit in history.position and _ran_out_of_memory(context, job)
        known = {job.id for job in (*failed, *jobs)}
        # The oldest failure opens the investigation, and the quickest job is the cheapest to rerun.
        for job in sorted(
            is_memory, key=lambda j: (not is_memory[j], history.position.get(j.commit, -1), j.minutes, j.name)
        ):
            if may_give_way and not is_memory[job] and (must_give_way(context) or _has_news(context, known)):
                return
            with problems.put_off():
                _triage_job(context, history, job)


def _ran_out_of_memory(context: ProjectContext, job: Job) -> bool:
    return any(failure.cause.ran_out_of_memory for failure in failures_of(job, log_of(context, job)))


def _has_news(context: ProjectContext, known: set[str]) -> bool:
    """A failure that has arrived meanwhile may be one of memory."""
    arrived = [job for job in context.builds.awaiting_triage() if job.id not in known]
    return any(not context.logs.load(job.id) for job in _not_ours(context, arrived))


def without_search(finding: Finding) -> Decision:
    return Decision(
        Verdict.NO_CULPRIT if finding.triage in _BLAMELESS else Verdict.INCONCLUSIVE, str(finding.reason)
    )


def shares_cause(
    context: ProjectContext, history: History, investigation: Investigation, triaged: TriagedFailure
) -> bool:
    """Whether a regression could be, and looks like, the work of what an investigation still suspects."""
    if not (triaged.baseline and investigation.last_good and investigation.first_bad):
        return False
    job, baseline = context.builds.job(triaged.job), context.builds.job(triaged.baseline)
    if not {job.commit, baseline.commit} <= history.position.keys():
        return False
    if not set(investigation.decision.range) & set(history.between(baseline.commit, job.commit)):
        return False
    primary, selects = context.investigations.primary(investigation.id), context.project.selects
    if selects(job, triaged.cause) and not selects(context.builds.job(primary.job), primary.cause):
        return False  # it would never be bisected there
    theirs = _mechanism(context, primary, investigation.first_bad, investigation.last_good)
    ours = _mechanism(context, triaged, triaged.job, triaged.baseline)
    return theirs.matches(ours, is_culprits=bool(investigation.decision.culprits))


def _mechanism(context: ProjectContext, triaged: TriagedFailure, red: str, green: str) -> Mechanism:
    return Mechanism.of(load_subject(context, triaged, red), log_of(context, context.builds.job(green)).facts)


def _not_ours(context: ProjectContext, jobs: list[Job]) -> list[Job]:
    """Our own reruns are expected to fail, and open no investigation. Nor does someone's bad pick."""
    others = []
    for job in jobs:
        runs = context.runs.in_build(job.build)
        if job.picker_round or any(run.owns(job) for run in runs):
            context.builds.mark_triaged(job)
        else:
            others.append(job)
    return others


def _failed_behind(context: ProjectContext, job: Job) -> list[Job]:
    """The failed jobs of the build that a trigger started, or else the job itself."""
    children = expand_trigger(context, job) if job.kind == "trigger" else []
    if not (failed := [child for child in children if child.failed_hard]):
        return [job]
    if not context.dry_run:
        context.builds.mark_triaged(job)
        notice(context, job.build)
    return failed


def _triage_job(context: ProjectContext, history: History, job: Job) -> None:
    if job.commit in history.position:
        job_log = log_of(context, job)
        for failure in failures_of(job, job_log):
            home = _place(context, history, Subject(job, job_log, failure, (job.step,)))
            if not context.dry_run:
                context.investigations.mark(home, dry_run=False)
    else:
        log.warning("Ignoring build %d: its commit is not on %s", job.build, context.project.branch)
    if not context.dry_run:
        context.builds.mark_triaged(job)


def _place(context: ProjectContext, history: History, subject: Subject) -> int:
    """Returns the investigation that now explains the failure."""
    store, failure = context.investigations, subject.failure
    if known := store.explaining(subject.job.id, failure.test, failure.signature):
        return known
    track = None
    if not (finding := classify_alone(subject)):
        tracker = Tracker(context, history, subject)
        track = tracker.track()
        finding = classify(track, tracker.log)
    triaged = _triaged(track.subject if track else subject, finding, track)
    log.info("Build %d, %s: %s. %s", subject.job.build, subject.job.name, finding.triage, finding.reason)
    home = _continued(context, history, track) if track and finding.triage is not Triage.FLAKE else None
    if home := home or _related(context, history, subject, triaged):
        store.add_failure(home, triaged)
        _doubt_its_fix(context, home)
        return home
    draft = _draft(context, history, finding, track)
    if draft.range:
        return store.open(draft, triaged, SearchBegun(finding.reason))
    resolution = Resolution.FLAKE if finding.triage is Triage.FLAKE else Resolution.NOT_SEARCHED
    return store.open(draft, triaged, Resolved(finding.reason, resolution=resolution))


def _continued(context: ProjectContext, history: History, track: Track) -> int | None:
    """The investigation of this same test's first failure since its baseline."""
    subject, store = track.subject, context.investigations
    failure = subject.failure
    repeats = [s for s in track.same_commit if s.outcome is Outcome.BAD]
    for observation in (*track.earlier_reds, *repeats):
        if home := store.explaining(observation.job.id, failure.test, failure.signature):
            _reopen_if_it_persists(context, history, home)
            return home
    # With an empty database, the first red build is only found now.
    if track.earlier_reds and track.baseline:
        first = track.earlier_reds[0].job
        return _place(context, history, subject.seen_in(first, log_of(context, first)))
    return None


def _doubt_its_fix(context: ProjectContext, home: int) -> None:
    """Has the reconciler look whether the failure that has just joined came after the fix."""
    found = context.investigations.get(home)
    if found and (found.named_fix or (found.state.resolution and found.state.resolution.is_a_fix)):
        with context.exclusive(str(home)):
            context.investigations.mark(home, is_notified=False)


def _reopen_if_it_persists(context: ProjectContext, history: History, home: int) -> None:
    """What was taken for a flake, or for fixed, is a regression after all if it keeps failing."""

    def was_let_off() -> bool:
        investigation = context.investigations.get(home)
        is_let_off = investigation and investigation.triage in (Triage.FLAKE, Triage.ALREADY_FIXED)
        return bool(investigation and is_let_off and not investigation.dismissal)  # a person's word stands

    if not was_let_off():  # an open one's lock can be held for minutes, and all triage would wait
        return
    with context.exclusive(str(home)):
        if not was_let_off():
            return
        primary = context.investigations.primary(home)
        if (subject := load_subject(context, primary)).job.commit not in history.position:
            return
        tracker = Tracker(context, history, subject)
        track = tracker.track()
        if (finding := classify(track, tracker.log)).triage is Triage.REGRESSION:
            context.investigations.update_failure(primary, _triaged(track.subject, finding, track))
            again = replace(_draft(context, history, finding, track), id=home)
            context.investigations.save(again, SearchBegun(finding.reason))


def _related(
    context: ProjectContext, history: History, subject: Subject, triaged: TriagedFailure
) -> int | None:
    """An investigation of other tests or jobs that has the same cause."""
    store = context.investigations
    for investigation in store.newest(_RECENT_INVESTIGATIONS, project=context.pipeline):
        resolution = investigation.state.resolution
        if investigation.triage is not triaged.triage or (resolution and resolution.is_a_fix):
            continue
        if triaged.triage is Triage.REGRESSION:
            if shares_cause(context, history, investigation, triaged):
                return investigation.id
        elif _is_one_incident(context, history, investigation, subject, triaged):
            return investigation.id
    return None


def _is_one_incident(
    context: ProjectContext,
    history: History,
    investigation: Investigation,
    subject: Subject,
    triaged: TriagedFailure,
) -> bool:
    store = context.investigations
    primary = store.primary(investigation.id)
    first = context.builds.job(primary.job)
    if triaged.triage is Triage.LEFTOVER_MEMORY:
        # Its victims, and their errors, vary.
        return primary.leaking_test == triaged.leaking_test and _has_stayed_red(
            context, history, first, subject.job
        )
    if primary.signature != triaged.signature or (
        says_nothing(primary.signature) and first.step != subject.job.step
    ):
        return False
    last, now = store.failed_between(investigation.id)[1], subject.job.finished_at
    is_outage = triaged.triage is Triage.INFRASTRUCTURE and last and now and abs(now - last) < _ONE_INCIDENT
    return bool(is_outage) or first.build == subject.job.build


def _has_stayed_red(context: ProjectContext, history: History, first: Job, job: Job) -> bool:
    if first.commit not in history.position:
        return False
    low, high = sorted(history.position[end.commit] for end in (first, job))
    builds = context.builds.builds_by_commit()
    for sha in history.shas[low + 1 : high]:
        for build in builds.get(sha, ()):
            need_jobs(context, build, first.key)
        if any(
            other.passed and other.shard == first.shard
            for other in context.builds.jobs_of_steps([first.step], sha)
        ):
            return False
    return True


def _triaged(subject: Subject, finding: Finding, track: Track | None) -> TriagedFailure:
    failure = subject.failure
    baseline = track.baseline.job.id if track and track.baseline else None
    return TriagedFailure(
        subject.job.id,
        failure.test,
        failure.cause,
        failure.signature,
        finding.triage,
        finding.reason,
        subject.steps,
        baseline,
    )


def _draft(context: ProjectContext, history: History, finding: Finding, track: Track | None) -> Investigation:
    draft = Investigation(
        0,
        context.pipeline,
        finding.triage,
        finding.reason,
        clock.now(),
        without_search(finding),
        context.web_url,
        dry_run=context.dry_run,
    )
    if finding.triage is not Triage.REGRESSION or not (track and track.baseline):
        return draft
    red, green = track.subject.job, track.baseline.job
    good, bad = history.position[green.commit], history.position[red.commit]
    list_back_to(context, history, first_control(good))
    shift = shift_of(track.subject, log_of(context, green).facts)
    draft = replace(
        draft,
        decision=Decision(Verdict.INCONCLUSIVE, "The search has not begun."),
        series=Series.of_change(shift) if shift else None,
        last_good=green.id,
        first_bad=red.id,
    )
    return with_range(context, history, draft, good, bad)
