"""Plain bisection, which withholds blame unless every observation agrees."""

from statistics import fmean

from memsheriff_bisect.question import Culprit, Decision, Observation, Outcome, Question, Verdict

# The chance that one run misleads. Published flake rates of GPU suites stay under this.
_MISLEADS = 0.1


def decide(question: Question) -> Decision:
    commits = (*question.earlier, question.good, *question.range)
    place = {commit: index for index, commit in enumerate(commits)}
    good = [o for o in question.observations if o.outcome is Outcome.GOOD]
    bad = [o for o in question.observations if o.outcome is Outcome.BAD]
    low = max([len(question.earlier), *(place[o.commit] for o in good)])
    high = min([len(commits) - 1, *(place[o.commit] for o in bad)])
    if high <= len(question.earlier):
        return Decision(
            Verdict.NO_CULPRIT, "A commit that was good now fails too, so something outside changed."
        )
    if high <= low:
        return Decision(
            Verdict.INCONCLUSIVE, "The runs contradict each other, as a flaky test's do.", question.range
        )

    untestable = {o.commit for o in question.observations if o.outcome is Outcome.CANNOT_TEST}
    runnable = [i for i, commit in enumerate(commits) if commit in question.runnable - untestable]
    left = commits[low + 1 : high + 1]
    if len(left) > 1:
        between = sorted((i for i in runnable if low < i < high), key=lambda i: abs(2 * i - low - high))
        wanted = tuple(commits[i] for i in between[:1])
        reason = "are still possible" if wanted else "are possible, and none between the ends can be run"
        return Decision(Verdict.INCONCLUSIVE, f"{len(left)} commits {reason}.", left, wanted=wanted)

    culprit, parent = commits[high], commits[low]
    delta = _delta(_values(question, parent), _values(question, culprit))
    failures = sum(o.commit == culprit for o in bad)
    has_control = any(o.fresh for o in good)
    reproduced = failures > 1 or (delta is not None and _steps_once(good, bad, delta))
    doubts = (1 if reproduced else 0) + (1 if has_control else 0)
    blame = (Culprit(culprit, 1 - _MISLEADS**doubts if doubts else 0.5, delta),)
    if not reproduced:
        wanted = (culprit,) if high in runnable else ()
        return Decision(
            Verdict.SUSPECT, "It has failed only once, which a flake would too.", left, blame, wanted
        )
    if not has_control:
        wanted = tuple(commits[i] for i in reversed(runnable) if i <= low)[:1]
        reason = "No good run started after the first failure, so the machines may have changed."
        return Decision(Verdict.SUSPECT, reason, left, blame, wanted)
    return Decision(
        Verdict.CONFIRMED, "It is bad, its parent is good, and a control run passed.", left, blame
    )


def _values(question: Question, commit: str) -> list[float]:
    return [o.value for o in question.observations if o.commit == commit and o.value is not None]


def _delta(before: list[float], after: list[float]) -> float | None:
    return fmean(after) - fmean(before) if before and after else None


def _steps_once(good: list[Observation], bad: list[Observation], delta: float) -> bool:
    """Whether the reading holds one level on each side, seen more than once on the bad side."""
    levels = [[o.value for o in side if o.value is not None] for side in (good, bad)]
    return len(levels[1]) > 1 and all(v and max(v) - min(v) < abs(delta) / 4 for v in levels)
