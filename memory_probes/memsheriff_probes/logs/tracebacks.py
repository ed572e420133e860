"""Reads the lines around an error: the frames above it, and the rest of it wrapped below."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from memsheriff_probes.logs.framing import clean, unframe

EXCEPTION = re.compile(
    r"(?:[a-zA-Z_]\w{0,60}\.){0,8}(?:[A-Z]\w{0,60}(?:Error|Exception)|Exception|subprocess\.TimeoutExpired)"
    r"(?:\(\w{1,60}\))?(?::(?: |$)|$)"
)
_FRAME = re.compile(r' *File "(?P<file>[^"]{1,400})", line (?P<line>\d+), in (?P<function>\S+)')
_PYTEST_FRAME = re.compile(r"(?P<file>\S{1,400}\.py):(?P<line>\d+): in (?P<function>\S+)")
_PYTEST_SOURCE = re.compile(r" {4,}def (?P<function>\w+)\(")
_TOP = re.compile(r"Traceback \(most recent call|_+ \S.* _+$|\S+\.py::|(?:PASSED|FAILED)\b")
_LIBRARY = re.compile(
    r"(?:torch|ray|_pytest|pluggy|triton|transformers|numpy|jax|anyio|uvloop|starlette|fastapi|requests|urllib3)/"
    r"|.*/lib/python3[\d.]*/|<|.*\.p(?:xi|yx)$"
)
_MARGIN = re.compile(r"E(?: {3,}|$)")
_NEW_RECORD = re.compile(
    r"Traceback |File \"|[=_~+^-]{3}|\S+\.py:|(?:PASSED|FAILED|ERROR|INFO|WARNING)\b|\[|🚨"
)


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


def without_margin(body: str) -> str:
    """Drops the `E` with which pytest marks an error."""
    margin = _MARGIN.match(body)
    return body[margin.end() :] if margin else body


def frames_above(before: bytes, process: str) -> Iterator[Frame]:
    """The traceback that ends here, innermost first. Other processes' lines may lie in between."""
    source = ""
    for raw in filter(None, reversed(before.split(b"\n"))):
        body, owner, level = unframe(clean(raw).rstrip("\r"))
        if owner.strip() != process.strip():
            continue
        body = without_margin(body)
        if frame := _FRAME.match(body) or _PYTEST_FRAME.match(body):
            file = frame["file"].rpartition("-packages/")[2]
            yield Frame(file, int(frame["line"][:9]), frame["function"], source)
            source = ""
        elif definition := _PYTEST_SOURCE.match(body):
            yield Frame("", 0, definition["function"])
        elif level == "INFO" or _TOP.match(body) or EXCEPTION.match(body):
            break
        elif body.startswith("  "):
            source = body


def lines_below(after: bytes, process: str, level: str | None) -> Iterator[str]:
    """The lines onto which a terminal, a paste or the program itself may have wrapped a message."""
    for raw in after.split(b"\n", 16)[1:16]:
        body, owner, own_level = unframe(clean(raw).rstrip("\r"))
        body = without_margin(body).strip()
        if not body or body == "--":
            continue
        if owner not in ("", process) or own_level not in (None, level) or own_level in ("INFO", "DEBUG"):
            break
        if _NEW_RECORD.match(body) or EXCEPTION.match(body):
            break
        yield body
