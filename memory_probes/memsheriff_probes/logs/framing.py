"""Separates a message from what Buildkite, loggers, Ray and progress bars put around it."""

import re
from functools import lru_cache
from typing import NamedTuple

_ESCAPES = re.compile(rb"\x1b(?:\[[0-9;?]*[@-~]|[_\]][^\x07\x1b]*(?:\x07|\x1b\\)|\(B)")
_PREFIX = re.compile(
    r"""(?:\ {0,8}(?:
        (?P<process>(?:\([\w.:]{0,60}\ ?(?:rank=\d+\ )?pid=\d+[^)]{0,40}\)\ ?)+ | \[(?:rank|default)\d+\]:)
      | (?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL)
            (?:\ \d\d-\d\d\ [\d:.]{8,15}\ \[?[\w./-]{1,100}:\d+\] | :[\w.]{0,100}:)
      | \[?\d{4}-\d\d-\d\d[T\ ][\d:.,]{8,20}(?:Z|\ UTC|[+-]\d\d:?\d\d)?(?P<sglang>(?:\ [A-Z]{2}\d+)+)?\]?
      | \[TensorRT-LLM\]\[[A-Z]+\]
      | _bk;t=\d{13}                 # a paste that lost the control characters
      | (?:[a-z][\w.-]{0,60}\ +)?\|(?=\ )  # the web page's margin, or a compose service
    )\ ?)*""",
    re.VERBOSE,
)
_AXIS = re.compile(r"[_ ](DP|PP|TP)(\d{1,6})")
_PLAIN_RANK = re.compile(r"(?:rank=?|default|EngineCore_)(\d{1,6})")
_RAY_REPEAT = re.compile(r" \[repeated \d+x across cluster\].*")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Framed(NamedTuple):
    body: str
    process: str  # the prefix that tells one process's lines from another's
    level: str | None


def clean(raw: bytes | bytearray) -> str:
    return _ESCAPES.sub(b"", raw).decode(errors="replace")


def unframe(text: str) -> Framed:
    # A progress bar ends without a newline, so another process's line can follow it directly.
    if (bar := text.rfind("%|")) >= 0:
        text = text[text.find("]", bar) + 1 :]
    prefix = _PREFIX.match(text)
    assert prefix, "the pattern matches the empty string"
    process, level, sglang = prefix.groups()
    return Framed(text[prefix.end() :], process or sglang or "", level)


def process_of(text: str, message_start: int) -> str:
    """The name in the innermost `(Name pid=N)`, if there is one. It is enough to tell the rank."""
    pid = text.rfind(" pid=", 0, message_start)
    return text[text.rfind("(", 0, pid) : pid] if pid > 0 else ""


def printable(text: str) -> str:
    """One line that cannot steer a terminal, without Ray's note of repeats."""
    return " ".join(_CONTROLS.sub("", _RAY_REPEAT.sub("", text)).split())


@lru_cache(maxsize=1024)
def rank_of(process: str, world: tuple[int, int]) -> int | None:
    """The global rank, as vLLM numbers it: tensor ranks vary fastest, data ranks slowest."""
    tensor_parallel, pipeline_parallel = world
    innermost = process.rpartition("(")[2]
    if axes := {axis: int(index) for axis, index in _AXIS.findall(innermost)}:
        return (axes.get("DP", 0) * pipeline_parallel + axes.get("PP", 0)) * tensor_parallel + axes.get(
            "TP", 0
        )
    plain = _PLAIN_RANK.search(innermost)
    return int(plain[1]) if plain else None
