"""Finds the few lines of a log that are worth decoding, with hyperscan, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import hyperscan

_WINDOW = 1 << 20
# How far a hit can see to either side. vLLM's deepest tracebacks fill about 40 KB of raw log.
_REACH = 1 << 16
# A line without an end is read in pieces of this size. Config lines reach about 12 KB.
_LONGEST_LINE = 1 << 15
_LONGEST_MESSAGE = 1 << 12


class Hit(NamedTuple):
    """A line, or one redraw of a progress line, that holds at least one anchor."""

    line: int
    anchors: list[int]
    window: bytes
    start: int
    end: int

    def before(self) -> bytes:
        return self.window[max(0, self.start - _REACH + _LONGEST_LINE // 2) : self.start]

    def after(self) -> bytes:
        return self.window[self.end : self.end + _LONGEST_MESSAGE]


class Scanner:
    def __init__(self, anchors: Sequence[str]) -> None:
        literals = [anchor.encode() for anchor in anchors]
        self._overlap = max(map(len, literals))
        self._database = hyperscan.Database(mode=hyperscan.HS_MODE_BLOCK)
        self._database.compile(expressions=literals, ids=list(range(len(literals))), literal=True)

    def hits(self, chunks: Iterable[bytes]) -> Iterator[Hit]:
        """`anchors` of each hit are positions in the list that this scanner was made from."""
        scratch = hyperscan.Scratch(self._database)  # one for each thread
        line, done = 1, 0
        for window, low, high in _windows(chunks):
            counted, done = low, low + done
            hit = None
            for position, anchor in self._matches(window, low, high + _LONGEST_LINE, scratch):
                if position <= done:
                    if hit:
                        hit.anchors.append(anchor)
                    continue
                if position > high:
                    break
                if hit:
                    yield hit
                line += window.count(b"\n", counted, position - 1)
                counted = position - 1
                start, end, done = _bounds(window, counted)
                hit = Hit(line, [anchor], window, start, end)
            if hit:
                yield hit
            line += window.count(b"\n", counted, high)
            done = max(0, done - high)

    def _matches(
        self, window: bytes, low: int, high: int, scratch: hyperscan.Scratch
    ) -> list[tuple[int, int]]:
        found: list[tuple[int, int]] = []
        base = max(0, low - self._overlap)

        def note(anchor: int, _start: int, end: int, _flags: int, _context: object) -> None:
            found.append((base + end, anchor))

        self._database.scan(window[base:high], note, scratch=scratch)
        return found


def _bounds(window: bytes, inside: int) -> tuple[int, int, int]:
    """Start and end of the line around a position, and how far its anchors are dealt with."""
    floor, ceiling = max(0, inside - _LONGEST_LINE // 2), inside + _LONGEST_LINE
    start = window.rfind(b"\n", floor, inside) + 1 or floor
    start = window.rfind(b"\r", start, inside) + 1 or start
    newline = window.find(b"\n", inside, ceiling)
    end = window.find(b"\r", inside, ceiling if newline < 0 else newline)
    if end < 0:
        end = newline
    if end >= 0:
        return start, end, end + 1
    if ceiling >= len(window):
        return start, len(window), len(window)
    # A message that the cut has halved is read again, whole, with the next piece.
    return start, ceiling, ceiling - _LONGEST_MESSAGE


def _windows(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, int, int]]:
    """Overlapping windows whose parts `low:high` tile the log, with `_REACH` bytes on both sides."""
    pending, size, low = [b""], 0, 0
    for chunk in chunks:
        pending.append(chunk)
        size += len(chunk)
        if size >= _WINDOW:
            window = b"".join(pending)
            high = len(window) - _REACH
            yield window, low, high
            pending, size, low = [window[high - _REACH :]], 0, _REACH
    window = b"".join(pending)
    if low == 0 and b"\n" not in window:
        window = window.replace(b"\r", b"\n")  # saved with carriage returns as line ends
    yield window + b"\n", low, len(window) + 1
