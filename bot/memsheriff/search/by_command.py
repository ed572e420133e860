"""`memsheriff bisect`: the search, with a local command as its runner."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from memsheriff.edges.git.repository import Repository
from memsheriff.model.errors import BadInputError
from memsheriff.model.local_runs import CANNOT_TEST, Bisection, LocalRun
from memsheriff.search.local_evidence import LocalEvidence
from memsheriff.text.inert import quoted
from memsheriff_bisect import Decision, Outcome, Question, Verdict, check_ends, decide
from memsheriff_bisect.ends import TRIES_OF_THE_BAD_END
from memsheriff_probes.harm import worse_when
from memsheriff_probes.shortfall import missing_of

log = logging.getLogger(__name__)

_COMPUTED = ("simulated", "config")  # sources of readings that have no noise
_RUNS_TO_CALL_ENDS_ALIKE = 6  # two kinds of machine may cancel a shift exactly, but seldom three times
_UNLIKE_FAILURES = 3  # with none like the bad end's, after which its signature is in doubt
_NEVER_WORKS = (
    "The command failed every time, also on the good end: {}. It runs at the root of a clean checkout, "
    "so a file that is not committed needs its absolute path."
)

Ranking = Callable[[LocalRun, LocalRun], Mapping[str, float]]  # from the green and the red run


def commit_range(repository: Repository, good: str, bad: str) -> tuple[str, ...]:
    if good == bad:
        raise BadInputError("--good and --bad are the same commit")
    if repository.is_ancestor(bad, good):
        raise BadInputError("--good is later than --bad; swap them")
    if not repository.is_ancestor(good, bad):
        raise BadInputError(f"--good {good[:10]} is no ancestor of --bad {bad[:10]}")
    return tuple(repository.first_parents(bad, after=good))


def good_end(repository: Repository, good: str, commits: Sequence[str]) -> str:
    """A good commit on a merged branch is no parent of the range, and says nothing of that parent."""
    parent = next(iter(repository.parents(commits[0])), None)
    if not parent:
        raise BadInputError(
            f"--good {good[:10]} was merged in from another history; name one of the bad end's first parents"
        )
    if parent != good:
        log.info("%s is on a merged branch, so the good end is %s, where that began", good[:10], parent[:10])
    return parent


def bisect(
    run: Callable[[str], LocalRun],
    good: str,
    commits: Sequence[str],
    metric: str | None,
    max_runs: int,
    rank: Ranking,
) -> Bisection:
    # The bad end goes first, which makes the good end's run the control.
    runs = [_run_end(run, commit) for commit in (commits[-1], good)]
    prior = None
    while True:
        evidence = LocalEvidence.of(runs, (good, *commits), metric)
        question = _question(evidence, runs, good, commits)
        if not (decision := _from_the_ends(question, evidence)):
            prior = prior or rank(evidence.green, evidence.red)
            decision = decide(replace(question, prior=prior))
        if not (metric and evidence.series):
            decision = _second_look(decision, runs, evidence, commits)
        if decision.wanted and len(runs) >= max_runs:
            decision = replace(
                decision, reason=f"{decision.reason} The budget of {max_runs} runs is spent.", wanted=()
            )
        if not decision.wanted:
            decision = _explained(decision, runs, evidence, metric, commits)
            return Bisection(decision, evidence.symptom, evidence.series, tuple(runs), question.observations)
        log.info("Run %d: %s (%d possible)", len(runs) + 1, decision.wanted[0][:10], len(decision.range))
        runs.append(run(decision.wanted[0]))


def _run_end(run: Callable[[str], LocalRun], commit: str) -> LocalRun:
    log.info("Running the end %s", commit[:10])
    result = run(commit)
    if result.status == CANNOT_TEST:
        raise BadInputError(f"cannot test {commit[:10]}: {result.problem or 'the command exited with 125'}")
    if result.status:
        log.info("It fails: %s", result.complaint)
    return result


def _question(
    evidence: LocalEvidence, runs: Sequence[LocalRun], good: str, commits: Sequence[str]
) -> Question:
    runnable, observations = dict.fromkeys((good, *commits), 1.0), tuple(map(evidence.observe, runs))
    question = Question(good, tuple(commits), observations, runnable, needs_failure=bool(evidence.symptom))
    if not (series := evidence.series):
        return question
    reading = series.reading_in(evidence.red.facts)
    return replace(
        question,
        worse=worse_when(series.metric, series.is_size),
        shortfall=missing_of(series, evidence.red.facts),
        is_exact=reading is not None and reading.source in _COMPUTED,
    )


def _from_the_ends(question: Question, evidence: LocalEvidence) -> Decision | None:
    """The answer while the ends give the search nothing to look for."""
    if evidence.series and not evidence.symptom:
        values = [o.value for o in question.observations if o.value is not None]
        if len(set(values)) > 1:
            return None
        reason = f"`{evidence.series.metric}` is the same at both ends."
        if question.is_exact or len(question.observations) >= _RUNS_TO_CALL_ENDS_ALIKE:
            return Decision(Verdict.NO_CULPRIT, reason)
        end = question.good if len(question.observations) % 2 else question.range[-1]
        return Decision(Verdict.INCONCLUSIVE, reason, question.range, wanted=(end,))
    if not evidence.symptom and evidence.has_readings:
        return Decision(Verdict.NO_CULPRIT, "No reading moved.")
    at_good_end = [o.outcome for o in question.observations if o.commit == question.good]
    if set(at_good_end) == {Outcome.CANNOT_TEST}:
        reason = "The good end fails, and not as the bad end does, so there is no baseline."
        again = (question.good,) * (len(at_good_end) == 1)
        return Decision(Verdict.INCONCLUSIVE, reason, question.range, wanted=again)
    return check_ends(question)


def _second_look(
    decision: Decision, runs: Sequence[LocalRun], evidence: LocalEvidence, commits: Sequence[str]
) -> Decision:
    """One run of the bad end can mislead: it may pass by luck, or fail in a way of its own."""
    tries = sum(run.commit == commits[-1] for run in runs)
    if decision.verdict is Verdict.NO_CULPRIT and not evidence.red.status:
        if tries >= TRIES_OF_THE_BAD_END:
            return replace(decision, reason=f"{decision.reason} The bad end passed {tries} times.")
        reason = f"{decision.reason} The bad end has not failed yet."
        return Decision(Verdict.INCONCLUSIVE, reason, tuple(commits), wanted=(commits[-1],))
    failed = [evidence.observe(run).outcome for run in runs[2:] if run.has_failed]
    if evidence.symptom and tries == 1 and failed == [Outcome.CANNOT_TEST] * _UNLIKE_FAILURES:
        return replace(decision, wanted=(commits[-1],))
    return decision


def _explained(
    decision: Decision,
    runs: Sequence[LocalRun],
    evidence: LocalEvidence,
    metric: str | None,
    commits: Sequence[str],
) -> Decision:
    """Adds what a person needs to mend the command. One that never worked clears nobody."""
    if decision.wrong_end:
        decision = replace(decision, range=())  # whatever is to blame, it lies elsewhere
    is_blameless = decision.verdict is Verdict.NO_CULPRIT or decision.wrong_end
    if is_blameless and not (metric and evidence.series) and all(run.status for run in runs):
        why = _NEVER_WORKS.format(quoted(evidence.green.complaint))
        decision = replace(decision, verdict=Verdict.INCONCLUSIVE)
    elif decision.verdict is Verdict.NO_CULPRIT and (lone := evidence.unpaired(metric)):
        why = f"But the ends do not print {quoted(lone[0])} equally often, so it was not compared."
        decision = replace(decision, verdict=Verdict.INCONCLUSIVE, range=tuple(commits))
    elif decision.wrong_end == commits[-1]:
        why = "The command prints no reading either, so nothing was measured."
    elif metric and not evidence.series:
        why = f"The bad end fails before it prints `{metric}`, so the search followed that failure."
    else:
        return decision
    return replace(decision, reason=f"{decision.reason} {why}")


def unless_installed(bisection: Bisection, copies: Sequence[str], commits: Sequence[str]) -> Bisection:
    """Runs that never differed clear nobody if they may all have imported one installed copy."""
    if bisection.decision.verdict is not Verdict.NO_CULPRIT or not copies:
        return bisection
    why = (
        f"But a copy of {quoted(copies[0])} is installed, and every run may have imported that. "
        "Uninstall it, or install the project with `pip install -e`."
    )
    decision = Decision(Verdict.INCONCLUSIVE, f"{bisection.decision.reason} {why}", tuple(commits))
    return replace(bisection, decision=decision)
