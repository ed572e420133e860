"""Finds what a line of Python is computed from, by following names back through its file."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memsheriff.edges.git.workbench import Workbench
from memsheriff.patches.source.edits import Span, lines_of
from memsheriff.patches.source.paths import ending_alike, files_with
from memsheriff_bisect.suspects.files import is_shipped_source

_FRAME = re.compile(r"(.+):(\d+) in (\S+)")
_ALLOCATES = re.compile(r"(?:new_)?(?:empty|zeros|ones|full|randn?)(?:_like|_strided)?|resize_")
_INVERSE = ast.Sub | ast.Div | ast.FloorDiv | ast.RShift
_MOST_STEPS = 4  # further back, nearly everything in a large file feeds everything
_AVAILABLE_CACHE = "(available|AVAILABLE)[A-Za-z_]*(kv|KV)|(kv|KV)[A-Za-z_]*(available|AVAILABLE)"
_MOST_BUDGET_FILES = 20


class Use(NamedTuple):
    name: str
    sign: int  # 1 if the result grows with it, and -1 if it is subtracted, a divisor or negated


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
    uses: frozenset[Use]  # with the names in the conditions around it

    @property
    def lines(self) -> range:
        return range(self.node.lineno, (self.node.end_lineno or 0) + 1)

    @property
    def allocates(self) -> bool:
        calls = (node.func for node in ast.walk(self.node) if isinstance(node, ast.Call))
        return any(isinstance(call, ast.Attribute) and _ALLOCATES.fullmatch(call.attr) for call in calls)


@dataclass
class Feeds:
    """Each step, and each name that gets its value in another file, with the signs of its effects."""

    steps: dict[Step, set[int]] = field(default_factory=dict)
    foreign: dict[str, set[int]] = field(default_factory=dict)

    def sign_of(self, path: str, line: int, name: str) -> int:
        """Whether more of a value gives more (1) or less (-1). 0 if it has no effect, or both."""
        own = (signs for step, signs in self.steps.items() if step.path == path and line in step.lines)
        return sum(self.foreign.get(name, set()).union(*own))

    def follow(self, steps: Sequence[Step], is_start: Callable[[Step], bool]) -> None:
        """Adds what feeds some of a file's steps."""
        setters = defaultdict(list)
        for step in steps:
            for name in step.sets:
                setters[name].append(step)
        fresh = [(step, 1) for step in steps if is_start(step)]
        for _ in range(_MOST_STEPS + 1):
            for step, sign in fresh:
                self.steps.setdefault(step, set()).add(sign)
            used = sorted({Use(use.name, use.sign * sign) for step, sign in fresh for use in step.uses})
            for name, sign in used:
                if name not in setters:
                    self.foreign.setdefault(name, set()).add(sign)
            fresh = [(step, sign) for name, sign in used for step in setters.get(name, ())]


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


def feeds_of_the_cache(bench: Workbench) -> Feeds:
    """Its budget is known by its name, such as `available_kv_cache_memory`."""

    def sets_the_budget(step: Step) -> bool:
        return any(re.search(_AVAILABLE_CACHE, name.rpartition(".")[2]) for name in step.sets)

    feeds, paths = Feeds(), filter(is_shipped_source, files_with(bench, [_AVAILABLE_CACHE], ".py"))
    for path in list(paths)[:_MOST_BUDGET_FILES]:
        feeds.follow(steps_of(bench, path), sets_the_budget)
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


def span_of(text: str, node: ast.expr) -> Span:
    """`ast` counts a line's bytes, and not its characters."""
    lines = lines_of(text)
    start, end = (
        len("".join(lines[: line - 1])) + len(lines[line - 1].encode()[:column].decode())
        for line, column in ((node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset))
    )
    return start, end


@dataclass(frozen=True)
class _Reader:
    path: str
    function: str
    own_names: frozenset[str]

    def steps(self, body: Iterable[ast.AST], conditions: frozenset[Use]) -> Iterator[Step]:
        for node in body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield from self._function(node)
            elif isinstance(node, ast.stmt) and not hasattr(node, "body") and not hasattr(node, "cases"):
                sets = {self.function} if isinstance(node, ast.Return) else set(self._stored(node))
                uses = conditions.union(self._uses(node, 1))
                yield Step(self.path, self.function, node, frozenset(sets), uses)
            elif isinstance(node, ast.If):
                yield from self.steps(node.body, conditions.union(self._uses(node.test, 1)))
                yield from self.steps(node.orelse, conditions)
            elif not isinstance(node, ast.expr):
                yield from self.steps(ast.iter_child_nodes(node), conditions)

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
                yield Step(self.path, node.name, default, sets, frozenset(self._uses(default, 1)))
        yield from inside.steps(node.body, frozenset())

    def _named(self, node: ast.Name | ast.Attribute) -> str:
        if isinstance(node, ast.Attribute):
            return node.attr
        return f"{self.function}.{node.id}" if node.id in self.own_names else node.id

    def _stored(self, statement: ast.stmt) -> Iterator[str]:
        for node in ast.walk(statement):
            if isinstance(getattr(node, "ctx", None), ast.Store):
                target = node.value if isinstance(node, ast.Subscript) else node
                yield from [self._named(target)] if isinstance(target, ast.Name | ast.Attribute) else []

    def _uses(self, root: ast.AST, sign: int) -> Iterator[Use]:
        stack = [(root, sign)]
        while stack:
            node, sign = stack.pop()
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                yield Use(self._named(node), sign)
            against = _working_against(node)
            stack += [(part, -sign if part is against else sign) for part in ast.iter_child_nodes(node)]


def _working_against(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.BinOp(_, operator, part) | ast.AugAssign(_, operator, part) if isinstance(
            operator, _INVERSE
        ):
            return part
        case ast.UnaryOp(ast.USub() | ast.Not(), part):
            return part
        case ast.Call(ast.Name("cdiv" | "ceil_div"), [_, part]):
            return part
    return None
