"""Finds the steps and the slow creep in a series of readings. It keeps no state."""

from memsheriff_bisect.drift.changes import find_changes
from memsheriff_bisect.drift.check import Check, Movement, check_reading
from memsheriff_bisect.drift.groups import Group, Member, group_findings
from memsheriff_bisect.drift.values import Finding, Point, Sensitivity, Shape

__all__ = [
    "Check",
    "Finding",
    "Group",
    "Member",
    "Movement",
    "Point",
    "Sensitivity",
    "Shape",
    "check_reading",
    "find_changes",
    "group_findings",
]
