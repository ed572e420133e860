"""Finds where a test, its fixtures and its helpers start an engine."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import libcst as cst

from memsheriff.patches.source import python as py
from memsheriff.patches.source.edits import Splice, end_of_line, indent_at, newline_of
from memsheriff.patches.source.failing_test import FailingTest
from memsheriff.patches.source.places import ENGINE_KNOBS, Holder, Launch, Reach, is_engine_word
from memsheriff.patches.source.python_settings import Gatherer
from memsheriff.patches.source.values import Ref, Scope

_ENGINE = re.compile(
    r"^(?:[A-Z]\w*)?(?:LLM|Engine|Runner|Server|EngineArgs|ServerArgs)$|llm_runner$|launch_server$"
)
_NOT_AN_ENGINE = re.compile(
    r"^(?:Hf|HF|Mock|Fake|Cli|HTTP|Threading)|^(?:dict|list|tuple|copy|deepcopy|update|print|append|extend|param|add_argument)$"
)
_DEEPEST_HELPER = 3
_MOST_SCOPES = 60


@dataclass
class Survey:
    launches: list[Launch] = field(default_factory=list)
    scopes: list[Scope] = field(default_factory=list)  # all the test code that runs


def survey(test: FailingTest, requested: Collection[str]) -> Survey:
    """`requested` are the settings that the log says the engine was given, which mark its call too."""
    surveyor = _Surveyor(test, set(requested) - {"model", "seed", "dtype", "trust_remote_code"})
    for fixture in test.fixtures:
        surveyor.visit(fixture, 0)
    before = len(surveyor.found.launches)
    surveyor.visit(test.scope, 0)
    if not surveyor.found.launches and (module := test.tracer.module(test.path)) and module is not test.scope:
        surveyor.visit(module, 0)
        return surveyor.found
    if holder := _monkeypatch(test.scope):  # too late for an engine that a fixture starts
        for launch in surveyor.found.launches[before:]:
            if not any(other.is_environment for other in launch.holders):
                launch.holders.append(holder)
    return surveyor.found


class _Surveyor:
    def __init__(self, test: FailingTest, requested: set[str]) -> None:
        self._test, self._tracer, self._requested = test, test.tracer, requested
        self._taken: set[tuple[cst.CSTNode, Scope | None]] = set()
        self.found = Survey()

    def visit(self, scope: Scope, depth: int) -> None:
        self.found.scopes.append(scope)
        expected_to_fail = {
            inner
            for node in scope.nodes
            if isinstance(node, cst.With) and any(py.name_of(item.item) == "raises" for item in node.items)
            for inner in py.walk(node)
        }
        for node in scope.nodes:
            if isinstance(node, cst.Call) and node not in expected_to_fail:
                self._call(Ref(node, scope), depth)

    def _call(self, call: Ref, depth: int) -> None:
        assert isinstance(call.node, cst.Call)
        name = py.name_of(call.node)
        if (call.node, call.scope) in self._taken or _NOT_AN_ENGINE.search(name):
            return
        self._taken.add((call.node, call.scope))
        gatherer = Gatherer(self._test)
        has_room = depth < _DEEPEST_HELPER and len(self.found.scopes) < _MOST_SCOPES
        helper = self._tracer.enter(call) if has_room else None
        launch = gatherer.gather(call)
        is_marked = any(is_engine_word(word) or word in self._requested for word in launch.names)
        # A shared helper that is handed a command line passes it on, in ways that are hard to follow.
        if helper and not (gatherer.has_flags and helper.file is not call.scope.file):
            before = len(self.found.launches)
            self.visit(helper, depth + 1)
            if len(self.found.launches) > before or helper.file is call.scope.file:
                return
        is_served = gatherer.has_flags and "serve" in launch.strings
        takes_keywords = self._takes_keywords(call)
        if not takes_keywords:
            launch.holders = [holder for holder in launch.holders if holder.identity != id(call.node)]
        if is_marked or is_served or (self._is_engine(call) and (takes_keywords or gatherer.has_flags)):
            self._taken.update((node, call.scope) for node in gatherer.seen)
            self.found.launches.append(launch)
        elif has_room:
            self._methods(call)

    def _methods(self, call: Ref) -> None:
        """A class in the test's own file can start the engine in any of its methods."""
        assert isinstance(call.node, cst.Call)
        end = self._tracer.follow(call.at(call.node.func))[0]
        is_own = end.scope.file is self._test.scope.file
        if is_own and isinstance(end.node, cst.ClassDef) and (end.node, None) not in self._taken:
            self._taken.add((end.node, None))
            owner = end.scope.inside(end.node)
            for method in (node for node in owner.nodes if isinstance(node, cst.FunctionDef)):
                self.visit(owner.inside(method), _DEEPEST_HELPER)

    def _takes_keywords(self, call: Ref) -> bool:
        """Where the test code defines what is called, its signature says whether a knob can be added."""
        assert isinstance(call.node, cst.Call)
        for end in self._tracer.follow(call.at(call.node.func)):
            function: cst.CSTNode | None = end.node
            if isinstance(end.node, cst.ClassDef):
                function = Scope(end.scope.file, end.node).bound.get("__init__", [None])[-1]
            if isinstance(function, cst.FunctionDef) and not function.params.star_kwarg:
                return set(ENGINE_KNOBS) <= py.names_in(function.params)
        return True

    def _is_engine(self, call: Ref) -> bool:
        assert isinstance(call.node, cst.Call)
        if not call.node.args:  # an engine needs at least a model
            return False
        if py.name_of(call.node).startswith("from_") and isinstance(call.node.func, cst.Attribute):
            return bool(_ENGINE.search(py.name_of(call.node.func.value)))
        ends = [end.node for end in self._tracer.follow(call.at(call.node.func))]
        names = [
            py.name_of(call.node),
            *(py.name_of(e.name if isinstance(e, cst.ClassDef) else e) for e in ends),
        ]
        return any(map(_ENGINE.search, names)) and not any(map(_NOT_AN_ENGINE.search, names))


def _monkeypatch(scope: Scope) -> Holder | None:
    """pytest's own way to set a variable for one test."""
    function, file = scope.owner, scope.file
    if not isinstance(function, cst.FunctionDef) or not isinstance(function.body, cst.IndentedBlock):
        return None
    if "monkeypatch" not in scope.given:
        return None
    first = function.body.body[0]

    def add(name: str, value: str) -> list[Splice]:
        start, end = file.span(first)
        quote = file.quote
        statement = f"monkeypatch.setenv({quote}{name}{quote}, {quote}{value}{quote})"
        margin = newline_of(file.text) + indent_at(file.text, start)
        if function.get_docstring() is None:
            return [Splice(start, start, statement + margin)]
        return [Splice(end_of_line(file.text, end), end_of_line(file.text, end), margin + statement)]

    return Holder(file.path, id(function), Reach.TEST, 0, add, is_environment=True)
