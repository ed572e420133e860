"""Reads a log once, from start to end, and keeps only its facts."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import IO

from memsheriff_probes.facts import Cause, LogFacts, Result
from memsheriff_probes.logs import error_lines, job_lines, pytest_lines
from memsheriff_probes.logs.errors import Error, Standing
from memsheriff_probes.logs.framing import Framed, clean, process_of, unframe
from memsheriff_probes.logs.ledger import Ledger
from memsheriff_probes.logs.messages import Figure, Message, Role
from memsheriff_probes.logs.routes import Route, Routes
from memsheriff_probes.logs.scan import CHUNK, Cursor
from memsheriff_probes.logs.settings import parse_settings
from memsheriff_probes.logs.source import MAX_LOG_BYTES, plain_bytes, too_large
from memsheriff_probes.logs.tracebacks import lines_below, without_margin

# These bound memory, whatever a log holds. A GiB of vLLM's test output gives about 70,000 readings.
MOST_READINGS = 150_000
MOST_TESTS = 50_000
_COST_OF_AN_ENGINE = 4  # in readings

_routes = lru_cache(maxsize=16)(Routes)


def read_file(file: IO[bytes], patterns: Sequence[Message] = ()) -> LogFacts:
    if os.fstat(file.fileno()).st_size > MAX_LOG_BYTES:
        raise too_large()
    return read_log(iter(partial(file.read, CHUNK), b""), patterns)


def read_log(chunks: Iterable[bytes], patterns: Sequence[Message] = ()) -> LogFacts:
    """`patterns` are a user's own messages. Raises `UnreadableLogError` for what is no log."""
    routes, cursor = _routes(tuple(patterns)), Cursor()
    reader = _Reader(cursor)
    for raw, anchors in routes.scanner.hits(plain_bytes(chunks), cursor):
        route = routes.of(anchors)
        if route.only_figures:
            reader.read_figures(raw, route.only_figures)
        elif not (route.only_error and reader.has_its_error):
            reader.read(clean(raw), route)
    return reader.finish()


class _Reader:
    def __init__(self, cursor: Cursor) -> None:
        self._at = cursor
        self._ledger = Ledger()
        self._hardware: str | None = None
        self._exit: Error | None = None
        self._room = MOST_READINGS
        self._truncated = False

    def finish(self) -> LogFacts:
        return self._ledger.finish(self._exit, self._hardware, self._truncated or self._room <= 0)

    @property
    def has_its_error(self) -> bool:
        """Whether no error that the catalogue lacks could explain the current test any better."""
        error = self._ledger.scope.error
        return error is not None and error.standing <= Standing.LOGGED

    def read_figures(self, raw: bytearray, message: Message) -> None:
        """Half of all hits are of this kind, and need none of the questions that `read` asks."""
        search = message.head.regex.search
        # Colours and timestamps seldom lie inside a message, and removing them costs more than the rest.
        match = search(raw.decode(errors="replace")) or search(clean(raw))
        while match:
            text, (start, end) = match.string, match.span()
            if message.role is Role.PRELUDE:
                self._ledger.scope.engines.prepare(self._at.line, self._ledger.command)
                self._record("", message.head.figures(match))
            else:
                self._record(
                    process_of(text, start) or unframe(clean(raw)).process, message.head.figures(match)
                )
            match = search(text, end)  # ranks can write over each other's line ends

    def read(self, text: str, route: Route) -> None:
        ledger, framed = self._ledger, unframe(text)
        if route.job and self._read_job_line(text, framed):
            return
        mark = pytest_lines.parse(framed.body) if route.pytest and self._has_room_for_tests() else None
        if isinstance(mark, pytest_lines.Begins):
            ledger.begin_test(mark.test, self._at.line)
            text, framed = mark.rest, unframe(mark.rest)
            mark = pytest_lines.parse(framed.body)
        if isinstance(mark, pytest_lines.Named):
            self._read_summary(mark, route)
            return
        if route.job and "memsheriff: " in text:
            self._record(framed.process, job_lines.metrics(text), of_engine=False)
        if route.messages or route.error:
            self._read_messages(text, framed, route)
        if isinstance(mark, pytest_lines.Ends):
            ledger.end_test(mark.result, self._at.line)
        elif isinstance(mark, pytest_lines.Section):
            ledger.begin_section(mark.title, self._at.line)
        elif isinstance(mark, pytest_lines.Banner):
            (ledger.begin_session if mark.opens_session else ledger.begin_summary)()

    def _has_room_for_tests(self) -> bool:
        self._truncated |= self._ledger.size >= MOST_TESTS
        return self._ledger.size < MOST_TESTS

    def _read_job_line(self, text: str, framed: Framed) -> bool:
        ledger = self._ledger
        if (
            command := job_lines.command(framed.body, bool(ledger.scope.test))
        ) and self._has_room_for_tests():
            ledger.begin_command(command)
            return True
        if status := job_lines.exit_status(framed.body):
            cause, name = error_lines.EXIT_CAUSES.get(status, (Cause.TEST_FAILURE, ""))
            self._exit = Error(Standing.EXIT_STATUS, self._at.line, framed.body, cause, name, ledger.command)
            return True
        self._hardware = self._hardware or job_lines.card(text)
        return False

    def _read_summary(self, mark: pytest_lines.Named, route: Route) -> None:
        ledger = self._ledger
        scope = ledger.name_result(mark.test, mark.result, self._at.line)
        if mark.message and scope.result is Result.FAILED:
            scope.reported = mark.message[:1000]
            outside, ledger.scope = ledger.scope, scope
            self._read_messages(mark.message, Framed(mark.message, "", None), route, Standing.SUMMARISED)
            ledger.scope = outside

    def _read_messages(
        self, text: str, framed: Framed, route: Route, from_pytest: Standing | None = None
    ) -> None:
        body = framed.body
        if not from_pytest and body.startswith("E ") and (bare := without_margin(body)) != body:
            body, from_pytest = bare, Standing.REPORTED
        elif self._ledger.in_section and body.startswith(("    ", ">")):
            return  # pytest prints the source of the test, and of the code that raised
        found = []
        for message in route.messages:
            if match := message.head.regex.search(text):
                if message.role is Role.HARMLESS:
                    return
                found.append((message, match))
        for message, match in found:
            if not message.cause and message.role is not Role.WRAPPER and self._room > 0:
                self._read_message(framed, message, match)
        if framed.level not in ("DEBUG", "INFO", "WARNING") and (
            error := error_lines.classify(body, found, from_pytest)
        ):
            self._read_error(body, framed, error)

    def _read_message(self, framed: Framed, message: Message, match: re.Match[str]) -> None:
        ledger, line = self._ledger, self._at.line
        engines = ledger.scope.engines
        if message.role is Role.ENGINE_START:
            ledger.note_progress()
            engines.announce(
                line, ledger.command, framed.process, parse_settings(match.string[match.end() :])
            )
            self._room -= _COST_OF_AN_ENGINE
        elif message.role is Role.ARGUMENTS:
            engines.request(line, ledger.command, parse_settings(match.string[match.end() :]))
            self._room -= _COST_OF_AN_ENGINE
        else:
            if message.role is Role.PRELUDE:
                engines.prepare(line, ledger.command)
            for each in message.head.regex.finditer(match.string, match.start()):
                self._record(framed.process, self._figures(framed, message, each)[0])

    def _read_error(self, text: str, framed: Framed, error: error_lines.ErrorLine) -> None:
        cause, name = Cause.TEST_FAILURE, ""
        if error.known:
            message, match = error.known
            figures, wrapped = self._figures(framed, message, match)
            is_relayed = error.standing is Standing.OUT_OF_MEMORY_RELAYED  # the figures are another rank's
            self._record("" if is_relayed else framed.process, figures)
            text, cause, name = (
                " ".join([text, *wrapped]),
                message.cause or cause,
                message.name or message.anchor,
            )
        scope, at = self._ledger.scope, self._at
        scope.engines.interrupt()
        best = scope.error
        if best is None or error.standing < best.standing:
            # Only a logged error has a traceback above it.
            above = at.before() if error.standing not in (Standing.SUMMARISED, Standing.WRAPPER) else b""
            command, engine = self._ledger.command, scope.engines.latest
            scope.error = Error(
                error.standing, at.line, text, cause, name, command, engine, framed.process, above
            )
        elif cause is Cause.CAPTURE_OOM and best.cause is Cause.DEVICE_OOM:
            scope.error = replace(best, cause=cause)  # a later line has said where it happened

    def _figures(
        self, framed: Framed, message: Message, match: re.Match[str]
    ) -> tuple[list[Figure], list[str]]:
        """A message's figures, and the further lines that they were wrapped onto."""
        figures = message.head.figures(match)
        wrapped: list[str] = []
        if not message.tails:
            return figures, wrapped
        text, missing = match.string[match.start() : match.start() + 2000], list(message.tails)
        below = lines_below(self._at.after(), framed.process, framed.level)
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

    def _record(self, process: str, figures: list[Figure], *, of_engine: bool = True) -> None:
        if figures and self._room > 0:
            ledger = self._ledger
            self._room -= ledger.scope.engines.record(
                self._at.line, ledger.command, process, figures, of_engine
            )
