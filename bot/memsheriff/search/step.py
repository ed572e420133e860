"""One step of an investigation's search: gather the observations, decide, and start at most one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from memsheriff.ci import Job
from memsheriff.investigation import Investigation, Refusal, Run, RunState, Sighting
from memsheriff.search import reruns
from memsheriff.triage.judge import MISHAP
from memsheriff.triage.track import Tracker
from memsheriff.watch import Watch
from memsheriff_bisect import Decision, Observation, Outcome, Question, Search, Verdict, decide


@dataclass(frozen=True)
class Step:
    investigation: Investigation
    sightings: list[Sighting]
    run: Run | None = None  # to be started
    is_waiting: bool = False


def search_step(
    watch: Watch, investigation: Investigation, tracker: Tracker, search: Search = decide
) -> Step:
    assert investigation.good, "only a regression is searched"
    project, subject = watch.project, tracker.subject
    tried = watch.investigations.runs_of_steps(watch.pipeline, subject.steps)
    own = [run for run in tried if run.investigation == investigation.id]
    failed_at, _ = watch.investigations.failed_between(investigation.id)

    def is_fresh(job: Job) -> bool:
        return any(run.owns(job) for run in own) or bool(
            job.started_at and failed_at and job.started_at > failed_at
        )

    shas = [commit.sha for commit in investigation.commits]
    in_range = {commit.sha for commit in investigation.range}
    seen: dict[str, list[Sighting]] = {}
    for sha in shas:
        # What happened before the baseline belongs to another story, unless it was run since the failure.
        if sha in in_range or sha == investigation.good.sha or any(map(is_fresh, tracker.jobs_at(sha))):
            found = [replace(s, fresh=is_fresh(s.job)) for s in tracker.sightings_at(sha)]
            found = [s for s in found if sha in in_range or s.fresh or s.outcome is Outcome.GOOD]
            seen[sha] = [_with_reading(investigation, tracker, sighting) for sighting in found]
    sightings = [sighting for found in seen.values() for sighting in found]

    keys = {key for sha in shas for job in tracker.jobs_at(sha) if (key := reruns.gate_key(project, job))}
    gates = watch.builds.jobs_of_steps(keys)
    plans = {
        sha: reruns.plan(project, investigation.id, tracker.jobs_at(sha), gates, seen.get(sha, []), tried)
        for sha in shas
    }
    decision = search(
        Question(
            good=investigation.good.sha,
            range=tuple(commit.sha for commit in investigation.range),
            earlier=tuple(commit.sha for commit in investigation.earlier),
            observations=tuple(
                Observation(s.job.commit, s.outcome, s.value, s.fresh, str(s.job.build))
                for s in sightings
                if s.note != MISHAP
            ),
            runnable=frozenset(sha for sha, run in plans.items() if run),
        )
    )
    if decision.verdict is Verdict.CONFIRMED:
        decision = _unless_it_is_the_build(decision, sightings, plans)
    investigation = _with_ends(replace(investigation, decision=decision, refusal=None), sightings)
    if decision.verdict in (Verdict.CONFIRMED, Verdict.NO_CULPRIT):
        return Step(investigation, sightings)
    under_way = (job for sha in decision.range for job in tracker.jobs_at(sha) if job.is_under_way)
    if any(run.is_open for run in tried) or any(_is_worth_waiting_for(watch, job) for job in under_way):
        return Step(investigation, sightings, is_waiting=True)
    if refusal := _refusal(watch, subject.job, decision, own):
        return Step(replace(investigation, refusal=refusal), sightings)
    return Step(investigation, sightings, plans[decision.wanted[0]], is_waiting=True)


def _unless_it_is_the_build(
    decision: Decision, sightings: Sequence[Sighting], plans: Mapping[str, Run | None]
) -> Decision:
    """Failures that are all in one build may come from that build, such as from its variables."""
    bad = [s.job for s in sightings if s.outcome is Outcome.BAD]
    if len({job.build for job in bad}) != 1:
        return decision
    run = plans[bad[0].commit]
    if run and run.build != bad[0].build:
        reason = "It has failed in only one build, and has another in which it can run."
        return replace(decision, verdict=Verdict.SUSPECT, reason=reason, wanted=(run.commit,))
    if any(
        s.fresh and s.outcome is Outcome.GOOD and s.job.environment == bad[0].environment for s in sightings
    ):
        return decision
    reason = (
        f"It has failed only in build {bad[0].build}, whose variables differ from those of every control run."
    )
    return replace(decision, verdict=Verdict.SUSPECT, reason=reason)


def _with_reading(investigation: Investigation, tracker: Tracker, sighting: Sighting) -> Sighting:
    reading = investigation.series and investigation.series.reading_in(tracker.log(sighting.job).facts)
    return replace(sighting, value=reading.value, line=reading.line) if reading else sighting


def _with_ends(investigation: Investigation, sightings: Sequence[Sighting]) -> Investigation:
    """`sightings` are oldest commit first."""
    if not investigation.decision.range:
        return investigation
    shas = [commit.sha for commit in investigation.commits]
    start, end = (shas.index(investigation.decision.range[place]) for place in (0, -1))
    good = [s.job.id for s in sightings if s.outcome is Outcome.GOOD and shas.index(s.job.commit) < start]
    bad = [s.job.id for s in sightings if s.outcome is Outcome.BAD and shas.index(s.job.commit) >= end]
    return replace(investigation, last_good=good[-1], first_bad=bad[0]) if good and bad else investigation


def _is_worth_waiting_for(watch: Watch, job: Job) -> bool:
    """CI's own run of a suspect costs us nothing, unless it never ends."""
    build = watch.builds.build(job.build)
    since = job.started_at or (build.created_at if build else None)
    return bool(since and datetime.now(UTC) - since < timedelta(minutes=watch.project.run_timeout_minutes))


def _refusal(watch: Watch, job: Job, decision: Decision, own: Sequence[Run]) -> Refusal | None:
    project = watch.project
    if refusal := reruns.forbidden(project, job):
        return refusal
    if not decision.wanted:
        gate = reruns.gate_key(project, job)
        lacking = (
            f"No build that would tell more has a closed `{gate}` gate" if gate else "The step has no key"
        )
        return Refusal("nothing_to_run", f"{lacking}, and no job is left to retry.")
    if not project.mode.may_rerun:
        return Refusal("mode", "Mode `report` allows no reruns.")
    if sum(run.state is not RunState.REFUSED for run in own) >= project.max_runs:
        return Refusal(
            "budget", f"The budget of {project.max_runs} reruns is spent. Raise `max_runs` to go on."
        )
    return None
