"""The language in which formats, and users, describe a program's messages.

A template is the message's own words, with placeholders in braces:

    {weights}     a reading of that metric; a size needs its unit in the log
    {name:size}   a size of a metric of your own; {name:bytes} if the log prints bare bytes
    {name:shared} a size that shares the unit of the next one, as in "1.3/24.0 GiB"
    {_:size}      a size that is no reading
    {}            any number, with or without a unit
    {...}         up to 200 characters of other text
    {a|b|}        one of these words

Templates hold no regular expressions, so none of them can backtrack badly.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import cached_property, lru_cache
from typing import NamedTuple

from memsheriff_probes.facts import SIZE_METRICS, Cause
from memsheriff_probes.shortages import UNIT_BYTES

NUMBER = r"-?\d{1,20}(?:,\d{3}){0,6}(?:\.\d{1,20})?"
_UNIT = r"[KMGT]i?B|[KMGT]\b|bytes|B\b"
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_SHORTEST_ANCHOR = 4


class Role(Enum):
    PLAIN = auto()
    ARGUMENTS = auto()  # what the caller asked of the engine that is about to start
    BEFORE_START = auto()  # printed before an engine announces itself
    ENGINE_START = auto()  # followed by the engine's settings
    RAISED = auto()  # a failure only as an exception's own text
    WRAPPER = auto()  # an error that only passes on an earlier one
    CONSEQUENCE = auto()  # usually follows from an earlier error, and counts only if there is none
    PRESUMED = auto()  # the program's own guess at a cause, so an earlier exception comes first
    RETRIED = auto()  # the program goes on with less, so it counts only if nothing else explains a red job
    REFUSED_ALLOCATION = auto()  # a refused allocation, which explains as much as one whatever its cause
    CRASH = auto()  # says that a process died, and not why
    HARMLESS = auto()  # sounds like a failure and is none


class Stage(IntEnum):
    """An engine can size its KV cache several times over. Only the figures of its last stage count."""

    FIRST = 0
    REDUCED = 1
    MEASURED = 2
    FINAL = 3


class Context(NamedTuple):
    """An error, for the messages whose own words do not settle what it means."""

    line: str
    whole: Callable[[], str]  # with the lines that it was wrapped onto
    above: Callable[[], bytes]  # the raw log before it


# A metric, its value, and whether that is a size in bytes.
Figure = tuple[str, float, bool]


@lru_cache(maxsize=4096)  # sizes have two decimals, and every rank prints the same ones
def value_of(number: str, unit: str | None = None) -> float:
    value = float(number.replace(",", ""))
    if unit:
        return round(value * UNIT_BYTES[unit[0]])
    return int(value) if value.is_integer() else value


class Template:
    def __init__(self, source: str) -> None:
        self._slots: list[
            tuple[str, int, int, bool]
        ] = []  # metric, its number's group, its unit's, is a size
        parts = _PLACEHOLDER.split(source)
        if source.count("{...}") > 2:
            raise ValueError("a pattern can hold {...} at most twice")
        self._pattern = "".join(self._slot(part) if i % 2 else _literal(part) for i, part in enumerate(parts))
        if self._slots and self._slots[-1][2] > 2 * len(self._slots):
            raise ValueError("a shared size needs another size after it")

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self._pattern)

    def figures(self, match: re.Match[str]) -> list[Figure]:
        figures = []  # most templates have one slot, for which a comprehension costs more than the rest
        for metric, number, unit, is_size in self._slots:
            if metric != "_":
                figures.append((metric, value_of(match[number], match[unit]), is_size))
        return figures

    def _slot(self, slot: str) -> str:
        if slot == "...":
            return ".{0,200}?"
        if not slot:
            return rf"(?>{NUMBER})(?: ?(?:{_UNIT}))?"
        if "|" in slot:
            return f"(?:{'|'.join(map(_literal, slot.split('|')))})"
        metric, _, kind = slot.partition(":")
        if not metric.isidentifier() or kind not in ("", "size", "bytes", "shared"):
            raise ValueError(f"{{{slot}}} is no placeholder; write {{metric}}, {{metric:size}} or {{...}}")
        kind = kind or ("size" if metric in SIZE_METRICS else "")
        number = 2 * len(self._slots) + 1
        self._slots.append((metric, number, number + (3 if kind == "shared" else 1), bool(kind)))
        return rf"(?<![\d.])((?>{NUMBER}))" + (rf"\)? ?({_UNIT})" if kind == "size" else "()")


def _literal(text: str) -> str:
    # A terminal that wraps a line may drop the space at the break.
    return " {0,4}".join(map(re.escape, text.split(" ")))


@dataclass(frozen=True)
class Message:
    """One thing that a program prints.

    `template` is looked for in one line, and then in an error and the lines below it.
    Each of `details` may follow, on that line or wrapped
    onto the next ones. Messages with one `name` are wordings of one error, and share a signature.
    """

    template: str
    cause: Cause | None = None
    details: tuple[str, ...] = ()
    name: str = ""
    role: Role = Role.PLAIN
    each_counts: bool = False  # printing one value twice is two readings, and no echo
    only_if: Callable[[Context], bool] | None = None  # of an error
    above: str = ""  # a template for an earlier line, whose figures are this error's
    stage: Stage = Stage.FIRST
    excludes: str = ""  # a template on the same line, whose figure is not the engine's wherever it stands
    # Of an engine's start: whether, by these words, its first KV budget may be only an estimate.
    early_if: Callable[[str], bool] | None = None

    def __post_init__(self) -> None:
        if len(self.anchor) < _SHORTEST_ANCHOR:
            raise ValueError(f"a pattern needs at least {_SHORTEST_ANCHOR} characters of fixed text in a row")

    @classmethod
    def of_user(cls, template: str, cause: Cause | None) -> "Message":
        """The cause `none` marks a line that only sounds like a failure."""
        template = " ".join(template.split())
        Template(template)  # refuses a bad one now; the catalogue's are parsed only once they are met
        return cls(template, role=Role.HARMLESS) if cause is Cause.NONE else cls(template, cause)

    @cached_property
    def head(self) -> Template:
        return Template(self.template)

    @cached_property
    def tails(self) -> tuple[Template, ...]:
        return tuple(map(Template, self.details))

    def excluded(self, match: re.Match[str]) -> list[Figure]:
        template = Template(self.excludes)
        found = template.regex.search(match.string, match.start())
        return template.figures(found) if found else []

    @cached_property
    def anchor(self) -> str:
        """The fixed text by which the scanner finds this message."""
        return max((literal.strip() for literal in _PLACEHOLDER.split(self.template)[0::2]), key=len)


def allocation(
    template: str, *details: str, role: Role = Role.PLAIN, only_if: Callable[[Context], bool] | None = None
) -> Message:
    """A card's refusal of memory. Every program's has the same signature."""
    return Message(template, Cause.DEVICE_OOM, details, "allocation", role, only_if=only_if)


def host_allocation(
    template: str, role: Role = Role.PLAIN, only_if: Callable[[Context], bool] | None = None
) -> Message:
    """The host's refusal of memory. Its figures are RAM, so none of them is a reading."""
    return Message(template, Cause.HOST_OOM, name="allocation", role=role, only_if=only_if)
