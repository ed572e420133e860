"""Picks the parametrised case that a test's id names, by pytest's rules for ids."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import libcst as cst

from memsheriff.patches.source import python as py
from memsheriff.patches.source.values import Ref, Tracer

_ANY = ".+"
_MOST_MARKS = 6  # matched together; each can add a wildcard to backtrack over


@dataclass(frozen=True)
class _Case:
    values: Sequence[Ref]
    pattern: str


@dataclass(frozen=True)
class Mark:
    names: Sequence[str]
    cases: Sequence[_Case]
    is_indirect: bool = False


def parametrize(tracer: Tracer, ref: Ref) -> Mark | None:
    call = ref.node
    if not isinstance(call, cst.Call) or py.name_of(call) != "parametrize":
        return None
    given = dict(zip(("argnames", "argvalues"), py.positional(call), strict=False)) | dict(py.entries(call))
    if not {"argnames", "argvalues"} <= given.keys():
        return None
    listed = tracer.elements(ref.at(given["argnames"])) or [ref.at(given["argnames"])]
    names = ",".join(tracer.string(name) or "" for name in listed).replace(",", " ").split()
    mark = mark_of(tracer, names, ref.at(given["argvalues"]), given.get("ids"))
    return replace(mark, is_indirect=py.name_of(given.get("indirect") or cst.Name("False")) != "False")


def mark_of(tracer: Tracer, names: Sequence[str], values: Ref, ids: cst.BaseExpression | None) -> Mark:
    labels = [tracer.string(label) for label in tracer.elements(values.at(ids)) or ()] if ids else []
    cases = []
    for index, element in enumerate(tracer.elements(values) or ()):
        end, label = tracer.follow(element)[0], labels[index] if index < len(labels) else None
        if isinstance(end.node, cst.Call) and py.name_of(end.node) == "param":
            row = [end.at(value) for value in py.positional(end.node)]
            label = tracer.string(end.at(own)) if (own := py.keyword(end.node, "id")) else label
        else:
            row = [element] if len(names) == 1 else tracer.elements(element) or []
        parts = [_pattern(tracer, value, name, index) for name, value in zip(names, row, strict=False)]
        cases.append(_Case(row, re.escape(label) if label else _ANY if ids or not row else "-".join(parts)))
    return Mark(names, cases)


def chosen(tracer: Tracer, marks: Sequence[Mark], case_id: str, model: str | None) -> dict[str, list[Ref]]:
    """Each parameter's value, or its possible values. `marks` are in the order of the id's parts."""
    values: dict[str, list[Ref]] = {}
    for position, mark in enumerate(marks):
        cases = _matching(marks, position, case_id) if case_id else list(mark.cases)
        for hint in (f"-{case_id}-", f"-{model}-"):
            if len(cases) > 1:
                cases = _naming(tracer, cases, hint) or cases
        for column, name in enumerate(mark.names):
            row = (case.values[column] for case in cases if column < len(case.values))
            values[name] = [replace(value, in_case=True, via=()) for value in row]
    return values


def _matching(marks: Sequence[Mark], position: int, case_id: str) -> list[_Case]:
    cases = marks[position].cases
    others = [_either(case.pattern for case in mark.cases) for mark in marks]
    exact = ("".join(f"{p}-" for p in others[:position]), "".join(f"-{p}" for p in others[position + 1 :]))
    # Fixtures and hooks add parts of their own, which the second form allows for.
    for before, after in [exact, ("(?:.*-)?", "(?:-.*)?")][len(marks) > _MOST_MARKS :]:
        if found := [case for case in cases if re.fullmatch(before + case.pattern + after, case_id)]:
            return [case for case in found if case.pattern != _ANY] or found
    return list(cases)


def _either(patterns: Iterable[str]) -> str:
    distinct = sorted(set(patterns))
    return _ANY if not distinct or _ANY in distinct else f"(?:{'|'.join(distinct)})"


def _naming(tracer: Tracer, cases: Sequence[_Case], hint: str) -> list[_Case]:
    """The cases that hold the longest string which the hint has too."""

    def longest(case: _Case) -> int:
        nodes = (node for v in case.values for end in tracer.follow(v) for node in py.walk(end.node))
        return max((len(text) for n in nodes if (text := py.string_of(n)) and f"-{text}-" in hint), default=0)

    lengths = [longest(case) for case in cases]
    return [case for case, length in zip(cases, lengths, strict=True) if length == max(lengths) > 0]


def _pattern(tracer: Tracer, value: Ref, name: str, index: int) -> str:
    end, *others = tracer.follow(value)
    if not others:
        if (text := py.string_of(end.node)) is not None and text.isascii():
            return re.escape(text)
        if isinstance(end.node, cst.Name) and end.node.value in ("True", "False", "None"):
            return end.node.value
        if isinstance(end.node, cst.Integer | cst.Float):
            return re.escape(str(end.node.evaluated_value))
        if isinstance(end.node, cst.Dict | cst.List | cst.Tuple):
            return re.escape(f"{name}{index}")
        if (number := tracer.number(end)) is not None:
            return re.escape(str(number))
    return rf"(?:{re.escape(name)}{index}|(?!{re.escape(name)}\d).+)"
