"""Recognises what a job says about itself: its exit status and its own metrics."""

import re

from memsheriff_probes.facts import SIZE_METRICS
from memsheriff_probes.logs.messages import NUMBER, Figure, value_of

CANCELLED = "Received cancellation signal"
# On Kubernetes the agent says these where it would print an exit status.
_CONTAINER_STATUSES = {
    "but then stopped communicating without exiting": -7,
    "containers never connected to the agent": -10,
}
ANCHORS = (
    *_CONTAINER_STATUSES,
    "Killed",
    CANCELLED,
    "exited with status",
    "Exited with status",
    "memsheriff: ",
)

_EXIT = re.compile(r"(?:(?:^|\bError: )The command exited|^Exited) with status (-?\d{1,4})")
_SOURCE = re.compile(r" source=(gpu|simulated|config)\b")
_METRIC = re.compile(
    rf"memsheriff: ([A-Za-z_][\w.]{{0,79}})=({NUMBER}(?:[eE][+-]?\d\d?)?)"
    r"(?: ?([KMGTk]i?B|bytes|B)\b|(?![\w.,]?\w))"
)


def exit_status(body: str) -> int | None:
    found = _EXIT.search(body) if "xited with status" in body else None
    if found:
        return int(found[1])
    is_the_agents = body.startswith("One or more containers ")
    return next(
        (status for words, status in _CONTAINER_STATUSES.items() if is_the_agents and words in body), None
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
