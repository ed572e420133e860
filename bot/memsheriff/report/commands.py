"""What `bisect` and `revert` show."""

from collections.abc import Iterator, Sequence

from memsheriff.model.commits import Commit, Revert
from memsheriff.model.local_runs import Bisection, LocalRun
from memsheriff.text.document import (
    Block,
    Bullets,
    Code,
    Document,
    Fold,
    Paragraph,
    Table,
    Text,
    first_of,
    phrase,
    say,
    with_code,
)
from memsheriff.text.figures import amount, count, metric_name, signed
from memsheriff_bisect import Outcome
from memsheriff_probes.harm import worse_when

_MOST_LISTED = 20


def bisect_report(bisection: Bisection, commits: Sequence[Commit]) -> Document:
    decision, series = bisection.decision, bisection.series
    by_sha, order = {commit.sha: commit for commit in commits}, [commit.sha for commit in commits]
    verdict, metric = (
        decision.verdict.replace("_", " ").capitalize(),
        metric_name(series.metric) if series else "",
    )
    blocks: list[Block] = [say("**{}.** {}", verdict, with_code(decision.reason))]
    blocks += _followed(bisection)
    for culprit in decision.culprits:
        shift: Text = ""
        if series and culprit.delta is not None:
            shift = phrase(" moves {} by {}", metric, signed(culprit.delta, series.is_size))
            if culprit.delta * worse_when(series.metric, series.is_size) < 0:
                shift = (shift, ", which saves memory")
        blocks.append(
            say("{}{} (chance {})", _commit(by_sha[culprit.sha]), shift, f"{culprit.confidence:.2%}")
        )
    if len(decision.range) > len(decision.culprits):
        left = [by_sha[sha] for sha in decision.range]
        blocks.append(_list(f"{count(len(left), 'commit')} still possible", left))
    runs = zip(bisection.observations, bisection.runs, strict=True)
    rows = [
        (
            _commit(by_sha[seen.commit]),
            _result(seen.outcome, run),
            amount(seen.value, series.is_size) if series and seen.value is not None else "",
        )
        for seen, run in sorted(runs, key=lambda pair: order.index(pair[0].commit))
    ]
    return (*blocks, Table((f"{count(len(rows), 'run')}, oldest commit first", "Result", metric), rows, {2}))


def _followed(bisection: Bisection) -> Iterator[Block]:
    if symptom := bisection.symptom:
        yield say("Followed this failure{}: {}", _in_test(symptom.test), Code(symptom.text))
    if series := bisection.series:
        yield say("Followed this reading{}: {}", _in_test(series.test), metric_name(series.metric))


def _in_test(test: str | None) -> Text:
    return (" of ", Code(test)) if test else ""


def _result(outcome: Outcome | None, run: LocalRun) -> str:
    if outcome is Outcome.CANNOT_TEST:
        return "cannot test"
    if not run.status:
        return "passes"
    return "fails in another way" if outcome is Outcome.GOOD else "fails"


def revert_report(revert: Revert) -> Document:
    if revert.applies:
        outcome = "applies cleanly to"
    else:
        outcome = "conflicts with" if revert.conflicts else "would change nothing on"
    name, onto = _commit(revert.commit), Code(revert.onto[:10])
    blocks: list[Block] = [say("The revert of {} **{}** {}.", name, outcome, onto)]
    if revert.conflicts:
        blocks.append(_paths(revert.conflicts, "conflict"))
    if revert.dependents:
        blocks.append(_list("Dependents, which changed the same lines", revert.dependents))
    else:
        blocks.append(Paragraph("No later commit changed the same lines."))
    if revert.same_files:
        blocks.append(_list("Later commits that only touched the same files", revert.same_files))
    return (*blocks, _paths(revert.files, "file"))


def _commit(commit: Commit) -> Text:
    return (Code(commit.sha[:10]), " ", commit.subject)


def _list(title: str, commits: Sequence[Commit]) -> Fold:
    return Fold(title, [first_of(list(map(_commit, commits)), _MOST_LISTED)])


def _paths(paths: Sequence[str], noun: str) -> Fold:
    return Fold(count(len(paths), noun), [Bullets(list(map(Code, paths)))])
