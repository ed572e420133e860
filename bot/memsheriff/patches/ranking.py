"""Puts the candidates in order, and says of each what it is worth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memsheriff.model.fixes import Figures, Fix
from memsheriff.patches.candidates import Candidate, Kind
from memsheriff.patches.context import PatchContext
from memsheriff.text.inert import quoted
from memsheriff_probes.series import is_incidental

_UNMEASURED = "Unmeasured: no probe or command has shown that it helps."
_MOST_LOGGED = 4


def best_first(context: PatchContext, candidates: Sequence[Candidate]) -> Iterator[Fix]:
    """Two strategies can arrive at one patch. The revert stays, as the fallback that callers count on."""
    offered = sorted((c for c in candidates if c.fix.is_measured or not c.is_a_guess), key=_place)
    mend = next((candidate.fix for candidate in offered if candidate.kind is Kind.PRODUCT), None)
    logged, patches = _logged_figures(context), set()
    for candidate in offered:
        fix = _with_figures(candidate.fix, logged)
        if fix.patch and fix.patch in patches and candidate.kind is not Kind.REVERT:
            continue
        patches.add(fix.patch)
        if not fix.is_measured:
            fix = replace(fix, reason=f"{fix.reason} {_UNMEASURED}")
        yield _stop_gap(fix, mend) if mend and candidate.kind is Kind.TEST else fix


def _place(candidate: Candidate) -> tuple[int, ...]:
    """Measured before unmeasured, and a patch before words."""
    fix, kind = candidate.fix, candidate.kind
    # With no place to edit and no present value, nothing ties a setting to the failure.
    is_blind = not (fix.patch or fix.is_measured) and any(knob.before is None for knob in fix.knobs)
    first = (is_blind, not fix.is_measured, kind is Kind.REVERT, fix.patch is None)
    if not fix.is_measured:  # a wrong edit of a test harms one test, and a wrong default every user
        return (*first, kind is not Kind.TEST)
    if kind is not Kind.PRODUCT:
        return (*first, kind.value)
    lines = sum(line.startswith(("+", "-")) for line in (fix.patch or "").splitlines())
    # Of equal patches, the one that a search found has more to say than one that changes a named value.
    return (*first, kind.value, not candidate.is_shown_by_readings, lines, bool(fix.knobs))


def _stop_gap(fix: Fix, mend: Fix) -> Fix:
    reason = (
        f"Stop-gap: this is for the job alone, and users still lose the memory. {fix.reason} "
        f"For users there is {quoted(mend.title)}."
    )
    return replace(fix, title=f"[Stop-gap] {fix.title}", reason=reason, is_stop_gap=True)


def _with_figures(fix: Fix, logged: Sequence[Figures]) -> Fix:
    """Where the logs are the command's own output, they would only repeat what it measured."""
    measured = {(row.metric, row.before, row.red) for row in fix.figures}
    more = (row for row in logged if (row.metric, row.before, row.red) not in measured)
    return replace(fix, figures=(*fix.figures, *more))


def _logged_figures(context: PatchContext) -> list[Figures]:
    changes = (change for pair in context.pairs[:1] for change in pair.changes)
    return [
        Figures(change.metric, change.before.value, change.after.value, None, change.after.is_size, "log")
        for change in changes
        if change.is_clear and not is_incidental(change.metric)
    ][:_MOST_LOGGED]
