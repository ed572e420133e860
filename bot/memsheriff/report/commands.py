"""What `bisect` and `revert` show."""

from collections.abc import Sequence

from memsheriff.model.commits import Commit, Revert
from memsheriff.model.local_runs import Bisection
from memsheriff.report.root_cause import metric_name
from memsheriff.text.document import (
    Block,
    Bullets,
    Code,
    Document,
    Fold,
    Paragraph,
    Strong,
    Table,
    Text,
    with_code,
)
from memsheriff.text.figures import amount, count, signed
from memsheriff_bisect import Outcome

_MOST_LISTED = 20


def bisect_report(bisection: Bisection, commits: Sequence[Commit]) -> Document:
    decision, series = bisection.decision, bisection.series
    by_sha, order = {commit.sha: commit for commit in commits}, [commit.sha for commit in commits]
    verdict = decision.verdict.replace("_", " ").capitalize()
    blocks: list[Block] = [Paragraph((Strong(f"{verdict}."), " ", with_code(decision.reason)))]
    for culprit in decision.culprits:
        moves: Text = ""
        if series and culprit.delta is not None:
            moves = (" moves ", metric_name(series.metric), f" by {signed(culprit.delta, series.is_size)}")
        blocks.append(Paragraph((_commit(by_sha[culprit.sha]), moves, f" (chance {culprit.confidence:.2%})")))
    if len(decision.range) > len(decision.culprits):
        blocks.append(
            _list(
                f"{count(len(decision.range), 'commit')} still possible", [by_sha[s] for s in decision.range]
            )
        )
    rows = tuple(
        (
            _commit(by_sha[run.commit]),
            "cannot test" if run.outcome is Outcome.CANNOT_TEST else "fails" if status else "passes",
            amount(run.value, series.is_size) if series and run.value is not None else "",
        )
        for run, status in sorted(
            zip(bisection.observations, (run.status for run in bisection.runs), strict=True),
            key=lambda pair: order.index(pair[0].commit),
        )
    )
    header = (
        f"{count(len(rows), 'run')}, oldest commit first",
        "Result",
        metric_name(series.metric) if series else "",
    )
    return (*blocks, Table(header, rows, frozenset({2})))


def revert_report(revert: Revert) -> Document:
    if revert.applies:
        outcome = "applies cleanly to"
    else:
        outcome = "conflicts with" if revert.conflicts else "would change nothing on"
    blocks: list[Block] = [
        Paragraph(
            ("The revert of ", _commit(revert.commit), " ", Strong(outcome), " ", Code(revert.onto[:10]), ".")
        )
    ]
    if revert.conflicts:
        blocks.append(
            Fold(count(len(revert.conflicts), "conflict"), (Bullets(tuple(map(Code, revert.conflicts))),))
        )
    if revert.dependents:
        blocks.append(_list("Dependents, which changed the same lines", revert.dependents))
    else:
        blocks.append(Paragraph("No later commit changed the same lines."))
    if revert.same_files:
        blocks.append(_list("Later commits that only touched the same files", revert.same_files))
    return (*blocks, Fold(count(len(revert.files), "file"), (Bullets(tuple(map(Code, revert.files))),)))


def _commit(commit: Commit) -> Text:
    return (Code(commit.sha[:10]), " ", commit.subject)


def _list(title: str, commits: Sequence[Commit]) -> Fold:
    rest = [f"and {len(commits) - _MOST_LISTED} more"] if len(commits) > _MOST_LISTED else []
    return Fold(title, (Bullets((*map(_commit, commits[:_MOST_LISTED]), *rest)),))
