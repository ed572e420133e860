"""Finds what a line of Python is computed from, by following names back through its file."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memsheriff.edges.git.workbench import Workbench
from memsheriff.patches.source.paths import ending_alike

_FRAME = re.compile(r"(.+):(\d+) in (\S+)")
_ALLOCATES = re.compile(r"(?:new_)?(?:empty|zeros|ones|full|randn?)(?:_like|_strided)?|resize_")
_MOST_STEPS = 4  # further back, nearly everything in a large file feeds everything


class Frame(NamedTuple):
    path: str
    line: int
    function: str


@dataclass(frozen=True)
class Step:
    """A statement, or a parameter's default."""

    path: str
    function: str  # empty outside any
    node: ast.stmt | ast.expr
    sets: frozenset[str]  # a local name has its function's name in front
    uses: frozenset[str]  # with the names in the conditions around it

    @property
    def lines(self) -> range:
        return range(self.node.lineno, (self.node.end_lineno or 0) + 1)

    @property
    def allocates(self) -> bool:
        calls = (node.func for node in ast.walk(self.node) if isinstance(node, ast.Call))
        return any(isinstance(call, ast.Attribute) and _ALLOCATES.fullmatch(call.attr) for call in calls)


@dataclass
class Feeds:
    steps: list[Step] = field(default_factory=list)
    foreign: set[str] = field(default_factory=set)  # names that get their value in another file

    def has(self, path: str, line: int, name: str) -> bool:
        return name in self.foreign or any(step.path == path and line in step.lines for step in self.steps)

    def follow(self, steps: Sequence[Step], is_start: Callable[[Step], bool]) -> None:
        """Adds what feeds some of a file's steps."""
        setters = defaultdict(list)
        for step in steps:
            for name in step.sets:
                setters[name].append(step)
        found = fresh = list(filter(is_start, steps))
        for _ in range(_MOST_STEPS):
            names = sorted({name for step in fresh for name in step.uses})
            self.foreign.update(name for name in names if name not in setters)
            fresh = [
                s for s in dict.fromkeys(s for name in names for s in setters.get(name, ())) if s not in found
            ]
            found = found + fresh
        self.steps += found


def frames_in(bench: Workbench, logged: Iterable[str]) -> list[Frame]:
    """Those of a failure's frames whose file the repository has."""
    parsed = filter(None, map(_FRAME.fullmatch, logged))
    paths = ((ending_alike(bench.files, frame[1]), frame) for frame in parsed)
    return [Frame(found[0], int(frame[2]), frame[3]) for found, frame in paths if len(found) == 1]


def feeds_of_frames(bench: Workbench, frames: Sequence[Frame]) -> Feeds:
    """The log may be of another commit. If a line is not in its function, that one's allocations count."""
    feeds = Feeds()
    for frame in frames:
        steps = steps_of(bench, frame.path)
        own = [step for step in steps if step.function == frame.function.removeprefix("<module>")]
        starts = [s for s in own if frame.line in s.lines] or [s for s in own if s.allocates]
        feeds.follow(steps, starts.__contains__)
    return feeds


def steps_of(bench: Workbench, path: str) -> list[Step]:
    module = parsed(bench, path)
    return list(_Reader(path, "", frozenset()).steps(module.body, frozenset())) if module else []


def parsed(bench: Workbench, path: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(bench.read(path) or "") if path.endswith(".py") else None
    except (SyntaxError, ValueError, RecursionError):
        return None


@dataclass(frozen=True)
class _Reader:
    path: str
    function: str
    own_names: frozenset[str]

    def steps(self, body: Iterable[ast.AST], conditions: frozenset[str]) -> Iterator[Step]:
        for node in body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield from self._function(node)
            elif isinstance(node, ast.stmt) and not hasattr(node, "body") and not hasattr(node, "cases"):
                sets = {self.function} if isinstance(node, ast.Return) else self._names(node, ast.Store)
                uses = self._names(node, ast.Load) | conditions
                yield Step(self.path, self.function, node, frozenset(sets), uses)
            elif not isinstance(node, ast.expr):
                test = self._names(node.test, ast.Load) if isinstance(node, ast.If) else frozenset()
                yield from self.steps(ast.iter_child_nodes(node), conditions | test)

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[Step]:
        stored = (n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        parameters = (n.arg for n in ast.walk(node.args) if isinstance(n, ast.arg))
        inside, given = _Reader(self.path, node.name, frozenset({*stored, *parameters})), node.args
        for parameter, default in (
            *zip(reversed(given.args), reversed(given.defaults), strict=False),
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ):
            if default:
                sets = frozenset({f"{node.name}.{parameter.arg}"})
                yield Step(self.path, node.name, default, sets, self._names(default, ast.Load))
        yield from inside.steps(node.body, frozenset())

    def _names(self, root: ast.AST, use: type[ast.expr_context]) -> frozenset[str]:
        names = set()
        for node in ast.walk(root):
            match node:
                case ast.Name(name, context) if isinstance(context, use):
                    names.add(f"{self.function}.{name}" if name in self.own_names else name)
                case ast.Attribute(_, name, context) if isinstance(context, use):
                    names.add(name)
                case ast.Subscript(owner, _, ast.Store()) if use is ast.Store:
                    names |= self._names(owner, ast.Load)
        return frozenset(names)
