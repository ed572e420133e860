"""What `check` shows."""

from collections.abc import Iterator, Sequence

from memsheriff.model.check import Check, Compared, Unmeasured
from memsheriff.model.commits import Commit
from memsheriff.model.local_runs import LocalRun
from memsheriff.report.gate import Sides, gate_json, not_judged, reasons, worse_than_allowed
from memsheriff.report.logs import compare_json, compare_report
from memsheriff.report.probes import probe_name
from memsheriff.text.document import (
    Aside,
    Block,
    Bullets,
    Code,
    Document,
    Fold,
    Heading,
    Paragraph,
    Text,
    phrase,
    say,
    with_code,
)
from memsheriff.text.figures import amount, before_and_after, count, signed
from memsheriff_probes.probes import wording
from memsheriff_probes.probes.changes import SiteChange
from memsheriff_probes.probes.result import Outcome

_SIDES = Sides("base", "head", ("Base", "Head"), are_at_hand=False)
_PROBES_UNFOLDED, _PROBES_FOLDED, _LINES = 4, 20, 8


def check_report(
    check: Check, base: Commit, head: Commit, *, is_behind: bool, base_is_cached: bool
) -> Document:
    """`is_behind` if the base has commits that the head lacks."""
    gate = check.gate
    blocks: list[Block] = [_verdict(check)]
    for cause in check.unmeasured:
        blocks += _unmeasured(check, cause)
    blocks += reasons(gate, _SIDES) if gate else ()
    blocks += _probes([each for each in check.probes if each.sites])
    if check.base.facts.readings and check.head.facts.readings:
        moved = compare_report(check.base.facts, check.head.facts, _SIDES.columns)
        blocks += [*not_judged(gate, _SIDES), Fold("All that moved", moved)] if gate else moved
    if is_behind:
        blocks.append(
            say("The head lacks commits of the base, whose effects count here. Rebase or merge it.")
        )
    ends = phrase("Base: {}{}. Head: {}.", _commit(base), ", from the cache" * base_is_cached, _commit(head))
    return (*blocks, Paragraph(Aside(ends)))


def check_json(check: Check, *, base_is_cached: bool) -> dict[str, object]:
    return compare_json(check.base.facts, check.head.facts) | {
        "passed": check.passed,
        "unmeasured": check.unmeasured,
        **({"gate": gate_json(check.gate)} if check.gate else {}),
        "sites": [_site_json(each, change) for each in check.probes for change in each.sites],
        "base": _run_json(check.base) | {"cached": base_is_cached},
        "head": _run_json(check.head),
    }


def _site_json(compared: Compared, change: SiteChange) -> dict[str, object]:
    place, result = change.place, compared.after
    before, after = _held(change)
    return (
        {"file": place.file, "line": place.line, "before": before, "after": after}
        | {"function": place.function, "statement": place.statement}
        | {"probe": result.probe, "model": result.model, "card": result.card, "test": compared.test}
    )


def _run_json(run: LocalRun) -> dict[str, object]:
    return {"commit": run.commit, "status": run.status, "error": run.complaint if run.status else None}


def _verdict(check: Check) -> Block:
    if not check.passed:
        return say("**The memory check fails.**")
    if check.gate:
        return say("**The memory check passes:** none {}", worse_than_allowed(check.gate))
    return say("**Nothing was judged,** since no limit was given with `--fail-over`.")


def _unmeasured(check: Check, cause: Unmeasured) -> Iterator[Block]:
    match cause:
        case Unmeasured.HEAD_FAILED:
            yield from _failed("head", check.head)
        case Unmeasured.BASE_FAILED:
            yield from _failed("base", check.base)
        case Unmeasured.INSTALLED_COPY:
            yield say(
                "Nothing moved, but a copy of {} is installed, and both runs may have imported that. "
                "Uninstall it, or install the project with `pip install -e`.",
                Code(check.installed[0]),
            )


def _failed(side: str, run: LocalRun) -> Iterator[Block]:
    unfinished = [result for result in run.results if result.measurement.outcome is not Outcome.PASSED]
    items = [
        (probe_name(result.probe, result.model, result.card), ". ", with_code(wording.summary(result)))
        for result in unfinished[:_PROBES_FOLDED]
    ]
    yield say("The command failed on the {}, so its memory is not known:", side)
    yield Bullets(items or [Code(run.problem or run.complaint)])


def _probes(changed: Sequence[Compared]) -> Iterator[Block]:
    for compared in changed[:_PROBES_UNFOLDED]:
        yield from _lines(compared)
    if rest := changed[_PROBES_UNFOLDED:]:
        blocks = [block for compared in rest[:_PROBES_FOLDED] for block in _lines(compared)]
        yield Fold(f"{len(rest):,} more with lines that changed", blocks)


def _lines(compared: Compared) -> Iterator[Block]:
    result = compared.after
    name = probe_name(compared.test or result.probe, result.model, result.card)
    yield Heading((name, f", {wording.SOURCES[result.source]}"))
    yield Paragraph(with_code(wording.summary(result)))
    grown_first = sorted(compared.sites, key=lambda change: change.delta < 0)
    yield before_and_after(["Line", "Allocation"], *_SIDES.columns, map(_row, grown_first[:_LINES]))
    if len(grown_first) > _LINES:
        yield say("And {}.", count(len(grown_first) - _LINES, "further line"))


def _row(change: SiteChange) -> tuple[Text, ...]:
    sizes = (amount(size, True) for size in _held(change))
    return Code(wording.where(change.place)), Code(change.place.label), *sizes, signed(change.delta, True)


def _held(change: SiteChange) -> tuple[int, ...]:
    return tuple(site.most if site else 0 for site in (change.before, change.after))


def _commit(commit: Commit) -> Text:
    return Code(f"{commit.sha[:10]} {commit.subject}")
