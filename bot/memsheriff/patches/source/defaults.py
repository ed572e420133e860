"""The value that an engine's own source gives a knob which nobody sets."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from memsheriff.edges.git.workbench import Workbench
from memsheriff.patches.source.paths import files_with
from memsheriff_bisect.suspects.files import is_shipped_source


@dataclass(frozen=True)
class Default:
    value: float
    place: str  # path:line


def default_of(bench: Workbench, knob: str) -> Default | None:
    """None unless every class that has the knob, as a field or in its constructor, gives it one number.

    A default of `None`, or a computed one, is settled only when the engine runs.
    """
    found = None
    for path in files_declaring(bench, knob):
        try:
            module = ast.parse(bench.read(path) or "")
        except (SyntaxError, RecursionError):
            return None
        constants = {name: value for name, value in _assigned(module) if name.isupper()}
        for node in _declared(module, knob):
            if isinstance(node, ast.Attribute) and node.attr == knob:
                continue  # it passes on another class's default
            value = _number(node, constants)
            if not value or (found and found.value != value):
                return None
            found = found or Default(value, f"{path}:{node.lineno}")
    return found


def files_declaring(bench: Workbench, knob: str) -> list[str]:
    return list(filter(is_shipped_source, files_with(bench, [f"{knob} *(:[^=]*=|= *[0-9.A-Z])"], ".py")))


def _assigned(owner: ast.Module | ast.ClassDef) -> Iterator[tuple[str, ast.expr]]:
    for statement in owner.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                yield name, value


def _declared(module: ast.Module, knob: str) -> Iterator[ast.expr]:
    for owner in (node for node in module.body if isinstance(node, ast.ClassDef)):
        named = list(_assigned(owner))
        for method in owner.body:
            if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                given = method.args
                pairs = (
                    *zip(reversed(given.args), reversed(given.defaults), strict=False),
                    *zip(given.kwonlyargs, given.kw_defaults, strict=True),
                )
                named += [(parameter.arg, value) for parameter, value in pairs if value]
        yield from (value for name, value in named if name == knob)


def _number(node: ast.expr, constants: Mapping[str, ast.expr]) -> float | None:
    match node:
        case ast.Constant(int(value) | float(value)):
            return value
        case ast.Name(name) if name in constants:
            return _number(constants[name], {})
        case ast.Call(ast.Name("Field" | "field"), arguments, keywords):
            defaults = [*arguments, *(keyword.value for keyword in keywords if keyword.arg == "default")]
            return _number(defaults[0], constants) if defaults else None
    return None
