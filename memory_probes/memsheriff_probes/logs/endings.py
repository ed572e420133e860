"""Recognises how a job, or one of its processes, ended."""

import re
from collections.abc import Iterable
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
# What runs a step has the last word on it: GitHub, GitLab, Jenkins, CircleCI, Azure, Travis, Docker, kubectl.
_RUNNER = re.compile(
    r"""(?:\#\#\[error\] | ERROR:\ (?:Job\ failed|script\ returned|failed\ to\ (?:solve|build)|process\ ")
      | (?:Error:\ )?Process\ completed | Exited\ with\ code | The\ command\ ["'] | command\ terminated)""",
    re.VERBOSE,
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
_LAST_WORDS = re.compile(
    r"(?:[\w./-]{1,80}: ){0,2}(?i:error|fatal(?: error)?|panic)(?:\[\w+\])?: |(?:[A-Z]+ )?FAILED\b"
)
KILLED = 137


class Exit(NamedTuple):
    status: int | None  # none where the line says only that it failed
    is_the_jobs: bool = True  # and not only that of one process
    is_final: bool = False  # nothing but clean-up can follow


def exit_of(framed: Framed) -> Exit | None:
    body = framed.with_its_level
    if buildkite := _BUILDKITE.search(body):
        return Exit(int(buildkite[1]), is_final=True)
    if body.startswith("One or more containers "):
        return next(
            (Exit(status, is_final=True) for words, status in _CONTAINERS.items() if words in body), None
        )
    if body.startswith(_SUCCESSES):
        return Exit(0)
    stated = _STATUS.search(body)
    if stated and _RUNNER.match(body):
        return Exit(int(stated[1]))
    if body.startswith(_FAILURES):
        return Exit(None)
    found = stated or _SIGKILL.search(body)
    if not found or framed.level in QUIET_LEVELS or _HOOK in body or EXCEPTION.match(framed.body):
        return None
    status = int(stated[1]) if stated else KILLED
    if not status or status in _ASKED_TO_STOP or is_retried(body) or is_quoted(body, found[0]):
        return None
    return Exit(KILLED if status == -9 else status, is_the_jobs=False)


def last_words(lines: Iterable[tuple[int, Framed]]) -> tuple[int, str] | None:
    """Of a log's last lines, the first that complains. Anywhere earlier, a job may have got over it."""
    complaints = (
        (line, framed.body)
        for line, framed in lines
        if (framed.level == "ERROR" or (not framed.level and _LAST_WORDS.match(framed.body)))
        and not (is_retried(framed.body) or EXCEPTION.match(framed.body) or framed.body.startswith(" "))
    )
    return next(complaints, None)
