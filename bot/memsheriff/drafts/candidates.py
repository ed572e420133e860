"""The proposals that could be made for a culprit, best first. Each is a signed-off commit in the mirror."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.edges.git.repository import GitError
from memsheriff.ingest.logs import load_subject, log_of
from memsheriff.model.fixes import Figures, Fix, Fixes
from memsheriff.model.investigation import Investigation
from memsheriff.model.proposals import Proposal, Remedy
from memsheriff.patches.committing import commit_staged, worktree_on
from memsheriff.patches.experiment import Rig
from memsheriff.patches.fix import propose_fixes
from memsheriff.patches.revert import make_revert
from memsheriff.patches.strategies import FORWARD_FIXES
from memsheriff.text.figures import amount
from memsheriff.text.inert import branch_of, encodable, fix_message, inert, quoted, revert_title
from memsheriff_probes.facts import Cause
from memsheriff_probes.redact import redact

_LONGEST_PATCH = 40_000


def _the_revert(context: ProjectContext, culprit: str, onto: str) -> Proposal:
    heads: list[str] = []
    mirror = context.mirror
    revert = make_revert(
        mirror.repository,
        culprit,
        onto,
        context.project.author,
        lambda made: heads.append(mirror.adopt(made)),
    )
    return Proposal(
        "revert",
        culprit,
        onto,
        branch_of(Remedy.REVERT, culprit),
        revert.applies,
        revert.files,
        revert.conflicts,
        revert.dependents,
        revert.same_files,
        title=revert_title(revert.commit),
        head=next(iter(heads), None),
        patch=_shown(revert.patch or ""),
    )


def candidates(
    context: ProjectContext,
    investigation: Investigation,
    culprit: str,
    only: Remedy | None,
    measured: Fixes | None,
) -> Iterator[Proposal]:
    """Each is made only when it is asked for. The revert is the fallback, and comes last."""
    onto = context.mirror.fetch().shas[-1]
    found: Sequence[Fix] = ()
    if only is not Remedy.REVERT:
        found = (measured or forward_fixes(context, investigation, culprit, onto, None)).proposals
    suggestions = tuple(fix.reason for fix in found if not fix.patch)
    for fix in (fix for fix in found if fix.patch):
        yield replace(_from_fix(context, culprit, onto, fix), suggestions=suggestions)
    if only is not Remedy.FIX:
        yield replace(_the_revert(context, culprit, onto), suggestions=suggestions)


def forward_fixes(
    context: ProjectContext, investigation: Investigation, culprit: str, onto: str, rig: Rig | None
) -> Fixes:
    primary = context.investigations.primary(investigation.id)
    subject = load_subject(context, primary)
    green = log_of(context, context.builds.job(primary.baseline)).facts if primary.baseline else None
    failure = subject.failure if subject.failure.cause is not Cause.NONE else None
    repository, red = context.mirror.repository, subject.log.facts
    return propose_fixes(repository, onto, red, failure, green, culprit, rig, None, FORWARD_FIXES)


def _in_words(row: Figures) -> str:
    ends = (("before the culprit", row.before), ("with it", row.red), ("with this fix", row.after))
    values = ", ".join(f"{amount(value, row.is_size)} {when}" for when, value in ends if value is not None)
    return f"By the probe ({row.source}), {quoted(row.metric)} is {values}."


def _shown(patch: str) -> str:
    return redact(encodable(patch[:_LONGEST_PATCH]))


def _from_fix(context: ProjectContext, culprit: str, onto: str, fix: Fix) -> Proposal:
    branch, author, patch = branch_of(Remedy.FIX, culprit), context.project.author, fix.patch or ""
    proposal = Proposal(fix.strategy, culprit, onto, branch, False, (), (), (), (), title=inert(fix.title))
    arithmetic = (*fix.arithmetic, *(_in_words(row) for row in fix.figures if row.after is not None))
    proposal = replace(proposal, reason=fix.reason, arithmetic=arithmetic, patch=_shown(patch))
    text = patch.encode(errors="surrogateescape")
    with worktree_on(context.mirror.repository, onto, author) as scratch:
        counts = scratch.text("apply", "--numstat", "-z", stdin=text).split("\0")
        files = tuple(line.split("\t", 2)[-1] for line in counts if line)
        try:
            # A measured patch was made on the culprit, and lines near it may have changed since.
            scratch.run("apply", "--cached", "-C1", stdin=text)
        except GitError:
            return replace(proposal, files=files, conflicts=files)
        if not commit_staged(scratch, fix_message(fix.title, culprit, author)):
            return proposal
        return replace(proposal, applies=True, files=files, head=context.mirror.adopt(scratch))
