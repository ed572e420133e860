"""`memsheriff bisect`: the search, with a local command as its runner."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from memsheriff.edges.git.repository import Repository
from memsheriff.model.errors import BadInputError
from memsheriff.model.local_runs import CANNOT_TEST, Bisection, LocalRun
from memsheriff.search.local_evidence import LocalEvidence
from memsheriff.text.inert import quoted
from memsheriff_bisect import Decision, Observation, Outcome, Question, Verdict, decide

log = logging.getLogger(__name__)

# A failure that comes half the time hides from this many runs once in 64 searches.
_TRIES_OF_THE_BAD_END = 6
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
        if not (metric and evidence.step):
            decision = _second_look(decision, runs, evidence, commits)
        if decision.wanted and len(runs) >= max_runs:
            decision = replace(
                decision, reason=f"{decision.reason} The budget of {max_runs} runs is spent.", wanted=()
            )
        if not decision.wanted:
            if _never_works(decision, runs, evidence):
                decision = replace(decision, reason=_NEVER_WORKS.format(quoted(runs[1].complaint)))
            elif metric and not evidence.step:
                why = f"The bad end fails before it prints `{metric}`, so the search followed that failure."
                decision = replace(decision, reason=f"{decision.reason} {why}")
            return Bisection(decision, evidence.series, tuple(runs), observations)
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


def _never_works(decision: Decision, runs: Sequence[LocalRun], evidence: LocalEvidence) -> bool:
    """The search takes that for changed machines, but here nothing was ever seen to be good."""
    is_blameless = decision.verdict is Verdict.NO_CULPRIT and not evidence.by_reading_alone
    return is_blameless and all(run.status for run in runs)


def _from_the_ends(
    evidence: LocalEvidence, observations: Sequence[Observation], commits: Sequence[str]
) -> Decision | None:
    """The answer while the ends give the search nothing to look for."""
    if evidence.step and not evidence.step.delta:
        return Decision(Verdict.NO_CULPRIT, f"`{evidence.step.metric}` is the same at both ends.")
    good = observations[1].commit
    at_good_end = [observation.outcome for observation in observations if observation.commit == good]
    if set(at_good_end) == {Outcome.CANNOT_TEST}:
        reason = "The good end fails, and not as the bad end does, so there is no baseline."
        return Decision(
            Verdict.INCONCLUSIVE, reason, tuple(commits), wanted=(good,) * (len(at_good_end) == 1)
        )
    if evidence.step or evidence.red.status:
        return None
    return Decision(Verdict.NO_CULPRIT, "No reading moved.")


def _second_look(
    decision: Decision, runs: Sequence[LocalRun], evidence: LocalEvidence, commits: Sequence[str]
) -> Decision:
    """One run of the bad end can mislead: it may pass by luck, or fail in a way of its own."""
    tries = sum(run.commit == commits[-1] for run in runs)
    if decision.verdict is Verdict.NO_CULPRIT and not evidence.red.status:
        if tries >= _TRIES_OF_THE_BAD_END:
            return replace(decision, reason=f"{decision.reason} The bad end passed {tries} times.")
        reason = f"{decision.reason} The bad end has not failed yet."
        return Decision(Verdict.INCONCLUSIVE, reason, tuple(commits), wanted=(commits[-1],))
    failed = [evidence.observe(run).outcome for run in runs[2:] if run.status not in (0, CANNOT_TEST)]
    if evidence.red.status and tries == 1 and failed == [Outcome.CANNOT_TEST] * _UNLIKE_FAILURES:
        return replace(decision, wanted=(commits[-1],))
    return decision
