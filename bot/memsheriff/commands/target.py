"""Which investigation a comment is about."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    for watch in watches:
        for investigation in watch.investigations.newest(_RECENT_INVESTIGATIONS, project=watch.pipeline):
            if commit := next((c for c in investigation.range if c.pull_request == number), None):
                return Target(watch, investigation.id, commit.sha)
    return None
