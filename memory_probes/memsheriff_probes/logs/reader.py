"""Reads a log once, from start to end, and keeps only its facts."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from memsheriff_probes.facts import Cause, LogFacts
from memsheriff_probes.logs import error_lines, job_lines, pytest_lines
from memsheriff_probes.logs.errors import Error, Standing
from memsheriff_probes.logs.formats import CATALOGUE
from memsheriff_probes.logs.framing import Framed, clean, unframe
from memsheriff_probes.logs.ledger import Ledger
from memsheriff_probes.logs.messages import Figure, Message, Role
from memsheriff_probes.logs.scan import Hit, Scanner
from memsheriff_probes.logs.settings import parse_settings
from memsheriff_probes.logs.source import plain_bytes
from memsheriff_probes.logs.tracebacks import lines_below, without_margin

# Bounds memory, whatever a log holds. vLLM's test output gives about 90,000 readings in 1 GiB.
MOST_READINGS = 200_000
_MOST_TESTS = 50_000

_PYTEST, _JOB, _ERROR = "pytest", "job", "error"


def read_log(chunks: Iterable[bytes], patterns: Sequence[Message] = ()) -> LogFacts:
    """`patterns` are a user's own messages. Raises `UnreadableLogError` for what is no log."""
    scanner, meanings = _compile(tuple(patterns))
    reader = _Reader()
    for hit in scanner.hits(plain_bytes(chunks)):
        reader.read(hit, [meanings[anchor] for anchor in sorted(set(hit.anchors))])
    return reader.finish()


@lru_cache(maxsize=16)
def _compile(patterns: tuple[Message, ...]) -> tuple[Scanner, list[Message | str]]:
    anchors: list[tuple[str, Message | str]] = [
        *((anchor, _PYTEST) for anchor in pytest_lines.ANCHORS),
        *((anchor, _JOB) for anchor in job_lines.ANCHORS),
        *((anchor, _ERROR) for anchor in error_lines.ANCHORS),
        *((message.anchor, message) for message in (*patterns, *CATALOGUE)),
    ]
    return Scanner([anchor for anchor, _ in anchors]), [meaning for _, meaning in anchors]


class _Reader:
    def __init__(self) -> None:
        self._ledger = Ledger()
        self._hardware: str | None = None
        self._exit: Error | None = None
        self._room = MOST_READINGS
        self._truncated = False

    def finish(self) -> LogFacts:
        return self._ledger.finish(self._exit, self._hardware, self._truncated)

    def read(self, hit: Hit, meanings: list[Message | str]) -> None:
        text = clean(hit.window[hit.start : hit.end])
        framed = unframe(text)
        if _JOB in meanings and self._read_job_line(hit, text, framed):
            return
        mark = pytest_lines.parse(framed.body) if _PYTEST in meanings and self._has_room_for_tests() else None
        if isinstance(mark, pytest_lines.Begins):
            self._ledger.begin_test(mark.test, hit.line)
            framed = unframe(mark.rest)
            text, mark = mark.rest, pytest_lines.parse(framed.body)
        if isinstance(mark, pytest_lines.Named):
            self._read_summary(hit, mark, meanings)
            return
        if "memsheriff: " in text:
            self._record(hit, framed, job_lines.metrics(text), of_engine=False)
        self._read_messages(hit, text, framed, meanings)
        if isinstance(mark, pytest_lines.Ends):
            self._ledger.end_test(mark.result, hit.line)
        elif isinstance(mark, pytest_lines.Section):
            self._ledger.begin_section(mark.title, hit.line)
        elif isinstance(mark, pytest_lines.Banner):
            (self._ledger.begin_session if mark.opens_session else self._ledger.begin_summary)()

    def _has_room_for_tests(self) -> bool:
        has_room = self._ledger.size < _MOST_TESTS
        self._truncated |= not has_room
        return has_room

    def _read_job_line(self, hit: Hit, text: str, framed: Framed) -> bool:
        if (
            command := job_lines.command(framed.body, bool(self._ledger.scope.test))
        ) and self._has_room_for_tests():
            self._ledger.begin_command(command)
            return True
        if status := job_lines.exit_status(framed.body):
            cause, name = error_lines.EXIT_CAUSES.get(status, (Cause.TEST_FAILURE, ""))
            self._exit = Error(Standing.EXIT_STATUS, hit.line, framed.body, cause, name, self._ledger.command)
            return True
        self._hardware = self._hardware or job_lines.card(text)
        return False

    def _read_summary(self, hit: Hit, mark: pytest_lines.Named, meanings: list[Message | str]) -> None:
        scope = self._ledger.name_result(mark.test, mark.result, hit.line)
        if mark.message and scope.result == "failed":
            scope.reported = mark.message
            outside, self._ledger.scope = self._ledger.scope, scope
            self._read_messages(
                hit, mark.message, Framed(mark.message, "", None), meanings, Standing.SUMMARISED
            )
            self._ledger.scope = outside

    def _read_messages(
        self,
        hit: Hit,
        text: str,
        framed: Framed,
        meanings: list[Message | str],
        standing: Standing | None = None,
    ) -> None:
        body = without_margin(framed.body)
        if standing is None and body != framed.body:
            standing = Standing.REPORTED
        elif self._ledger.in_section and framed.body.startswith(("    ", ">")):
            return  # pytest prints the source of the test, and of the code that raised
        known = [
            (message, match)
            for message in meanings
            if isinstance(message, Message) and (match := message.head.regex.search(text))
        ]
        if any(message.role is Role.HARMLESS for message, _ in known):
            return
        for message, match in known:
            if not message.cause:
                self._read_message(hit, framed, message, match)
        if framed.level not in ("DEBUG", "INFO", "WARNING"):
            self._read_error(hit, framed._replace(body=body), known, standing)

    def _read_message(self, hit: Hit, framed: Framed, message: Message, match: re.Match[str]) -> None:
        engines, command = self._ledger.scope.engines, self._ledger.command
        if message.role is Role.WRAPPER or not self._take_room(int(message.role is not Role.PLAIN)):
            return
        if message.role is Role.ENGINE_START:
            self._ledger.note_progress()
            engines.announce(hit.line, command, framed.process, parse_settings(match.string[match.end() :]))
        elif message.role is Role.ARGUMENTS:
            engines.request(hit.line, command, parse_settings(match.string[match.end() :]))
        else:
            if message.role is Role.PRELUDE:
                engines.prepare(hit.line, command)
            self._record(hit, framed, _figures(hit, framed, message, match)[0])

    def _read_error(
        self, hit: Hit, framed: Framed, known: list[tuple[Message, re.Match[str]]], standing: Standing | None
    ) -> None:
        if not (error := error_lines.classify(framed.body, known, standing)):
            return
        text, cause, name = framed.body, Cause.TEST_FAILURE, ""
        if error.known:
            message, match = error.known
            figures, wrapped = _figures(hit, framed, message, match)
            self._record(hit, framed, figures)
            text, cause, name = (
                " ".join([text, *wrapped]),
                message.cause or cause,
                message.name or message.anchor,
            )
        scope = self._ledger.scope
        scope.engines.interrupt()
        best = scope.error
        if best is None or error.standing < best.standing:
            command, engine = self._ledger.command, scope.engines.latest
            scope.error = Error(
                error.standing, hit.line, text, cause, name, command, engine, framed.process, hit.before()
            )
        elif (best.cause, cause) == (Cause.DEVICE_OOM, Cause.CAPTURE_OOM):
            scope.error = replace(best, cause=cause)  # a later line has said where it happened

    def _record(self, hit: Hit, framed: Framed, figures: list[Figure], *, of_engine: bool = True) -> None:
        if figures and self._take_room(0):
            engines, command = self._ledger.scope.engines, self._ledger.command
            self._room -= engines.record(hit.line, command, framed.process, figures, of_engine=of_engine)

    def _take_room(self, amount: int) -> bool:
        self._room -= amount
        self._truncated |= self._room <= 0
        return self._room > 0


def _figures(
    hit: Hit, framed: Framed, message: Message, match: re.Match[str]
) -> tuple[list[Figure], list[str]]:
    """A message's figures, and the further lines that they were wrapped onto."""
    figures = list(message.head.figures(match))
    text, missing = match.string[match.start() :][:2000], list(message.tails)
    below: list[str] | None = None
    taken = used = 0
    while missing:
        for tail in list(missing):
            if found := tail.regex.search(text):
                figures.extend(tail.figures(found))
                missing.remove(tail)
                used = taken
        if below is None:
            below = lines_below(hit.after(), framed.process, framed.level) if missing else []
        if taken == len(below):
            break
        text, taken = text + below[taken], taken + 1
    return figures, (below or [])[:used]
