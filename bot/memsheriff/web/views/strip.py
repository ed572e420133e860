"""The commit range as a strip: each observation, and the belief after it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache

from pydantic import BaseModel

from memsheriff.model.investigation import Investigation
from memsheriff.report.case import Case
from memsheriff.report.evidence import outcome_in_words
from memsheriff.text.figures import amount, count
from memsheriff_bisect import Observation, Outcome, Question, Verdict, decide
from memsheriff_probes.probes.transcript import figures

_MOST_ROUNDS = 12  # each costs one replay of the search


class Mark(BaseModel):
    commit: str
    position: int  # 0 for the good commit and any before it, then from 1 along the range
    outcome: Outcome | None = None
    result: str | None = None  # the outcome in words
    reading: str | None = None
    source: str
    url: str | None


class Round(BaseModel):
    title: str
    marks: list[Mark]
    chances: list[float]  # of being a culprit, for each commit of the range
    left: int  # commits still possible


class StripCommit(BaseModel):
    sha: str
    subject: str
    pull_request: int | None
    chance: float
    is_cleared: bool


class Strip(BaseModel):
    good: str
    commits: list[StripCommit]  # oldest first
    rounds: list[Round]
    running: list[Mark]
    metric: str | None  # of the jobs' readings
    probe_metric: str | None


@dataclass(frozen=True)
class _Seen:
    at: datetime
    for_the_search: Observation | None  # none if it tells the search nothing
    mark: Mark
    is_given: bool  # CI had it before the search began


def strip_of(case: Case) -> Strip | None:
    """Earlier rounds are replayed from the stored observations. The last is the search's own belief."""
    investigation = case.investigation
    if not (investigation.good and investigation.range):
        return None
    shas, decision = tuple(commit.sha for commit in investigation.range), investigation.decision
    places = dict.fromkeys((commit.sha for commit in investigation.commits), 0)
    places |= {sha: place for place, sha in enumerate(shas, 1)}
    seen = sorted((*_from_jobs(case, places), *_from_probes(case, places)), key=lambda one: one.at)
    given, later = ([one for one in seen if one.is_given is kind] for kind in (True, False))
    size = -(-len(later) // (_MOST_ROUNDS - 1)) or 1
    groups = [given, *(later[start : start + size] for start in range(0, len(later), size))]

    unanswered = replace(
        investigation.question((), {}),
        earlier=tuple(commit.sha for commit in investigation.earlier),
        cleared=frozenset(),  # the first rounds came before anyone's word
        needs_failure=not investigation.triage.is_shift,
    )
    rounds: list[Round] = []
    known: tuple[Observation, ...] = ()
    for group in groups:
        known += tuple(one.for_the_search for one in group if one.for_the_search)
        chances: tuple[float, ...]
        if group is groups[-1] and decision.verdict is Verdict.NO_CULPRIT:
            chances, left = (0.0,) * len(shas), 0
        elif group is groups[-1] and len(decision.chances) == len(shas):
            chances, left = decision.chances, len(decision.range)
        else:
            chances, left = _replay(replace(unanswered, observations=known))
        title = (
            "From CI" if group is given else group[0].mark.source if size == 1 else count(len(group), "run")
        )
        rounds.append(Round(title=title, marks=[one.mark for one in group], chances=list(chances), left=left))
    return Strip(
        good=investigation.good.sha,
        commits=[
            StripCommit(
                **vars(c),
                pull_request=c.pull_request,
                chance=chance,
                is_cleared=c.sha in investigation.cleared,
            )
            for c, chance in zip(investigation.range, rounds[-1].chances, strict=True)
        ],
        rounds=rounds,
        metric=investigation.series.metric if investigation.series else None,
        probe_metric=investigation.probing.metric if investigation.probing else None,
        running=[
            Mark(
                commit=run.commit,
                position=places[run.commit],
                source=f"{'Probe' if run.probe else 'Rerun'}, {run.state}",
                url=run.url,
            )
            for run in {run.target: run for run in (*case.runs, *case.probe_runs)}.values()
            if run.is_open and run.commit in places
        ],
    )


@lru_cache(maxsize=512)  # a live page asks for the same rounds every few seconds
def _replay(question: Question) -> tuple[tuple[float, ...], int]:
    size = len(question.range)
    if not question.observations:
        return (1 / size,) * size, size
    decision = decide(question)
    return decision.chances, len(decision.range) or size


def _follows_probe(investigation: Investigation) -> bool:
    return bool((probing := investigation.probing) and probing.metric and not probing.set_aside)


def _from_jobs(case: Case, places: dict[str, int]) -> Iterator[_Seen]:
    investigation, ours = case.investigation, {job.id for job in case.run_jobs}
    series, by_probe = investigation.series, _follows_probe(investigation)

    for observation in (s for s in case.observations if s.job.commit in places):
        job, value = observation.job, observation.value
        mark = Mark(
            commit=job.commit,
            position=places[job.commit],
            outcome=observation.outcome,
            result=observation.outcome and outcome_in_words(investigation, observation.outcome),
            reading=amount(value, series.is_size) if series and value is not None else None,
            source=f"{'Rerun' if job.id in ours else 'CI'}, build {job.build}",
            url=job.url,
        )
        at = job.finished_at or job.started_at or investigation.opened_at
        own = replace(observation, value=None) if by_probe else observation  # a probe has another scale
        for_the_search = own.for_the_search() if own.outcome or own.value is not None else None
        yield _Seen(at, for_the_search, mark, job.id not in ours and at <= investigation.opened_at)


def _from_probes(case: Case, places: dict[str, int]) -> Iterator[_Seen]:
    for run in (run for run in case.probe_runs if not run.is_open):
        found, probing = figures(run.result.measurement) if run.result else (), case.investigation.probing
        figure = next((figure for figure in found if probing and figure.metric == probing.metric), None)
        mark = Mark(
            commit=run.commit,
            position=places[run.commit],
            outcome=None if found else Outcome.CANNOT_TEST,
            result=None if found else "cannot test",
            reading=figure and amount(figure.value, figure.is_size),
            source="Probe",
            url=run.url,
        )
        counts = figure and _follows_probe(case.investigation)
        for_the_search = Observation(run.commit, None, figure.value) if figure and counts else None
        yield _Seen(run.requested_at, for_the_search, mark, is_given=False)
