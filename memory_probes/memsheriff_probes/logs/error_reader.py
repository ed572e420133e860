"""Reads one error with what stands around it, and offers it to the current test."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs import error_lines, tracebacks
from memsheriff_probes.logs.error_lines import ErrorLine, Found
from memsheriff_probes.logs.errors import LONGEST_RAW_TEXT, Error, Priority
from memsheriff_probes.logs.framing import QUIET_LEVELS, Framed, clean, next_record
from memsheriff_probes.logs.messages import Context, Figure, Message, Role, Template
from memsheriff_probes.logs.recovery import Recovery, recovery
from memsheriff_probes.logs.routes import Routes
from memsheriff_probes.logs.scan import SIGHT, Cursor
from memsheriff_probes.logs.tracebacks import ANY_EXCEPTION, EXCEPTION, Trace, lines_below
from memsheriff_probes.logs.tracker import Tracker
from memsheriff_probes.shortages import CAPTURE

_ANNOUNCES = re.compile(r"(?P<counts>: \d+ (?:validation errors? for \S+|root error\(s\) found\.))$|: *$")
_LINES_OF_A_HEAD = 2  # below its first
_LONGEST_HEAD = 300
_USUAL_TRACEBACK = 1 << 13  # bytes


class _Below(NamedTuple):
    """A line further down than the scanner has come."""

    line: int
    above: bytes
    below: bytes

    def before(self) -> bytes:
        return self.above

    def after(self) -> bytes:
        return self.below


Place = Cursor | _Below


class ErrorReader:
    def __init__(
        self, cursor: Cursor, tracker: Tracker, routes: Routes, record: Callable[[str, list[Figure]], int]
    ) -> None:
        self._at, self._tracker, self._routes, self._record = cursor, tracker, routes, record
        self._ignored_line = 0
        self._last_reported = -10

    def read_traceback(self, header: Framed) -> None:
        """An exception of any name, under a prefix of any kind, is known by the traceback above it."""
        at = self._at
        if header.level in QUIET_LEVELS or header.body.startswith("E "):
            return
        for size in (_USUAL_TRACEBACK, SIGHT):
            after = at.after(size).rpartition(b"\n")[0]
            if ending := tracebacks.ending_below(after, header):
                break
        if not isinstance(ending, tracebacks.Ending):
            return
        line = at.line + ending.lines_down
        if tracebacks.IGNORED in header.body:
            self._ignored_line = line
        elif not ending.is_plain:
            above = tracebacks.HEADER.encode() + after[: ending.start]
            place = _Below(line, above, after[ending.start :][:4096])
            self._read(place, ending.framed, self._search(ending.framed.body), None, raised=True)

    def read(self, framed: Framed, found: list[Found], from_pytest: Priority | None) -> None:
        at = self._at
        if framed.level in QUIET_LEVELS:
            if not (glued := self._glued(framed)):
                return
            framed, found = glued, self._search(glued.body)
        raised = error_lines.looks_raised(framed.body, from_pytest)
        if from_pytest is Priority.REPORTED:
            # The first of pytest's marked lines names the exception. Raw logs have blank lines between.
            raised |= at.line > self._last_reported + 2 and ANY_EXCEPTION.match(framed.body) is not None
            self._last_reported = at.line
        if not (raised or found):
            return
        if not from_pytest and error_lines.is_retried(framed.body) and not self._under_frames():
            return
        self._read(at, framed, found, from_pytest, raised)

    def _glued(self, framed: Framed) -> Framed | None:
        """An error that was written behind a log line before that had its newline."""
        body = framed.body
        if record := next_record(body):
            return None if record.level in QUIET_LEVELS else record
        end = body.find("Error: ")
        if end < 0 or not (name := EXCEPTION.search(body, max(0, end - 200), end + 7)):
            return None
        is_stuck = body[name.start() - 1 : name.start()] not in " '\"`([<=:,"
        if is_stuck or (framed.level != "WARNING" and name.start() and self._under_frames()):
            return Framed(body[name.start() :], framed.process, None)
        return None

    def _under_frames(self) -> bool:
        return tracebacks.ends_a_traceback(self._at.before())

    def _search(self, text: str) -> list[Found]:
        matches = ((message, message.head.regex.search(text)) for message in self._routes.in_wrapped(text))
        return [(message, match) for message, match in matches if match]

    def _read(
        self, at: Place, framed: Framed, found: list[Found], from_pytest: Priority | None, raised: bool
    ) -> None:
        if self._tracker.is_over or at.line == self._ignored_line:
            return
        body, joined = framed.body, 0
        if raised and all(message.role is Role.RAISED for message, _ in found):
            body, found, joined = self._unwrapped(at, framed, found)
        if any(message.role is Role.HARMLESS for message, _ in found):
            return
        context = Context(body, partial(_whole, at, framed, body, joined), at.before)
        found = [(m, match) for m, match in found if not m.only_if or m.only_if(context)]
        if not (error := error_lines.classify(body, found, from_pytest, raised)):
            return
        may_recover = error.priority <= Priority.OUT_OF_MEMORY_RELAYED and not (
            from_pytest or self._tracker.in_section
        )
        recovered = recovery(framed, raised, at.after()) if may_recover else Recovery.NONE
        if recovered is Recovery.SEEN:
            return
        if recovered is Recovery.LIKELY:
            error = error._replace(priority=Priority.SURVIVED)
        elif error.priority is Priority.SURVIVED and not at.after().strip():
            error = error._replace(priority=Priority.OUT_OF_MEMORY)  # nothing shows that a retry worked
        if not error.known and error.priority < Priority.SUMMARISED:
            body = _with_its_reason(at, framed, body)
        if error.known:
            figures, wrapped = figures_of(at, framed, *error.known, skip=joined)
            figures += _figures_above(at, error.known[0])
            body = " ".join([body, *wrapped])
            is_relayed = error.priority is Priority.OUT_OF_MEMORY_RELAYED  # the figures are another rank's
            self._record("" if is_relayed else framed.process, figures)
        self._offer(at, body, framed.process, error)

    def _unwrapped(self, at: Place, framed: Framed, found: list[Found]) -> tuple[str, list[Found], int]:
        """Tries the catalogue again, in case the line breaks inside a message's first words."""
        body = framed.body
        lines = list(islice(lines_below(at.after(), framed.process, framed.level), _LINES_OF_A_HEAD))
        if not (lines and self._routes.in_wrapped("".join([body[-_LONGEST_HEAD:], *lines]))):
            return body, found, 0
        for count in range(1, len(lines) + 1):
            whole = self._search("".join([body, *lines[:count]]))
            spanning = (m for _, m in whole if m.end() > len(body) and m.start() <= len(body))
            if any(match.start() < len(body) or body.rstrip().endswith(":") for match in spanning):
                return " ".join([body, *lines[:count]]), whole, count
        return body, found, 0

    def _offer(self, at: Place, text: str, process: str, line: ErrorLine) -> None:
        tracker, cause, name = self._tracker, Cause.TEST_FAILURE, ""
        if line.known:
            message = line.known[0]
            cause, name = (
                message.cause or cause,
                "" if message.role is Role.CRASH else message.name or message.anchor,
            )
        if cause is Cause.DEVICE_OOM and CAPTURE.search(text):
            cause = Cause.CAPTURE_OOM  # its traceback is quoted in the message
        scope = tracker.scope
        if line.priority is not Priority.NOTED:
            scope.engines.interrupt()
        best = scope.error
        # A program may log an allocation that failed, and then raise it, with the traceback.
        is_fuller = best and best.cause is cause and line.raised and not best.raised
        if best is None or line.priority < best.priority or (is_fuller and line.priority == best.priority):
            # Only a logged error has a traceback above it.
            is_logged = line.priority not in (Priority.SUMMARISED, Priority.WRAPPER)
            above = at.before() if is_logged and (line.raised or line.priority < Priority.NOTED) else b""
            place = (tracker.command, scope.engines.latest, process, Trace(above, process), line.raised)
            tracker.note_error(Error(line.priority, at.line, text[:LONGEST_RAW_TEXT], cause, name, *place))
        elif cause is Cause.CAPTURE_OOM and best.cause is Cause.DEVICE_OOM:
            scope.error = replace(best, cause=cause)  # a later line has said where it happened
        elif line.priority == best.priority:
            scope.continued = False


def _with_its_reason(at: Place, framed: Framed, body: str) -> str:
    """Some exceptions only announce their message, which follows on the next lines."""
    if not (announced := _ANNOUNCES.search(body)):
        return body
    below = islice(lines_below(at.after(), framed.process, framed.level), 2 if announced["counts"] else 1)
    return " ".join([body, *(line for line in below if not line.startswith("For further information"))])


def _figures_above(at: Place, message: Message) -> list[Figure]:
    if not message.above:
        return []
    template = Template(message.above)
    matches = list(template.regex.finditer(clean(at.before())))
    return template.figures(matches[-1]) if matches else []


def _whole(at: Place, framed: Framed, body: str, skip: int) -> str:
    below = islice(lines_below(at.after(), framed.process, framed.level), skip, None)
    return " ".join([body[:LONGEST_RAW_TEXT], *below])


def figures_of(
    at: Place, framed: Framed, message: Message, match: re.Match[str], skip: int = 0
) -> tuple[list[Figure], list[str]]:
    """A message's figures, and the lines that they were wrapped onto, after `skip` that `match` holds."""
    figures = message.head.figures(match)
    wrapped: list[str] = []
    if not message.tails:
        return figures, wrapped
    text, missing = match.string[match.start() : match.start() + 2000], list(message.tails)
    below = islice(lines_below(at.after(), framed.process, framed.level), skip, None)
    taken: list[str] = []
    while True:
        for tail in list(missing):
            if found := tail.regex.search(text):
                figures += tail.figures(found)
                missing.remove(tail)
                wrapped = list(taken)
        if not missing or (line := next(below, None)) is None:
            return figures, wrapped
        text += line
        taken.append(line)
