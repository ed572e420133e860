"""Takes each new hard failure through triage, into a new investigation or one that shares its cause."""

import logging
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from memsheriff.ci import Job
from memsheriff.commits import History
from memsheriff.errors import Problems
from memsheriff.ingest.builds import expand_trigger, list_back_to, need_jobs, notice, poll
from memsheriff.ingest.logs import log_of
from memsheriff.investigation import Investigation, Member, Triage
from memsheriff.triage.judge import Subject, failures_of, says_nothing, subject_of
from memsheriff.triage.mechanism import Mechanism
from memsheriff.triage.priority import must_give_way
from memsheriff.triage.ranges import first_control, with_range
from memsheriff.triage.rules import Finding, classify, classify_alone
from memsheriff.triage.steps import step_of
from memsheriff.triage.track import Track, Tracker
from memsheriff.watch import Watch
from memsheriff_bisect import Decision, Outcome, Verdict
from memsheriff_probes.series import Series

log = logging.getLogger(__name__)

_RECENT_INVESTIGATIONS = 200
# Failures of one kind, further apart than this, are taken for separate incidents.
_ONE_INCIDENT = timedelta(hours=6)
_BLAMELESS = (Triage.FLAKE, Triage.INFRASTRUCTURE, Triage.LEFTOVER_MEMORY)


def triage_waiting(watch: Watch) -> None:
    """Failures that have to give way to a memory failure go on waiting."""
    with watch.exclusive("triage"):
        if _not_ours(watch, watch.builds.awaiting_triage()):
            poll(watch)  # baselines and fixes may be in builds of which no webhook has told us
            _triage(watch, watch.builds.awaiting_triage(), may_give_way=True)


def triage_build(watch: Watch, number: int) -> None:
    with watch.exclusive("triage"):
        _triage(watch, watch.builds.hard_failures(number), may_give_way=False)


def _triage(watch: Watch, failed: list[Job], *, may_give_way: bool) -> None:
    """One job that cannot be dealt with does not hold up the others. Its error is raised at the end."""
    with Problems() as problems:
        jobs: dict[Job, None] = {}
        for job in _not_ours(watch, failed):
            with problems.put_off():
                jobs |= dict.fromkeys(_failed_behind(watch, job))
        history = watch.mirror.fetch() if jobs else History(())
        is_memory: dict[Job, bool] = {}
        for job in jobs:
            with problems.put_off():
                is_memory[job] = job.commit in history.position and _ran_out_of_memory(watch, job)
        known = {job.id for job in (*failed, *jobs)}
        # The oldest failure opens the investigation, and the quickest job is the cheapest to rerun.
        for job in sorted(
            is_memory, key=lambda j: (not is_memory[j], history.position.get(j.commit, -1), j.minutes, j.name)
        ):
            if may_give_way and not is_memory[job] and (must_give_way(watch) or _has_news(watch, known)):
                return
            with problems.put_off():
                _triage_job(watch, history, job)


def _ran_out_of_memory(watch: Watch, job: Job) -> bool:
    return any(failure.cause.ran_out_of_memory for failure in failures_of(job, log_of(watch, job)))


def _has_news(watch: Watch, known: set[str]) -> bool:
    """A failure that has arrived meanwhile may be one of memory."""
    arrived = [job for job in watch.builds.awaiting_triage() if job.id not in known]
    return any(not watch.logs.load(job.id) for job in _not_ours(watch, arrived))


def without_search(finding: Finding) -> Decision:
    return Decision(
        Verdict.NO_CULPRIT if finding.triage in _BLAMELESS else Verdict.INCONCLUSIVE, finding.reason
    )


def shares_cause(watch: Watch, history: History, investigation: Investigation, member: Member) -> bool:
    """Whether a regression could be, and looks like, the work of what an investigation still suspects."""
    if not (member.baseline and investigation.last_good and investigation.first_bad):
        return False
    job, baseline = watch.builds.job(member.job), watch.builds.job(member.baseline)
    if not {job.commit, baseline.commit} <= history.position.keys():
        return False
    if not set(investigation.decision.range) & set(history.between(baseline.commit, job.commit)):
        return False
    lead, selects = watch.investigations.lead(investigation.id), watch.project.selects
    if selects(job, member.cause) and not selects(watch.builds.job(lead.job), lead.cause):
        return False  # it would never be bisected there
    theirs = _mechanism(watch, lead, investigation.first_bad, investigation.last_good)
    ours = _mechanism(watch, member, member.job, member.baseline)
    return theirs.matches(ours, is_culprits=bool(investigation.decision.culprits))


def _mechanism(watch: Watch, member: Member, red: str, green: str) -> Mechanism:
    job = watch.builds.job(red)
    return Mechanism.of(
        subject_of(member, job, log_of(watch, job)), log_of(watch, watch.builds.job(green)).facts
    )


def _not_ours(watch: Watch, jobs: list[Job]) -> list[Job]:
    """Our own reruns are expected to fail, and open no investigation. Nor does someone's bad pick."""
    others = []
    for job in jobs:
        runs = watch.investigations.runs_in_build(watch.pipeline, job.build)
        if job.picker_round or any(run.owns(job) for run in runs):
            watch.builds.mark_triaged(job)
        else:
            others.append(job)
    return others


def _failed_behind(watch: Watch, job: Job) -> list[Job]:
    """The failed jobs of the build that a trigger started, or else the job itself."""
    children = expand_trigger(watch, job) if job.kind == "trigger" else []
    if not (failed := [child for child in children if child.failed_hard]):
        return [job]
    if not watch.look_only:
        watch.builds.mark_triaged(job)
        notice(watch, job.build)
    return failed


def _triage_job(watch: Watch, history: History, job: Job) -> None:
    if job.commit in history.position:
        job_log = log_of(watch, job)
        for failure in failures_of(job, job_log):
            home = _place(watch, history, Subject(job, job_log, failure, (job.step,)))
            if not watch.look_only:
                watch.investigations.claim(home)
    else:
        log.warning("Ignoring build %d: its commit is not on %s", job.build, watch.project.branch)
    if not watch.look_only:
        watch.builds.mark_triaged(job)


def _place(watch: Watch, history: History, subject: Subject) -> int:
    """Returns the investigation that now explains the failure."""
    store, failure = watch.investigations, subject.failure
    if known := store.explaining(subject.job.id, failure.test, failure.signature):
        return known
    track = None
    if not (finding := classify_alone(subject)):
        tracker = Tracker(watch, history, subject)
        track = tracker.track()
        finding = classify(track, tracker.log)
    member = _member(track.subject if track else subject, finding, track)
    log.info("Build %d, %s: %s. %s", subject.job.build, subject.job.name, finding.triage, finding.reason)
    home = _continued(watch, history, track) if track and finding.triage is not Triage.FLAKE else None
    if home := home or _related(watch, history, subject, member):
        store.add_member(home, member)
        return home
    return store.open(_draft(watch, history, finding, track), member).id


def _continued(watch: Watch, history: History, track: Track) -> int | None:
    """The investigation of this same test's first failure since its baseline."""
    subject, store = track.subject, watch.investigations
    failure = subject.failure
    repeats = [s for s in track.same_commit if s.outcome is Outcome.BAD]
    for sighting in (*track.earlier_reds, *repeats):
        if home := store.explaining(sighting.job.id, failure.test, failure.signature):
            _reopen_if_it_persists(watch, history, home)
            return home
    # With an empty database, the first red build is only found now.
    if track.earlier_reds and track.baseline:
        first = track.earlier_reds[0].job
        return _place(watch, history, subject.seen_in(first, log_of(watch, first)))
    return None


def _reopen_if_it_persists(watch: Watch, history: History, home: int) -> None:
    """What was taken for a flake, or for fixed, is a regression after all if it keeps failing."""

    def was_let_off() -> bool:
        investigation = watch.investigations.get(home)
        return bool(investigation and investigation.triage in (Triage.FLAKE, Triage.ALREADY_FIXED))

    if not was_let_off():  # an open one's lock can be held for minutes, and all triage would wait
        return
    with watch.exclusive(str(home)):
        if not was_let_off():
            return
        lead = watch.investigations.lead(home)
        job = watch.builds.job(lead.job)
        if job.commit not in history.position:
            return
        tracker = Tracker(watch, history, subject_of(lead, job, log_of(watch, job)))
        track = tracker.track()
        if (finding := classify(track, tracker.log)).triage is Triage.REGRESSION:
            watch.investigations.update_member(lead, _member(track.subject, finding, track))
            watch.investigations.save(replace(_draft(watch, history, finding, track), id=home))


def _related(watch: Watch, history: History, subject: Subject, member: Member) -> int | None:
    """An investigation of other tests or jobs that has the same cause."""
    store = watch.investigations
    for investigation in store.newest(_RECENT_INVESTIGATIONS, project=watch.pipeline):
        if investigation.triage is not member.triage:
            continue
        if member.triage is Triage.REGRESSION:
            if shares_cause(watch, history, investigation, member):
                return investigation.id
        elif _is_one_incident(watch, history, investigation, subject, member):
            return investigation.id
    return None


def _is_one_incident(
    watch: Watch, history: History, investigation: Investigation, subject: Subject, member: Member
) -> bool:
    store = watch.investigations
    lead = store.lead(investigation.id)
    first = watch.builds.job(lead.job)
    if member.triage is Triage.LEFTOVER_MEMORY:
        # The reason names the test that leaks. Its victims, and their errors, vary.
        return lead.reason == member.reason and _has_stayed_red(watch, history, first, subject.job)
    if lead.signature != member.signature or (
        says_nothing(lead.signature) and first.step != subject.job.step
    ):
        return False
    last, now = store.failed_between(investigation.id)[1], subject.job.finished_at
    is_outage = member.triage is Triage.INFRASTRUCTURE and last and now and abs(now - last) < _ONE_INCIDENT
    return bool(is_outage) or first.build == subject.job.build


def _has_stayed_red(watch: Watch, history: History, first: Job, job: Job) -> bool:
    if first.commit not in history.position:
        return False
    low, high = sorted(history.position[end.commit] for end in (first, job))
    builds = watch.builds.builds_by_commit()
    for sha in history.shas[low + 1 : high]:
        for build in builds.get(sha, ()):
            need_jobs(watch, build, first.key)
        if any(
            other.passed and other.shard == first.shard
            for other in watch.builds.jobs_of_steps([first.step], sha)
        ):
            return False
    return True


def _member(subject: Subject, finding: Finding, track: Track | None) -> Member:
    failure = subject.failure
    baseline = track.baseline.job.id if track and track.baseline else None
    return Member(
        subject.job.id,
        failure.test,
        failure.cause,
        failure.signature,
        finding.triage,
        finding.reason,
        subject.steps,
        baseline,
    )


def _draft(watch: Watch, history: History, finding: Finding, track: Track | None) -> Investigation:
    draft = Investigation(
        0,
        watch.pipeline,
        finding.triage,
        finding.reason,
        datetime.now(UTC),
        without_search(finding),
        watch.web_url,
        look_only=watch.look_only,
    )
    if finding.triage is not Triage.REGRESSION or not (track and track.baseline):
        return draft
    red, green = track.subject.job, track.baseline.job
    good, bad = history.position[green.commit], history.position[red.commit]
    list_back_to(watch, history, first_control(good))
    step = step_of(track.subject, log_of(watch, green).facts)
    draft = replace(
        draft,
        is_open=True,
        decision=Decision(Verdict.INCONCLUSIVE, "The search has not begun."),
        series=Series.of_change(step) if step else None,
        last_good=green.id,
        first_bad=red.id,
    )
    return with_range(watch, history, draft, good, bad)
