"""Guesses at a smaller size for a buffer on the way to the error. Only a measurement can speak for these."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from memsheriff.model.fixes import Fix, KnobChange
from memsheriff.patches.candidates import Candidate, Kind, Suggested
from memsheriff.patches.context import PatchContext
from memsheriff.patches.source.edits import Splice
from memsheriff.patches.source.feeds import Feeds, Step, span_of, steps_of
from memsheriff.patches.source.sound import BrokenEditError, edited
from memsheriff.text.inert import inert, quoted
from memsheriff_bisect.suspects.files import is_shipped_source

_MOST = 3
_LEAST_BOUND = 1024  # a smaller number is more often a model's shape or a kernel's tile than a choice
_LEADING_SIZE = re.compile(r"len\([\w.]+\)|[\w.]+\.(?:shape\[0\]|size\(0\))")
_PRODUCT = re.compile(r"\d+(?: \* \d+)*")


@dataclass(frozen=True)
class _Guess:
    step: Step
    node: ast.expr
    new: str
    why: str


def shrink_buffer(context: PatchContext) -> Suggested:
    experiment = context.experiment
    if not experiment or experiment.why_useless:
        return Suggested()
    probe = experiment.baseline.as_is.probe
    paths = [
        *(f.file for f in (probe.measurement.frames if probe else ())),
        *(f.path for f in context.frames),
    ]
    guesses: list[_Guess] = []
    for path in filter(is_shipped_source, dict.fromkeys(reversed(paths))):
        steps, feeds = steps_of(context.bench, path), Feeds()
        feeds.follow(steps, lambda step: step.allocates)
        for step in feeds.steps:
            is_suspect = any(h.has_line(path, line) for h in context.hunks.reversible for line in step.lines)
            if step.sets and (is_suspect or not context.culprit):
                guesses += [*_other_counts(step, steps), *_halved_bounds(step)]
    return Suggested([found for guess in guesses[:_MOST] if (found := _candidate(context, guess))])


def _name(step: Step) -> str:
    return min(step.sets).rpartition(".")[2]


def _words(step: Step) -> set[str]:
    return {word.removesuffix("s") for word in _name(step).lower().split("_")}


def _count_in(step: Step) -> ast.expr | None:
    value = step.node.value if isinstance(step.node, ast.Assign) else None
    return value if value and step.sets and _LEADING_SIZE.fullmatch(ast.unparse(value)) else None


def _other_counts(step: Step, steps: Sequence[Step]) -> Iterator[_Guess]:
    """A function that counts a thing in two ways, as `num_seqs` and `total_num_seq`, may have one wrong."""
    if not (ours := _count_in(step)):
        return
    for other in steps:
        is_earlier = other.function == step.function and other.node.lineno < step.node.lineno
        theirs = _count_in(other) if is_earlier else None
        if theirs and _words(other) <= _words(step) and ast.unparse(theirs) != ast.unparse(ours):
            why = f"The same function counts {quoted(_name(other))} that way, in line {other.node.lineno}."
            yield _Guess(step, ours, ast.unparse(theirs), why)


def _halved_bounds(step: Step) -> Iterator[_Guess]:
    """A ceiling was chosen by somebody, so the code can do with less. An exact size was not."""
    for node in ast.walk(step.node):
        match node:
            case ast.Call(ast.Name("min"), bounds):
                for bound in bounds:
                    if _PRODUCT.fullmatch(text := ast.unparse(bound)):
                        first, *rest = map(int, text.split(" * "))
                        if first % 2 == 0 and max(first, *rest, 0) >= _LEAST_BOUND:
                            half = " * ".join(map(str, (first // 2, *rest)))
                            yield _Guess(step, bound, half, "That halves its ceiling.")


def _candidate(context: PatchContext, guess: _Guess) -> Candidate | None:
    bench, path, name = context.bench, guess.step.path, _name(guess.step)
    try:
        changes = {
            path: edited(bench, path, [Splice(*span_of(bench.read(path) or "", guess.node), guess.new)])
        }
    except BrokenEditError:
        return None
    old = ast.unparse(guess.node)
    fix = Fix(
        "shrink_buffer",
        inert(f"Size {name} by {guess.new}"),
        f"{quoted(name)} sizes a buffer on the way to the error. At {quoted(f'{path}:{guess.node.lineno}')}, "
        f"{quoted(old)} becomes {quoted(guess.new)}. {guess.why} A measurement of memory does not show that "
        "the results are still right, so check what reads the buffer.",
        (),
        bench.patch(changes),
        (path,),
        knobs=(KnobChange(name, old, guess.new),),
    )
    return Candidate(fix, Kind.PRODUCT if context.culprit else Kind.TUNING, changes, is_a_guess=True)
