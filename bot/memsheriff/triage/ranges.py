"""The commits that an investigation searches."""

from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.model.commits import History
from memsheriff.model.investigation import Investigation
from memsheriff_bisect import Decision, Verdict

_CONTROL_COMMITS = 10  # ancestors of the baseline that an investigation keeps, for a control run


def first_control(good: int) -> int:
    return max(0, good - _CONTROL_COMMITS)


def with_range(
    context: ProjectContext, history: History, investigation: Investigation, good: int, bad: int
) -> Investigation:
    """`good` and `bad` are positions on the branch. Every commit between them is a suspect again."""
    first = first_control(good)
    commits, place = tuple(context.mirror.repository.commits(history.shas[first : bad + 1])), good - first
    decision = Decision(Verdict.INCONCLUSIVE, investigation.decision.reason, history.shas[good + 1 : bad + 1])
    return replace(
        investigation,
        earlier=commits[:place],
        good=commits[place],
        range=commits[place + 1 :],
        docs_only=(),
        decision=decision,
    )
