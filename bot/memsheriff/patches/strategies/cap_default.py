"""Caps a default that the culprit raised at its earlier ceiling, or restores a constant."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from memsheriff.model.fixes import Fix, KnobChange
from memsheriff.patches.candidates import Candidate, Kind, Suggested, nothing
from memsheriff.patches.context import Growth, PatchContext
from memsheriff.patches.grown_lists import grown_lists
from memsheriff.patches.raised import Evidence, Raised, raised_by
from memsheriff.patches.source.edits import lines_of
from memsheriff.patches.source.sound import BrokenEditError, edited
from memsheriff.patches.truth import objecting_tests, what_stays
from memsheriff.text.figures import amount
from memsheriff.text.inert import inert, quoted
from memsheriff_bisect.suspects.files import is_shipped_source
from memsheriff_probes.shortfall import lost_budget

_NAME = "cap_default"
_MOST = 3
_TIES = {
    Evidence.FEEDS: "feeds the line that sizes the memory",
    Evidence.PRINTED: "the failing log shows above its earlier ceiling",
    Evidence.CHANGED: "costs memory for every user who relies on it",
}


def cap_default(context: PatchContext) -> Suggested:
    if not (culprit := context.culprit):
        return Suggested()
    found = raised_by(context)
    if not any(raised.growth for raised in found):
        found = list(grown_lists(context)) or found
    groups: dict[str, list[Raised]] = defaultdict(list)
    for raised in sorted(found, key=lambda raised: -raised.evidence):
        groups[raised.growth.name if raised.growth else raised.name].append(raised)
    proposals = [p for group in list(groups.values())[:_MOST] if (p := _propose(context, group))]
    if proposals:
        return Suggested(proposals)
    if context.grown and any(map(is_shipped_source, context.bench.changed_by(culprit.sha))):
        return Suggested([Candidate(_in_words(context, context.grown[0]), Kind.PRODUCT)])
    return nothing(
        "No cap: the culprit changed no default that the logs show, or that feeds the failing line."
    )


def _propose(context: PatchContext, group: Sequence[Raised]) -> Candidate | None:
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
        f"{_TIES[first.evidence]}. {verb} it {to} its earlier {quoted(first.earlier)} at {places}. "
        f"Whatever the new value gained is lost. {what_stays(context, changes)}"
    )
    before = first.growth.after if first.growth else first.value
    arithmetic = (
        *(_growth_arithmetic(first.growth) if first.growth else ()),
        *(f"{quoted(edit.code)} becomes {quoted(edit.new_code)}." for edit in edits[:4]),
        *_cost_arithmetic(context),
        *_dependent_assertions(context, first),
        *_objections(context, {name, first.name}, before),
    )
    knob = KnobChange(name, before, first.earlier if first.ceiling is None else first.ceiling)
    title = inert(f"{verb} {name} {to} {knob.after}")
    fix = Fix(_NAME, title, reason, arithmetic, bench.patch(changes), tuple(paths), knobs=(knob,))
    return Candidate(fix, Kind.PRODUCT, changes, is_shown_by_readings=first.evidence is Evidence.CHANGED)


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


def _objections(context: PatchContext, names: set[str], value: object) -> Iterator[str]:
    if tests := list(objecting_tests(context, names, value)):
        named = ", ".join(map(quoted, tests[:8])) + (f" and {len(tests) - 8} more" if tests[8:] else "")
        yield f"That commit's own tests assert the value, and may have to change with it: {named}."


def _dependent_assertions(context: PatchContext, raised: Raised) -> Iterator[str]:
    """A smaller value can trip a check that the larger one met."""
    check = re.compile(rf"(?:assert|CHECK).*\b{re.escape(raised.name)}\b")
    lines = lines_of(context.bench.read(raised.edit.path) or "")
    if numbers := [number for number, line in enumerate(lines, 1) if check.search(line)]:
        places = ", ".join(quoted(f"{raised.edit.path}:{number}") for number in numbers[:4])
        yield f"An assertion depends on it, at {places}. Check that it holds for other configurations too."
