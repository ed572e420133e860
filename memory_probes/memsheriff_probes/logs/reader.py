"""Reads a log once, from start to end, and keeps only its facts."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import IO

from memsheriff_probes.facts import Cause, LogFacts, Result
from memsheriff_probes.logs import endings, error_lines, marks, metric_lines, pytest_lines
from memsheriff_probes.logs.cards import Cards
from memsheriff_probes.logs.commands import Commands
from memsheriff_probes.logs.error_reader import ErrorReader, figures_of
from memsheriff_probes.logs.errors import LONGEST_RAW_TEXT, Error, Standing
from memsheriff_probes.logs.framing import Framed, bodies_below, clean, process_of, unframe
from memsheriff_probes.logs.ledger import Ledger
from memsheriff_probes.logs.messages import Figure, Message, Role, Stage
from memsheriff_probes.logs.prefixes import Prefixes
from memsheriff_probes.logs.routes import Route, Routes
from memsheriff_probes.logs.scan import CHUNK, Cursor
from memsheriff_probes.logs.settings import parse_settings
from memsheriff_probes.logs.source import MAX_LOG_BYTES, plain_bytes, too_large
from memsheriff_probes.logs.tracebacks import lines_below, without_margin
from memsheriff_probes.logs.unittest_lines import Unittest

# These bound memory, whatever a log holds. A GiB of vLLM's test output gives about 70,000 readings.
MOST_READINGS = 150_000
MOST_TESTS = 50_000
_COST_OF_AN_ENGINE = 4  # in readings
_LAST_LINES = 3

_routes = lru_cache(maxsize=16)(Routes)


def read_file(file: IO[bytes], patterns: Sequence[Message] = ()) -> LogFacts:
    if os.fstat(file.fileno()).st_size > MAX_LOG_BYTES:
        raise too_large()
    return read_log(iter(partial(file.read, CHUNK), b""), patterns)


def read_log(chunks: Iterable[bytes], patterns: Sequence[Message] = ()) -> LogFacts:
    """`patterns` are a user's own messages. Raises `UnreadableLogError` for what is no log."""
    routes, cursor = _routes(tuple(patterns)), Cursor()
    reader = _Reader(cursor, routes)
    for raw, anchors in routes.scanner.hits(plain_bytes(chunks), cursor):
        route = routes.of(anchors)
        if route.only_figures:
            reader.read_figures(raw, route.only_figures)
        else:
            reader.read(raw, route)
    return reader.finish()


class _Reader:
    def __init__(self, cursor: Cursor, routes: Routes) -> None:
        self._at = cursor
        self._ledger = Ledger()
        self._errors = ErrorReader(cursor, self._ledger, routes, self._record)
        self._cards, self._commands = Cards(), Commands()
        self._prefixes, self._unittest = Prefixes(cursor), Unittest()
        self._room = MOST_READINGS
        self._truncated = False

    def finish(self) -> LogFacts:
        facts, cards = self._ledger.finish(self._last_words()), self._cards
        return replace(
            facts,
            truncated=self._truncated or self._room <= 0,
            hardware=cards.name,
            card_memory=cards.memory(facts.readings),
            card_count=cards.count(facts.engines),
        )

    @property
    def has_its_error(self) -> bool:
        """Whether no error that the catalogue lacks could explain the current test any better."""
        error = self._ledger.scope.error
        return error is not None and error.standing <= Standing.LOGGED

    def read_figures(self, raw: bytearray, message: Message) -> None:
        """Half of all hits are of this kind, and need none of the questions that `read` asks."""
        head, ledger = message.head, self._ledger
        search = head.regex.search
        # Colours and timestamps seldom lie inside a message, and removing them costs more than the rest.
        match = search(raw.decode(errors="replace")) or search(clean(raw)) or self._wrapped(raw, message)
        while match:
            text, (start, end) = match.string, match.span()
            if message.role is Role.PRELUDE:
                ledger.scope.engines.prepare(self._at.line, ledger.command)
                self._record("", head.figures(match))
            else:
                process = process_of(text, start) or self._unframed(raw)[1].process
                if self._record(process, head.figures(match)):
                    ledger.note_progress(process)
            match = search(text, end)  # ranks can write over each other's line ends

    def _wrapped(self, raw: bytearray, message: Message) -> re.Match[str] | None:
        """The message, if its figure is on the next line."""
        text, (_, process, level) = self._unframed(raw)
        below = "".join(islice(lines_below(self._at.after(), process, level), 1))
        match = message.head.regex.search(text + below)
        return match if match and match.start() < len(text) else None

    def _unframed(self, raw: bytearray, matters: bool = False) -> tuple[str, Framed]:
        at = self._at
        text = at.strip(raw).decode() if at.strip else clean(raw)
        framed = unframe(text)
        if self._prefixes.learn(raw, framed, matters):
            return self._unframed(raw)
        return text, framed

    def read(self, raw: bytearray, route: Route) -> None:
        ledger = self._ledger
        if route.error or route.only_error:
            ledger.last_complaint = self._at.line
            if route.only_error and self.has_its_error:
                return
        text, framed = self._unframed(raw, matters=route.may_fail)
        if route.card:
            self._cards.read(
                text if "|" in framed.body else framed.body
            )  # a table's edge looks like a margin
        if self._read_job_line(framed, route):
            return
        mark = self._mark(framed, route)
        if isinstance(mark, marks.Begins):
            ledger.begin_test(mark.test, self._at.line)
            text, framed = mark.rest, unframe(mark.rest)
            if self._read_job_line(framed, route):
                return
            mark = self._mark(framed, route)
        if mark is not None and not isinstance(mark, marks.Ends | marks.Begins):
            self._read_report(mark, route)
            return
        self._read_output(text, framed, route)
        if isinstance(mark, marks.Ends):
            ledger.end_test(mark.result, self._at.line)

    def _mark(self, framed: Framed, route: Route) -> marks.Mark | None:
        if not ((route.pytest or route.unittest) and self._has_room_for_tests()):
            return None
        mark = self._unittest.parse(framed.with_its_level, self._below()) if route.unittest else None
        return mark or (pytest_lines.parse(framed.body) if route.pytest else None)

    def _below(self) -> Iterator[str]:
        yield from bodies_below(self._at.after())

    def _read_output(self, text: str, framed: Framed, route: Route) -> None:
        ledger = self._ledger
        metrics = metric_lines.metrics(text) if route.metrics else []
        if metrics and self._record(framed.process, metrics, of_engine=False, each_counts=True):
            ledger.note_progress(framed.process)
            if source := metric_lines.source(text):
                ledger.scope.engines.label(self._at.line, source)
        if route.messages or route.error:
            self._read_messages(text, framed, route)
        if route.traceback:
            self._errors.read_traceback(framed)

    def _has_room_for_tests(self) -> bool:
        self._truncated |= self._ledger.size >= MOST_TESTS
        return not self._truncated

    def _read_job_line(self, framed: Framed, route: Route) -> bool:
        """Returns whether that is all there is to the line."""
        ledger, body = self._ledger, framed.body
        if route.command:
            command = self._commands.begun_by(body, self._below(), bool(ledger.scope.test))
            if command and self._has_room_for_tests():
                ledger.begin_command(command)
                return True
        if not route.ending:
            return False
        ledger.was_cancelled |= any(words in body for words in endings.CANCELLATIONS)
        ended = endings.exit_of(framed)
        if ended and ended.is_final and ended.status:
            ledger.end_job(self._ending(Standing.EXIT_STATUS, framed, ended.status))
            return True
        if ledger.is_over or (ledger.in_section and body.startswith(("E ", " ", ">"))):
            return False
        if body.strip() == "Killed":
            ledger.note_kill(self._ending(Standing.AFTERMATH, framed, endings.KILLED))
        elif ended and ended.is_the_jobs:
            ledger.end_step(
                None if ended.status == 0 else self._ending(Standing.EXIT_STATUS, framed, ended.status)
            )
        elif ended:
            ledger.note_death(self._death(framed, ended.status))
        return False

    def _ending(self, standing: Standing, framed: Framed, status: int | None) -> Error:
        cause, name = error_lines.exit_cause(status) if status else (Cause.TEST_FAILURE, "")
        command, engine = self._ledger.command, self._ledger.scope.engines.latest
        text = framed.body[:LONGEST_RAW_TEXT]
        return Error(standing, self._at.line, text, cause, name, command, engine, framed.process)

    def _death(self, framed: Framed, status: int | None) -> Error:
        if status == endings.KILLED:
            return self._ending(Standing.AFTERMATH, framed, status)
        # Statuses such as -7 and 125 mean more only from Buildkite's agent.
        error = self._ending(Standing.EXIT_STATUS, framed, None)
        return replace(error, name=f"exit status {status}")

    def _last_words(self) -> Error | None:
        lines = (
            (line, unframe(clean(raw).strip("\r").rpartition("\r")[2])) for line, raw in self._at.last_lines()
        )
        last = list(islice((entry for entry in lines if entry[1].body.strip()), _LAST_LINES))
        if not (found := endings.last_words(reversed(last))) or self._ledger.scope.test:
            return None
        return Error(Standing.CRASH, found[0], found[1][:LONGEST_RAW_TEXT], command=self._ledger.command)

    def _read_report(self, mark: marks.Mark, route: Route) -> None:
        ledger, line = self._ledger, self._at.line
        if isinstance(mark, marks.Section):
            ledger.begin_section(mark.title, line)
        elif isinstance(mark, marks.Report):
            ledger.begin_report(mark.test, line)
        elif isinstance(mark, marks.Banner):
            if mark.opens_session:
                ledger.begin_session()
            else:
                ledger.begin_part(mark.sections)
        elif isinstance(mark, marks.Tally):
            ledger.count(mark, line)
        elif isinstance(mark, marks.Named):
            if mark.is_a_workers:
                ledger.run_in_parallel()
            scope = ledger.name_result(mark.test, mark.result, line)
            if mark.message and scope.result is Result.FAILED:
                scope.reported = mark.message[:1000]
                outside, ledger.scope = ledger.scope, scope
                if route.messages or not self.has_its_error:
                    self._read_messages(
                        mark.message, Framed(mark.message, "", None), route, Standing.SUMMARISED
                    )
                ledger.scope = outside

    def _read_messages(
        self, text: str, framed: Framed, route: Route, from_pytest: Standing | None = None
    ) -> None:
        body = framed.body
        if not from_pytest and body.startswith("E ") and (bare := without_margin(body)) != body:
            framed, from_pytest = Framed(bare, framed.process, framed.level), Standing.REPORTED
        elif self._ledger.in_section and body.startswith(("    ", ">")):
            return  # pytest prints the source of the test, and of the code that raised
        found, may_be_error = [], route.error or from_pytest
        for message in route.messages:
            if match := message.head.regex.search(text):
                if message.role is Role.HARMLESS:
                    return
                found.append((message, match))
        for message, match in found:
            if message.cause or message.role is Role.WRAPPER:
                may_be_error = True
            elif self._room > 0:
                self._read_message(framed, message, match)
        if may_be_error:
            self._errors.read(framed, found, from_pytest)

    def _read_message(self, framed: Framed, message: Message, match: re.Match[str]) -> None:
        ledger, line = self._ledger, self._at.line
        engines = ledger.scope.engines
        if message.role is Role.ENGINE_START:
            settings = parse_settings(match.string[match.end() :])
            is_early = message.early_if is not None and message.early_if(match[0])
            if engines.announce(line, ledger.command, framed.process, settings, is_early):
                ledger.begin_engine()
            self._room -= _COST_OF_AN_ENGINE
        elif message.role is Role.ARGUMENTS:
            engines.request(line, ledger.command, parse_settings(match.string[match.end() :]))
            self._room -= _COST_OF_AN_ENGINE
        else:
            if message.role is Role.PRELUDE:
                engines.prepare(line, ledger.command)
            for each in message.head.regex.finditer(match.string, match.start()):
                figures, _ = figures_of(self._at, framed, message, each)
                is_new = self._record(
                    framed.process, figures, each_counts=message.each_counts, stage=message.stage
                )
                if message.disowns:
                    engines.disown(set(message.disowned(each)) - set(figures))
                if is_new and message.role is not Role.PRELUDE:
                    ledger.note_progress(framed.process)

    def _record(
        self,
        process: str,
        figures: list[Figure],
        *,
        of_engine: bool = True,
        each_counts: bool = False,
        stage: Stage = Stage.FIRST,
    ) -> int:
        """Returns how many of the figures are new."""
        if not figures or self._room <= 0:
            return 0
        ledger = self._ledger
        new = ledger.scope.engines.record(
            self._at.line, ledger.command, process, figures, of_engine, each_counts, stage
        )
        self._room -= new
        return new
