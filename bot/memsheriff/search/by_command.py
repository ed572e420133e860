"""`memsheriff bisect`: the search, with a local command as its runner."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from memsheriff.edges.git.repository import Repository
from memsheriff.errors import BadInputError
from memsheriff.search.local import CANNOT_TEST, LocalRun
from memsheriff.search.local_evidence import LocalEvidence
from memsheriff_bisect import Decision, Observation, Outcome, Question, Verdict, decide
from memsheriff_probes.series import Series

log = logging.getLogger(__name__)

# A failure that comes half the time hides from this many runs once in 64 searches.
_TRIES_OF_THE_BAD_END = 6

Ranking = Callable[[LocalRun, LocalRun], Mapping[str, float]]  # from the green and the red run


@dataclass(frozen=True)
class Bisection:
    decision: Decision
    series: Series | None
    runs: tuple[LocalRun, ...]
    observations: tuple[Observation, ...]  # one for each run


def commit_range(repository: Repository, good: str, bad: str) -> tuple[str, ...]:
    if good == bad:
        raise BadInputError("--good and --bad are the same commit")
    if repository.is_ancestor(bad, good):
        raise BadInputError("--good is later than --bad; swap them")
    if not repository.is_ancestor(good, bad):
        raise BadInputError(f"--good {good[:10]} is no ancestor of --bad {bad[:10]}")
    return tuple(repository.first_parents(bad, after=good))


def bisect(
    run: Callable[[str], LocalRun],
    good: str,
    commits: Sequence[str],
    metric: str | None,
    max_runs: int,
    rank: Ranking,
) -> Bisection:
    order = {commit: position for position, commit in enumerate((good, *commits))}
    # The bad end goes first, which makes the good end's run the control.
    runs = [_run_end(run, commit) for commit in (commits[-1], good)]
    prior = None
    while True:
        evidence = LocalEvidence.of(runs, order, metric)
        observations = tuple(map(evidence.observe, runs))
        if not (decision := _from_the_ends(evidence, observations, commits)):
            prior = prior or rank(runs[1], evidence.red)
            question = Question(
                good,
                tuple(commits),
                observations,
                dict.fromkeys(order, 1.0),
                prior=prior,
                needs_failure=not evidence.by_reading_alone,
            )
            decision = decide(question)
        if decision.wanted and len(runs) >= max_runs:
            decision = replace(
                decision, reason=f"{decision.reason} The budget of {max_runs} runs is spent.", wanted=()
            )
        if not decision.wanted:
            return Bisection(decision, evidence.series, tuple(runs), observations)
        log.info("Run %d: %s (%d possible)", len(runs) + 1, decision.wanted[0][:10], len(decision.range))
        runs.append(run(decision.wanted[0]))


def _run_end(run: Callable[[str], LocalRun], commit: str) -> LocalRun:
    log.info("Running the end %s", commit[:10])
    result = run(commit)
    if result.status == CANNOT_TEST:
        raise BadInputError(f"cannot test {commit[:10]}: {result.problem or 'the command exited with 125'}")
    return result


def _from_the_ends(
    evidence: LocalEvidence, observations: Sequence[Observation], commits: Sequence[str]
) -> Decision | None:
    """The answer while the ends give the search nothing to look for."""
    if evidence.step and not evidence.step.delta:
        return Decision(Verdict.NO_CULPRIT, f"`{evidence.step.metric}` is the same at both ends.")
    if observations[1].outcome is Outcome.CANNOT_TEST:
        reason = "The good end fails, and not as the bad end does, so there is no baseline."
        return Decision(Verdict.INCONCLUSIVE, reason, tuple(commits))
    if evidence.step or evidence.red.status:
        return None
    if (tries := len(observations) - 1) >= _TRIES_OF_THE_BAD_END:
        return Decision(Verdict.NO_CULPRIT, f"The bad end passed {tries} times, and no reading moved.")
    reason = "The bad end has not failed yet, and no reading moved."
    return Decision(Verdict.INCONCLUSIVE, reason, tuple(commits), wanted=(commits[-1],))
