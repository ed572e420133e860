"""Joins the findings of series that moved together, so that one cause is one investigation."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from memsheriff_bisect.drift.values import Finding, Shape

Key = TypeVar("Key")


@dataclass(frozen=True)
class SeriesFinding(Generic[Key]):
    series: Key
    finding: Finding
    is_worse: bool


@dataclass(frozen=True)
class Group(Generic[Key]):
    """Its range holds the commits that are in every member's range, so it is never empty."""

    shape: Shape
    is_worse: bool
    last_good: int
    first_changed: int
    members: tuple[SeriesFinding[Key], ...]


def group_findings(members: Iterable[SeriesFinding[Key]]) -> tuple[Group[Key], ...]:
    """The fewest groups such that one commit could be behind all of a group, oldest first.

    Overlap is not passed along: a rarely run test with a wide range cannot tie two separate shifts
    together. Gradual drift spans many commits and would overlap any shift, so it groups only with its like.
    """
    gathered: list[list[SeriesFinding[Key]]] = []
    by_kind: dict[tuple[Shape, bool], list[list[SeriesFinding[Key]]]] = defaultdict(list)
    for member in sorted(members, key=lambda m: (m.finding.first_changed, m.finding.last_good)):
        groups = by_kind[member.finding.shape, member.is_worse]
        # The oldest group that fits, so that a later shift takes no member away from it.
        own = next((group for group in groups if group[0].finding.overlaps(member.finding)), None)
        if own is None:
            groups.append(own := [])
            gathered.append(own)
        own.append(member)
    return tuple(
        Group(
            own[0].finding.shape,
            own[0].is_worse,
            max(member.finding.last_good for member in own),
            own[0].finding.first_changed,
            tuple(own),
        )
        for own in gathered
    )
