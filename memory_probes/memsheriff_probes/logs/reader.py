"""Reads a log once, from start to end, and keeps only its facts."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import IO

from memsheriff_probes.facts import LogFacts, Result
from memsheriff_probes.logs import commands, marks, metric_lines, pytest_lines
from memsheriff_probes.logs.cards import Cards
from memsheriff_probes.logs.error_reader import ErrorReader, figures_of
from memsheriff_probes.logs.errors import Priority
from memsheriff_probes.logs.framing import Framed, bodies_below, clean, process_of, unframe
from memsheriff_probes.logs.job_reader import JobReader
from memsheriff_probes.logs.messages import Figure, Message, Role, Stage
from memsheriff_probes.logs.prefixes import Prefixes
from memsheriff_probes.logs.probe_lines import ProbeResults
from memsheriff_probes.logs.routes import Route, Routes
from memsheriff_probes.logs.scan import CHUNK, Cursor
from memsheriff_probes.logs.settings import parse_settings
from memsheriff_probes.logs.source import MAX_LOG_BYTES, plain_bytes, too_large
from memsheriff_probes.logs.tracebacks import lines_below, without_margin
from memsheriff_probes.logs.tracker import Tracker
from memsheriff_probes.logs.unittest_lines import Unittest

# This bounds memory, whatever a log holds. A GiB of vLLM's test output gives about 70,000 readings.
MOST_READINGS = 150_000
_COST_OF_AN_ENGINE = 4  # in readings
_OPEN_FIGURE = re.compile(rb"\d(?:[.,]|[eE][+-]?| ?[KMGTk]?i?)\Z")  # more digits or a unit could follow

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
        self._tracker = Tracker()
        self._errors = ErrorReader(cursor, self._tracker, routes, self._record)
        self._job = JobReader(cursor, self._tracker)
        self._cards = Cards()
        self._prefixes, self._unittest = Prefixes(cursor), Unittest()
        self._probes, self._metrics = ProbeResults(), metric_lines.MetricLines(cursor)
        self._room = MOST_READINGS

    def finish(self) -> LogFacts:
        facts, cards = self._tracker.finish(self._job.closing_error()), self._cards
        return replace(
            facts,
            truncated=facts.truncated or self._room <= 0 or self._metrics.is_full,
            hardware=cards.name,
            card_memory=cards.memory(facts.readings),
            card_count=cards.count(facts.engines),
            probes=tuple(self._probes.runs),
            open_line=self._open_line(),
            no_numbers=tuple(self._metrics.no_numbers.values()),
            labels=self._metrics.labels,
        )

    def _open_line(self) -> int | None:
        line, raw = next(islice(self._at.last_lines(), 1, None), (None, b""))  # the scanner adds a line end
        return line if _OPEN_FIGURE.search(raw[-8:]) else None

    @property
    def has_its_error(self) -> bool:
        """Whether no error that the catalogue lacks could explain the current test any better."""
        error = self._tracker.scope.error
        return error is not None and error.priority <= Priority.LOGGED

    def read_figures(self, raw: bytearray, message: Message) -> None:
        """Half of all hits are of this kind, and need none of the questions that `read` asks."""
        head, tracker = message.head, self._tracker
        search = head.regex.search
        # Colours and timestamps seldom lie inside a message, and removing them costs more than the rest.
        match = search(raw.decode(errors="replace")) or search(clean(raw)) or self._wrapped(raw, message)
        while match:
            text, (start, end) = match.string, match.span()
            if message.role is Role.BEFORE_START:
                tracker.scope.engines.prepare(self._at.line, tracker.command)
                self._record("", head.figures(match))
            else:
                process = process_of(text, start) or self._unframed(raw)[1].process
                if self._record(process, head.figures(match)):
                    tracker.note_progress(process)
            match = search(text, end)  # ranks can write over each other's line ends

    def _wrapped(self, raw: bytearray, message: Message) -> re.Match[str] | None:
        """The message, if its figure is on the next line."""
        text, (_, process, level) = self._unframed(raw)
        below = "".join(islice(lines_below(self._at.after(), process, level), 1))
        match = message.head.regex.search(text + below)
        return match if match and match.start() < len(text) else None

    def _unframed(self, raw: bytearray) -> tuple[str, Framed]:
        at = self._at
        text = at.strip(raw).decode() if at.strip else clean(raw)
        framed = unframe(text)
        if not self._tracker.in_section and self._prefixes.learn(raw, framed):
            return self._unframed(raw)
        return text, framed

    def read(self, raw: bytearray, route: Route) -> None:
        tracker = self._tracker
        if route.error or route.only_error:
            tracker.last_error_line = self._at.line
            if route.only_error and self.has_its_error:
                return
        if route.card and not (self._cards.are_known and tracker.size):
            self._cards.read(clean(raw))
        if route.only_card or (route.only_command and not commands.may_be_in(raw)):
            return
        text, framed = self._unframed(raw)
        start = route.failure_start(text) if route.may_fail else None
        if start and (guessed := self._prefixes.guess(text, framed, start)):
            self._at.strip, text = guessed, guessed(raw).decode()
            self._read_line(text, unframe(text), route)
            self._at.strip = None
        else:
            self._read_line(text, framed, route)

    def _read_line(self, text: str, framed: Framed, route: Route) -> None:
        tracker = self._tracker
        if self._job.read(framed, route):
            return
        mark = self._mark(framed, route)
        if isinstance(mark, marks.Begins):
            tracker.begin_test(mark.test, self._at.line)
            text, framed = mark.rest, unframe(mark.rest)
            if self._job.read(framed, route):
                return
            mark = self._mark(framed, route)
        if mark is not None and not isinstance(mark, marks.Ends | marks.Begins):
            self._read_report(mark, route)
            return
        self._read_output(text, framed, route)
        if isinstance(mark, marks.Ends):
            tracker.end_test(mark.result, self._at.line)

    def _mark(self, framed: Framed, route: Route) -> marks.Mark | None:
        if not ((route.pytest or route.unittest) and self._tracker.has_room()):
            return None
        mark = (
            self._unittest.parse(framed.with_its_level, bodies_below(self._at.after))
            if route.unittest
            else None
        )
        return pytest_lines.parse(framed.body) if mark is None and route.pytest else mark

    def _read_output(self, text: str, framed: Framed, route: Route) -> None:
        tracker = self._tracker
        metrics = self._metrics.read(text, tracker.scope.test) if route.metrics and self._room > 0 else []
        if metrics and self._record(framed.process, metrics, of_engine=False, each_counts=True):
            tracker.note_progress(framed.process)
            if source := metric_lines.source(text):
                tracker.scope.engines.label(self._at.line, source)
        if route.probe:
            self._probes.read(text, self._at.line)
        if route.messages or route.error:
            self._read_messages(text, framed, route)
        if route.traceback:
            self._errors.read_traceback(framed)

    def _read_report(self, mark: marks.Mark, route: Route) -> None:
        tracker, line = self._tracker, self._at.line
        if isinstance(mark, marks.Section):
            tracker.begin_section(mark.title, line)
        elif isinstance(mark, marks.Report):
            tracker.begin_report(mark.test, line)
        elif isinstance(mark, marks.Banner):
            if mark.opens_session:
                tracker.begin_session()
            else:
                tracker.begin_part(mark.sections)
        elif isinstance(mark, marks.Parallel):
            tracker.run_in_parallel()
        elif isinstance(mark, marks.Tally):
            tracker.count(mark, line)
        elif isinstance(mark, marks.Closes):
            tracker.close_uncounted()
        elif isinstance(mark, marks.Named):
            self._read_result(mark, route)

    def _read_result(self, mark: marks.Named, route: Route) -> None:
        tracker = self._tracker
        if mark.is_a_workers:
            tracker.run_in_parallel()
        scope = tracker.name_result(mark.test, mark.result, self._at.line)
        if mark.message and scope.result is Result.FAILED:
            scope.reported = mark.message[:1000]
            outside, tracker.scope = tracker.scope, scope
            if route.messages or not self.has_its_error:
                self._read_messages(mark.message, Framed(mark.message, "", None), route, Priority.SUMMARISED)
            tracker.scope = outside

    def _read_messages(
        self, text: str, framed: Framed, route: Route, from_pytest: Priority | None = None
    ) -> None:
        body = framed.body
        if not from_pytest and body.startswith("E ") and (bare := without_margin(body)) != body:
            framed, from_pytest = Framed(bare, framed.process, framed.level), Priority.REPORTED
        elif self._tracker.in_section and body.startswith(("    ", ">")):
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
        tracker, line = self._tracker, self._at.line
        engines = tracker.scope.engines
        if message.role is Role.ENGINE_START:
            settings = parse_settings(match.string[match.end() :])
            is_early = message.early_if is not None and message.early_if(match[0])
            if engines.announce(line, tracker.command, framed.process, settings, is_early):
                tracker.begin_engine()
            self._room -= _COST_OF_AN_ENGINE
        elif message.role is Role.ARGUMENTS:
            engines.request(line, tracker.command, parse_settings(match.string[match.end() :]))
            self._room -= _COST_OF_AN_ENGINE
        else:
            if message.role is Role.BEFORE_START:
                engines.prepare(line, tracker.command)
            for each in message.head.regex.finditer(match.string, match.start()):
                figures, _ = figures_of(self._at, framed, message, each)
                is_new = self._record(
                    framed.process, figures, each_counts=message.each_counts, stage=message.stage
                )
                if message.excludes:
                    engines.exclude(set(message.excluded(each)) - set(figures))
                if is_new and message.role is not Role.BEFORE_START:
                    tracker.note_progress(framed.process)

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
        tracker = self._tracker
        new = tracker.scope.engines.record(
            self._at.line, tracker.command, process, figures, of_engine, each_counts, stage
        )
        self._room -= new
        return new
