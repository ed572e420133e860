"""Plans an investigation's search: gathers the observations, decides, and says what to run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from itertools import pairwise

from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.edges.git.repository import Repository
from memsheriff.model.ci import Job
from memsheriff.model.commits import History
from memsheriff.model.investigation import Investigation
from memsheriff.model.observations import JobObservation, Note
from memsheriff.model.reasons import Reason, Rule
from memsheriff.model.runs import Run
from memsheriff.model.subject import Subject
from memsheriff.runners import runs
from memsheriff.runners.base import forbidden
from memsheriff.runners.probe_calls import call_for, step_of
from memsheriff.runners.rerun import block_step_key
from memsheriff.search.by_probe import ProbePlan, narrowing, plan_probes, unless_contradicted
from memsheriff.search.by_reading import affordable
from memsheriff.search.gather import Gathered, gather
from memsheriff.search.offers import Offer, offers_for
from memsheriff.triage.track import Tracker
from memsheriff_bisect import Decision, Outcome, Question, Verdict, check_ends
from memsheriff_bisect.suspects.files import Kind, kind_of
from memsheriff_probes.harm import worse_when
from memsheriff_probes.series import Series
from memsheriff_probes.shortfall import missing_of


@dataclass(frozen=True)
class SearchPlan:
    investigation: Investigation
    observations: list[JobObservation]
    runs: tuple[Run, ...] = ()  # to be started
    needless: tuple[Run, ...] = ()  # under way, with nothing more to tell
    is_waiting: bool = False
    blocker: Reason | None = None  # why no run is possible
    unread: tuple[str, ...] = ()  # commits whose builds have to be read before this plan can hold


# How one kind of subject turns what has been seen into a verdict.
Decide = Callable[[Question, ProbePlan | None, Sequence[JobObservation]], Decision]


def plan_search(
    context: ProjectContext, history: History, investigation: Investigation, tracker: Tracker, decide: Decide
) -> SearchPlan:
    """Reads the builds of the commits that the search wants, and plans again with what they offer."""
    while True:
        plan = _plan(context, history, _without_docs(context, investigation, tracker), tracker, decide)
        if not plan.unread:
            return plan
        for sha in plan.unread:
            tracker.fetch_all_jobs(sha)


def _without_docs(context: ProjectContext, investigation: Investigation, tracker: Tracker) -> Investigation:
    """A commit that changes only docs, and for which CI therefore has no steps, has its parent's result."""

    def has_no_steps(sha: str) -> bool:
        builds = tracker.builds_at(sha)
        if tracker.jobs_at(sha) or not all(b.is_over and tracker.has_all_jobs(b) for b in builds):
            return False
        return not any(j.picker_round for j in context.builds.jobs_with_keys([b.number for b in builds], ()))

    repository = context.mirror.repository
    docs = [
        c for c in investigation.range[:-1] if has_no_steps(c.sha) and _changes_only_docs(repository, c.sha)
    ]
    gone, decision = {commit.sha for commit in docs}, investigation.decision
    return replace(
        investigation,
        range=tuple(commit for commit in investigation.range if commit.sha not in gone),
        docs_only=(*investigation.docs_only, *docs),
        decision=replace(decision, range=tuple(sha for sha in decision.range if sha not in gone)),
    )


@lru_cache(maxsize=4096)
def _changes_only_docs(repository: Repository, sha: str) -> bool:
    files = repository.changed_files(sha)
    return bool(files) and all(kind_of(file) is Kind.PROSE for file in files)


def _plan(
    context: ProjectContext, history: History, investigation: Investigation, tracker: Tracker, decide: Decide
) -> SearchPlan:
    tried = context.runs.of_steps(tracker.subject.steps)
    own = [run for run in tried if run.investigation == investigation.id]
    found = gather(context, history, investigation, tracker, own)
    probed = _probe_first(context, investigation, tracker, found)
    investigation = replace(investigation, probing=probed.probing if probed else None)
    if probed and (probed.runs or probed.is_waiting):
        so_far = replace(investigation, decision=narrowing(probed, investigation))
        return SearchPlan(so_far, found.inside, probed.runs, is_waiting=probed.is_waiting)
    return _plan_jobs(context, investigation, tracker, found, tried, probed, decide)


def _probe_first(
    context: ProjectContext, investigation: Investigation, tracker: Tracker, found: Gathered
) -> ProbePlan | None:
    call = call_for(context.project, tracker.subject, investigation.series)
    if not call or (call.pipeline and not context.project.mode.may_rerun and not investigation.probing):
        return None
    runs.follow(context, context.runs.of_steps([step_of(call)]))
    return unless_contradicted(
        plan_probes(context, investigation, call, found.inside), investigation, found.inside
    )


def _plan_jobs(
    context: ProjectContext,
    investigation: Investigation,
    tracker: Tracker,
    found: Gathered,
    tried: Sequence[Run],
    probed: ProbePlan | None,
    decide: Decide,
) -> SearchPlan:
    own = [run for run in tried if run.investigation == investigation.id]
    under_way = _under_way(context, investigation, tracker, tried)
    offers = offers_for(context, investigation, tracker, found.inside, tried, under_way)
    offers = affordable(investigation, found.inside, offers)
    if len(tracker.subject.steps) > 1:  # the test has moved, and the commit's other step may hold it
        found = replace(
            found, inside=[s for s in found.inside if s.note is not Note.ABSENT or s.job.commit not in offers]
        )
    may_run, red = offers.keys() | under_way, tracker.subject.job
    telling = [s for s in found.inside if not (s.drew_other_hardware(red) and s.job.commit in may_run)]
    # A job that has printed its reading has answered, and the search can go on while it runs to its end.
    answered = {s.job.commit for s in found.inside if s.job.is_under_way}

    def decision_with(running: set[str]) -> Decision:
        question = _question(context, investigation, replace(found, inside=telling), offers, running)
        question = _with_the_need(question, tracker.subject, investigation.series)
        unsure_ends = check_ends(question) if investigation.is_range_given else None
        return unsure_ends or decide(question, probed, found.inside)

    decision = decision_with(under_way - answered)
    # What a failure's proof still lacks may be just their results. A shift's needs only readings.
    if answered and decision.culprits and not investigation.triage.is_shift:
        decision = decision_with(under_way)
    of_interest = (
        *decision.wanted,
        *(s.job.commit for s in found.inside if s.outcome is Outcome.BAD and decision.culprits),
    )
    if unread := tuple(sha for sha in of_interest if sha in offers and not offers[sha].run):
        return SearchPlan(investigation, found.inside, unread=unread)
    if decision.verdict is Verdict.CONFIRMED:
        decision = _unless_it_is_the_build(decision, (*found.inside, *found.after), offers)
    investigation = _with_ends(replace(investigation, decision=decision), found.inside)
    if decision.verdict in (Verdict.CONFIRMED, Verdict.NO_CULPRIT):
        return SearchPlan(investigation, found.inside, needless=tuple(run for run in own if run.is_open))
    if decision.wrong_end:
        return SearchPlan(investigation, found.inside, blocker=Rule.WRONG_END(commit=decision.wrong_end[:10]))
    if refusal := None if decision.wanted or under_way else _why_no_run(context, tracker.subject.job):
        return SearchPlan(investigation, found.inside, blocker=refusal)
    spent = answered - _may_be_in_the_proof(investigation)
    needless = tuple(run for run in own if run.is_open and run.commit in spent)
    wanted = tuple(run for sha in decision.wanted if (run := offers[sha].run))
    return SearchPlan(investigation, found.inside, wanted, needless, is_waiting=bool(under_way))


def _question(
    context: ProjectContext,
    investigation: Investigation,
    found: Gathered,
    offers: Mapping[str, Offer],
    running: set[str],
) -> Question:
    now = clock.now()
    in_turn = sorted(
        (*found.before, *found.inside, *found.after), key=lambda s: (s.fresh, s.job.started_at or now)
    )
    observations = (one.for_the_search() for one in in_turn)
    return replace(
        investigation.question(
            filter(None, observations), {sha: offer.cost for sha, offer in offers.items()}
        ),
        earlier=(*(s.job.commit for s in found.before), *(commit.sha for commit in investigation.earlier)),
        later=tuple(s.job.commit for s in found.after),
        needs_failure=True,
        running=tuple(sorted(running)),
        at_once=context.project.parallel_runs,
    )


def _with_the_need(question: Question, subject: Subject, series: Series | None) -> Question:
    """Which way the reading gets worse, and how much of it the failing job lacked."""
    if not series:
        return question
    shortfall = missing_of(series, subject.log.facts)
    return replace(question, worse=worse_when(series.metric, series.is_size), shortfall=shortfall)


def _under_way(
    context: ProjectContext, investigation: Investigation, tracker: Tracker, tried: Sequence[Run]
) -> set[str]:
    """Commits with a result to come: from our runs, another investigation's, or CI's own, which is free."""
    possible = _may_be_in_the_proof(investigation)
    commits = {commit.sha for commit in investigation.commits}
    ours = {
        run.commit
        for run in tried
        if run.is_open and run.commit in (commits if run.investigation == investigation.id else possible)
    }
    theirs = (job for sha in possible for job in tracker.jobs_at(sha) if job.is_under_way)
    return ours | {
        job.commit
        for job in theirs
        if not any(run.owns(job) for run in tried) and _is_worth_waiting_for(context, job)
    }


def _may_be_in_the_proof(investigation: Investigation) -> set[str]:
    """The commits still possible, and their parents."""
    shas, left = [commit.sha for commit in investigation.commits], set(investigation.decision.range)
    return left | {parent for parent, child in pairwise(shas) if child in left}


def _is_worth_waiting_for(context: ProjectContext, job: Job) -> bool:
    build, project = context.builds.build(job.build), context.project
    since = job.started_at or (build.created_at if build else None)
    limit = project.run_timeout_minutes if job.started_at else project.start_timeout_minutes
    return bool(since and clock.now() - since < timedelta(minutes=limit))


def _unless_it_is_the_build(
    decision: Decision, observations: Sequence[JobObservation], offers: Mapping[str, Offer]
) -> Decision:
    """Failures that are all in one build may come from that build, such as from its variables."""
    bad = [s.job for s in observations if s.outcome is Outcome.BAD]
    if len({job.build for job in bad}) != 1:
        return decision
    offer = offers.get(bad[0].commit)
    if offer and offer.run and offer.run.build != bad[0].build:
        reason = "It has failed in only one build, and can run in another."
        return replace(decision, verdict=Verdict.SUSPECT, reason=reason, wanted=(bad[0].commit,))
    if any(
        s.fresh and s.outcome is Outcome.GOOD and s.job.environment == bad[0].environment
        for s in observations
    ):
        return decision
    reason = (
        f"It has failed only in build {bad[0].build}, whose variables differ from those of every control run."
    )
    return replace(decision, verdict=Verdict.SUSPECT, reason=reason)


def _with_ends(investigation: Investigation, observations: Sequence[JobObservation]) -> Investigation:
    """`observations` are oldest commit first."""
    if not investigation.decision.range:
        return investigation
    shas = [commit.sha for commit in investigation.commits]
    start, end = (shas.index(investigation.decision.range[place]) for place in (0, -1))
    good = [s.job.id for s in observations if s.outcome is Outcome.GOOD and shas.index(s.job.commit) < start]
    bad = [s.job.id for s in observations if s.outcome is Outcome.BAD and shas.index(s.job.commit) >= end]
    return replace(investigation, last_good=good[-1], first_bad=bad[0]) if good and bad else investigation


def _why_no_run(context: ProjectContext, job: Job) -> Reason:
    key = block_step_key(context.project, job)
    return forbidden(context.project, job) or (
        Rule.NOTHING_TO_RUN(key=key) if key else Rule.NOTHING_TO_RUN__NO_KEY()
    )
