"""Finds the shifts and the gradual drift in a series of readings. It keeps no state."""

from memsheriff_bisect.drift.changes import find_changes
from memsheriff_bisect.drift.check import Check, Movement, check_reading
from memsheriff_bisect.drift.groups import Group, SeriesFinding, group_findings
from memsheriff_bisect.drift.values import Finding, Point, Sensitivity, Shape

__all__ = [
    "Check",
    "Finding",
    "Group",
    "Movement",
    "Point",
    "Sensitivity",
    "SeriesFinding",
    "Shape",
    "check_reading",
    "find_changes",
    "group_findings",
]
