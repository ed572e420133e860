"""A parsed Python file, and small questions about its nodes."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from functools import cache, cached_property
from typing import Self

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from memsheriff.patches.source.edits import Span

_LAYOUT = re.compile(r"whitespace|^(?:lpar|rpar|comma|leading_lines|lines_after_decorators|header|footer)$")
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    cst.Add: operator.add,
    cst.Subtract: operator.sub,
    cst.Multiply: operator.mul,
    cst.Divide: operator.truediv,
    cst.FloorDivide: operator.floordiv,
    cst.Power: lambda base, exponent: float(base) ** exponent,
    cst.LeftShift: lambda value, bits: value * 2.0**bits,
}


class PythonFile:
    def __init__(self, path: str, text: str, module: cst.Module) -> None:
        self.path, self.text, self.module = path, text, module

    @classmethod
    def parse(cls, path: str, text: str | None) -> Self | None:
        try:
            return None if text is None else cls(path, text, cst.parse_module(text))
        except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
            return None

    def span(self, node: cst.CSTNode) -> Span:
        """Without the node's own parentheses."""
        where = self._positions[node]
        start, end = (self._line_starts[at.line - 1] + at.column for at in (where.start, where.end))
        return start, end

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    @cached_property
    def quote(self) -> str:
        return "'" if self.text.count("'") > self.text.replace('"""', "").count('"') else '"'

    @cached_property
    def _positions(self) -> Mapping[cst.CSTNode, CodeRange]:
        return MetadataWrapper(self.module, unsafe_skip_copy=True).resolve(PositionProvider)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer(r"\r\n?|\n", self.text))]


@cache
def _child_fields(kind: type[cst.CSTNode]) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind) if not _LAYOUT.search(field.name))


def children(node: cst.CSTNode) -> list[cst.CSTNode]:
    """libcst's own `children` copies the node, and takes ten times as long."""
    values = (getattr(node, name) for name in _child_fields(type(node)))
    flat = (item for value in values for item in (value if isinstance(value, list | tuple) else (value,)))
    return [item for item in flat if isinstance(item, cst.CSTNode)]


def walk(root: cst.CSTNode, stop: Callable[[cst.CSTNode], bool] = lambda _: False) -> Iterator[cst.CSTNode]:
    """Parents first. A node at which it stops is given, and its children are not."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if not stop(node):
            stack += reversed(children(node))


def is_definition(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.FunctionDef | cst.ClassDef)


def name_of(node: cst.CSTNode | None) -> str:
    """The last part of a dotted name, or of what a call calls."""
    match node:
        case cst.Name(value=name) | cst.Attribute(attr=cst.Name(value=name)):
            return name
        case cst.Call(func=function):
            return name_of(function)
    return ""


def names_in(node: cst.CSTNode) -> set[str]:
    return {part.value for part in walk(node) if isinstance(part, cst.Name)}


def string_of(node: cst.CSTNode | None) -> str | None:
    if isinstance(node, cst.SimpleString):
        return node.raw_value
    if isinstance(node, cst.ConcatenatedString):
        left, right = string_of(node.left), string_of(node.right)
        return None if left is None or right is None else left + right
    return None


def keyword(call: cst.Call, name: str) -> cst.BaseExpression | None:
    return next((argument.value for argument in call.args if name_of(argument.keyword) == name), None)


def positional(call: cst.Call) -> list[cst.BaseExpression]:
    return [argument.value for argument in call.args if not argument.keyword and not argument.star]


def entries(node: cst.CSTNode) -> list[tuple[str, cst.BaseExpression]]:
    """A call's keyword arguments, or a dictionary's values under their string keys."""
    if isinstance(node, cst.Call):
        return [(argument.keyword.value, argument.value) for argument in node.args if argument.keyword]
    pairs = (e for e in node.elements if isinstance(e, cst.DictElement)) if isinstance(node, cst.Dict) else ()
    return [(key, pair.value) for pair in pairs if (key := string_of(pair.key)) is not None]


def number_of(node: cst.CSTNode, named: Callable[[cst.CSTNode], float | None]) -> float | None:
    """Arithmetic on literals. `named` gives the value of anything else."""
    if isinstance(node, cst.Integer | cst.Float):
        return node.evaluated_value
    if not isinstance(node, cst.BinaryOperation):
        return named(node)
    left, right = number_of(node.left, named), number_of(node.right, named)
    if left is None or right is None or type(node.operator) not in _OPERATORS:
        return None
    try:
        value = _OPERATORS[type(node.operator)](left, right)
        return int(value) if value == int(value) else value
    except (ArithmeticError, TypeError, ValueError):
        return None
