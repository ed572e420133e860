"""Which investigation a comment is about."""

from collections.abc import Sequence
from dataclasses import dataclass

from memsheriff.investigation import Investigation
from memsheriff.watch import Watch

_RECENT_INVESTIGATIONS = 200


@dataclass(frozen=True)
class Target:
    watch: Watch
    investigation: int
    commit: str | None = None  # the one that the commented pull request landed, or undoes


def by_number(watches: Sequence[Watch], number: int) -> Target | None:
    found = watches[0].investigations.get(number)
    return next(
        (Target(watch, number) for watch in watches if found and found.project == watch.pipeline), None
    )


def of_pull_request(watches: Sequence[Watch], number: int) -> Target | None:
    """Our draft, a culprit's pull request, or that of any commit in a recent investigation's range."""
    for watch in watches:
        if follow_up := watch.follow_ups.on_pull_request(number):
            return Target(watch, follow_up.investigations[0], follow_up.culprit)
    holding = (
        (_distance(investigation, commit.sha), Target(watch, investigation.id, commit.sha))
        for watch in watches
        for investigation in watch.investigations.newest(_RECENT_INVESTIGATIONS, project=watch.pipeline)
        for commit in investigation.range
        if commit.pull_request == number
    )
    return next((target for _, target in sorted(holding, key=lambda pair: pair[0])), None)


def _distance(investigation: Investigation, sha: str) -> tuple[bool, int]:
    """Creep spans hundreds of commits, and must not hide what blames one of them, or a failure."""
    is_blamed = any(culprit.sha == sha for culprit in investigation.decision.culprits)
    return not is_blamed, len(investigation.range) if investigation.triage.is_move else 0
