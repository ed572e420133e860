"""Undoes only those of the culprit's hunks that take the memory."""

from memsheriff.model.fixes import Fix, Fixes, Rank
from memsheriff.patches.context import PatchContext
from memsheriff.patches.hunks import Hunks, reversal
from memsheriff.patches.measurements import ENOUGH, Measured, next_subset
from memsheriff.patches.subsets import Answer, Measure, Subset
from memsheriff.text.figures import amount, count
from memsheriff.text.inert import quoted, revert_title
from memsheriff_bisect import Outcome


def partial_revert(context: PatchContext) -> Fixes:
    hunks, culprit, measured = context.hunks, context.culprit, context.measured
    total = len(hunks.reversible) + len(hunks.overtaken)
    if not culprit or (total < 2 and not measured):
        return Fixes()
    if not hunks.reversible:
        return _nothing("later commits changed every hunk of the culprit")
    if not measured:
        return _nothing("it needs measurements. Give a command that shows the memory after `--`")
    answer = next_subset(hunks, measured)
    if isinstance(answer, Measure):
        return _nothing("its search has not ended")
    if not answer.subset:
        return _nothing(_why_none(measured, hunks))
    if len(answer.subset) == total:
        unproved = "no smaller set of hunks was seen to work"
        return _nothing("every hunk of the culprit is needed" if answer.is_minimal else unproved)
    changes = reversal(context.bench, hunks, answer.subset)
    places = ", ".join(quoted(hunk.key) for hunk in hunks.reversible if hunk.key in answer.subset)
    proposal = Fix(
        "partial_revert",
        f"Partly r{revert_title(culprit)[1:]}",
        f"Undoing {len(answer.subset)} of the {total} hunks of {quoted(culprit.sha[:10])} gives the memory "
        f"back, and keeps the rest of it. In that commit: {places}.",
        _arithmetic(measured, answer, answer.subset),
        context.bench.patch(changes),
        tuple(changes),
    )
    return Fixes((proposal,), rank=Rank.MEASURED)


def _nothing(why: str) -> Fixes:
    return Fixes((), (f"No partial revert: {why}.",))


def _why_none(measured: Measured, hunks: Hunks) -> str:
    baseline = measured.baseline
    undone = "every hunk that later commits left alone" if hunks.overtaken else "every hunk"
    if baseline.judge(baseline.undone) is Outcome.CANNOT_TEST:
        return f"the command cannot test the commit with {undone} undone, and no fewer were seen to work"
    if baseline.as_is.status:
        return f"the command still fails with {undone} undone"
    return f"the command passes as it is, and no reading improves with {undone} undone"


def _arithmetic(measured: Measured, answer: Answer, subset: Subset) -> tuple[str, ...]:
    baseline, sentences = measured.baseline, []
    if (change := baseline.change) and (value := baseline.value(measured.runs[subset])) is not None:
        now, undone, ours = (
            amount(v, change.after.is_size) for v in (change.after.value, change.before.value, value)
        )
        share = (change.after.value - value) / change.delta
        sentences += [
            f"{quoted(change.metric)} is {now} as it is, {undone} with every hunk undone, and "
            f"{ours} with these.",
            f"That gives back {share:.0%}, where {ENOUGH:.0%} is required.",
        ]
    if baseline.as_is.status:
        sentences.append("The command fails as it is, and passes with these hunks undone.")
    unproved = "Fewer may do: not every smaller set could be tested."
    least = "None of them can be left out." if answer.is_minimal else unproved
    return (*sentences, f"It took {count(len(measured.runs) + 1, 'run')}. {least}")
