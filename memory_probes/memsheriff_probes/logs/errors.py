"""Picks the real error out of a failure's many, and gives it a signature that is stable across runs."""

import re
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from memsheriff_probes.facts import Cause, Failure
from memsheriff_probes.logs.framing import printable
from memsheriff_probes.logs.tracebacks import MOST_FRAMES, Trace
from memsheriff_probes.redact import redact

_LONGEST_TEXT = 600
LONGEST_RAW_TEXT = 4 * _LONGEST_TEXT
_VARYING = re.compile(
    r"""(?P<status>exit\ ?(?:status|code):?\ -?\d{1,3}\b) | /tmp/[^\s'"]* | \b0x[0-9a-fA-F]+
      | (?<![0-9a-zA-Z])(?=[a-f-]{0,40}\d)[0-9a-f][0-9a-f-]{6,}(?![0-9a-zA-Z])
      | (?:(?<!\w)-)?\d[\d.,:]*(?:e[+-]?\d+)?(?:\ ?(?:[KMGTk]i?B|bytes|ms|s)\b)?""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"|\[[^\]]*\]")


class Command(NamedTuple):
    """What a log shows of the command that is running."""

    text: str | None = None
    preview: str | None = None


class Priority(IntEnum):
    """How well an error explains a failure. The real one is the first of those that stand highest here."""

    OUT_OF_MEMORY = 0
    OUT_OF_MEMORY_RELAYED = 1
    DECISIVE = 2  # a known cause, which pytest itself gives as the reason
    LOGGED = 3
    REPORTED = 4  # pytest's own message
    SUMMARISED = 5  # the same, but cut to the terminal's width
    NOTED = 6  # a complaint about the machine or a service, which nothing raised
    CONSEQUENCE = 7
    SURVIVED = 8  # logged by a process that then went on
    WRAPPER = 9
    CRASH = 10
    EXIT_STATUS = 11


@dataclass(frozen=True)
class Error:
    priority: Priority
    line: int
    text: str
    cause: Cause = Cause.TEST_FAILURE
    name: str = ""  # of the catalogue's message, if it is one
    command: Command = field(default_factory=Command)
    engine: int | None = None
    process: str = ""
    trace: Trace = field(default_factory=Trace)
    raised: bool = False

    @cached_property
    def excerpt(self) -> str:
        return excerpt(self.text)

    @cached_property
    def refined_cause(self) -> Cause:
        if self.cause is Cause.DEVICE_OOM and self.trace.is_in_capture:
            return Cause.CAPTURE_OOM
        return self.cause

    def reads_like(self, other: "Error") -> bool:
        return _shape(self.excerpt) == _shape(other.excerpt)

    def signature(self, test: str | None) -> str:
        cause = self.refined_cause
        if self.name:
            return f"{cause}:{self.name}"
        shape, is_assertion = _shape(self.excerpt)
        is_the_tests_own = is_assertion and self.priority in (Priority.REPORTED, Priority.SUMMARISED)
        # Words this common do not show that two tests fail for one reason.
        if " " not in shape and (innermost := next((f for f in self.trace.frames() if f.function), None)):
            shape += f" in {innermost.function}"
        elif test and (" " not in shape or shape.startswith("Fatal Python") or is_the_tests_own):
            shape += f" in {test.partition('[')[0].rpartition('::')[2]}"
        return f"{cause}:{shape}"

    def failure(self, test: str | None, reported: str | None = None) -> Failure:
        own = islice((frame for frame in self.trace.frames() if frame.is_the_projects), MOST_FRAMES)
        summary = excerpt(reported) if reported else ""
        return Failure(
            test=test,
            cause=self.refined_cause,
            signature=self.signature(test),
            line=self.line,
            text=self.excerpt,
            frames=tuple(excerpt(str(frame)) for frame in own)[::-1],
            command=self.command.text,
            command_preview=self.command.preview,
            engine=self.engine,
            reported=None if summary.rstrip(".…") in self.excerpt else summary,
        )


@lru_cache(maxsize=256)  # one error often fails many tests
def _shape(text: str) -> tuple[str, bool]:
    """The words that stay the same from run to run, and whether they are an assertion's."""
    shape = text.removeprefix("AssertionError: ") if "Error: assert " in text else text
    is_assertion = shape.startswith(("assert", "AssertionError"))
    if is_assertion:
        shape = _QUOTED.sub("…", shape)  # often a model's output
    return _VARYING.sub(lambda found: found["status"] or "#", shape)[:160], is_assertion


@lru_cache(maxsize=256)  # a test's name comes again with each of its results, and an error with each echo
def _excerpt(text: str) -> str:
    # Redact before the cut, which could otherwise leave half a secret that no pattern knows.
    safe = redact(printable(text))
    return safe if len(safe) <= _LONGEST_TEXT else safe[: _LONGEST_TEXT - 1] + "…"


def excerpt(text: str) -> str:
    """Text that is safe to store and to show: one short line, without secrets."""
    return _excerpt(text[:LONGEST_RAW_TEXT])


def better(first: Error | None, second: Error | None) -> Error | None:
    if first is None or second is None:
        return first or second
    return second if (second.priority, second.line) < (first.priority, first.line) else first
