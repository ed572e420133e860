"""Decides whether a line is an error, and how well it would explain a failure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.errors import Priority
from memsheriff_probes.logs.messages import Message, Role
from memsheriff_probes.logs.tracebacks import EXCEPTION

ANCHORS = (
    *(word + end for word in ("Error", "Exception") for end in (":", "\n", "\r", "\x1b")),
    "TimeoutExpired",
    "Fatal Python error",
    "E   ",
)
EXIT_CAUSES = {
    137: (Cause.HOST_OOM, "killed"),  # any SIGKILL; only the job's state tells a timeout from it
    -7: (Cause.HOST_OOM, "killed"),  # on Kubernetes, a container that stopped answering
    -10: (Cause.INFRASTRUCTURE, "container"),  # and one that never connected
    125: (Cause.INFRASTRUCTURE, "container"),
    -1: (Cause.INFRASTRUCTURE, "agent-lost"),
}

_PRIORITIES = {
    Role.PRESUMED: Priority.LOGGED,
    Role.CONSEQUENCE: Priority.CONSEQUENCE,
    Role.RETRIED: Priority.SURVIVED,
    Role.CRASH: Priority.CRASH,
}
_PYTEST_ERROR = re.compile(r"assert |Failed: ")
_ASSERTION = re.compile(r"(?:AssertionError: )?(?:assert |Failed: DID NOT RAISE)")
_INTERRUPTION = re.compile(r"KeyboardInterrupt|SystemExit|GeneratorExit|asyncio\.[\w.]{0,20}CancelledError")
_SOURCE = re.compile(
    r"""\s\s | [>$+]+\s | \#\s | [bfr]{0,2}['"] | [\w.\[\]]{1,80}\s+=\s | [A-Z_]{1,80}= | [\w.]{1,80}\(
      | (?:raise|assert|return|with|if|elif|echo|printf|grep|export)\s""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"\"[^\"]*\"|(?<!\w)[bfr]{0,2}'[^']*'")
_OPEN_QUOTE_OR_COMMENT = re.compile(r"\"|(?<!\w)[bfr]{0,2}'|(?<!\S)#(?!\d)")
_WARNING = re.compile(r"Warning: |\blevel\"?[=:] ?\"?(?i:warn|info|debug)")
_RETRY = re.compile(
    r"(?<!after )(?<!before )(?<!not )(?<!without )\b(?:retrying|will retry|trying again)\b", re.IGNORECASE
)

Found = tuple[Message, re.Match[str]]


class ErrorLine(NamedTuple):
    priority: Priority
    known: Found | None  # the catalogue's message, if it is one
    raised: bool


def exit_cause(status: int | None) -> tuple[Cause, str]:
    """What an exit status alone says, and the name that it has in a signature."""
    return EXIT_CAUSES.get(status or 0, (Cause.TEST_FAILURE, f"exit status {status}"))


def looks_raised(body: str, from_pytest: Priority | None) -> bool:
    return bool(
        from_pytest is Priority.SUMMARISED
        or EXCEPTION.match(body)
        or body.startswith("Fatal Python error: ")
        or (from_pytest and _PYTEST_ERROR.match(body))
    )


def is_retried(body: str) -> bool:
    return ("etry" in body or "again" in body) and _RETRY.search(body) is not None


def classify(
    body: str, found: Sequence[Found], from_pytest: Priority | None, raised: bool
) -> ErrorLine | None:
    relayed = any(message.role is Role.WRAPPER for message, _ in found)
    for message, match in found:
        if raised and message.role is Role.CRASH:
            continue  # an exception says more in its own words
        if message.cause and _happened(body, message, match[0], raised, from_pytest):
            return ErrorLine(_priority(message, relayed, from_pytest, raised), (message, match), raised)
    if not raised:
        return None
    is_wrapper = relayed or _INTERRUPTION.match(body)
    return ErrorLine(Priority.WRAPPER if is_wrapper else from_pytest or Priority.LOGGED, None, raised)


def _happened(body: str, message: Message, words: str, raised: bool, from_pytest: Priority | None) -> bool:
    """Source code, assertions and warnings can hold an error's words without that error happening."""
    if raised and not _ASSERTION.match(body):
        return True
    return message.role is not Role.RAISED and not is_quoted(body, words, bool(from_pytest))


def is_quoted(body: str, words: str, is_source: bool = False) -> bool:
    """Whether the words stand in a warning, or in a string or a comment of source code."""
    lead = body.partition(words)[0]
    is_source = is_source or _SOURCE.match(body) is not None
    return bool(_WARNING.search(lead) or (is_source and _OPEN_QUOTE_OR_COMMENT.search(_QUOTED.sub("", lead))))


def _priority(message: Message, relayed: bool, from_pytest: Priority | None, raised: bool) -> Priority:
    if message.role in _PRIORITIES:
        return _PRIORITIES[message.role]
    if message.role is Role.REFUSED_ALLOCATION or (message.cause and message.cause.ran_out_of_memory):
        return Priority.OUT_OF_MEMORY_RELAYED if relayed else Priority.OUT_OF_MEMORY
    if from_pytest:
        return Priority.DECISIVE
    return Priority.NOTED if message.cause is Cause.INFRASTRUCTURE and not raised else Priority.LOGGED
