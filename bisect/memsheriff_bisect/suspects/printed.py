"""What only the red log prints. The commit that added such a line changed what the failing job does."""

import re
from collections.abc import Iterable, Iterator

from memsheriff_bisect.suspects.files import Kind
from memsheriff_bisect.suspects.values import Clues, Diff, Sign, quoted
from memsheriff_bisect.suspects.words import Phrase, phrases

_MOST_LINES = 30_000  # that differ in more than their figures
_LONGEST_LINE = 400
_STRING = re.compile(r'"([^"\n]* [^"\n]*)"')


def distinct_lines(chunks: Iterable[bytes]) -> frozenset[bytes] | None:
    """A log's lines without their digits, or none if there are too many to keep."""
    found: set[bytes] = set()
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest[:_LONGEST_LINE] + chunk.translate(None, b"0123456789")).split(b"\n")
        found.update(line[:_LONGEST_LINE] for line in set(lines))
        if len(found) > _MOST_LINES:
            return None
    return frozenset({*found, rest[:_LONGEST_LINE]})


def new_phrases(red: frozenset[bytes] | None, green: frozenset[bytes] | None) -> frozenset[Phrase]:
    """Nothing is known to be new unless both logs were kept whole."""
    if red is None or green is None:
        return frozenset()
    found = {phrase for line in red - green for phrase in phrases(line.decode(errors="replace"))}
    for line in green:
        found -= phrases(line.decode(errors="replace"))
    return frozenset(found)


def printed(diff: Diff, clues: Clues) -> Iterator[Sign]:
    if not clues.new_phrases:
        return
    files = diff.of(Kind.CODE)
    # A message that was only moved, or wrapped anew, is among the removed lines too.
    fresh = clues.new_phrases - phrases(" ".join(text for file in files for text in _strings(file.removed)))
    for file in files:
        strings = _strings(file.added)
        if shared := phrases(" ".join(strings)) & fresh:
            line = max(strings, key=lambda text: len(phrases(text) & shared))
            reason = f"Adds {quoted(line)} to {quoted(file.path)}, which only the failing log prints"
            yield Sign("printed", min(1, len(shared) / 2), reason)


def _strings(lines: Iterable[str]) -> list[str]:
    return _STRING.findall("\n".join(lines))
