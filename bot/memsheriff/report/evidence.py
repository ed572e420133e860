"""The end of a report: what the search saw, and what a revert would touch."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from memsheriff.model.commits import Commit
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.observations import JobObservation
from memsheriff.model.proposals import Proposal
from memsheriff.report.case import Case
from memsheriff.report.verdict import commit_line, commit_link, commit_name
from memsheriff.text.document import (
    Block,
    Bullets,
    Code,
    Fold,
    Heading,
    Link,
    Paragraph,
    Strong,
    Table,
    Text,
    first_of,
    joined,
    say,
    with_code,
)
from memsheriff.text.figures import amount, count, metric_name, signed, sourced
from memsheriff_bisect import Outcome, Verdict

_MOST_LISTED = 50
_MOST_SUSPECTS = 3


def outcome_in_words(investigation: Investigation, outcome: Outcome | None) -> str:
    good, bad = ("old level", "new level") if investigation.triage.is_shift else ("passes", "fails")
    return {Outcome.GOOD: good, Outcome.BAD: bad, Outcome.CANNOT_TEST: "cannot test", None: "read early"}[
        outcome
    ]


def search_blocks(case: Case) -> Iterator[Block]:
    investigation = case.investigation
    if not case.observations:
        return
    decision = investigation.decision
    cost = f"{count(case.reruns, 'rerun')}, {count(round(case.gpu_minutes), 'GPU minute')}"
    yield Heading("Bisect")
    proof = with_code(decision.reason) if decision.verdict is Verdict.CONFIRMED else ""
    commits = count(len(investigation.range) + len(investigation.docs_only), "commit")
    yield Paragraph((f"{commits}, {cost}. ", proof))
    if investigation.docs_only:
        names = joined(commit_link(investigation, commit.sha) for commit in investigation.docs_only)
        yield say("Changed only docs, so CI has no steps for it and its parent's result stands: {}.", names)
    if len(decision.culprits) > 1:
        yield _shares(investigation)
    roles = _roles(case)
    decisive = [observation for observation in case.observations if observation.job.id in roles]
    yield _results(case, decisive or case.observations, roles)
    if decisive and len(decisive) < len(case.observations):
        yield Fold(
            f"All {count(len(case.observations), 'result')}", [_results(case, case.observations, roles)]
        )
    if len(decision.range) > max(1, len(decision.culprits)):
        left = [investigation.commit(sha) for sha in decision.range]
        yield Fold(f"The {len(left)} commits still possible", (_commits(investigation, left),))
        yield from _suspects(investigation)


def _shares(investigation: Investigation) -> Table:
    series, culprits = investigation.series, investigation.decision.culprits
    whole = sum(culprit.delta or 0 for culprit in culprits)
    rows = tuple(
        (
            commit_name(investigation, investigation.commit(culprit.sha)),
            signed(culprit.delta, series.is_size) if series and culprit.delta else "",
            f"{culprit.delta / whole:.0%}" if culprit.delta and whole else "",
        )
        for culprit in culprits
    )
    return Table(("Commit", metric_name(series.metric) if series else "", "Share"), rows, {1, 2})


def _suspects(investigation: Investigation) -> Iterator[Block]:
    left = [s for s in investigation.suspects if s.sha in investigation.decision.range][:_MOST_SUSPECTS]
    items = [
        (commit_line(investigation, investigation.commit(s.sha)), ": ", with_code(" ".join(s.reasons[:2])))
        for s in left
    ]
    if items:
        yield Fold("Where it looks first: guesses from the diffs, not evidence", [Bullets(items)])


def proposal_blocks(investigation: Investigation, proposal: Proposal) -> Iterator[Block]:
    yield Heading("Revert")
    onto = commit_link(investigation, proposal.onto)
    if proposal.conflicts:
        yield say("It **conflicts** with {} in {}.", onto, joined(map(Code, proposal.conflicts[:10])))
    elif proposal.applies:
        alone = "" if proposal.dependents else " No later commit changed the same lines."
        yield say("It applies cleanly to {}.{}", onto, alone)
    else:
        yield say("There is nothing left to revert on {}.", onto)
    if proposal.dependents:
        yield say("**Dependents:** these later commits changed the same lines.")
        yield _commits(investigation, proposal.dependents)
    if proposal.same_files:
        summary = f"{count(len(proposal.same_files), 'later commit')} touched the same files elsewhere"
        yield Fold(summary, (_commits(investigation, proposal.same_files),))
    yield Fold(count(len(proposal.files), "file"), [first_of(list(map(Code, proposal.files)), _MOST_LISTED)])


def _commits(investigation: Investigation, commits: Sequence[Commit]) -> Bullets:
    return first_of([commit_line(investigation, commit) for commit in commits], _MOST_LISTED)


def _roles(case: Case) -> dict[str, str]:
    """The runs on which the verdict rests, by job."""
    investigation = case.investigation
    if not (investigation.decision.range and investigation.last_good and investigation.first_bad):
        return {}
    if len(investigation.decision.culprits) > 1:
        return {}
    left, shas = investigation.decision.range, [commit.sha for commit in investigation.commits]
    # The nearest finished runs can lie further out, while those that narrowed the range are still running.
    commit_of = {observation.job.id: observation.job.commit for observation in case.observations}
    is_single = len(left) == 1 and commit_of.get(investigation.first_bad) == left[0]
    is_parent = is_single and (commit_of.get(investigation.last_good, ""), left[0]) in pairwise(shas)
    proved = "cause" if investigation.triage is Triage.IMPROVEMENT else "culprit"
    blamed = proved if investigation.decision.verdict is Verdict.CONFIRMED else "suspect"
    roles = {
        investigation.last_good: "its parent" if is_parent else "last good",
        investigation.first_bad: blamed if is_single else "first bad",
    }
    controls = [s.job.id for s in case.observations if s.outcome is Outcome.GOOD and s.fresh]
    if investigation.last_good in controls:
        roles[investigation.last_good] += ", and the control"
    elif controls:
        roles[controls[-1]] = "the control"
    return roles


def _results(case: Case, observations: Sequence[JobObservation], roles: dict[str, str]) -> Table:
    series, ours = case.investigation.series, {job.id for job in case.run_jobs}

    def row(observation: JobObservation) -> tuple[Text, ...]:
        job = observation.job
        result = outcome_in_words(case.investigation, observation.outcome)
        result += f": {observation.note.value}" if observation.note else ""
        known = series and observation.value is not None and amount(observation.value, series.is_size)
        return (
            (commit_link(case.investigation, job.commit), f" {roles[job.id]}" if job.id in roles else ""),
            Link(f"build {job.build}, {'our rerun' if job.id in ours else 'from CI'}", job.url),
            Strong(result) if observation.outcome is Outcome.BAD else result,
            *([sourced(known, observation.line, job.url) if known else ""] if series else []),
        )

    header = ("Commit, oldest first", "Run", "Result", *([metric_name(series.metric)] if series else []))
    return Table(header, tuple(map(row, observations)), {3})
