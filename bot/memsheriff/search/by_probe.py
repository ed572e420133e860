"""The search's first stage: bisect with a probe, which is cheap, if it shows the same shift as the job."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from memsheriff.context import ProjectContext
from memsheriff.model.investigation import Investigation, Probing
from memsheriff.model.observations import JobObservation
from memsheriff.model.reasons import Reason, Why
from memsheriff.model.runs import ProbeCall, Run
from memsheriff.runners.probe_calls import last_fresh_start, results_of, run_of, step_of
from memsheriff.text.inert import quoted
from memsheriff_bisect import Culprit, Decision, Observation, Outcome, Question, Verdict, decide
from memsheriff_probes.comparison import CLEAR_SHARE
from memsheriff_probes.harm import worse_when
from memsheriff_probes.probes.result import Figure, ProbeResult, Source
from memsheriff_probes.probes.transcript import figures

_MOST_PROBES = 40  # three culprits among 1,000 commits take about 30
_SITES_BLAMED = 50


@dataclass(frozen=True)
class ProbePlan:
    probing: Probing
    decision: Decision | None = None
    observations: tuple[Observation, ...] = ()
    runs: tuple[Run, ...] = ()  # to be started
    is_waiting: bool = False
    is_exact: bool = False  # its readings are computed, and have no noise


def plan_probes(
    context: ProjectContext,
    investigation: Investigation,
    call: ProbeCall,
    observations: Sequence[JobObservation],
) -> ProbePlan:
    assert investigation.good, "only a range is searched"
    good, shas = investigation.good.sha, tuple(commit.sha for commit in investigation.range)
    commits = {good, *shas}
    tried = [r for r in context.runs.of_steps([step_of(call)]) if r.commit in commits]
    # Probing again would put a proven culprit back in doubt for as long as it takes.
    is_proven = investigation.decision.verdict is Verdict.CONFIRMED
    since = investigation.opened_at if is_proven else last_fresh_start(context, investigation)
    results, running = results_of(tried, since), tuple(run.commit for run in tried if run.is_open)
    probing = Probing(step_of(call), call)

    def runs(wanted: Sequence[str]) -> tuple[Run, ...]:
        return tuple(run_of(context.project, investigation.id, call, sha, tried) for sha in wanted)

    if missing := [end for end in (shas[-1], good) if end not in results]:
        return ProbePlan(
            probing, runs=runs([end for end in missing if end not in running]), is_waiting=bool(running)
        )
    green, red = results[good], results[shas[-1]]
    if not (green and red):
        return ProbePlan(replace(probing, set_aside=_why_it_cannot_test(tried, {good, shas[-1]})))
    if not (figure := _reproduced(investigation, observations, green, red)):
        return ProbePlan(replace(probing, set_aside=Why.PROBE_SEES_NOTHING()))

    readings = tuple(_observations(tried, results, figure.metric))
    is_spent = len(tried) >= _MOST_PROBES
    question = investigation.question(
        readings, {} if is_spent else dict.fromkeys(commits - set(running), 1.0)
    )
    is_exact = red.source is not Source.GPU
    question = replace(question, running=running, at_once=context.project.parallel_runs, is_exact=is_exact)
    decision, probing = decide(question), replace(probing, metric=figure.metric, is_size=figure.is_size)
    if decision.verdict is Verdict.CONFIRMED:
        return ProbePlan(
            _found(context, investigation, probing, decision, results), decision, readings, is_exact=is_exact
        )
    if decision.wanted or running:
        return ProbePlan(probing, decision, runs=runs(decision.wanted), is_waiting=bool(running))
    return ProbePlan(replace(probing, set_aside=Why.PROBE_IS_UNSURE(explanation=decision.reason)), decision)


def narrowing(probed: ProbePlan, investigation: Investigation) -> Decision:
    """While it is under way. A probe alone blames nobody, however sure it is."""
    whole = tuple(commit.sha for commit in investigation.range)
    left, chances = (probed.decision.range, probed.decision.chances) if probed.decision else (whole, ())
    reason = f"A probe has left {len(left)} of {len(whole)} commits."
    return Decision(Verdict.INCONCLUSIVE, reason, left, chances=chances)


def unless_contradicted(
    probed: ProbePlan, investigation: Investigation, observations: Sequence[JobObservation]
) -> ProbePlan:
    """The job's own results outrank the probe's."""
    if not (culprits := probed.probing.culprits):
        return probed
    place = {commit.sha: index for index, commit in enumerate(investigation.commits)}
    for observation in observations:
        position = place[observation.job.commit]
        is_early = observation.outcome is Outcome.BAD and position < place[culprits[0].sha]
        if is_early or (observation.outcome is Outcome.GOOD and position >= place[culprits[-1].sha]):
            code = Why.PROBE_TOO_LATE if is_early else Why.PROBE_TOO_EARLY
            why = code(commit=culprits[-1].sha[:10], build=observation.job.build)
            return ProbePlan(replace(probed.probing, culprits=(), set_aside=why))
    return probed


def hint_of(question: Question, probed: ProbePlan | None) -> dict[str, float] | None:
    hint = probed and probed.decision and dict(zip(question.range, probed.decision.chances, strict=True))
    return hint if hint and any(hint.values()) else None


def decide_with_probe(question: Question, probed: ProbePlan) -> Decision:
    """The probe's readings place the shift, and the job is run only to show that it fails there."""
    if not probed.probing.culprits:
        return decide(replace(question, prior=hint_of(question, probed) or question.prior))
    results = (replace(o, value=None) for o in question.observations if o.outcome)
    readings = (o for o in probed.observations if o.value is not None)
    question_of_both = replace(question, observations=(*readings, *results), is_exact=probed.is_exact)
    # The job's shortfall and direction are those of its own metric.
    decision = decide(replace(question_of_both, shortfall=None, worse=0))
    # `delta` is in the job's own metric, wherever that is known.
    commits, values = (question.good, *question.range), {o.commit: o.value for o in question.observations}

    def in_the_job(culprit: Culprit) -> Culprit:
        before, after = (values.get(commits[commits.index(culprit.sha) - back]) for back in (1, 0))
        return replace(culprit, delta=None if before is None or after is None else after - before)

    has_readings = any(value is not None for value in values.values())
    return replace(decision, culprits=tuple(map(in_the_job, decision.culprits))) if has_readings else decision


def _why_it_cannot_test(tried: Sequence[Run], ends: set[str]) -> Reason:
    reasons = (
        run.result.measurement.reason if run.result else f"its run gave no result ({run.state})"
        for run in reversed(tried)
        if run.commit in ends and not results_of([run]).get(run.commit)
    )
    return Why.PROBE_CANNOT_TEST(error=quoted(str(next(reasons))))


def _reproduced(
    investigation: Investigation, observations: Sequence[JobObservation], green: ProbeResult, red: ProbeResult
) -> Figure | None:
    """The job's own metric if the probe has it, or else the one that moved most with the same harm."""
    before = {figure.metric: figure.value for figure in figures(green.measurement)}
    shares = {
        figure: (figure.value - old) / (max(abs(old), abs(figure.value)) or 1)
        for figure in figures(red.measurement)
        if (old := before.get(figure.metric)) is not None
    }
    series, values = investigation.series, [s.value for s in observations if s.value is not None]
    harm = 1.0
    if series and values:
        direction = 1 if values[-1] > values[0] else -1
        if own := next((figure for figure in shares if figure.metric == series.metric), None):
            return own if shares[own] * direction > CLEAR_SHARE else None
        harm = direction * worse_when(series.metric, series.is_size) or 1
    alike = {f: share * worse_when(f.metric, f.is_size) * harm for f, share in shares.items()}
    return max(
        (figure for figure in alike if alike[figure] > CLEAR_SHARE), key=alike.__getitem__, default=None
    )


def _observations(
    tried: Sequence[Run], results: Mapping[str, ProbeResult | None], metric: str
) -> Iterator[Observation]:
    for run in (run for run in tried if not run.is_open and run.commit in results):
        found = figures(run.result.measurement) if run.result else ()
        value = next((figure.value for figure in found if figure.metric == metric), None)
        yield Observation(run.commit, Outcome.CANNOT_TEST if value is None else None, value)


def _found(
    context: ProjectContext,
    investigation: Investigation,
    probing: Probing,
    decision: Decision,
    results: Mapping[str, ProbeResult | None],
) -> Probing:
    shas = [commit.sha for commit in investigation.commits]
    before, after = shas[shas.index(decision.range[0]) - 1], decision.range[-1]
    known, result = investigation.probing, results[after]
    probing = replace(probing, culprits=decision.culprits, before=before, after=after)
    if known and (known.step, known.after) == (probing.step, after):
        return replace(probing, last_touched=known.last_touched)
    places = [site.place for site in result.measurement.sites if site.place.in_project] if result else []
    touched = {
        f"{place.file}:{place.line}": commit
        for place in places[:_SITES_BLAMED]
        if (commit := context.mirror.repository.last_touched(after, place.file, place.line))
    }
    return replace(probing, last_touched=touched)
