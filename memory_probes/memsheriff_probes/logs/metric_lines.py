"""Reads the metrics that a program reports itself."""

import re

from memsheriff_probes.facts import SIZE_METRICS
from memsheriff_probes.logs.messages import NUMBER, Figure, value_of

ANCHORS = ("memsheriff: ",)

_SOURCE = re.compile(r" source=(gpu|simulated|config)\b")
_METRIC = re.compile(
    rf"memsheriff: ([A-Za-z_][\w.]{{0,79}})=({NUMBER}(?:[eE][+-]?\d\d?)?)"
    r"(?: ?([KMGTk]i?B|bytes|B)\b|(?![\w.,]?\w))"
)


def source(text: str) -> str | None:
    found = _SOURCE.search(text)
    return found[1] if found else None


def metrics(text: str) -> list[Figure]:
    """Any program can report a metric by printing `memsheriff: NAME=VALUE[ UNIT]`."""
    return [
        (name, value_of(number, unit), bool(unit) or name in SIZE_METRICS)
        for name, number, unit in _METRIC.findall(text)
    ]
