"""Proposes fixes for one memory failure, best first. It only reads the repository."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from memsheriff.edges.git.repository import Repository
from memsheriff.edges.git.workbench import workbench
from memsheriff.model.errors import BadInputError
from memsheriff.model.fixes import Fix, Fixes, Rank
from memsheriff.patches.context import PatchContext
from memsheriff.patches.measurements import Measured
from memsheriff.patches.strategies import STRATEGIES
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
    strategies: Sequence[Callable[[PatchContext], Fixes]] = STRATEGIES,
) -> Fixes:
    """Commits are full SHAs. `failure` is none for drift. `test` names the test where the log does not."""
    check_culprit(repository, commit, culprit)
    with workbench(repository, commit) as bench:
        blamed = repository.commits([culprit])[0] if culprit else None
        context = PatchContext(
            bench, red, failure, test or _test_of(failure, red), baseline, blamed, measured
        )
        if not measured and (refusal := _refusal(context)):
            return Fixes((), (refusal,))
        found = [strategy(context) for strategy in strategies]
    notes = [note for fixes in found for note in fixes.notes]
    if failure and failure.cause in _NO_SETTING_HELPS:
        notes.append(_NO_SETTING_HELPS[failure.cause])
    if context.grown and not culprit:
        name = quoted(context.grown[0].name)
        notes.append(
            f"The default of {name} grew since the baseline, so users lose memory too. Find the commit, and "
            "give it as `--culprit`."
        )
    return Fixes(tuple(_best_first(found)), tuple(notes))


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
        what = f"{quoted(failure.test) if failure.test else 'the job'} {CAUSES[failure.cause]}"
        return None if is_about_memory(failure) else f"The log has no memory failure: {what}."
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


def _best_first(found: Sequence[Fixes]) -> Iterator[Fix]:
    """Two strategies can arrive at one patch. The revert stays, as the fallback that callers count on."""
    mends_the_product = any(fixes.proposals and fixes.rank < Rank.ONLY_THE_TEST for fixes in found)
    patches = set()
    for fixes in sorted(found, key=lambda fixes: fixes.rank):
        for fix in fixes.proposals:
            if not fix.patch or fix.patch not in patches or fixes.rank is Rank.FALLBACK:
                yield _stop_gap(fix) if mends_the_product and fixes.rank is Rank.ONLY_THE_TEST else fix
            patches.add(fix.patch)
