"""The fallback: undo the whole culprit."""

from memsheriff.config import DEFAULT_AUTHOR
from memsheriff.model.fixes import Fix
from memsheriff.patches.candidates import Candidate, Kind, Suggested, nothing
from memsheriff.patches.context import PatchContext
from memsheriff.patches.hunks import reversal
from memsheriff.patches.revert import make_revert
from memsheriff.text.figures import count
from memsheriff.text.inert import quoted, revert_title


def full_revert(context: PatchContext) -> Suggested:
    if not context.culprit:
        return Suggested()
    revert = make_revert(context.bench.scratch, context.culprit.sha, context.bench.commit, DEFAULT_AUTHOR)
    name = quoted(revert.commit.sha[:10])
    if not revert.applies and not revert.conflicts:
        return nothing(f"No revert: {name} is already undone.")
    files = count(len(revert.files), "file")
    reason = f"Undoes all of {name}, in {files}, and with it whatever that added or fixed."
    if conflicts := ", ".join(map(quoted, revert.conflicts[:5])):
        reason += f" It has to be done by hand, since it conflicts in {conflicts}."
    if revert.dependents:
        later = ", ".join(quoted(commit.sha[:10]) for commit in revert.dependents[:5])
        reason += f" {count(len(revert.dependents), 'later commit')} changed the same lines: {later}."
    fix = Fix("revert", revert_title(revert.commit), reason, (), revert.patch, revert.files)
    is_measured = context.experiment and revert.applies and context.hunks.are_all  # as the run without it
    changes = reversal(context.bench, context.hunks.reversible) if is_measured else {}
    return Suggested([Candidate(fix, Kind.REVERT, changes)])
