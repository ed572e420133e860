"""Learns and removes the prefix that a log collector puts on every line, whichever collector it is.

Some lines are known to begin at the left edge: pytest's, a traceback's, a logger's. Whatever stands before
one of them is a collector's prefix if the lines around it begin with the same shape. An excerpt may have
no such line, and then the prefix is what all its lines begin with.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from memsheriff_probes.logs.framing import Framed, clean, unframe
from memsheriff_probes.logs.scan import Cursor, Strip

# No program's own output has one of these in the middle of line after line.
_SURE = r"""\([\w.:]{0,60}\ ?(?:rank=\d+\ )?pid=\d | \[(?:rank|default|gw)\d+\]
  | \[[\d:\ -]{19}(?:\ [A-Z]{2}\d+)+\]
  | (?:DEBUG|INFO|WARNING|ERROR|CRITICAL)\ \d\d-\d\d\ \d | \[[IWEF]\d{3,4}\ \d\d:
  | (?:PASSED|FAILED|ERROR)\ [\w./-]{1,300}\.py(?:::|\ -)
  | [\w./-]{1,300}\.py::\S{1,300}\ (?:PASSED|FAILED|SKIPPED)
  | ={3,}\ (?:test\ session|short\ test|\d+\ (?:passed|failed)) | Traceback\ \(most\ recent"""
# A program may well print a run of these behind words of its own.
_LIKELY = r"""[\w./-]{1,300}\.py:: | _{3,}\ \S | E\ {3} | (?:PASSED|FAILED|Killed)\ *(?:\[\ *\d+%\])?$
  | (?:\w{1,60}\.){0,8}(?:_?[A-Z]\w{0,60}Error|\w{0,60}Exception)(?::\ |:?$) | Fatal\ Python\ error: | 🚨
  | (?:\+\+\+|---|~~~)\ .{0,40}Command\ \( | (?:\$|\++)\ (?:\w+=\S*\ ){0,9}(?:py|bash|torchrun|vllm|\./)
  | \w{1,200}\ \([\w.]{1,300}\)\ \.\.\. | (?:ERROR|FAIL):\ \w{1,200}\ \( | Ran\ \d+\ tests?\ in
  | \d+\ (?:passed|failed)(?:,|\ in\ ) | \#\#\[error | Exited\ with\ status | ERROR:\ Job\ failed"""
_EDGE = rf"(?x:(?P<sure>{_SURE}) | {_LIKELY})"
_AT_THE_EDGE = re.compile(_EDGE)
_GAP = re.compile(r"[\s|:>+\]](?=\S)")
_PIECE = re.compile(r"(?P<field>(?<![^\t])[^\t]*\t)|(?P<word>[\w./@+-]*\w)|(?P<spaces> +)|.")
_WORD = r"(?>[\w./@+-]*\w)"  # this and the other parts of a shape never backtrack
_QUIET = re.compile(r"(?i)\b(?:debug|info|warn(?:ing)?)\b")
_OWN_WORDS = re.compile(r"(?i)debug|info|warn|error|exception|fail|cuda")
_LONGEST_PREFIX = 300
_MOST_WORDS = 32
_NEIGHBOURS = 4  # on each side
_NEAR = 1 << 14  # bytes
_MOST_SHAPES = 8
_MOST_TRIES = 16  # without an edge, each of which costs a millisecond
_MOST_REFUSALS = 16  # after which the same words are taken for a program's own, unseen
_MOST_REMEMBERED = 1000


class Prefixes:
    def __init__(self, cursor: Cursor) -> None:
        self._at = cursor
        self._shapes: list[str] = []
        self._tries = _MOST_TRIES
        self._refusals: Counter[str] = Counter()  # of the words before an edge

    def learn(self, raw: bytes | bytearray, framed: Framed) -> bool:
        """Whether this line shows a new prefix. `framed` is what the prefixes known so far leave of it."""
        body = framed.body
        edge = None if _is_bare(framed) else _first_edge(body)
        if not edge or self._refusals[lead := body[: edge.start()]] >= _MOST_REFUSALS:
            return False
        shape = self._before_an_edge(clean(raw), body, edge)
        if not shape or shape in self._shapes:
            if len(self._refusals) < _MOST_REMEMBERED:
                self._refusals[lead] += 1
            return False
        self._shapes = [shape, *self._shapes[: _MOST_SHAPES - 1]]
        self._at.strip = _stripper("|".join(sorted(self._shapes, key=len, reverse=True)))
        return True

    def guess(self, text: str, framed: Framed, message_start: int) -> Strip | None:
        """For a log with no known edge. It may take a program's words too, so it serves this line alone."""
        if self._shapes or not self._tries or _is_bare(framed):
            return None
        self._tries -= 1
        return shared_prefix(text, message_start, list(self._neighbours()))

    def _before_an_edge(self, line: str, body: str, edge: re.Match[str]) -> str | None:
        lead = body[: edge.start()]
        if not lead.strip() or (_QUIET.search(lead) and not edge["sure"]):
            return None
        prefix = _prefix_of(line, len(line) - len(body) + edge.start())
        return _confirmed(prefix, list(self._neighbours()), edge) if prefix else None

    def _neighbours(self) -> Iterator[str]:
        before, after = self._at.around(_NEAR)
        above = before.rsplit(b"\n", 2 * _NEIGHBOURS + 1)[-2::-1]
        for side in (above, after.split(b"\n", 2 * _NEIGHBOURS + 1)[1:]):
            starts = (clean(line[: 2 * _LONGEST_PREFIX]).rstrip("\r").lstrip("\ufeff") for line in side)
            yield from islice(filter(str.strip, starts), _NEIGHBOURS)


def _first_edge(body: str) -> re.Match[str] | None:
    for gap in islice(_GAP.finditer(body, 0, _LONGEST_PREFIX), _MOST_WORDS):
        if edge := _AT_THE_EDGE.match(body, gap.end()):
            return edge
    return None


def _prefix_of(line: str, edge: int) -> str:
    """The shortest start of the line that must go, since a logger's own prefix says whose line it is."""
    body = unframe(line[edge:]).body
    cuts = (gap.end() for gap in _GAP.finditer(line, 0, min(edge + 1, _LONGEST_PREFIX)))
    return next((line[:cut].lstrip("\ufeff") for cut in cuts if unframe(line[cut:]).body == body), "")


def _confirmed(prefix: str, neighbours: list[str], edge: re.Match[str]) -> str | None:
    """The prefix's shape as a pattern, if most of the neighbours share it."""
    stem = prefix.rstrip(" ")
    shape = _shape(stem)
    rests = [line[found.end() :] for line in neighbours if (found := shape.match(line))]
    is_prose = stem.replace(" ", "").isalpha() or stem.endswith((".", ","))
    enough = 2 if edge["sure"] else max(2, len(neighbours) / 2)
    if len(rests) < len(neighbours) and (is_prose or len(rests) < enough):
        return None
    if not rests and (is_prose or not (edge["sure"] or re.search(r"[\d\]]:?$|\t", stem))):
        return None
    if rests and not edge["sure"] and all(_kind(rest) == _kind(edge[0]) for rest in rests):
        return None  # a list, such as of the tests in a shard
    return _with_its_gap(prefix, rests)


def shared_prefix(line: str, limit: int, neighbours: list[str]) -> Strip | None:
    """The longest start, up to `limit`, whose shape all the lines have, if it holds a number or a bracket."""
    known = len(line) - len(unframe(line).body)
    cuts = [gap.end() for gap in _GAP.finditer(line, known, min(limit + 1, _LONGEST_PREFIX))]
    for prefix in (line[:cut].lstrip("\ufeff") for cut in reversed(cuts if neighbours else [])):
        stem = prefix.rstrip(" ")
        if prefix[-1].isspace() and re.search(r"[\d\]\t]", stem) and not _OWN_WORDS.search(stem):
            shape = _shape(stem)
            rests = [other[found.end() :] for other in neighbours if (found := shape.match(other))]
            if len(rests) == len(neighbours) and all(rest[:1] in " " or stem[-1] == "\t" for rest in rests):
                return _stripper(_with_its_gap(prefix, rests))
    return None


def _is_bare(framed: Framed) -> bool:
    return bool(framed.process or framed.level or _AT_THE_EDGE.match(framed.body))


def _stripper(shapes: str) -> Strip:
    pattern = re.compile(rf"(?m)^(?!{_EDGE})\ufeff?(?:{shapes})")
    return lambda raw: pattern.sub("", clean(raw)).encode()


def _with_its_gap(prefix: str, rests: list[str]) -> str:
    """The spaces behind a prefix are as many as every line has, and any more are the line's own."""
    stem = prefix.rstrip(" ")
    spaced = [rest for rest in rests if rest.strip() and not rest.startswith("+")]
    gap = min([len(prefix) - len(stem), *(len(rest) - len(rest.lstrip(" ")) for rest in spaced)])
    # GitLab puts a plus in place of the gap where a line goes on.
    return _shape(stem).pattern + (rf"(?: {{{gap}}}| *(?=\r*$)|\+)" if gap else "")


def _kind(text: str) -> str:
    """What is left of an edge without its names, so that two exceptions or two tests are alike."""
    found = _AT_THE_EDGE.match(text.lstrip())
    return re.sub(r"[\w./-]+| +$", "", found[0]) + "." if found else ""


def _shape(prefix: str) -> re.Pattern[str]:
    """Numbers vary. So do the names of hosts, pods and streams, where enough else marks the prefix as one."""
    names_vary = re.search(r"\d:\d\d|[\[(]", prefix) is not None
    parts = []
    for piece in _PIECE.finditer(prefix):
        word = piece["word"]
        if piece["field"]:
            parts.append(r"[^\t\n]*+\t")
        elif piece["spaces"]:
            is_padding = parts and parts[-1] in (r"\[", r"\(")
            parts.append(" *+" if is_padding else " ++" if parts else "")
        elif not word:
            parts.append(re.escape(piece[0]))
        elif re.fullmatch(r"[\d.]+", word):
            parts.append(r" *+\d++(?:\.\d+)*+")
        elif names_vary and (piece.end() < len(prefix) or re.search(r"\d.*\d.*\d", word)):
            parts.append(_WORD)
        else:
            parts.append(re.sub(r"\d+|(?<![A-Za-z])[A-Z](?![A-Za-z])", _loosened, re.escape(word)))
    return re.compile("".join(parts))


def _loosened(found: re.Match[str]) -> str:
    return r"\d++" if found[0].isdigit() else "[A-Z]"
