"""Caps a default that is the largest of a list, where the culprit put larger members into that list."""

import ast
from collections.abc import Iterator, Sequence

from memsheriff.patches.context import Growth, PatchContext
from memsheriff.patches.raised import MOST_PARSED_FILES, Edit, Evidence, Raised, is_alike
from memsheriff.patches.source.edits import Splice
from memsheriff.patches.source.feeds import Step, span_of, steps_of
from memsheriff_bisect.suspects.files import is_shipped_source

_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp


def grown_lists(context: PatchContext) -> Iterator[Raised]:
    """For each default that the logs show growing, the culprit's list that is nearest to it."""
    hunks = sorted(context.hunks.reversible, key=lambda hunk: -hunk.weight)
    paths = list(filter(is_shipped_source, dict.fromkeys(hunk.path for hunk in hunks)))[:MOST_PARSED_FILES]
    for growth in context.grown:
        if found := next((each for path in paths for each in _lists_in(context, path, growth)), None):
            yield found


def _lists_in(context: PatchContext, path: str, growth: Growth) -> Iterator[Raised]:
    steps = steps_of(context.bench, path)
    for step, node in _comprehensions_behind(steps, growth.name):
        if any(hunk.has_line(path, node.lineno) for hunk in context.hunks.reversible):
            ceiling = _own_ceiling(steps, step, growth) or str(growth.ceiling)
            edit = _filtered(path, context.bench.read(path) or "", node, ceiling)
            yield Raised(
                growth.name, edit, ceiling, growth.ceiling, None, Evidence.CHANGED, growth, is_cap=True
            )


def _comprehensions_behind(steps: Sequence[Step], setting: str) -> Iterator[tuple[Step, _Comprehension]]:
    """Those whose members can become the setting as they are, nearest first."""
    pending = [
        step for step in steps if any(is_alike(name.rpartition(".")[2], setting) for name in step.sets)
    ]
    for step in pending:
        for source in _sources(getattr(step.node, "value", None)):
            if isinstance(source, ast.Name):
                name = f"{step.function}.{source.id}".removeprefix(".")
                pending += [other for other in steps if name in other.sets and other not in pending]
            elif isinstance(source.elt, ast.Name | ast.BinOp):
                yield step, source


def _sources(node: ast.AST | None) -> Iterator[ast.Name | _Comprehension]:
    """What an expression picks its value or its members from, without computing with them."""
    match node:
        case ast.Name() | ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
            yield node
        case ast.Subscript(part) | ast.Starred(part):
            yield from _sources(part)
        case ast.Call(ast.Name("max" | "sorted" | "set" | "list" | "tuple"), parts) | ast.List(parts):
            yield from (source for part in parts for source in _sources(part))
        case ast.IfExp(_, one, other) | ast.BinOp(one, ast.Add(), ast.List() | ast.ListComp() as other):
            yield from (*_sources(one), *_sources(other))


def _own_ceiling(steps: Sequence[Step], step: Step, growth: Growth) -> str | None:
    """A variable that already holds the setting. Unlike the log's number, it is right on every card.

    It has to come from a `min`. One that is only handed in can be None.
    """
    for earlier in reversed(steps[: steps.index(step)]):
        match earlier.node:
            case ast.Assign([ast.Name(name)], value) if earlier.function == step.function:
                if is_alike(name, growth.name):
                    return name if ast.unparse(value).startswith("min(") else None
    return None


def _filtered(path: str, text: str, node: _Comprehension, ceiling: str) -> Edit:
    clause = node.generators[-1]
    last = (clause.iter, *clause.ifs)[-1]
    (start, end), after = span_of(text, node), span_of(text, last)[1]
    after += text[after : end - 1].partition("#")[0].rfind(")") + 1  # `ast` leaves out the parentheses
    word = "and" if clause.ifs and isinstance(last, ast.Compare) else "if"
    condition = f" {word} {ast.unparse(node.elt)} <= {ceiling}"
    new_code = text[start:after] + condition + text[after:end]
    return Edit(path, node.lineno, text[start:end], new_code, (Splice(after, after, condition),))
