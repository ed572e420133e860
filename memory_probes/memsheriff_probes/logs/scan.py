"""Finds the few lines of a log that are worth decoding, with hyperscan, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import hyperscan

# Read in pieces of this size. Larger ones leave the processor's cache, and each costs fresh pages.
CHUNK = 1 << 18
_WINDOW = 1 << 20
# How far a hit can see to either side. vLLM's deepest tracebacks fill about 40 KB of raw log.
_REACH = 1 << 16
# A line without an end is read in pieces of this size. Config lines reach about 12 KB.
_LONGEST_LINE = 1 << 15
_LONGEST_MESSAGE = 1 << 12
# What can be seen to either side of any line.
SIGHT = _REACH - _LONGEST_LINE // 2

Strip = Callable[[bytes | bytearray], bytes]  # removes a collector's prefix from each line


class Cursor:
    """Where the scanner stands: on a line, or one redraw of a progress line. It moves with each hit."""

    __slots__ = ("end", "line", "start", "strip", "window")

    def __init__(self) -> None:
        self.window = bytearray()
        self.line, self.start, self.end = 1, 0, 0
        self.strip: Strip | None = None

    def before(self) -> bytes:
        raw = bytes(memoryview(self.window)[max(0, self.start - SIGHT) : self.start])
        return self.strip(raw) if self.strip else raw

    def after(self, size: int = _LONGEST_MESSAGE) -> bytes:
        raw = bytes(memoryview(self.window)[self.end : self.end + size])
        return self.strip(raw) if self.strip else raw

    def around(self, size: int) -> tuple[bytearray, bytearray]:
        """What stands before and after the line, with any prefixes."""
        return self.window[max(0, self.start - size) : self.start], self.window[self.end : self.end + size]

    def last_lines(self) -> Iterator[tuple[int, bytes]]:
        """Once the scan is over: the log's last lines and their numbers, backwards."""
        raw = bytes(self.window[-_LONGEST_MESSAGE:])
        lines = (self.strip(raw) if self.strip else raw).split(b"\n")
        whole = lines[len(self.window) > _LONGEST_MESSAGE :]
        return zip(range(self.line, 0, -1), reversed(whole), strict=False)


class Scanner:
    def __init__(self, anchors: Sequence[str]) -> None:
        literals = [anchor.encode() for anchor in anchors]
        self._overlap = max(map(len, literals))
        self._database = hyperscan.Database(mode=hyperscan.HS_MODE_BLOCK)
        self._database.compile(expressions=literals, ids=list(range(len(literals))), literal=True)

    def hits(self, chunks: Iterable[bytes], cursor: Cursor) -> Iterator[tuple[bytearray, int]]:
        """Each line with an anchor in it, and a mask with one bit for each anchor that it holds."""
        scratch = hyperscan.Scratch(self._database)  # one for each thread
        window, done = cursor.window, 0
        for low, high in _fill(window, chunks):
            counted, done, anchors = low, low + done, 0
            for position, anchor in self._matches(window, low, high + _LONGEST_LINE, scratch):
                if position <= done:
                    anchors |= 1 << anchor if anchors else 0
                    continue
                if position > high:
                    break
                if anchors:
                    yield window[cursor.start : cursor.end], anchors
                cursor.line += _newlines(window, counted, position - 1)
                counted, anchors = position - 1, 1 << anchor
                cursor.start, cursor.end, done = _bounds(window, counted)
            if anchors:
                yield window[cursor.start : cursor.end], anchors
            cursor.line += _newlines(window, counted, high)
            done = max(0, done - high)

    def _matches(
        self, window: bytearray, low: int, high: int, scratch: hyperscan.Scratch
    ) -> list[tuple[int, int]]:
        found: list[tuple[int, int]] = []
        base = max(0, low - self._overlap)

        def note(anchor: int, _start: int, end: int, _flags: int, _context: object) -> None:
            found.append((base + end, anchor))

        with memoryview(window) as whole, whole[base:high] as part:
            self._database.scan(part, note, scratch=scratch)  # type: ignore[type-var]  # it takes any buffer
        return found


def _newlines(window: bytearray, start: int, end: int) -> int:
    if end - start < 2048:
        return window.count(b"\n", start, end)
    # `count` looks at every byte in turn. `replace` skips ahead with memchr, and is twice as fast.
    return end - start - len(window[start:end].replace(b"\n", b""))


def _bounds(window: bytearray, inside: int) -> tuple[int, int, int]:
    """Start and end of the line around a position, and how far its anchors are dealt with."""
    floor = inside - _LONGEST_LINE // 2 if inside > _LONGEST_LINE // 2 else 0
    ceiling = inside + _LONGEST_LINE
    start = window.rfind(10, floor, inside) + 1 or floor
    start = window.rfind(13, start, inside) + 1 or start
    newline = window.find(10, inside, ceiling)
    end = window.find(13, inside, ceiling if newline < 0 else newline)
    if end < 0:
        end = newline
    if end >= 0:
        return start, end, end + 1
    # A message that the cut has halved is read again, whole, with the next piece.
    return start, ceiling, ceiling - _LONGEST_MESSAGE


def _fill(window: bytearray, chunks: Iterable[bytes]) -> Iterator[tuple[int, int]]:
    """Refills one window, whose parts `low:high` tile the log, with `_REACH` bytes on both sides."""
    window += bytes(_WINDOW)
    size = low = 0
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            piece, rest = rest[: _WINDOW - size], rest[_WINDOW - size :]
            memoryview(window)[size : size + len(piece)] = piece
            size += len(piece)
            if size == _WINDOW:
                yield low, size - _REACH
                window[: 2 * _REACH] = window[-2 * _REACH :]
                size, low = 2 * _REACH, _REACH
    window[size:] = b""
    if low == 0 and b"\n" not in window:
        window[:] = window.replace(b"\r", b"\n")  # saved with carriage returns as line ends
    window += b"\n"
    yield low, len(window)
