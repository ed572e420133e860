"""What each job's log said. The log itself is never stored."""

from dataclasses import asdict, replace
from functools import lru_cache

import sqlalchemy as sa

from memsheriff.model.observations import Log
from memsheriff.store import tables
from memsheriff.store.database import Database, row_of
from memsheriff_probes.facts import EngineStart, Failure, LogFacts, Reading, Session, TestResult


class Logs:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Each of a job's failures goes through the same few logs, which change only with the reader.
        self._facts = lru_cache(maxsize=32)(self._load_facts)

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
            summary = {
                "reader": reader,
                "hardware": facts.hardware,
                "card_memory": facts.card_memory,
                "card_count": facts.card_count,
                "truncated": facts.truncated,
                "sessions": [asdict(session) for session in facts.sessions],
                "error": log.error,
            }
            connection.execute(tables.logs.insert().values(job=job, **summary))
            for table, rows in parts.items():
                if rows:
                    connection.execute(table.insert(), rows)

    def load(self, job: str, reader: str | None = None) -> Log | None:
        """With `reader`, only what that version of the reader found."""
        rows = self._database.read(tables.logs.select().where(tables.logs.c.job == job))
        if not rows or reader not in (None, rows[0]["reader"]):
            return None
        return log_of(rows[0], self._facts(job, rows[0]["reader"]))

    def _load_facts(self, job: str, _reader: str) -> LogFacts:
        def of(table: sa.Table) -> sa.Executable:
            return table.select().where(table.c.job == job).order_by(table.c.id)

        return LogFacts(
            failures=tuple(self._database.load(Failure, of(tables.failures))),
            readings=tuple(map(reading_of, self._database.read(of(tables.readings)))),
            engines=tuple(self._database.load(EngineStart, of(tables.engine_starts))),
            tests=tuple(self._database.load(TestResult, of(tables.test_results))),
        )


def log_of(row: sa.RowMapping, parts: LogFacts) -> Log:
    """From a row of `logs`, and the facts that have tables of their own."""
    own = {name: row[name] for name in ("hardware", "card_memory", "card_count", "truncated")}
    sessions = tuple(Session(**session) for session in row["sessions"])
    return Log(replace(parts, sessions=sessions, **own), row["error"])


def reading_of(row: sa.RowMapping) -> Reading:
    reading = Reading(*(row[name] for name in Reading._fields))
    return reading._replace(value=int(reading.value)) if row["value"].is_integer() else reading
