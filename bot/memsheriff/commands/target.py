"""Which investigation a comment is about."""

from collections.abc import Sequence
from dataclasses import dataclass

from memsheriff.context import ProjectContext
from memsheriff.model.investigation import Investigation

_RECENT_INVESTIGATIONS = 200


@dataclass(frozen=True)
class Target:
    context: ProjectContext
    investigation: int
    commit: str | None = None  # the one that the commented pull request landed, or undoes


def by_number(contexts: Sequence[ProjectContext], number: int) -> Target | None:
    found = contexts[0].investigations.get(number)
    return next(
        (Target(context, number) for context in contexts if found and found.project == context.pipeline), None
    )


def of_pull_request(contexts: Sequence[ProjectContext], number: int) -> Target | None:
    """Our draft, a culprit's pull request, or that of any commit in a recent investigation's range."""
    for context in contexts:
        if blame := context.blames.on_pull_request(number):
            return Target(context, blame.investigations[0], blame.culprit)
    holding = (
        (_distance(investigation, commit.sha), Target(context, investigation.id, commit.sha))
        for context in contexts
        for investigation in context.investigations.newest(_RECENT_INVESTIGATIONS, project=context.pipeline)
        for commit in investigation.range
        if commit.pull_request == number
    )
    return next((target for _, target in sorted(holding, key=lambda pair: pair[0])), None)


def _distance(investigation: Investigation, sha: str) -> tuple[bool, int]:
    """A gradual drift spans hundreds of commits, and must not hide what blames one of them, or a failure."""
    is_blamed = any(culprit.sha == sha for culprit in investigation.decision.culprits)
    return not is_blamed, len(investigation.range) if investigation.triage.is_shift else 0
