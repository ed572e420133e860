"""Caps a default that the culprit raised at its earlier ceiling, or restores a constant."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from memsheriff.model.fixes import Fix, Fixes, KnobChange, Rank
from memsheriff.patches.context import Growth, PatchContext
from memsheriff.patches.raised import Evidence, Raised, raised_by
from memsheriff.patches.source.edits import lines_of
from memsheriff.patches.source.sound import BrokenEditError, edited
from memsheriff.text.figures import amount
from memsheriff.text.inert import inert, quoted
from memsheriff_bisect.suspects.files import is_shipped_source
from memsheriff_probes.shortfall import lost_budget

_NAME = "cap_default"
_MOST = 3


def cap_default(context: PatchContext) -> Fixes:
    if not (culprit := context.culprit):
        return Fixes()
    groups: dict[str, list[Raised]] = defaultdict(list)
    for raised in sorted(raised_by(context), key=lambda raised: -raised.evidence):
        groups[raised.growth.name if raised.growth else raised.name].append(raised)
    proposals = [p for group in list(groups.values())[:_MOST] if (p := _propose(context, group))]
    if proposals:
        return Fixes(
            tuple(proposals), rank=Rank.BORNE_OUT if context.changed_defaults else Rank.FROM_THE_DIFF
        )
    if context.grown and any(map(is_shipped_source, context.bench.changed_by(culprit.sha))):
        return Fixes((_in_words(context, context.grown[0]),), rank=Rank.FROM_THE_DIFF)
    return Fixes(
        (), ("No cap: the culprit raised no default or constant that is still there and looks like memory.",)
    )


def _propose(context: PatchContext, group: Sequence[Raised]) -> Fix | None:
    assert context.culprit
    first, bench = group[0], context.bench
    edits = [raised.edit for raised in group if raised.evidence == first.evidence]
    paths = list(dict.fromkeys(edit.path for edit in edits))
    try:
        changes = {p: edited(bench, p, [s for e in edits if e.path == p for s in e.splices]) for p in paths}
    except BrokenEditError:
        return None
    name = first.growth.name if first.growth else first.name
    verb, to = ("Cap", "at") if first.is_cap else ("Restore", "to")
    places = ", ".join(quoted(f"{edit.path}:{edit.line}") for edit in edits[:4])
    reason = (
        f"{quoted(context.culprit.sha[:10])} {'raised' if first.is_cap else 'changed'} {quoted(name)}, which "
        f"costs memory for every user who relies on it. {verb} it {to} its earlier {quoted(first.earlier)} "
        f"at {places}, and keep the rest of that commit."
    )
    if first.evidence is not Evidence.LOGS:
        reason += " This rests on the diff alone, since no baseline log shows the value changing."
    arithmetic = (
        *(_growth_arithmetic(first.growth) if first.growth else ()),
        *(f"{quoted(edit.code)} becomes {quoted(edit.new_code)}." for edit in edits[:4]),
        *_cost_arithmetic(context),
        *_dependent_assertions(context, first),
    )
    before = first.growth.after if first.growth else first.value
    knob = KnobChange(name, before, first.earlier if first.ceiling is None else first.ceiling)
    title = inert(f"{verb} {name} {to} {knob.after}")
    return Fix(_NAME, title, reason, arithmetic, bench.patch(changes), tuple(paths), knobs=(knob,))


def _in_words(context: PatchContext, growth: Growth) -> Fix:
    return Fix(
        _NAME,
        inert(f"Cap {growth.name} at {growth.ceiling}"),
        f"The default of {quoted(growth.name)} grew, which costs memory for every user who relies on it. "
        f"Cap it at {growth.ceiling}. There is no patch, since the line that sets it was not found among "
        "the culprit's changes.",
        (*_growth_arithmetic(growth), *_cost_arithmetic(context)),
        knobs=(KnobChange(growth.name, growth.after, growth.ceiling),),
    )


def _growth_arithmetic(growth: Growth) -> Iterator[str]:
    times = f", or {growth.after / growth.before:.3g} times as much" if growth.before else ""
    yield (
        f"{quoted(growth.name)} was {growth.before:,} in the baseline and is {growth.after:,} now{times}. "
        "The test did not ask for it."
    )


def _cost_arithmetic(context: PatchContext) -> Iterator[str]:
    if not (lost := next(filter(None, map(lost_budget, context.pairs)), None)):
        return
    before, after = (amount(r.value, True) for r in (lost.available.before, lost.available.after))
    yield f"Available KV cache fell from {before} to {after}."
    needed = context.reading("kv_cache_needed")
    if needed and (spare := lost.available.before.value - needed.value) > 0:
        yield (
            f"With {before} again, the {amount(needed.value, True)} that the test needs leaves a margin of "
            f"{amount(spare, True)}."
        )


def _dependent_assertions(context: PatchContext, raised: Raised) -> Iterator[str]:
    """A smaller value can trip a check that the larger one met."""
    check = re.compile(rf"(?:assert|CHECK).*\b{re.escape(raised.name)}\b")
    lines = lines_of(context.bench.read(raised.edit.path) or "")
    if numbers := [number for number, line in enumerate(lines, 1) if check.search(line)]:
        places = ", ".join(quoted(f"{raised.edit.path}:{number}") for number in numbers[:4])
        yield f"An assertion depends on it, at {places}. Check that it holds for other configurations too."
