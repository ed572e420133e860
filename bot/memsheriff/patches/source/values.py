"""Follows a name in a test to where its value is written. Nothing is run or imported."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

import libcst as cst

from memsheriff.edges.git.workbench import Workbench
from memsheriff.patches.source import python as py
from memsheriff.patches.source.paths import ending_alike, nearest
from memsheriff_bisect.suspects.files import is_shipped

_DEEPEST = 12
_MOST_VALUES = 400
_MOST_HOPS = 200_000  # names that are defined by each other would branch without end
# These give back what they are given, as far as settings go.
_TRANSPARENT = frozenset({"str", "int", "float", "list", "tuple", "deepcopy", "copy", "split", "dedent"})
_ADDERS = frozenset({"extend", "append", "update"})


@dataclass(eq=False)
class Scope:
    file: py.PythonFile
    owner: cst.Module | cst.FunctionDef | cst.ClassDef
    outer: "Scope | None" = None
    given: dict[str, list["Ref"]] = field(default_factory=dict)  # its parameters' values
    caller: "Ref | None" = None

    @cached_property
    def nodes(self) -> list[cst.CSTNode]:
        body = self.owner if isinstance(self.owner, cst.Module) else self.owner.body
        return list(py.walk(body, py.is_definition))

    @cached_property
    def bound(self) -> dict[str, list[cst.CSTNode]]:
        """What each name is assigned, defined or imported as."""
        bound = defaultdict(list)
        for node in self.nodes:
            for name, value in _bindings(node):
                if not _builds_on(name, value):
                    bound[name].append(value)
        return dict(bound)

    def additions(self, name: str) -> list[cst.CSTNode]:
        """What is put into a list or dictionary after it is made."""
        found: list[cst.CSTNode] = []
        for node in self.nodes:
            match node:
                case cst.AugAssign(target=cst.Name(value=target), value=value) if target == name:
                    found.append(value)
                case cst.Call(func=cst.Attribute(value=cst.Name(value=target))) if target == name:
                    found += [node] if py.name_of(node) in _ADDERS else []
                case cst.Assign(targets=[cst.AssignTarget(target=cst.Subscript(value=owner))]):
                    found += [node] if py.name_of(owner) == name else []
                case _:
                    found += [v for bound, v in _bindings(node) if bound == name and _builds_on(name, v)]
        return found

    def inside(self, node: cst.FunctionDef | cst.ClassDef) -> "Scope":
        return Scope(self.file, node, self)

    def holder_of(self, name: str) -> "Scope | None":
        if name in self.given or name in self.bound:
            return self
        return self.outer and self.outer.holder_of(name)


@dataclass(frozen=True)
class Ref:
    node: cst.CSTNode
    scope: Scope
    is_sure: bool = True  # and not one of several that it could be
    in_case: bool = False  # it was reached through the test's parameters
    via: tuple[str, ...] = ()  # the names on the way
    default_of: "tuple[Ref, str] | None" = None  # the call that left this parameter out
    is_named: bool = False  # it is all that a name stands for, so others may use it too

    def at(self, node: cst.CSTNode) -> "Ref":
        return replace(self, node=node, is_named=False)


class Tracer:
    def __init__(self, bench: Workbench, case_id: str) -> None:
        self._bench, self._case_id = bench, case_id
        self._modules: dict[str, Scope | None] = {}
        self._hops_taken = 0

    def module(self, path: str) -> Scope | None:
        if path not in self._modules:
            file = py.PythonFile.parse(path, self._bench.read(path))
            self._modules[path] = Scope(file, file.module) if file else None
        return self._modules[path]

    def follow(self, ref: Ref, depth: int = 0) -> list[Ref]:
        """Every expression that it can stand for. What cannot be followed stands for itself."""
        hops = self.follow_once(ref, depth) if depth < _DEEPEST else []
        return [end for hop in hops for end in self.follow(hop, depth + 1)][:_MOST_VALUES] or [ref]

    def follow_once(self, ref: Ref, depth: int = 0) -> list[Ref]:
        self._hops_taken += 1
        hops = self._hops(ref, depth + 1) if self._hops_taken < _MOST_HOPS else []
        via = (*ref.via, py.name_of(ref.node)) if isinstance(ref.node, cst.Name | cst.Attribute) else ref.via
        return [
            replace(
                hop,
                is_sure=ref.is_sure and hop.is_sure and len(hops) == 1,
                in_case=ref.in_case or hop.in_case,
                via=via,
                default_of=ref.default_of or hop.default_of,
            )
            for hop in hops
        ]

    def number(self, ref: Ref, depth: int = 0) -> float | None:
        """The largest that it can be."""

        def named(node: cst.CSTNode) -> float | None:
            if (text := py.string_of(node)) is not None:
                return number_in(text)
            hops = self.follow_once(ref.at(node), depth) if depth < _DEEPEST else []
            return max((n for hop in hops if (n := self.number(hop, depth + 1)) is not None), default=None)

        return py.number_of(ref.node, named)

    def string(self, ref: Ref, depth: int = 0) -> str | None:
        ends = self.follow(ref, depth)
        return py.string_of(ends[0].node) if len(ends) == 1 else None

    def elements(self, ref: Ref, depth: int = 0) -> list[Ref] | None:
        """Of a list whose every element is written out."""
        end, *others = self.follow(ref, depth)
        if others or depth > _DEEPEST:
            return None
        parts: list[list[Ref] | None] = [None]
        if isinstance(end.node, cst.BinaryOperation) and isinstance(end.node.operator, cst.Add):
            parts = [self.elements(end.at(side), depth + 1) for side in (end.node.left, end.node.right)]
        elif isinstance(end.node, cst.List | cst.Tuple):
            parts = [
                [end.at(e.value)] if isinstance(e, cst.Element) else self.elements(end.at(e.value), depth + 1)
                for e in end.node.elements
            ]
        return None if None in parts else [element for part in parts for element in part or ()]

    def enter(self, call: Ref, depth: int = 0) -> Scope | None:
        """The inside of the test helper that a call calls, with the call's arguments."""
        assert isinstance(call.node, cst.Call)
        target, *others = self.follow(call.at(call.node.func), depth + 1)
        if others or not isinstance(target.node, cst.FunctionDef):
            return None
        scope, parameters = replace(target.scope.inside(target.node), caller=call), target.node.params
        ordered = [p for p in (*parameters.posonly_params, *parameters.params) if p.name.value != "self"]
        passed = dict(zip((p.name.value for p in ordered), py.positional(call.node), strict=False))
        passed |= dict(py.entries(call.node))
        spreads = [call.at(argument.value) for argument in call.node.args if argument.star == "**"]
        for parameter in (*ordered, *parameters.kwonly_params):
            name = parameter.name.value
            scope.given[name] = [call.at(passed[name])] if name in passed else []
            scope.given[name] += [v for spread in spreads for v in self._entry(spread, name, depth + 1)]
            if not scope.given[name] and parameter.default:
                scope.given[name] = [Ref(parameter.default, target.scope, default_of=(call, name))]
        if parameters.star_kwarg:
            scope.given[parameters.star_kwarg.name.value] = [Ref(parameters.star_kwarg, scope)]
        return scope

    def _hops(self, ref: Ref, depth: int) -> list[Ref]:
        match ref.node:
            case cst.Name(value=name):
                return self._named(name, ref.scope)
            case cst.IfExp(body=one, orelse=other) | cst.BooleanOperation(left=one, right=other):
                return [ref.at(one), ref.at(other)]
            case cst.Attribute(value=cst.Name(value="request"), attr=cst.Name(value="param")):
                return self._named("request.param", ref.scope)
            case cst.Attribute(value=cst.Name(value="self" | "cls"), attr=attribute):
                return self._named(attribute.value, ref.scope.outer or ref.scope)
            case cst.Attribute(value=owner, attr=attribute):
                return self._entry(ref.at(owner), attribute.value, depth)
            case cst.Subscript(value=owner, slice=[cst.SubscriptElement(slice=cst.Index(value=key))]):
                return self._entry(ref.at(owner), self.string(ref.at(key), depth), depth)
            case cst.Call():
                return self._result(ref, ref.node, depth)
            case cst.For(iter=values):
                return self.elements(ref.at(values), depth) or []
            case cst.FormattedString(parts=[cst.FormattedStringExpression(expression=only)]):
                return [ref.at(only)]
        return []

    def _named(self, name: str, start: Scope) -> list[Ref]:
        if not (scope := start.holder_of(name)):
            return []
        found = list(scope.given.get(name, ()))
        for value in scope.bound.get(name, ()):
            found += (
                self._imported(name, value, scope)
                if isinstance(value, cst.ImportFrom)
                else [Ref(value, scope, is_named=True)]
            )
        return found

    def _imported(self, name: str, statement: cst.ImportFrom, scope: Scope) -> list[Ref]:
        """Only from test code: the product's own functions and defaults are not the test's to edit."""
        assert not isinstance(statement.names, cst.ImportStar)
        original = next(
            a.evaluated_name for a in statement.names if name in (a.evaluated_alias, a.evaluated_name)
        )
        dotted = scope.file.code(statement.module).replace(".", "/") if statement.module else "."
        if statement.relative:
            dotted = posixpath.normpath(
                posixpath.join(scope.file.path, *[".."] * len(statement.relative), dotted)
            )
        paths = [p for end in (".py", "/__init__.py") for p in ending_alike(self._bench.files, dotted + end)]
        folder = posixpath.dirname(scope.file.path)
        of_tests = (p for p in paths if not is_shipped(p) or posixpath.dirname(p) == folder)
        ours = nearest(of_tests, scope.file.path)
        module = self.module(ours[0]) if len(ours) == 1 else None
        values = module.bound.get(original, ()) if module else ()
        return [
            Ref(value, module, is_named=True)
            for value in values
            if module and not isinstance(value, cst.ImportFrom)
        ]

    def _entry(self, owner: Ref, key: str | None, depth: int) -> list[Ref]:
        """Without a key, the entry that the test's id names, or else any."""
        found = []
        for end in self.follow(owner, depth):
            pairs = py.entries(end.node)
            named = [name for name, _ in pairs if f"-{name}-" in f"-{self._case_id}-"]
            wanted = key or max(named, key=len, default=None)
            found += [end.at(value) for name, value in pairs if wanted in (name, None)]
        return found

    def _result(self, ref: Ref, call: cst.Call, depth: int) -> list[Ref]:
        name, arguments = py.name_of(call), py.positional(call)
        owner = call.func.value if isinstance(call.func, cst.Attribute) else None
        if name in _TRANSPARENT and (source := arguments[0] if arguments else owner):
            return [ref.at(owner if owner and py.string_of(source) in (" ", "\\n") else source)]
        if name == "get" and owner and arguments:
            return self._entry(ref.at(owner), self.string(ref.at(arguments[0]), depth), depth)
        scope = self.enter(ref, depth) if depth < _DEEPEST else None
        return results_of(scope) if scope else []


def results_of(scope: Scope) -> list[Ref]:
    values = (node.value for node in scope.nodes if isinstance(node, cst.Return | cst.Yield))
    return [Ref(value, scope) for value in values if value]


def number_in(text: str) -> float | None:
    """As a command line writes it, where `16k` is 16,000 and `16K` is 16,384."""
    digits, factor = (text[:-1], {"k": 1000, "K": 1024}[text[-1]]) if text[-1:] in ("k", "K") else (text, 1)
    if not digits.replace("_", "").replace(".", "", 1).isdecimal() or len(digits) > 18:
        return None
    value = float(digits.replace("_", "")) * factor
    return int(value) if value == int(value) else value


def _builds_on(name: str, value: cst.CSTNode) -> bool:
    """As in `args = args + [...]` and `kwargs = {**kwargs, ...}`."""
    match value:
        case cst.BinaryOperation(left=left, right=right):
            parts = [left, right]
        case cst.List(elements=elements) | cst.Dict(elements=elements):
            parts = [element.value for element in elements]
        case _:
            return False
    return any((isinstance(p, cst.Name) and p.value == name) or _builds_on(name, p) for p in parts)


def _bindings(node: cst.CSTNode) -> list[tuple[str, cst.CSTNode]]:
    match node:
        case cst.Assign(targets=targets, value=value):
            return [pair for target in targets for pair in _unpacked(target.target, value)]
        case cst.AnnAssign(target=cst.Name(value=name), value=cst.BaseExpression() as value):
            return [(name, value)]
        case cst.For(target=cst.Name(value=name)):
            return [(name, node)]
        case cst.FunctionDef(name=defined) | cst.ClassDef(name=defined):
            return [(defined.value, node)]
        case cst.ImportFrom(names=[*aliases]):
            return [(alias.evaluated_alias or alias.evaluated_name, node) for alias in aliases]
    return []


def _unpacked(target: cst.BaseExpression, value: cst.BaseExpression) -> list[tuple[str, cst.CSTNode]]:
    if isinstance(target, cst.Tuple) and isinstance(value, cst.Tuple):
        pairs = zip(target.elements, value.elements, strict=False)
        return [pair for left, right in pairs for pair in _unpacked(left.value, right.value)]
    return [(target.value, value)] if isinstance(target, cst.Name) else []
