"""Reads the metrics that a program reports itself, as `memsheriff: NAME=VALUE[ UNIT] ...`."""

import re
from collections.abc import Iterator
from zlib import crc32

from memsheriff_probes.facts import SIZE_METRICS, Labels, NoNumber
from memsheriff_probes.harm import is_bytes
from memsheriff_probes.logs.framing import clean, unframe
from memsheriff_probes.logs.messages import NUMBER, Figure, value_of
from memsheriff_probes.logs.scan import Cursor

_MARK = "memsheriff: "
ANCHORS = (_MARK,)

_SOURCE = re.compile(r" source=(gpu|simulated|config)\b")
_NAME = r"[A-Za-z_][\w.]{0,79}"
_UNIT = r"[KMGTk]i?B|bytes|B"
_FIRST = re.compile(rf"(?<={_MARK}){_NAME}=")
_PAIR = re.compile(
    rf"""(?<![\w.])(?P<name>{_NAME})=
    (?: (?P<number>{NUMBER}(?:[eE][+-]?\d\d?)?)(?:\ ?(?P<unit>{_UNIT})\b|(?![.,]\d|\.?\w))
      | (?:[^\s=]{{0,80}}\ |-?(?i:nan|inf))(?P<bare_unit>{_UNIT})\b(?!=)
      | [^\s,;]* )""",
    re.VERBOSE,
)
_BETWEEN_PAIRS = re.compile(r"(?: ?[a-z%/]{1,8})?[\s,;|]+")  # with a unit that is no size's, such as ms
_FRACTION_OR_TIME = re.compile(r"\d+(?:[.:]\d+)+|(\d+)")
_LONGEST_LABEL = 1000
_MOST_NO_NUMBERS = 10_000


def source(text: str) -> str | None:
    found = _SOURCE.search(text)
    return found[1] if found else None


class MetricLines:
    def __init__(self, cursor: Cursor) -> None:
        self._at = cursor
        self.labels: dict[int, Labels] = {}
        self.no_numbers: dict[tuple[str, str | None], NoNumber] = {}

    @property
    def is_full(self) -> bool:
        return len(self.no_numbers) >= _MOST_NO_NUMBERS

    def read(self, text: str, test: str | None) -> list[Figure]:
        figures, words, done = [], [], 0
        for pair in _pairs(text):
            name, is_size = pair["name"], _is_size(pair)
            if pair["number"]:
                figures.append((name, value_of(pair["number"], pair["unit"]), is_size))
            elif not (self.is_full or name == "source"):
                self.no_numbers.setdefault((name, test), NoNumber(name, self._at.line, test, is_size))
            if is_bytes(name, is_size):  # any other pair can be a label, as in `batch=8`
                words.append(text[done : pair.start()])
                done = pair.end()
        if figures:
            self.labels[self._at.line] = Labels(_checksum("".join(words) + text[done:]), self._above())
        return figures

    def _above(self) -> int:
        at = self._at
        if earlier := self.labels.get(at.line - 1):
            return earlier.above
        raw = bytes(at.around(_LONGEST_LABEL)[0]).rstrip().rpartition(b"\n")[2]
        return _checksum(clean(at.strip(raw) if at.strip else raw))


def _pairs(text: str) -> Iterator[re.Match[str]]:
    """Those in a row after the mark. Further on only sizes count, since another process may have written."""
    first = _FIRST.search(text)
    done = 0
    for pair in _PAIR.finditer(text, first.start()) if first else ():
        start = pair.start()
        if text.endswith(_MARK, 0, start) or _BETWEEN_PAIRS.fullmatch(text, done, start) or _has_unit(pair):
            done = pair.end()
            yield pair
        elif pair["number"] and is_bytes(pair["name"], is_size=False):
            yield pair


def _has_unit(pair: re.Match[str]) -> bool:
    return bool(pair["unit"] or pair["bare_unit"])


def _is_size(pair: re.Match[str]) -> bool:
    return _has_unit(pair) or pair["name"] in SIZE_METRICS


def _checksum(text: str) -> int:
    """Of what stays the same from run to run."""
    return crc32(_FRACTION_OR_TIME.sub(r"\1", unframe(text).body).strip().encode())
