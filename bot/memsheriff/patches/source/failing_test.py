"""Finds a failing test in the repository, with its case and its fixtures."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import libcst as cst

from memsheriff.edges.git.workbench import Workbench
from memsheriff.patches.source import python as py
from memsheriff.patches.source.cases import Mark, chosen, mark_of, parametrize
from memsheriff.patches.source.paths import ending_alike
from memsheriff.patches.source.values import Ref, Scope, Tracer, results_of
from memsheriff.text.inert import quoted

_LONGEST_ID = 300


class NotFoundError(Exception):
    """Its message is a sentence for the user."""


@dataclass(frozen=True)
class FailingTest:
    tracer: Tracer
    case_id: str  # what the id has in brackets
    scope: Scope  # the test function, or a script
    fixtures: tuple[Scope, ...]

    @property
    def path(self) -> str:
        return self.scope.file.path


def script_in(command: str) -> str | None:
    scripts = set(re.findall(r"[\w./-]+\.py(?:::\S+)?(?![\w.])", command))
    return scripts.pop() if len(scripts) == 1 else None


def find_test(bench: Workbench, test: str, model: str | None) -> FailingTest:
    address, _, case_id = test.partition("[")
    logged, *names = address.split("::")
    case_id = case_id.rpartition("]")[0][:_LONGEST_ID]
    tracer, paths = Tracer(bench, case_id), ending_alike(bench.files, logged)
    at = f"at {bench.commit[:10]}"
    if not paths:
        raise NotFoundError(f"The test's file, {quoted(logged)}, is not in the repository {at}.")
    modules = [module for path in paths if (module := tracer.module(path))]
    if not modules:
        raise NotFoundError(f"{quoted(paths[0])} cannot be read as Python {at}.")
    found = [scope for module in modules if (scope := _function(tracer, module, names))]
    found = [scope for scope in found if scope.file.path == logged] or found
    if not found:
        raise NotFoundError(f"{quoted(paths[0])} has no test {quoted('::'.join(names))} {at}.")
    if len(found) > 1:
        files = " and ".join(quoted(scope.file.path) for scope in found[:2])
        raise NotFoundError(f"Both {files} could be the test. Name it by its whole path with `--test`.")
    fixtures = _Fixtures(bench, tracer, found[0], case_id, model)
    fixtures.supply(found[0], fixtures.implied())
    return FailingTest(tracer, case_id, found[0], tuple(fixtures.used.values()))


def _function(tracer: Tracer, scope: Scope, names: list[str]) -> Scope | None:
    if not names:  # a script, or a file with one test
        tests = [name for name in scope.bound if name.startswith("test")]
        functions = [name for name in tests if isinstance(scope.bound[name][-1], cst.FunctionDef)]
        names = functions if len(functions) == 1 else []
    for name in names:
        if not (inner := _defined(tracer, scope, name)):
            return None
        scope = inner
    return scope


def _defined(tracer: Tracer, scope: Scope, name: str, depth: int = 0) -> Scope | None:
    node = scope.bound.get(name, [None])[-1]
    if isinstance(node, cst.FunctionDef | cst.ClassDef):
        return scope.inside(node)
    if isinstance(scope.owner, cst.ClassDef) and scope.outer and depth < 5:
        for base in scope.owner.bases:
            end = tracer.follow(Ref(base.value, scope.outer))[0]
            parent = end.scope.inside(end.node) if isinstance(end.node, cst.ClassDef) else None
            if parent and (inherited := _defined(tracer, parent, name, depth + 1)):
                for attribute, values in scope.bound.items():  # the subclass's own settings win
                    parent.bound.pop(attribute, None)
                    parent.given[attribute] = [Ref(value, scope) for value in values]
                return inherited
    return None


def _outwards(scope: Scope | None) -> Iterator[Scope]:
    while scope:
        yield scope
        scope = scope.outer


def _fixture_mark(node: cst.CSTNode) -> cst.BaseExpression | None:
    decorators = node.decorators if isinstance(node, cst.FunctionDef) else ()
    return next((d.decorator for d in decorators if py.name_of(d.decorator) == "fixture"), None)


class _Fixtures:
    def __init__(
        self, bench: Workbench, tracer: Tracer, test: Scope, case_id: str, model: str | None
    ) -> None:
        self._tracer, self._test, self._case_id, self._model = tracer, test, case_id, model
        folders = PurePosixPath(test.file.path).parents
        self._conftests = [path for folder in folders if (path := str(folder / "conftest.py")) in bench.files]
        self._marks = list(self._marks_of_test())
        marks = [mark for ref in self._marks if (mark := parametrize(tracer, ref))]
        self._values = chosen(tracer, marks, case_id, model)
        self._indirect = {name for mark in marks if mark.is_indirect for name in mark.names}
        self.used: dict[str, Scope] = {}

    def implied(self) -> list[str]:
        """What runs before the test though it is no parameter."""
        calls = (r.node for r in self._marks if isinstance(r.node, cst.Call))
        used = (call for call in calls if py.name_of(call) == "usefixtures")
        names = [py.string_of(name) or "" for call in used for name in py.positional(call)]
        for scope in _outwards(self._test.outer):
            for name, (*_, node) in scope.bound.items():
                mark = _fixture_mark(node)
                is_automatic = (
                    isinstance(mark, cst.Call) and py.name_of(py.keyword(mark, "autouse")) == "True"
                )
                if is_automatic or name in ("setUp", "setUpClass", "setup_method", "setup_class"):
                    names.append(name)
        return names

    def supply(self, scope: Scope, also: list[str]) -> None:
        if not isinstance(scope.owner, cst.FunctionDef):
            return
        parameters = (*scope.owner.params.params, *scope.owner.params.kwonly_params)
        for name in (parameter.name.value for parameter in parameters):
            is_direct = name in self._values and name not in self._indirect
            fixture = None if is_direct or name in ("self", "cls", "request") else self._fixture(name)
            scope.given[name] = results_of(fixture) if fixture else self._values.get(name, [])
        for name in also:
            self._fixture(name)

    def _fixture(self, name: str) -> Scope | None:
        if name in self.used:
            return self.used[name]
        for home in self._homes():
            end = self._tracer.follow(Ref(cst.Name(name), home))[-1] if name in home.bound else None
            if end and isinstance(end.node, cst.FunctionDef):
                self.used[name] = scope = end.scope.inside(end.node)
                scope.given["request.param"] = self._values.get(name) or self._own_parameter(name, end)
                self.supply(scope, [])
                return scope
        return None

    def _homes(self) -> Iterator[Scope]:
        yield from _outwards(self._test.outer)
        yield from (module for path in self._conftests if (module := self._tracer.module(path)))

    def _own_parameter(self, name: str, fixture: Ref) -> list[Ref]:
        call = _fixture_mark(fixture.node)
        if not isinstance(call, cst.Call) or not (values := py.keyword(call, "params")):
            return []
        mark: Mark = mark_of(self._tracer, [name], fixture.at(values), py.keyword(call, "ids"))
        return chosen(self._tracer, [mark], self._case_id, self._model)[name]

    def _marks_of_test(self) -> Iterator[Ref]:
        """Nearest to the function first, which is their order in the id."""
        for scope in _outwards(self._test):
            if not isinstance(scope.owner, cst.Module) and scope.outer:
                for decorator in reversed(scope.owner.decorators):
                    yield self._tracer.follow(Ref(decorator.decorator, scope.outer))[0]
            for value in scope.bound.get("pytestmark", ()):
                yield from self._tracer.elements(Ref(value, scope)) or [Ref(value, scope)]
