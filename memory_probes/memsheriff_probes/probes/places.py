"""Turns a stack into the line that a maintainer would look at."""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from memsheriff_probes.probes.result import Place
from memsheriff_probes.redact import redact

_LONGEST_STATEMENT = 300
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_PLUMBING = re.compile(
    r"<|\?\?|(?:.*/)?memsheriff_probes/(?:probes|engines)/|.*/(?:site|dist)-packages/(?:torch|_?pytest|pluggy)/"
    r"|(?!.*-packages/).*/(?:lib/python3[\d.]*t?|Lib)/"
)


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Project:
    """Knows which files are the project's, and reads their statements."""

    def __init__(self, root: str, beside: str = "", package: str = "", *, has_source: bool = True) -> None:
        """`beside` holds a probe that is kept outside. `package` is the project, where it is installed."""
        self._root, self._beside = (folder and folder.rstrip("/") + "/" for folder in (root, beside))
        self._package, self._has_source = package, has_source
        self._by_line: dict[tuple[str, int], Frame] = {}  # a lambda and its caller are one site

    def site(self, stack: Sequence[Frame]) -> Frame | None:
        """The stack is innermost first.

        A library's line is named only if the outermost file, the probe's, called it itself, since
        otherwise a probe of an installed model would have one site.
        """
        frames = [frame for frame in stack if not is_plumbing(frame.file)]
        own = (frame for frame in frames if frame.file != frames[-1].file and self._name(frame.file)[1])
        site = next(own, frames[0] if frames else None)
        return site and self._by_line.setdefault((site.file, site.line), site)

    def is_own(self, file: str) -> bool:
        return not is_plumbing(file) and self._name(file)[1]

    def place(self, frame: Frame) -> Place:
        file, in_project = self._name(frame.file)
        function, statement, name = (self._has_source and _statement(frame.file, frame.line)) or ("", "", "")
        return Place(file, frame.line, function or frame.function, statement, name, in_project)

    def _name(self, file: str) -> tuple[str, bool]:
        if installed := _INSTALLED.match(file):
            name = file[installed.end() :]
            return name, name.partition("/")[0] == self._package
        if file.startswith(self._root):
            return file.removeprefix(self._root), True
        return file.removeprefix(self._beside), False


@lru_cache(maxsize=4096)
def is_plumbing(file: str) -> bool:
    """torch, pytest, the standard library, and the code that measures."""
    return bool(_PLUMBING.match(file)) or not file.endswith(".py")


def statements_around(file: str, line: int) -> list[ast.stmt]:
    """The outermost first."""
    return [node for _, node in _statements(file) if node.lineno <= line <= _last_line(node)]


def _statement(file: str, line: int) -> tuple[str, str, str] | None:
    around = [(scope, node) for scope, node in _statements(file) if node.lineno <= line <= _last_line(node)]
    if not around:
        return None
    scope, node = around[-1]
    text = ast.unparse(node).partition("\n")[0]
    targets = node.targets if isinstance(node, ast.Assign) else []
    target = node.target if isinstance(node, ast.AnnAssign | ast.AugAssign) else next(iter(targets), None)
    name = ast.unparse(target) if target else ""
    return scope or "<module>", redact(text)[:_LONGEST_STATEMENT], redact(name)[:80]


def _last_line(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


@lru_cache(maxsize=256)
def _statements(file: str) -> list[tuple[str, ast.stmt]]:
    try:
        return list(_walk(ast.parse(Path(file).read_bytes()), ""))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []


def _walk(parent: ast.AST, scope: str) -> Iterator[tuple[str, ast.stmt]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt):
            yield scope, node
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _walk(node, f"{scope}.{node.name}".lstrip("."))
        elif not isinstance(node, ast.expr):
            yield from _walk(node, scope)
