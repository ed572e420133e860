"""Tests the ends of a range that a person has typed. They are claims, where CI's are results."""

from memsheriff_bisect.question import Decision, Outcome, Question, Verdict

TRIES_OF_THE_BAD_END = 6  # a failure that comes half the time hides from these once in 64 searches
_TRIES_OF_THE_GOOD_END = 4


def check_ends(question: Question) -> Decision | None:
    """None once each end has been seen to be what it is said to be. Then the search may begin."""
    # The bad end goes first, which makes the good end's run a control.
    claims = (
        (question.range[-1], Outcome.BAD, TRIES_OF_THE_BAD_END),
        (question.good, Outcome.GOOD, _TRIES_OF_THE_GOOD_END),
    )
    for commit, claimed, tries in claims:
        seen = [o.outcome for o in question.observations if o.commit == commit and o.outcome]
        if claimed in seen:
            continue
        end = f"The {claimed} end, `{commit[:10]}`,"
        is_running = commit in question.running
        if is_running or (commit in question.runnable and len(seen) < tries):
            reason = f"{end} has not been seen {claimed} yet."
            return Decision(
                Verdict.INCONCLUSIVE, reason, question.range, wanted=() if is_running else (commit,)
            )
        if contrary := sum(outcome is not Outcome.CANNOT_TEST for outcome in seen):
            runs = "its one run" if contrary == 1 else f"{contrary} runs of {contrary}"
            other = Outcome.GOOD if claimed is Outcome.BAD else Outcome.BAD
            reason = f"{end} is not {claimed}: it was {other} in {runs}."
            return Decision(Verdict.INCONCLUSIVE, reason, question.range, wrong_end=commit)
    return None  # an end that cannot be tested is left to the search, whose proof never relies on a claim
