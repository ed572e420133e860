"""What a patch to the product does to the culprit's work: what stays of it, and which of its tests object."""

import ast
from collections.abc import Collection, Iterator

from memsheriff.edges.git.changes import hunks_between
from memsheriff.edges.git.workbench import Changes
from memsheriff.patches.context import PatchContext
from memsheriff.patches.hunks import CulpritHunk, code_in
from memsheriff.patches.source.feeds import parsed
from memsheriff_bisect.suspects.files import is_shipped


def what_stays(context: PatchContext, changes: Changes) -> str:
    """Only lines are compared. Nothing here knows whether what stays still has any effect."""
    bench = context.bench
    edited = {
        path: [hunk.old for hunk in hunks_between(bench.scratch, bench.files[path], new)]
        for path, new in changes.items()
        if new and path in bench.files
    }

    def stays(hunk: CulpritHunk) -> bool:
        if hunk.start is None:
            return hunk.path not in changes
        spans = edited.get(hunk.path, ())
        if not hunk.added:
            return not any(start <= hunk.start <= stop for start, stop in spans)
        numbers = (number for number, line in enumerate(hunk.added, hunk.start) if code_in([line]))
        return any(not any(start <= number < stop for start, stop in spans) for number in numbers)

    if not context.hunks.are_all or any(stays(h) for h in context.hunks.reversible if h.changes_the_product):
        return "That commit's other lines are left alone."
    return "That commit changed the product nowhere else, so this may take its whole effect away."


def objecting_tests(context: PatchContext, names: Collection[str], value: object) -> Iterator[str]:
    """The tests that the culprit wrote or changed, and that assert on one of the names or on the value."""
    hunks = [hunk for hunk in context.hunks.reversible if not is_shipped(hunk.path)]
    for path in dict.fromkeys(hunk.path for hunk in hunks):
        module = parsed(context.bench, path)
        for test in ast.walk(module) if module else ():
            if not isinstance(test, ast.FunctionDef | ast.AsyncFunctionDef) or not test.name.startswith(
                "test"
            ):
                continue
            first = min(node.lineno for node in (test, *test.decorator_list))
            is_its = any(h.has_line(path, n) for h in hunks for n in range(first, (test.end_lineno or 0) + 1))
            checks = list(_assertions(test)) if is_its else []
            # The value can get to an assertion through a parameter or a variable.
            if any(_mentions(check, names, value) for check in checks) or (
                checks and _mentions(test, (), value)
            ):
                yield f"{path}::{test.name}"


def _assertions(test: ast.AST) -> Iterator[ast.AST]:
    for node in ast.walk(test):
        match node:
            case ast.Assert():
                yield node
            case ast.Call(ast.Attribute(_, name) | ast.Name(name)) if name.startswith("assert"):
                yield node


def _mentions(check: ast.AST, names: Collection[str], value: object) -> bool:
    for node in ast.walk(check):
        match node:
            case ast.Name(name) | ast.Attribute(_, name) if name in names:
                return True
            case ast.Constant(int(number) | float(number)) if number == value and number not in (0, 1):
                return True
    return False
