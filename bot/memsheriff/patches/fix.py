"""Proposes fixes for one memory failure: generate, measure, rank. It only reads the repository."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from memsheriff.edges.git.repository import Repository
from memsheriff.edges.git.workbench import workbench
from memsheriff.model.errors import BadInputError
from memsheriff.model.fixes import Fixes
from memsheriff.patches.candidates import Candidate, Kind, Suggested
from memsheriff.patches.checking import Dropped, checked
from memsheriff.patches.context import PatchContext
from memsheriff.patches.experiment import Rig
from memsheriff.patches.hunks import MOST_FILES, Progress, unwatched
from memsheriff.patches.ranking import best_first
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
    rig: Rig | None = None,
    test: str | None = None,
    strategies: Sequence[Callable[[PatchContext], Suggested]] = STRATEGIES,
    progress: Progress = unwatched,
) -> Fixes:
    """Commits are full SHAs. `failure` is none for drift. `test` names the test where the log does not."""
    check_culprit(repository, commit, culprit)
    with workbench(repository, commit) as bench:
        blamed = repository.commits([culprit])[0] if culprit else None
        test = test or _test_of(failure, red)
        context = PatchContext(bench, red, failure, test, baseline, blamed, rig, progress)
        if not culprit and (doubt := _not_about_memory(context)):
            return Fixes((), (doubt,))
        kept: list[Candidate] = []
        notes: list[str] = []
        for strategy in strategies:
            suggested = strategy(context)
            notes += suggested.notes
            for candidate in suggested.candidates:
                result = checked(context, candidate)
                if not isinstance(result, Dropped):
                    kept.append(result)
                elif candidate.kind is Kind.REVERT:
                    kept.append(_last_resort(candidate, result))
                else:
                    notes.append(f"Dropped {quoted(result.title)}. {result.why}")
        return Fixes(tuple(best_first(context, kept)), (*notes, *_notes(context)))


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


def _last_resort(revert: Candidate, dropped: Dropped) -> Candidate:
    reason = f"{revert.fix.reason} It may not help, so check the culprit. {dropped.why}"
    return replace(revert, fix=replace(revert.fix, reason=reason))


def _not_about_memory(context: PatchContext) -> str | None:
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


def _notes(context: PatchContext) -> Iterator[str]:
    if doubt := _not_about_memory(context):
        yield doubt
    if context.failure and context.failure.cause in _NO_SETTING_HELPS:
        yield _NO_SETTING_HELPS[context.failure.cause]
    if context.experiment and (why := context.experiment.why_useless):
        yield f"Nothing is measured, since {why}."
    elif context.experiment and not context.experiment.runs_left:
        yield "Every run that is allowed was used, so more may be found with more."
    if unread := context.hunks.unread_files:
        yield (
            f"Smaller fixes are sought in the {MOST_FILES} likeliest files of a culprit. This one has "
            f"{unread:,} more, which only the revert undoes."
        )
    if context.grown and not context.culprit:
        yield (
            f"The default of {quoted(context.grown[0].name)} grew since the baseline, so users lose memory "
            "too. Find the commit, and give it as `--culprit`."
        )
