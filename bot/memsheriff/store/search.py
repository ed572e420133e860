"""What the search boxes find: the words that the pages show, and none that only the database has."""

import re
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.lifecycle import Phase
from memsheriff.store.people_tables import overrides
from memsheriff.store.series_tables import findings, series
from memsheriff.store.tables import failures, investigations, jobs, triaged_failures
from memsheriff.text.figures import CAUSES, METRICS, VERDICTS

_MOST_WORDS = 16  # each is a pass over the investigations, and a query that long has found its row
_SHA = re.compile(r"[0-9a-f]{4,64}")
_PULL_REQUEST = re.compile(r"#(\d{1,9})", re.ASCII)
_END_OF_A_TITLE = re.compile(r" and [\d,]+ more jobs?\b")
_AROUND_A_WORD = '“”"`…·,'
_MEMORY_CAUSES = {cause: words for cause, words in CAUSES.items() if cause.ran_out_of_memory}
_CLASSES = {triage: triage.replace("_", " ") for triage in Triage}
_PHASES = {phase: phase.replace("_", " ") for phase in Phase} | {Phase.IN_REVIEW: "in review draft"}


def words_of(investigation: Investigation) -> str:
    """What is stored for the search, since SQL cannot pick the culprits out of the range."""
    decision, proposal = investigation.decision, investigation.proposal
    words = [
        *(investigation.commit(culprit.sha).subject for culprit in decision.culprits),
        "" if decision.culprits else decision.reason,
        proposal.title if proposal else "",
        f"(#{proposal.pull_request})" if proposal and proposal.pull_request else "",
    ]
    return " ".join(words).lower()


def investigations_with(query: str) -> list[sa.ColumnElement[bool]]:
    failed, moved = _failed(), _moved()
    return [_in_investigation(word, failed, moved) for word in _words(_END_OF_A_TITLE.sub("", query))]


def series_with(query: str) -> list[sa.ColumnElement[bool]]:
    return [_in_series(word) for word in _words(query)]


def _words(query: str) -> list[str]:
    words = (word.strip(_AROUND_A_WORD) for word in query.split())
    return list(dict.fromkeys(filter(None, words)))[:_MOST_WORDS]


def _in_series(word: str, rows: sa.FromClause = series) -> sa.ColumnElement[bool]:
    return rows.c.words.contains(word.lower(), autoescape=True) | rows.c.metric.in_(_named(word, METRICS))


def _failed() -> sa.CTE:
    """Each failure's words. It is joined once, however many words are looked for."""
    triaged = triaged_failures.c
    is_its_error = (failures.c.job == triaged.job) & failures.c.test.is_not_distinct_from(triaged.test)
    words: sa.ColumnElement[str] = jobs.c.name
    for column in (triaged.test, sa.func.replace(triaged.signature, triaged.cause, ""), failures.c.text):
        words = words.concat(" ").concat(sa.func.coalesce(column, ""))
    return (
        sa.select(triaged.investigation, triaged.cause, words.label("words"))
        .select_from(triaged_failures.join(jobs).outerjoin(failures, is_its_error))
        .where(triaged.triage.not_in([triage for triage in Triage if triage.is_shift]))
        .cte("failed")
    )


def _moved() -> sa.CTE:
    return sa.select(findings.c.investigation, series.c.words, series.c.metric).join(series).cte("moved")


def _in_investigation(word: str, failed: sa.CTE, moved: sa.CTE) -> sa.ColumnElement[bool]:
    own = investigations.c
    if number := _PULL_REQUEST.fullmatch(word):
        is_its_fix = overrides.c.dismissal["pull_request"].as_integer() == int(number[1])
        return sa.or_(own.words.contains(f"({word})"), is_its_fix)

    is_its_cause = failed.c.cause.in_([word, *_named(word, _MEMORY_CAUSES)])
    in_a_failure = failed.c.words.icontains(word, autoescape=True) | is_its_cause
    places = [
        own.words.contains(word.lower(), autoescape=True),
        own.triage.in_(_named(word, _CLASSES)),
        own.phase.in_(_named(word, _PHASES)),
        own.id.in_(sa.select(failed.c.investigation).where(in_a_failure)),
        own.id.in_(sa.select(moved.c.investigation).where(_in_series(word, moved))),
    ]
    if verdicts := _named(word, VERDICTS):
        places.append((own.triage == Triage.REGRESSION) & own.decision["verdict"].as_string().in_(verdicts))
    if metrics := _named(word, METRICS):
        places += [followed["metric"].as_string().in_(metrics) for followed in (own.series, own.probing)]
    if _SHA.fullmatch(word.lower()):
        places.append(sa.cast(own.decision["culprits"], sa.Text).contains(f'"{word.lower()}'))
    return sa.or_(*places)


def _named(word: str, labels: Mapping[Any, str]) -> list[str]:
    """The stored values whose label has a word that begins so."""
    return [key for key, label in labels.items() if f" {word.lower()}" in f" {label.lower()}"]
