"""A result as lines of a job's log, and back."""

import base64
import re
import zlib
from collections.abc import Iterator

from memsheriff_probes.probes.codec import decode, encode
from memsheriff_probes.probes.out_of_memory import shows_capture
from memsheriff_probes.probes.result import (
    Figure,
    MeasuredTest,
    Measurement,
    OutOfMemory,
    ProbeResult,
    Shortage,
    Source,
)
from memsheriff_probes.probes.wording import size, where
from memsheriff_probes.shortages import KV_CACHE

_WIDTH = 960
_LARGEST = 32 << 20
_MOST_RESULTS = 100
_SITES_OF_A_TEST = 3
_ESCAPES = re.compile(r"\x1b(?:\[[0-9;?]*[@-~]|[_\]][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_PART = re.compile(r"memsheriff-result/1 ([0-9a-f]{8}) (\d{1,4})/(\d{1,4}) ([A-Z2-7=]+);")
_METRIC = re.compile(r"[A-Za-z_][\w.]{0,79}", re.ASCII)


def one_line(text: str) -> str:
    """Text that can neither start a line of its own nor steer a terminal."""
    return "".join(c if c.isprintable() else " " for c in without_escapes(text))


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def figures(found: Measurement) -> tuple[Figure, ...]:
    """All of a measurement's readings."""
    peak = () if found.peak_bytes is None else (Figure("peak_bytes", found.peak_bytes, True),)
    return (*peak, *(figure for figure in found.figures if _METRIC.fullmatch(figure.metric)))


def log_lines(result: ProbeResult) -> Iterator[str]:
    """What the log reader takes: the metrics, and running out of memory in the words that it knows."""
    found = result.measurement
    yield from _readings(found, result.source)
    if found.oom and not any(test.measurement.oom for test in found.tests):
        yield from map(one_line, _error(found, found.oom))
    for test in found.tests:
        yield from lines_of_test(test, result.source)


def lines_of_test(test: MeasuredTest, source: Source) -> Iterator[str]:
    """In the form of `pytest -v`, by which the log reader knows whose readings they are."""
    found = test.measurement
    if found.peak_bytes is None:
        return
    yield one_line(test.name)
    yield from _readings(found, source)
    for site in found.sites[:_SITES_OF_A_TEST]:
        if site.bytes:
            yield one_line(f"{size(site.bytes):>16}  {where(site.place)}  {site.place.label}")
    if found.oom:
        yield from map(one_line, _error(found, found.oom))
    yield "FAILED" if found.oom else "PASSED"


def _readings(found: Measurement, source: Source) -> Iterator[str]:
    for figure in figures(found):
        unit = " B" if figure.is_size else ""
        yield f"memsheriff: {figure.metric}={figure.value}{unit} source={source}"


def _error(found: Measurement, oom: OutOfMemory) -> Iterator[str]:
    yield "Traceback (most recent call last):"
    for frame in found.frames:
        yield f'  File "{frame.file}", line {frame.line}, in {frame.function.rpartition(".")[2]}'
    if oom.cause is Shortage.KV_CACHE:
        known = KV_CACHE.search(found.reason or "")
        yield (
            found.reason if known and found.reason else "ValueError: No available memory for the cache blocks"
        )
        return
    text = "torch.OutOfMemoryError: CUDA out of memory."
    if oom.requested is not None:
        text += f" Tried to allocate {oom.requested} bytes."
    if oom.total is not None and oom.free is not None:
        text += f" GPU 0 has a total capacity of {oom.total} bytes of which {oom.free} bytes is free."
    yield text
    if oom.cause is Shortage.CAPTURE and not shows_capture(found.frames):
        yield "Exception: Capture cuda graph failed: CUDA out of memory."


def result_lines(result: ProbeResult) -> list[str]:
    """The whole result. Base 32 has no lower case, so no message or secret can seem to be in it."""
    packed = zlib.compress(encode(result), 9)
    text = base64.b32encode(packed).decode()
    parts = [text[start : start + _WIDTH] for start in range(0, len(text), _WIDTH)]
    return [
        f"memsheriff-result/1 {zlib.crc32(packed):08x} {number}/{len(parts)} {part};"
        for number, part in enumerate(parts, 1)
    ]


def parse_results(log: str) -> list[ProbeResult]:
    """The last whole results in a log, in order. What is cut, damaged or ill-typed is left out.

    The probed code could print such lines too. The command prints its own after that code has ended,
    so the last one is the command's.
    """
    whole: list[tuple[str, list[str]]] = []
    parts: list[str] = []
    for checksum, number, count, part in _PART.findall(without_escapes(log)):
        if number == "1":
            parts = []
        parts.append(part)
        if len(parts) == int(number) == int(count):
            whole.append((checksum, list(parts)))
    results = (_unpack(checksum, "".join(parts)) for checksum, parts in whole[-_MOST_RESULTS:])
    return [result for result in results if result]


def _unpack(checksum: str, text: str) -> ProbeResult | None:
    try:
        packed = base64.b32decode(text)
        if zlib.crc32(packed) != int(checksum, 16):
            return None
        return decode(ProbeResult, zlib.decompressobj().decompress(packed, _LARGEST))
    except (ValueError, zlib.error):
        return None
