"""Finds the defaults and constants that a culprit raised, and the edit that takes each back."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate

import libcst as cst

from memsheriff.patches.context import Growth, PatchContext
from memsheriff.patches.hunks import MEMORY_WORDS, CulpritHunk
from memsheriff.patches.source import python as py
from memsheriff.patches.source.definitions import Definition, Definitions
from memsheriff.patches.source.edits import Splice, line_at, lines_of
from memsheriff.patches.source.values import number_in
from memsheriff_bisect.suspects.files import is_shipped_source
from memsheriff_probes.facts import Cause

_FILLER = frozenset({"default", "get", "compute", "resolve", "choose", "pick", "set", "the", "of", "for"})
_NUMBER = re.compile(r"(?<![\w.])(\d[\d_]*(?:\.\d+)?)(?![\d.])")
_SET_NAME = re.compile(
    r"#\s*define\s+(\w+)|([A-Za-z_][\w-]*)[\"']?\s*(?::[^=\n]*)?=(?!=)|([A-Za-z_][\w-]*)[\"']?:\s"
)
_COMMENT = re.compile(r"\s+(?:#|//).*|^\s*(?:#(?!\s*define)|//|\*).*")
_NOT_MEMORY = re.compile(
    r"timeout|retr(?:y|ies)|seconds|interval|port\b|version|seed|_ms\b|^(?:device|dim|axis|rank)$",
    re.IGNORECASE,
)
_LITERAL = re.compile(r"True|False|None|[\d.]+|\"\w*\"|'\w*'")
MOST_PARSED_FILES = 40  # parsed, the likeliest first


class Evidence(IntEnum):
    """What ties a value to the failure. Its name alone does not."""

    NONE = 0
    FEEDS = 1  # the failing line, or the one that sizes a cache that has shrunk
    PRINTED = 2  # the red log shows it above its earlier ceiling
    CHANGED = 3  # two logs, or two runs, show it change


@dataclass(frozen=True)
class Edit:
    path: str
    line: int
    code: str
    new_code: str
    splices: tuple[Splice, ...]


@dataclass(frozen=True)
class Raised:
    name: str
    edit: Edit
    earlier: str  # the ceiling or constant, as it was written
    ceiling: float | None
    value: float | str | None  # what it is now, where that is known
    evidence: Evidence
    growth: Growth | None = None
    is_cap: bool = False


def raised_by(context: PatchContext) -> list[Raised]:
    assert context.culprit
    bench, found = context.bench, []
    changed = {
        path: ends for path, ends in bench.changed_by(context.culprit.sha).items() if is_shipped_source(path)
    }
    names = [growth.name for growth in context.grown]
    weight: dict[str, float] = defaultdict(float, dict.fromkeys(context.hunks.overtaken_files, 0))
    for hunk in context.hunks.reversible:
        weight[hunk.path] = max(
            weight[hunk.path], hunk.weight + 100 * any(n in "".join(hunk.added) for n in names)
        )
    likeliest = sorted((p for p in weight if p in changed and p.endswith(".py")), key=lambda p: -weight[p])
    for path in context.progress(likeliest[:MOST_PARSED_FILES], "Looking for raised defaults"):
        old, new = (py.PythonFile.parse(path, bench.text_of(entry)) for entry in changed[path])
        now = (
            new if bench.files.get(path) == changed[path][1] else py.PythonFile.parse(path, bench.read(path))
        )
        if old and new and now:
            found += _Versions(context, *map(Definitions, (old, new, now))).raised()
    for hunk in (hunk for hunk in context.hunks.reversible if hunk.path in changed):
        taken = [(s.start, s.end) for r in found if r.edit.path == hunk.path for s in r.edit.splices]
        for raised in _changed_numbers(context, hunk):
            if not any(
                start <= s.end and s.start <= end for start, end in taken for s in raised.edit.splices
            ):
                found.append(raised)
    best = max((raised.evidence for raised in found), default=Evidence.NONE)
    return [raised for raised in found if raised.evidence == best or best < Evidence.CHANGED]


def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())) - _FILLER


def is_alike(name: str, setting: str) -> bool:
    """`default_capture_size` is `max_cudagraph_capture_size`, and `max_num_seqs` is not `max_num_tokens`."""
    ours, theirs = _words(name), _words(setting)
    return bool(ours) and (
        ours == theirs or (len((ours & theirs) - {"max", "num"}) > 1 and (ours < theirs or theirs < ours))
    )


def _evidence(
    context: PatchContext, name: str, path: str, line: int, changed: tuple[float | None, float | None]
) -> tuple[Evidence, Growth | None]:
    """For a value that went up. `changed` is its earlier ceiling, and its value if that is a constant."""
    if not context.costs_memory(name, is_raised=True):
        return Evidence.NONE, None
    for growth in context.grown:
        if is_alike(name, growth.name):
            return Evidence.CHANGED, growth
    for growth in () if _NOT_MEMORY.search(name) else context.grown:  # the log may have another name for it
        if changed in ((growth.before, growth.after), (growth.before, None)) and MEMORY_WORDS.search(name):
            return Evidence.CHANGED, growth
    ceiling, value = changed
    printed = (reading.value for reading in context.readings if is_alike(name, reading.metric))
    if ceiling is not None and any(seen > ceiling and value in (None, seen) for seen in printed):
        return Evidence.PRINTED, None
    is_a_size = isinstance(ceiling, int) or (ceiling is not None and context.lacks_cache)
    return Evidence.FEEDS if is_a_size and _effect(context, name, path, line) > 0 else Evidence.NONE, None


def _effect(context: PatchContext, name: str, path: str, line: int) -> int:
    """Whether more of a value makes this shortage worse (1) or better (-1). 0 if the code does not say."""
    if _NOT_MEMORY.search(name):
        return 0
    if context.failure and context.failure.cause in (Cause.DEVICE_OOM, Cause.CAPTURE_OOM):
        return context.feeds.sign_of(path, line, name)
    # A cache that is short has no allocating line. What counts is the line that sizes it.
    return -context.cache_feeds.sign_of(path, line, name) if context.lacks_cache else 0


class _Versions:
    """One Python file before the culprit, after it, and in the commit to patch."""

    def __init__(self, context: PatchContext, old: Definitions, new: Definitions, now: Definitions) -> None:
        self._given, self._old, self._new, self._now = context, old, new, now

    def raised(self) -> list[Raised]:
        had = {(d.key, d.code) for d in self._old.all}
        fresh = [d for d in self._new.all if (d.key, d.code) not in had]
        found = self._limits(fresh)
        capped = {raised.name for raised in found}
        found += [raised for d in fresh if d.name not in capped and (raised := self._switched(d))]
        for growth in self._given.grown:
            if not any(raised.growth == growth for raised in found):
                # The culprit changed a value on the way, so the cap goes where the setting gets its value.
                scopes = {d.scope for d in fresh if d.scope}
                last = [d for d in self._new.all if d.scope in scopes and is_alike(d.name, growth.name)][-1:]
                found += self._limits([d for d in last if d not in fresh])
        return found

    def _switched(self, definition: Definition) -> Raised | None:
        """A default can also cost memory by being switched or, if it is a budget, lowered."""
        before, after, now = (
            [d for d in version.all if d.key == definition.key]
            for version in (self._old, self._new, self._now)
        )
        if not len(before) == len(after) == len(now):  # a name can have several, as in a table of variables
            return None
        was, current = (each[after.index(definition)] for each in (before, now))
        if current.code != definition.code or not all(_LITERAL.fullmatch(d.code) for d in (was, current)):
            return None
        name, old, new = definition.name, was.code.strip("\"'"), current.code.strip("\"'")
        earlier, value = (None, None) if {old, new} == {"0", "1"} else (number_in(old), number_in(new))
        is_a_number = earlier is not None and value is not None
        if is_a_number and not self._given.costs_memory(name, is_raised=(value or 0) > (earlier or 0)):
            return None
        written = self._old.file.code(was.value)
        edit = _replacing(current, written)
        if any(
            is_alike(name, c.name.rpartition(".")[2]) and c.after == new for c in self._given.changed_defaults
        ):
            evidence = Evidence.CHANGED
        elif value is not None and self._given.logged(name) == value:
            evidence = Evidence.PRINTED
        elif _turn(old, new) * _effect(self._given, name, edit.path, edit.line) > 0:
            evidence = Evidence.FEEDS
        else:
            return None
        return Raised(name, edit, written, earlier, value or new, evidence)

    def _limits(self, definitions: Sequence[Definition]) -> list[Raised]:
        wanted = {(d.key, d.code) for d in definitions}
        found = [r for d in self._now.all if (d.key, d.code) in wanted and (r := self._limit(d))]
        spans = [(raised.edit.splices[0].start, raised.edit.splices[-1].end) for raised in found]
        return [
            r
            for r, (start, end) in zip(found, spans, strict=True)
            if not any(a <= start and end <= b and (a, b) != (start, end) for a, b in spans)
        ]

    def _limit(self, definition: Definition) -> Raised | None:
        file, node = definition.file, definition.value
        value, earlier = self._now.number(node, definition.scope), self._ceiling(definition)
        line = line_at(file.text, file.span(node)[0]) if earlier else 0
        changed = (earlier and earlier[0], value)
        evidence, growth = _evidence(self._given, definition.name, file.path, line, changed)
        if growth and (not earlier or (value is None and not growth.before <= earlier[0] < growth.after)):
            earlier = growth.ceiling, str(growth.ceiling)
        if not evidence or not earlier or not self._can_exceed(definition, earlier[0], value):
            return None
        if value is None and not growth and not self._was_bounded(definition):
            return None
        ceiling, written = earlier
        is_cap, now = value is None, value or self._given.logged(definition.name)
        edit = _replacing(
            definition, f"min({file.text[slice(*file.span(node))]}, {written})" if is_cap else written
        )
        return Raised(definition.name, edit, written, ceiling, now, evidence, growth, is_cap)

    def _can_exceed(self, definition: Definition, ceiling: float, value: float | None) -> bool:
        node = definition.value
        if value is not None:
            return value > ceiling
        if (bound := _bound(self._now, definition)) and (bound[0] <= ceiling or self._is_rebound(definition)):
            return False
        # A value that is only handed on is the user's own choice, or is capped where it is made.
        if isinstance(node, cst.Name | cst.Attribute):
            name = py.name_of(node)
            return name not in ("None", "True", "False") and not is_alike(name, definition.name)
        is_number = isinstance(node, cst.BinaryOperation) or (
            isinstance(node, cst.Call) and not py.name_of(node)[:1].isupper()
        )
        return (
            is_number
            and not is_alike(py.name_of(node), definition.name)
            and not any(isinstance(n, cst.List | cst.ListComp) for n in py.children(node))
        )

    def _is_rebound(self, definition: Definition) -> bool:
        """Only its numbers changed, as in `min(x, 512)` to `min(x, 1024)`. Restoring those is neater."""
        shape = _NUMBER.sub("0", definition.code)
        return any(
            d.key == definition.key and d.code != definition.code and _NUMBER.sub("0", d.code) == shape
            for d in self._old.all
        )

    def _earlier(self, definition: Definition) -> list[Definition]:
        return [d for d in self._old.all if d.key == definition.key and py.name_of(d.value) != "None"]

    def _was_bounded(self, definition: Definition) -> bool:
        """Without logs to show the growth, a counter that starts at a constant must not be taken for one."""
        kept = {d.code for d in self._new.all if d.key == definition.key}
        earlier = self._earlier(definition)
        is_raised = py.name_of(definition.value) == "max" or any(d.code not in kept for d in earlier)
        return is_raised and all((_bound(self._old, d) or (0,))[0] > 1 for d in earlier)

    def _ceiling(self, definition: Definition) -> tuple[float, str] | None:
        bounds = [bound for d in self._earlier(definition) if (bound := _bound(self._old, d))]
        if not bounds:
            return None
        ceiling, node = max(bounds, key=lambda bound: bound[0])
        # A constant's name is used only if it still means the same.
        is_same = self._now.number(node, definition.scope) == ceiling
        return ceiling, self._old.file.code(node.with_changes(lpar=(), rpar=())) if is_same else str(ceiling)


def _turn(old: str, new: str) -> int:
    """1 for a switch that was turned on or a whole number that went up, -1 for the reverse, and else 0."""
    switches = {"false": 0, "true": 1}
    before, after = (switches.get(text.lower(), number_in(text)) for text in (old, new))
    return (after > before) - (after < before) if isinstance(before, int) and isinstance(after, int) else 0


def _replacing(definition: Definition, new_code: str) -> Edit:
    file, (start, end) = definition.file, definition.file.span(definition.value)
    splices = (Splice(start, end, new_code),)
    return Edit(file.path, line_at(file.text, start), file.text[start:end], new_code, splices)


def _bound(definitions: Definitions, definition: Definition) -> tuple[float, cst.BaseExpression] | None:
    node = definition.value
    parts = py.positional(node) if isinstance(node, cst.Call) and py.name_of(node) == "min" else [node]
    numbers = [(n, part) for part in parts if (n := definitions.number(part, definition.scope)) is not None]
    return min(numbers, key=lambda bound: bound[0], default=None)


def _changed_numbers(context: PatchContext, hunk: CulpritHunk) -> Iterator[Raised]:
    """In any language: a line that differs from the one it replaced in its numbers alone."""
    earlier = defaultdict(list)
    for line in hunk.removed:
        earlier[_shape(line)].append(line)
    lines = lines_of(context.bench.read(hunk.path) or "") if hunk.added else []
    starts = [0, *accumulate(map(len, lines))]
    for index, line in enumerate(hunk.added, hunk.start or 0):
        if not earlier[_shape(line)]:
            continue
        old = _COMMENT.sub("", earlier[_shape(line)].pop(0))
        numbers = zip(_NUMBER.finditer(old), _NUMBER.finditer(_COMMENT.sub("", line)), strict=True)
        changed = [(before[0], after) for before, after in numbers if before[0] != after[0]]
        if not changed or re.search(r"\bassert|CHECK", line):
            continue
        was, now = changed[0]
        name, before, after = _name_at(lines, index, now.start()), number_in(was), number_in(now[0])
        evidence, growth = _evidence(context, name, hunk.path, index + 1, (before, after))
        if evidence and all(_is_more(line, *each) for each in changed):
            splices = tuple(
                Splice(starts[index] + m.start(), starts[index] + m.end(), text) for text, m in changed
            )
            is_whole = len(_NUMBER.findall(old)) == 1
            written = was if is_whole else old.rpartition("=")[2].strip(" \t\r\n,;)")
            if not re.fullmatch(r"[\w *+/<().-]{1,40}", written):  # the line sets more than this one value
                written = was
            edit = Edit(hunk.path, index + 1, _COMMENT.sub("", line).strip(), old.strip(), splices)
            ceiling, value = (before, after) if is_whole else (None, None)
            yield Raised(name, edit, written, ceiling, value, evidence, growth)


def _is_more(line: str, was: str, now: re.Match[str]) -> bool:
    """Whether a number of the line changed so that its result can only be larger."""
    is_inverse = line[: now.start()].rstrip().endswith(("/", "-", ">>"))
    return not is_inverse and (number_in(now[0]) or 0) > (number_in(was) or 0)


def _shape(line: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in _NUMBER.split(_COMMENT.sub("", line))[::2])


def _name_at(lines: Sequence[str], index: int, column: int) -> str:
    """What a number is for: the name that its statement sets, or the function that returns it."""
    is_returned = False
    for line in [lines[index][:column], *reversed(lines[max(index - 40, 0) : index])]:
        if not is_returned and (found := _SET_NAME.findall(_COMMENT.sub("", line))):
            return "".join(found[-1])
        if function := re.search(r"\bdef (\w+)", line):
            return function[1]
        is_returned |= line.split()[:1] == ["return"]
    return "the constant"
