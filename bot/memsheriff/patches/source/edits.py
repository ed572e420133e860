"""Edits as splices into a file's text, which leave every other byte alone."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Span = tuple[int, int]
_CLOSER_ALONE = re.compile(r"^[ \t]*\)(?: as |\r?$)", re.MULTILINE)
_ALIGNED = re.compile(r"^[^#\"'\n]*\w\([^()\[{\n]+,\r?$", re.MULTILINE)
_REST_OF_LINE = re.compile(r"(?P<comma>[ \t]*,)?[ \t]*(?:#[^\r\n]*)?(?=\r?\n)")


class Splice(NamedTuple):
    start: int
    end: int
    text: str


def spliced(text: str, splices: Iterable[Splice]) -> str:
    """Insertions at one place keep their order."""
    in_order = sorted(splices, key=lambda splice: splice[:2])
    for splice in reversed(in_order):
        text = text[: splice.start] + splice.text + text[splice.end :]
    return text


def lines_of(text: str) -> list[str]:
    """As git counts them, with their ends."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def newline_of(text: str) -> str:
    return "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"


def before_on_line(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 : position]


def indent_at(text: str, position: int) -> str:
    before = before_on_line(text, position)
    return before[: len(before) - len(before.lstrip(" \t"))]


def end_of_line(text: str, position: int) -> int:
    found = re.compile(r"\r?\n").search(text, position)
    return found.start() if found else len(text)


def appended(text: str, items: Sequence[Span], closer: int, new: Sequence[str]) -> list[Splice]:
    """Adds to a bracketed, comma-separated list, laid out like the items that it has."""
    inline = ", ".join(new)
    if not items:
        return [Splice(closer, closer, inline)]
    start, end = items[-1]
    begins_line = not before_on_line(text, start).strip()
    rest = _REST_OF_LINE.match(text, end)
    if rest and (begins_line or rest["comma"]):
        margin = newline_of(text) + indent_at(text, start)
        lines = margin + (f",{margin}".join(new) if begins_line else inline)
        if rest["comma"]:
            return [Splice(rest.end(), rest.end(), f"{lines},")]
        return [Splice(end, end, ","), Splice(rest.end(), rest.end(), lines)]
    if not begins_line and len(before_on_line(text, end_of_line(text, end))) + len(inline) + 2 <= _limit(
        text
    ):
        return [Splice(end, end, f", {inline}")]
    if not begins_line and (wrapped := _wrapped(text, items, closer, new)):
        return [wrapped]
    first_on_line = next(item for item, _ in items if "\n" not in text[item:start])
    column = re.sub(r"[^\t]", " ", before_on_line(text, first_on_line))
    return [Splice(end, end, f",{newline_of(text)}{column}{inline}")]


def _is_like_black(text: str) -> bool:
    return bool(_CLOSER_ALONE.search(text)) and not _ALIGNED.search(text)


def _limit(text: str) -> int:
    """The usual line length that nearly all of the file keeps to."""
    lengths = sorted(map(len, text.splitlines()))
    usual = (80, 88, 100) if len(lengths) > 50 and not _is_like_black(text) else (88, 100)
    return next((limit for limit in usual if lengths[len(lengths) * 97 // 100] <= limit), 120)


def _wrapped(text: str, items: Sequence[Span], closer: int, new: Sequence[str]) -> Splice | None:
    """As black and ruff wrap a full line, in a file that they evidently format."""
    opened = len(text[: items[0][0]].rstrip())
    words = [text[start:end] for start, end in items]
    is_plain = text[opened:closer].strip() == ", ".join(words) and text[closer] in ")]}"
    if not is_plain or "\n" in "".join(words) or text[opened - 1] not in "([{" or not _is_like_black(text):
        return None
    outer = newline_of(text) + indent_at(text, opened)
    inner = outer + ("\t" if "\t" in outer else "    ")
    together = ", ".join([*words, *new])
    if text[closer] == ")" and len(inner.lstrip("\r\n") + together) <= _limit(text):
        return Splice(opened, closer, inner + together + outer)
    return Splice(opened, closer, "".join(f"{inner}{word}," for word in (*words, *new)) + outer)
