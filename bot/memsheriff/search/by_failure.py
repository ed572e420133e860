"""The search for the commit from which a job fails."""

from collections.abc import Sequence
from dataclasses import replace

from memsheriff.model.observations import JobObservation
from memsheriff.search.by_probe import ProbePlan, decide_with_probe
from memsheriff_bisect import Decision, Outcome, Question, Verdict, decide


def decide_by_failure(
    question: Question, probed: ProbePlan | None, observations: Sequence[JobObservation]
) -> Decision:
    decision = decide_with_probe(question, probed) if probed else decide(question)
    return _up_to_the_failure(decision, observations) if decision.verdict is Verdict.CONFIRMED else decision


def _up_to_the_failure(decision: Decision, observations: Sequence[JobObservation]) -> Decision:
    """A commit that took more memory when the job was already red did not break it."""
    failing = {observation.job.commit for observation in observations if observation.outcome is Outcome.BAD}
    first_failing = next(
        (n for n, culprit in enumerate(decision.culprits, 1) if culprit.sha in failing), None
    )
    if not (later := decision.culprits[first_failing:] if first_failing else ()):
        return decision
    worse = " and ".join(f"`{culprit.sha[:10]}`" for culprit in later)
    reason = f"{decision.reason} {worse} moved the reading too, when the job was already failing."
    return replace(
        decision,
        reason=reason,
        culprits=decision.culprits[:first_failing],
        range=decision.range[:first_failing],
    )
