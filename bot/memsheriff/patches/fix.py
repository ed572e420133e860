"""Proposes fixes for one memory failure, best first. It only reads the repository."""

from dataclasses import replace

from memsheriff.edges.git.repository import Repository
from memsheriff.edges.git.workbench import workbench
from memsheriff.model.errors import BadInputError
from memsheriff.model.fixes import Fix, Fixes, Strategy
from memsheriff.patches.context import PatchContext
from memsheriff.patches.strategies.cap_default import cap_default
from memsheriff.patches.strategies.fit_test import fit_test
from memsheriff.patches.strategies.full_revert import full_revert
from memsheriff.patches.strategies.partial_revert import Measured, partial_revert
from memsheriff.text.figures import CAUSES
from memsheriff.text.inert import quoted
from memsheriff_probes.facts import Cause, Failure, LogFacts

_NO_SETTING_HELPS = {
    Cause.HOST_OOM: "The host ran out of memory, which no setting of the card's memory helps.",
    Cause.DEVICE_BUSY: "The card was in use before the test began. Clean up after the earlier test: a "
    "smaller budget would only hide the leak.",
}


def propose_fixes(
    repository: Repository,
    commit: str,
    red: LogFacts,
    failure: Failure | None,
    baseline: LogFacts | None = None,
    culprit: str | None = None,
    measured: Measured | None = None,
    test: str | None = None,
) -> Fixes:
    """Commits are full SHAs. `failure` is none for drift. `test` names the test where the log does not."""
    check_culprit(repository, commit, culprit)
    with workbench(repository, commit) as bench:
        blamed = repository.commits([culprit])[0] if culprit else None
        context = PatchContext(bench, red, failure, test or _test_of(failure, red), baseline, blamed)
        if not measured and (refusal := _refusal(context)):
            return Fixes((), (refusal,))
        capped, partial = cap_default(context), partial_revert(context, measured)
        fitted, reverted = fit_test(context), full_revert(repository, context)
    # A cap that the logs bear out keeps most of the culprit. One from the diff alone yields to a measurement.
    is_borne_out = bool(context.changed_defaults) and any(proposal.patch for proposal in capped.proposals)
    product = (
        (*capped.proposals, *partial.proposals) if is_borne_out else (*partial.proposals, *capped.proposals)
    )
    tests = tuple(map(_stop_gap, fitted.proposals)) if product else fitted.proposals
    notes = [note for part in (capped, partial, fitted, reverted) for note in part.notes]
    if failure and failure.cause in _NO_SETTING_HELPS:
        notes.append(_NO_SETTING_HELPS[failure.cause])
    if context.grown and not culprit:
        name = quoted(context.grown[0].name)
        notes.append(
            f"The default of {name} grew since the baseline, so users lose memory too. Find the commit, and "
            "give it as `--culprit`."
        )
    return Fixes(_distinct((*product, *tests, *reverted.proposals)), tuple(notes))


def check_culprit(repository: Repository, commit: str, culprit: str | None) -> None:
    if culprit and not repository.is_ancestor(culprit, commit):
        raise BadInputError(f"the culprit {culprit[:10]} is no ancestor of {commit[:10]}")


def is_about_memory(failure: Failure) -> bool:
    return failure.cause.ran_out_of_memory or failure.cause is Cause.DEVICE_BUSY


def _test_of(failure: Failure | None, red: LogFacts) -> str | None:
    """An excerpt can have the error and the summary, and lack the line that ties them together."""
    failed = {other.test for other in red.failures if other.test}
    if not failure or failure.test:
        return failure.test if failure else None
    return failed.pop() if len(failed) == 1 else None


def _refusal(context: PatchContext) -> str | None:
    if failure := context.failure:
        subject = quoted(failure.test) if failure.test else "the job"
        return (
            None
            if is_about_memory(failure)
            else f"The log has no memory failure: {subject} {CAUSES[failure.cause]}."
        )
    has_shifted = any(change.is_clear for pair in context.pairs for change in pair.changes)
    if context.culprit and (has_shifted or context.grown):
        return None
    return (
        "The log has no memory failure. To fix drift, give a `--culprit` and a `--baseline` whose "
        "readings differ."
    )


def _stop_gap(proposal: Fix) -> Fix:
    reason = f"Stop-gap: this turns the job green, and users still lose the memory. {proposal.reason}"
    return replace(proposal, title=f"[Stop-gap] {proposal.title}", reason=reason, is_stop_gap=True)


def _distinct(proposals: tuple[Fix, ...]) -> tuple[Fix, ...]:
    """Two strategies can arrive at one patch. The revert stays, as the fallback that callers count on."""
    return tuple(
        proposal
        for index, proposal in enumerate(proposals)
        if not proposal.patch
        or proposal.strategy is Strategy.REVERT
        or all(p.patch != proposal.patch for p in proposals[:index])
    )
