"""Holds a fix to its word: the pull request that a maintainer named, or our own draft once it is merged.

If it is abandoned, or the job fails after it, the investigation opens again. One run at the fix then tells
a fix that did not work from a new culprit with the same error, which gets an investigation of its own.
"""

from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.drafts.follow import holding
from memsheriff.edges import clock
from memsheriff.ingest.logs import load_subject
from memsheriff.investigate.subjects import Evidence
from memsheriff.model.ci import Job
from memsheriff.model.commits import History
from memsheriff.model.investigation import Investigation, OutlivedFix, TriagedFailure
from memsheriff.model.lifecycle import LONGEST_LIFE, Phase, Resolution, Resolved, SearchBegun
from memsheriff.model.observations import JobObservation
from memsheriff.model.proposals import PullState
from memsheriff.model.reasons import Reason, Rule, Why
from memsheriff.model.runs import Run
from memsheriff.runners import runs
from memsheriff.search.offers import offers_for
from memsheriff.search.plan import SearchPlan
from memsheriff.store import standings
from memsheriff.store.lifecycle import timeline_of
from memsheriff.triage.ranges import with_range
from memsheriff.triage.track import Tracker
from memsheriff_bisect import Outcome


def follow_fix(context: ProjectContext, investigation: Investigation) -> None:
    """Of an investigation that is not open. The caller holds its lock."""
    if not (number := _claimed_fix(investigation)):
        return
    if not context.github.has_credentials and investigation.is_notified:
        return  # GitHub answers a stranger 60 times an hour, so only news is worth a request
    pull = context.github.pull_request(number)
    if pull and pull.state is PullState.CLOSED:
        _reopen(context, investigation, Why.FIX_ABANDONED(pull=number), pull.url)
    elif pull and pull.state is PullState.MERGED and pull.merge_commit_sha in context.mirror.fetch().position:
        _after_the_merge(context, investigation, OutlivedFix(number, pull.merge_commit_sha or ""), pull.url)
    elif investigation.state.phase is Phase.AWAITING_FIX and _has_waited_too_long(context, investigation):
        expired = Resolved(Rule.EXPIRED(days=LONGEST_LIFE.days), resolution=Resolution.EXPIRED)
        context.investigations.apply(investigation.id, expired)


def _claimed_fix(investigation: Investigation) -> int | None:
    state, proposal = investigation.state, investigation.proposal
    if state.resolution is Resolution.MERGED:
        return proposal.pull_request if proposal else None
    if state.phase is Phase.AWAITING_FIX or state.resolution is Resolution.FIXED:
        held = [fix.pull_request for fix in investigation.outlived[-1:] if fix.held]
        return investigation.named_fix or next(iter(held), None)
    return None


def _has_waited_too_long(context: ProjectContext, investigation: Investigation) -> bool:
    named = (
        one.at for one in timeline_of(context.database, investigation.id) if one.phase is Phase.AWAITING_FIX
    )
    return clock.now() - max(named, default=investigation.opened_at) > LONGEST_LIFE


def _after_the_merge(
    context: ProjectContext, investigation: Investigation, fix: OutlivedFix, url: str
) -> None:
    later = _failures_since(context, context.mirror.history(), investigation, fix.commit)
    if later and standings.numbered(context.database, [investigation.id])[investigation.id].is_failing:
        others = (one for one in investigation.outlived if one.pull_request != fix.pull_request)
        job = later[0][1]
        reason = Why.FAILS_AFTER_FIX(pull=fix.pull_request, build=job.build)
        _reopen(context, replace(investigation, outlived=(*others, fix)), reason, job.url)
    elif (named := investigation.dismissal) and investigation.state.phase is Phase.AWAITING_FIX:
        landed = Why.FIX_LANDED(by=named.by, pull=fix.pull_request)
        context.investigations.apply(investigation.id, Resolved(landed, url, resolution=Resolution.FIXED))


def _reopen(context: ProjectContext, investigation: Investigation, reason: Reason, url: str | None) -> None:
    """One with no range cannot be searched, and so is left to a person."""
    can_search = investigation.good is not None
    event = (
        SearchBegun(reason, url) if can_search else Resolved(reason, url, resolution=Resolution.NOT_SEARCHED)
    )
    blamed = [blame.culprit for blame in context.blames.of_investigation(investigation.id)]
    with holding(context, blamed):
        context.overrides.save(None, replace(investigation, dismissal=None, request=None), [event], blamed)


def try_the_fix(context: ProjectContext, history: History, investigation: Investigation) -> Evidence | None:
    """None unless a fix is in doubt. If it has failed, there is neither a run to wait for nor an end."""
    if not investigation.outlived or investigation.outlived[-1].held is not None:
        return None
    *earlier, fix = investigation.outlived

    def settled(*, held: bool) -> Investigation:
        return replace(investigation, outlived=(*earlier, replace(fix, held=held)))

    later = _failures_since(context, history, investigation, fix.commit)
    if not later or context.investigations.primary(investigation.id) in (failure for failure, _ in later):
        return Evidence(settled(held=False))  # it was merged before the job first failed
    first, job = later[0]
    runs.follow(context, context.runs.of_steps(first.steps))
    tracker = Tracker(context, history, load_subject(context, first))
    start, end = history.position[fix.commit], history.position[job.commit]
    seen = [one for sha in history.shas[start:end] for one in tracker.observations_at(sha)]
    plan = SearchPlan(investigation, seen)
    if passed := next((one.job for one in seen if one.outcome is Outcome.GOOD), None):
        for failure, _ in later:
            if (failure.steps[0], failure.test) == (first.steps[0], first.test):
                context.investigations.release_failure(failure)
        is_ours = investigation.proposal and investigation.proposal.pull_request == fix.pull_request
        held = Why.FIX_HELD(pull=fix.pull_request, build=passed.build)
        resolution = Resolution.MERGED if is_ours else Resolution.FIXED
        return Evidence(settled(held=True), plan, Resolved(held, passed.url, resolution=resolution))
    if any(
        run.is_open and run.commit in history.shas[start:end] for run in context.runs.of_steps(first.steps)
    ):
        return Evidence(investigation, replace(plan, is_waiting=True))
    has_recovered = (latest := tracker.glance().latest) and latest.outcome is Outcome.GOOD
    stretch = with_range(context, history, investigation, start, end)
    if not has_recovered and (run := _first_run(context, stretch, tracker, seen)):
        return Evidence(investigation, replace(plan, runs=(run,)))
    return Evidence(settled(held=False), plan)


def _first_run(
    context: ProjectContext, stretch: Investigation, tracker: Tracker, seen: list[JobObservation]
) -> Run | None:
    """On the fix, or as soon after it as the job can run, unless it is known to fail there."""
    assert stretch.good, "the stretch begins at the fix"
    tried = context.runs.of_steps(tracker.subject.steps)
    for commit in (stretch.good, *stretch.range[:-1]):
        outcomes = {one.outcome for one in seen if one.job.commit == commit.sha}
        if Outcome.BAD in outcomes:
            return None
        if not outcomes:
            tracker.fetch_all_jobs(commit.sha)
            alone = replace(stretch, earlier=(), good=commit, range=())
            if (offer := offers_for(context, alone, tracker, seen, tried, ()).get(commit.sha)) and offer.run:
                return offer.run
    return None


def _failures_since(
    context: ProjectContext, history: History, investigation: Investigation, commit: str
) -> list[tuple[TriagedFailure, Job]]:
    """Oldest commit first."""
    if investigation.triage.is_shift or commit not in history.position:
        return []
    failed = ((one, context.builds.job(one.job)) for one in context.investigations.failures(investigation.id))
    later = (pair for pair in failed if history.position.get(pair[1].commit, -1) >= history.position[commit])
    return sorted(later, key=lambda pair: history.position[pair[1].commit])
