"""Every place in a Python file that gives a name a value: assignments, returns, defaults and entries."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import libcst as cst

from memsheriff.patches.source import python as py

_WRAPPERS = frozenset({"field", "Field", "add_argument", "getenv", "get", "int", "float", "bool"})


@dataclass(frozen=True)
class Definition:
    file: py.PythonFile
    scope: tuple[str, ...]  # the classes and functions around it
    name: str
    entry: str  # its key, if the name is a table of values
    value: cst.BaseExpression

    @property
    def key(self) -> tuple[tuple[str, ...], str, str]:
        return self.scope, self.name, self.entry

    @cached_property
    def code(self) -> str:
        """Without its layout."""
        return "".join(self.file.code(self.value).split())


class Definitions:
    def __init__(self, file: py.PythonFile) -> None:
        self.file = file
        self.all = list(self._inside(file.module, ()))

    def number(self, node: cst.CSTNode, scope: tuple[str, ...], depth: int = 0) -> float | None:
        """Of an expression that has the same value in every run."""

        def named(part: cst.CSTNode) -> float | None:
            is_own = isinstance(part, cst.Attribute) and py.name_of(part.value) in ("self", "cls")
            name = py.name_of(part) if isinstance(part, cst.Name) or is_own else ""
            # A field or a parameter has a number too, but only until a caller passes another.
            found = [d for d in self.all if d.name == name and d.scope == scope[: len(d.scope)]]
            is_fixed = len(found) == 1 and not found[0].entry and (name.isupper() or not found[0].scope)
            return self.number(found[0].value, scope, depth + 1) if is_fixed and depth < 8 else None

        return py.number_of(node, named)

    def _inside(self, root: cst.CSTNode, scope: tuple[str, ...]) -> Iterator[Definition]:
        for node in py.walk(root, lambda node: node is not root and py.is_definition(node)):
            if node is not root and isinstance(node, cst.FunctionDef | cst.ClassDef):
                yield from self._inside(node, (*scope, node.name.value))
            for name, value in _named(node, scope):
                yield from self._leaves(Definition(self.file, scope, name, "", value))

    def _leaves(self, whole: Definition) -> Iterator[Definition]:
        """The parts that can each be the value. In `given or default`, a cap belongs on the default alone."""
        parts: list[tuple[str, str, cst.BaseExpression]]
        match whole.value:
            case cst.IfExp(body=one, orelse=other):
                parts = [(whole.name, whole.entry, one), (whole.name, whole.entry, other)]
            case cst.BooleanOperation(operator=cst.Or(), right=value) | cst.Lambda(body=value):
                parts = [(whole.name, whole.entry, value)]
            case (
                cst.Comparison(left=cst.Call() as call)
                | cst.Call(func=cst.Attribute(value=cst.Call() as call), args=[])
            ) if {"getenv", "environ"} & py.names_in(call):  # as in `getenv("X", "0").lower() == "1"`
                parts = [(whole.name, whole.entry, call)]
            case cst.Dict(elements=elements):
                pairs = [element for element in elements if isinstance(element, cst.DictElement)]
                # A string key is a name of its own, which `_named` finds.
                parts = [
                    (whole.name, self.file.code(p.key), p.value) for p in pairs if py.string_of(p.key) is None
                ]
            case cst.Call() as call if py.name_of(call) in _WRAPPERS and (default := _default_of(call)):
                parts = [(whole.name, whole.entry, default)]
            case _:
                yield whole
                return
        for name, entry, part in parts:
            yield from self._leaves(Definition(self.file, whole.scope, name, entry, part))


def _default_of(call: cst.Call) -> cst.BaseExpression | None:
    arguments = py.positional(call)
    if py.name_of(call) in ("int", "float", "bool"):
        return arguments[0] if arguments and py.names_in(arguments[0]) & _WRAPPERS else None
    return py.keyword(call, "default") or (arguments[1] if len(arguments) == 2 else None)


def _named(node: cst.CSTNode, scope: tuple[str, ...]) -> list[tuple[str, cst.BaseExpression]]:
    match node:
        case cst.Assign(targets=targets, value=value):
            return [(name, value) for target in targets[:1] if (name := _target(target.target))]
        case cst.AnnAssign(target=target, value=cst.BaseExpression() as value):
            return [(_target(target), value)]
        case cst.Return(value=cst.BaseExpression() as value) if scope:
            return [(scope[-1], value)]
        case cst.Param(name=parameter, default=cst.BaseExpression() as value):
            return [(parameter.value, value)]
        case cst.Call(args=[first, *_]) if py.name_of(node) == "add_argument":
            return [((py.string_of(first.value) or "").lstrip("-").replace("-", "_"), node)]
    return [(name, value) for name, value in py.entries(node) if name != "default"]


def _target(node: cst.BaseExpression) -> str:
    if isinstance(node, cst.Subscript) and isinstance(index := node.slice[0].slice, cst.Index):
        return py.string_of(index.value) or ""
    return py.name_of(node)
