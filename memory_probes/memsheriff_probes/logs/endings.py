"""Recognises how a job, or one of its processes, ended."""

import re
from enum import Enum, auto
from typing import NamedTuple

from memsheriff_probes.logs.error_lines import is_quoted, is_retried
from memsheriff_probes.logs.framing import QUIET_LEVELS, Framed
from memsheriff_probes.logs.tracebacks import EXCEPTION

CANCELLATIONS = ("Received cancellation signal", "The operation was canceled", "DUE TO TIME LIMIT")
# On Kubernetes, Buildkite's agent says these where it would print an exit status.
_CONTAINERS = {"but then stopped communicating without": -7, "never connected to the agent": -10}
_SUCCESSES = ("Job succeeded", "Finished: SUCCESS")
_FAILURES = ("ERROR: Job failed", "Finished: FAILURE", "##[error]", "The command was interrupted by a signal")
ANCHORS = (
    *CANCELLATIONS,
    *_CONTAINERS,
    *_SUCCESSES,
    *_FAILURES,
    *(
        "xited with ",
        "xits with ",
        "xit code",
        "xit status",
        "non-zero ",
        "return code",
        "code=exited",
        "code=killed",
    ),
    *("Killed", " signal 9", "] Error "),
)

_BUILDKITE = re.compile(r"(?:(?:^|\bError: )The command exited|^Exited) with status (-?\d{1,4})")
# GitHub, GitLab, Jenkins, CircleCI, and Buildkite when it has no status.
_OF_A_JOB = re.compile(
    r"(?:##\[error\]|Error: )?Process completed with|ERROR: Job failed|Finished: FAILURE|Exited with code "
    r"|(?:🚨 Error: )?The command was interrupted"
)
# Jenkins's shell, Docker's builders, Travis and kubectl.
_OF_A_COMMAND = re.compile(
    r"""ERROR: (?:script returned|failed to (?:solve|build)|process ")|The command ["']|command terminated"""
)
_STATUS = re.compile(
    r"""(?: \b[Ee]xit(?:ed|s)?\ (?:with\ )?(?:(?:exit|return|non-zero|error|code)\ ){0,2}(?:code|status)
          | \b[Ee]xited\ with | \bnon-zero\ (?:exit\ )?code | \bcode=exited,\ status
          | ^g?make\S*:\ \*\*\*\ .*\]\ Error )
        [:=\ ']{1,4} (-?\d{1,4})\b(?!\.\d)""",
    re.VERBOSE,
)
_SIGKILL = re.compile(
    r"(?:[Kk]illed|exited|terminated|shutdown) (?:by|on|with) signal 9\b"
    r"|code=killed, status=9/|task \d+: Killed"
)
# A hook's status is passed on by a line of its own, and a script ends its servers with these signals.
_HOOK = " hook exited with "
_ASKED_TO_STOP = (130, 143, -2, -15)
_CLOSING_ERROR = re.compile(
    r"(?:[\w./+-]{1,80}: ){0,2}(?i:error|fatal(?: error)?|panic)(?:\[\w+\])?: "
    r"|(?:Aborted|Bus error|Illegal instruction|Floating point exception)\s*$"  # the shell, of a signal
    r"|(?:[A-Z]+ |\[ +|[\w ]{1,40}(?:result:|tests) )?FAILED\b(?!\W{0,4}0\b)"
)
KILLED = 137


class Ended(Enum):
    PROCESS = auto()  # which its job may get over
    COMMAND = auto()  # which ends the job, unless that goes on
    JOB = auto()  # which has failed, though later steps may print more about why
    BUILDKITE_JOB = auto()  # after which there is only clean-up


class Exit(NamedTuple):
    status: int | None  # none where the line says only that it failed
    of: Ended


def exit_of(framed: Framed) -> Exit | None:
    body = framed.with_its_level
    if buildkite := _BUILDKITE.search(body):
        return Exit(int(buildkite[1]), Ended.BUILDKITE_JOB)
    if body.startswith("One or more containers "):
        statuses = (status for words, status in _CONTAINERS.items() if words in body)
        return next((Exit(status, Ended.BUILDKITE_JOB) for status in statuses), None)
    if body.startswith(_SUCCESSES):
        return Exit(0, Ended.JOB)
    stated = _STATUS.search(body)
    if _OF_A_JOB.match(body):
        return Exit(int(stated[1]) if stated else None, Ended.JOB)
    if body.startswith("##[error]") or (stated and _OF_A_COMMAND.match(body)):
        return Exit(int(stated[1]) if stated else None, Ended.COMMAND)
    found = stated or _SIGKILL.search(body)
    if not found or framed.level in QUIET_LEVELS or _HOOK in body or EXCEPTION.match(framed.body):
        return None
    status = int(stated[1]) if stated else KILLED
    if not status or status in _ASKED_TO_STOP or is_retried(body) or is_quoted(body, found[0]):
        return None
    return Exit(KILLED if status == -9 else status, Ended.PROCESS)


def is_an_error(framed: Framed) -> bool:
    """Whether a line that is no exception, and no known message, calls itself an error."""
    body = framed.body
    says_so = framed.level == "ERROR" if framed.level else _CLOSING_ERROR.match(body) is not None
    return says_so and not (is_retried(body) or EXCEPTION.match(body) or body.startswith(" "))
