"""Reads the lines around an error: the frames above it, and the rest of it wrapped below."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Literal, NamedTuple

from memsheriff_probes.logs.framing import QUIET_LEVELS, Framed, clean, unframe
from memsheriff_probes.shortages import CAPTURE

HEADER = "Traceback (most recent call last)"
IGNORED = "Exception ignored "  # the interpreter's words above a traceback that stops nothing
ANCHORS = (HEADER, IGNORED)
MOST_FRAMES = 8

EXCEPTION = re.compile(
    r"(?:[a-zA-Z_]\w{0,60}\.){0,8}(?:_?[A-Z]\w{0,60}(?:Error|Exception)|Exception|subprocess\.TimeoutExpired)"
    r"(?:\(\w{1,60}\))?(?::(?: |$)|$)"
)
# Any class can be raised, so this counts only where an exception must stand.
ANY_EXCEPTION = re.compile(r"(?:[\w<>]{1,60}\.){0,8}(?:_?[A-Z]\w{1,80}|(?<=\.)\w{1,80})(?::(?: |$)|$)")
_FRAME = re.compile(r'File "(?P<file>[^"]{1,400})", line (?P<line>\d+), in (?P<function>\S+)')
_PYTEST_FRAME = re.compile(r"(?P<file>\S{1,400}\.py):(?P<line>\d+): in (?P<function>\S+)")
_PYTEST_PLACE = re.compile(r"(\S{1,400}\.py):(\d{1,9}): ?$")
_PYTEST_SOURCE = re.compile(r" {4,}(?:async )?def (?P<function>\w+)\(")
_TOP = re.compile(r"(?!_ _ )_+ \S.* _+$|-+ Captured |\S+\.py::|(?:PASSED|FAILED)\b")
_LIBRARY = re.compile(
    r"(?:torch|ray|_pytest|pluggy|triton|transformers|numpy|jax|anyio|uvloop|starlette|fastapi|requests|urllib3)/"
    r"|.*/lib/python3[\d.]*/|<|.*\.p(?:xi|yx)$"
)
_MARGIN = re.compile(r"E(?: {3,}|$)")
_NEW_RECORD = re.compile(
    r"Traceback |File \"|[=_~+^-]{3}|\S+\.py:|(?:PASSED|FAILED|ERROR|INFO|WARNING)\b|\[|🚨"
)
_MOST_INTERLEAVED = 3  # log lines of another thread, in the middle of a traceback
_MOST_OTHER_LINES = 200  # lines of other processes


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    source: str = ""

    @property
    def is_the_projects(self) -> bool:
        return bool(self.file) and not _LIBRARY.match(self.file)

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Trace:
    """The text above an error. It is parsed only for the few errors that become failures."""

    __slots__ = ("_before", "_kept", "_process")

    def __init__(self, before: bytes = b"", process: str = "") -> None:
        self._before, self._process = before, process
        self._kept: list[Frame] = []

    def frames(self) -> Iterator[Frame]:
        return _frames_above(self._before, self._process) if self._before else iter(self._kept)

    @property
    def is_in_capture(self) -> bool:
        return any(CAPTURE.search(frame.function + frame.source) for frame in self.frames())

    def shrink(self) -> None:
        """Drops the text, and keeps the frames that anything asks for."""
        frames = list(self.frames())
        own = list(islice((frame for frame in frames if frame.is_the_projects), MOST_FRAMES))
        innermost = [Frame("", 0, frame.function) for frame in frames if frame.function][:1]
        words = filter(None, (CAPTURE.search(frame.function + frame.source) for frame in frames))
        capture = [Frame("", 0, "", found[0]) for found in islice(words, 1)]
        self._kept, self._before = [*innermost, *(f._replace(source="") for f in own), *capture], b""


class Ending(NamedTuple):
    """The exception that a traceback ends in."""

    framed: Framed
    lines_down: int
    start: int  # of its line, in the bytes that were searched
    is_plain: bool  # its line is recognised without the traceback


def without_margin(body: str) -> str:
    """Drops the `E` with which pytest marks an error."""
    margin = _MARGIN.match(body)
    return body[margin.end() :] if margin else body


def ending_below(after: bytes, header: Framed) -> Ending | Literal["none"] | None:
    """None if it may lie further down, and "none" if something else begins first."""
    lines = after.decode("latin-1").split("\n")  # `in` is several times faster on text than on bytes
    # Most lines are frames and their source, which need no closer look.
    others = (
        (down, line)
        for down, line in enumerate(lines)
        if down and len(line) > 2 and '  File "' not in line and ("    " not in line or _may_end(line))
    )
    for down, line in islice(others, _MOST_OTHER_LINES):
        body, owner, level = unframe(clean(line.encode("latin-1")).rstrip("\r"))
        is_plain = EXCEPTION.match(body) is not None
        is_own = owner.strip() in ("", header.process.strip()) and level in (None, header.level)
        if is_own and (is_plain or ANY_EXCEPTION.match(body)):
            return Ending(Framed(body, owner, level), down, sum(map(len, lines[:down])) + down, is_plain)
        if is_own and (_TOP.match(body) or IGNORED in body or (HEADER in body and down > 2)):
            return "none"
    return None


def _may_end(line: str) -> bool:
    """An exception's message can hold a run of spaces too, but only after its name."""
    return 0 <= line.find(": ") < line.find("    ")


def ends_a_traceback(before: bytes) -> bool:
    upwards = (unframe(clean(raw).rstrip("\r")).body for raw in reversed(before[-2000:].split(b"\n")))
    last = islice(filter(str.strip, upwards), 4)
    nearest = next(last, "")
    return nearest.startswith("  ") and any(map(_FRAME.search, chain([nearest], last)))


def _lines_above(before: bytes, process: str) -> Iterator[str]:
    """The traceback that ends here, upwards. Other processes' lines may lie in between."""
    interleaved, process = 0, process.strip()
    for raw in filter(None, reversed(before.split(b"\n"))):
        body, owner, level = unframe(clean(raw).rstrip("\r"))
        # A logger puts its prefix on the first line of a message only.
        if owner.strip() != process and (owner or not body.startswith("  ")):
            continue
        body = without_margin(body)
        if _TOP.match(body) or EXCEPTION.match(body) or interleaved > _MOST_INTERLEAVED:
            return
        if level in QUIET_LEVELS:
            interleaved += 1
            continue
        yield body
        if HEADER in body:
            return


def _frames_above(before: bytes, process: str) -> Iterator[Frame]:
    source, running, place = "", "", ("", 0)
    for body in _lines_above(before, process):
        if frame := _FRAME.search(body) or _PYTEST_FRAME.match(body):
            yield Frame(_in_package(frame["file"]), int(frame["line"][:9]), frame["function"], source)
            source = ""
        elif definition := _PYTEST_SOURCE.match(body):
            # pytest prints a function from its start, so only the marked line was running.
            yield Frame(*place, definition["function"], running)
            source, running, place = "", "", ("", 0)
        elif found := _PYTEST_PLACE.match(body):
            place = _in_package(found[1]), int(found[2])
        elif body.startswith(">"):
            running = body
        elif HEADER in body:
            running += source
        else:
            source = body[:500] + source[:1500]
    if running:
        yield Frame("", 0, "", running)


def _in_package(file: str) -> str:
    return file.rpartition("-packages/")[2]


def lines_below(after: bytes, process: str, level: str | None) -> Iterator[str]:
    """The lines onto which a terminal, a paste or the program itself may have wrapped a message."""
    for raw in filter(None, after.split(b"\n", 16)[1:16]):
        body, owner, own_level = unframe(clean(raw).rstrip("\r"))
        body = without_margin(body).strip()
        if not body or body == "--":
            continue
        if owner not in ("", process) or own_level not in (None, level) or own_level in ("INFO", "DEBUG"):
            break
        if _NEW_RECORD.match(body) or EXCEPTION.match(body):
            break
        yield body
