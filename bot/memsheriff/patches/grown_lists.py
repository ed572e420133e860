"""Caps a default that is the largest of a list, where the culprit put larger members into that list."""

import ast
from collections.abc import Iterator, Sequence

from memsheriff.patches.context import Growth, PatchContext
from memsheriff.patches.raised import MOST_FILES, Edit, Evidence, Raised, is_alike
from memsheriff.patches.source.edits import Splice
from memsheriff.patches.source.feeds import Feeds, Step, span_of, steps_of
from memsheriff_bisect.suspects.files import is_shipped_source

_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp


def grown_lists(context: PatchContext) -> Iterator[Raised]:
    """For each default that the logs show growing, the culprit's list that is nearest to it."""
    hunks = sorted(context.hunks.reversible, key=lambda hunk: -hunk.weight)
    paths = list(filter(is_shipped_source, dict.fromkeys(hunk.path for hunk in hunks)))[:MOST_FILES]
    for growth in context.grown:
        if found := next((each for path in paths for each in _lists_in(context, path, growth)), None):
            yield found


def _lists_in(context: PatchContext, path: str, growth: Growth) -> Iterator[Raised]:
    steps, feeds = steps_of(context.bench, path), Feeds()
    feeds.follow(
        steps, lambda step: any(is_alike(name.rpartition(".")[2], growth.name) for name in step.sets)
    )
    for step, signs in feeds.steps.items():
        for node in ast.walk(step.node) if signs == {1} else ():
            if not (isinstance(node, _Comprehension) and isinstance(node.elt, ast.Name | ast.BinOp)):
                continue
            if any(hunk.has_line(path, node.lineno) for hunk in context.hunks.reversible):
                ceiling = _own_ceiling(steps, step, growth) or str(growth.ceiling)
                edit = _filtered(path, context.bench.read(path) or "", node, ceiling)
                yield Raised(
                    growth.name, edit, ceiling, growth.ceiling, None, Evidence.CHANGED, growth, is_cap=True
                )


def _own_ceiling(steps: Sequence[Step], step: Step, growth: Growth) -> str | None:
    """A variable that already holds the setting. Unlike the log's number, it is right on every card."""
    earlier = (s for s in steps if s.function == step.function and s.node.lineno < step.node.lineno)
    local = (name.partition(".")[2] for each in earlier for name in sorted(each.sets - step.sets))
    return next((name for name in local if is_alike(name, growth.name)), None)


def _filtered(path: str, text: str, node: _Comprehension, ceiling: str) -> Edit:
    clause = node.generators[-1]
    last = (clause.iter, *clause.ifs)[-1]
    (start, end), after = span_of(text, node), span_of(text, last)[1]
    word = "and" if clause.ifs and isinstance(last, ast.Compare) else "if"
    condition = f" {word} {ast.unparse(node.elt)} <= {ceiling}"
    new_code = text[start:after] + condition + text[after:end]
    return Edit(path, node.lineno, text[start:end], new_code, (Splice(after, after, condition),))
