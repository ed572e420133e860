"""What each job's log said. The log itself is never stored."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

import sqlalchemy as sa

from memsheriff.model.observations import Log
from memsheriff.store import tables
from memsheriff.store.database import Database, adapter_of, row_of
from memsheriff_probes.facts import EngineStart, Failure, LogFacts, Reading, TestResult

T = TypeVar("T")


class Logs:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Each of a job's failures goes through the same few logs, which change only with the reader.
        self._load = lru_cache(maxsize=32)(lambda job, _reader: logs_of(database, [job]).get(job))

    def save(self, job: str, log: Log, reader: str) -> None:
        facts = log.facts
        parts = {
            tables.readings: [reading._asdict() | {"job": job} for reading in facts.readings],
            tables.engine_starts: [row_of(start, tables.engine_starts, job=job) for start in facts.engines],
            tables.test_results: [row_of(test, tables.test_results, job=job) for test in facts.tests],
            tables.failures: [row_of(failure, tables.failures, job=job) for failure in facts.failures],
        }
        with self._database.write() as connection:
            connection.execute(tables.logs.delete().where(tables.logs.c.job == job))
            connection.execute(
                tables.logs.insert(), row_of(facts, tables.logs, job=job, reader=reader, error=log.error)
            )
            for table, rows in parts.items():
                if rows:
                    connection.execute(table.insert(), rows)

    def load(self, job: str, reader: str | None = None) -> Log | None:
        """With `reader`, only what that version of the reader found."""
        rows = self._database.read(sa.select(tables.logs.c.reader).where(tables.logs.c.job == job))
        return self._load(job, rows[0]["reader"]) if rows and reader in (None, rows[0]["reader"]) else None


def logs_of(database: Database, ids: Collection[str], tests: Collection[str] | None = None) -> dict[str, Log]:
    """With `tests`, the readings, engine starts and results of any other test are left out."""

    def by_job(table: sa.Table, load: Callable[[dict[str, Any]], T]) -> dict[str, list[T]]:
        query = table.select().where(table.c.job.in_(ids)).order_by(table.c.id)
        if tests is not None and table is not tables.failures:
            query = query.where(table.c.test.in_(tests) | table.c.test.is_(None))
        found = defaultdict(list)
        for row in database.read(query):
            found[row["job"]].append(load(dict(row)))
        return found

    failures = by_job(tables.failures, adapter_of(Failure).validate_python)
    readings = by_job(tables.readings, _reading_of)
    engines = by_job(tables.engine_starts, adapter_of(EngineStart).validate_python)
    results = by_job(tables.test_results, adapter_of(TestResult).validate_python)
    logs = {}
    for row in database.read(tables.logs.select().where(tables.logs.c.job.in_(ids))):
        job, summary = row["job"], adapter_of(LogFacts).validate_python(dict(row))
        facts = replace(summary, failures=tuple(failures[job]), readings=tuple(readings[job]))
        logs[job] = Log(replace(facts, engines=tuple(engines[job]), tests=tuple(results[job])), row["error"])
    return logs


def _reading_of(row: dict[str, Any]) -> Reading:
    reading = Reading(*(row[name] for name in Reading._fields))
    return reading._replace(value=int(reading.value)) if row["value"].is_integer() else reading
