"""`memsheriff bisect`: the search, with a local command as its runner."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from memsheriff.edges.git.repository import Repository
from memsheriff.errors import BadInputError
from memsheriff.search.local import CANNOT_TEST, LocalRun
from memsheriff_bisect import Decision, Observation, Outcome, Question, Verdict, decide
from memsheriff_probes.comparison import Change, compare
from memsheriff_probes.series import Series, clearest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bisection:
    decision: Decision
    series: Series | None
    observations: tuple[Observation, ...]


def commit_range(repository: Repository, good: str, bad: str) -> tuple[str, ...]:
    if good == bad:
        raise BadInputError("--good and --bad are the same commit")
    if repository.is_ancestor(bad, good):
        raise BadInputError("--good is later than --bad; swap them")
    if not repository.is_ancestor(good, bad):
        raise BadInputError(f"--good {good[:10]} is no ancestor of --bad {bad[:10]}")
    return tuple(repository.first_parents(bad, after=good))


def bisect(
    run: Callable[[str], LocalRun], good: str, commits: Sequence[str], metric: str | None, max_runs: int
) -> Bisection:
    # The bad end goes first, which makes the good end's run the control.
    red, green = (_run_end(run, commit) for commit in (commits[-1], good))
    step = _step(green, red, metric)
    series = Series.of(step.after) if step else None
    observations = [_observe(end, red, step) for end in (red, green)]
    if observations[0].outcome is Outcome.GOOD:
        reason = (
            f"`{metric}` is the same at both ends." if metric else "Both ends pass, and no reading moved."
        )
        return Bisection(Decision(Verdict.NO_CULPRIT, reason), series, tuple(observations))
    if observations[1].outcome is Outcome.CANNOT_TEST:
        reason = "The good end fails too, in another way, so there is no baseline."
        return Bisection(Decision(Verdict.INCONCLUSIVE, reason, tuple(commits)), series, tuple(observations))
    while True:
        decision = decide(Question(good, tuple(commits), tuple(observations), frozenset([good, *commits])))
        if not decision.wanted:
            return Bisection(decision, series, tuple(observations))
        if len(observations) >= max_runs:
            spent = replace(decision, reason=f"{decision.reason} The budget of {max_runs} runs is spent.")
            return Bisection(spent, series, tuple(observations))
        log.info(
            "Run %d: %s (%d possible)", len(observations) + 1, decision.wanted[0][:10], len(decision.range)
        )
        observations.append(_observe(run(decision.wanted[0]), red, step))


def _run_end(run: Callable[[str], LocalRun], commit: str) -> LocalRun:
    log.info("Running the end %s", commit[:10])
    result = run(commit)
    if result.status == CANNOT_TEST:
        raise BadInputError(f"cannot test {commit[:10]}: {result.problem or 'the command exited with 125'}")
    return result


def _step(green: LocalRun, red: LocalRun, metric: str | None) -> Change | None:
    matched = [change for pair in compare(green.facts, red.facts).pairs for change in pair.matched]
    if metric is None:
        return clearest(matched)
    if asked := [change for change in matched if change.metric == metric]:
        return max(asked, key=lambda change: change.share)
    known = ", ".join(sorted({change.metric for change in matched})) or "none"
    raise BadInputError(f"the metric {metric} is not in the output of both ends; those that are: {known}")


def _observe(result: LocalRun, red: LocalRun, step: Change | None) -> Observation:
    reading = step and Series.of(step.after).reading_in(result.facts)
    if result.status == CANNOT_TEST:
        return Observation(result.commit, Outcome.CANNOT_TEST)
    if step and reading:
        is_bad = abs(reading.value - step.after.value) < abs(reading.value - step.before.value)
        return Observation(result.commit, Outcome.BAD if is_bad else Outcome.GOOD, reading.value)
    if result.status == 0:
        return Observation(result.commit, Outcome.CANNOT_TEST if step and red.status == 0 else Outcome.GOOD)
    signatures = [{failure.signature for failure in r.facts.failures} for r in (result, red)]
    is_same = red.status != 0 and (signatures[0] & signatures[1] or not any(signatures))
    return Observation(result.commit, Outcome.BAD if is_same else Outcome.CANNOT_TEST)
