"""Decides whether a line is an error, and how well it would explain a failure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.errors import Standing
from memsheriff_probes.logs.messages import Message, Role
from memsheriff_probes.logs.tracebacks import EXCEPTION

ANCHORS = (
    *(word + end for word in ("Error", "Exception") for end in (":", "\n", "\r", "\x1b")),
    "TimeoutExpired",
    "  assert ",
    "  Failed: ",
)
EXIT_CAUSES = {
    137: (Cause.HOST_OOM, "killed"),  # any SIGKILL; only the job's state tells a timeout from it
    125: (Cause.INFRASTRUCTURE, "container"),
    -1: (Cause.INFRASTRUCTURE, "agent-lost"),
}

_PYTEST_ERROR = re.compile(r"assert |Failed: ")
_QUOTE_OR_COMMENT = re.compile(r"[\"#]|(?<!\w)'")

Found = tuple[Message, re.Match[str]]


class ErrorLine(NamedTuple):
    standing: Standing
    known: Found | None  # the catalogue's message, if it is one


def classify(body: str, found: Sequence[Found], from_pytest: Standing | None) -> ErrorLine | None:
    raised = bool(
        from_pytest is Standing.SUMMARISED
        or EXCEPTION.match(body)
        or (from_pytest and _PYTEST_ERROR.match(body))
    )
    relayed = any(message.role is Role.WRAPPER for message, _ in found)
    for message, match in found:
        if message.cause and _happened(body, message, match[0], raised):
            return ErrorLine(_standing(message, relayed, from_pytest), (message, match))
    return (
        ErrorLine(Standing.WRAPPER if relayed else from_pytest or Standing.LOGGED, None) if raised else None
    )


def _happened(body: str, message: Message, words: str, raised: bool) -> bool:
    """Source code, comments and assertions can hold an error's words without that error happening."""
    if raised and not body.removeprefix("AssertionError: ").startswith(("assert ", "Failed: DID NOT RAISE")):
        return True
    return message.role is not Role.RAISED and not _QUOTE_OR_COMMENT.search(body.partition(words)[0])


def _standing(message: Message, relayed: bool, from_pytest: Standing | None) -> Standing:
    if message.role is Role.AFTERMATH:
        return Standing.AFTERMATH
    if message.cause and message.cause.ran_out_of_memory:
        return Standing.OUT_OF_MEMORY_RELAYED if relayed else Standing.OUT_OF_MEMORY
    return Standing.DECISIVE if from_pytest else Standing.LOGGED
