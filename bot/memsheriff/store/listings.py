"""Which investigations a list shows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.series import StoredSeries
from memsheriff.model.standing import Group, kind_of_failure
from memsheriff.store import standings
from memsheriff.store.database import Database
from memsheriff.store.investigations import IS_OPEN, WITH_OVERRIDES
from memsheriff.store.people_tables import overrides
from memsheriff.store.search import investigations_with
from memsheriff.store.standings import IS_PRIMARY
from memsheriff.store.tables import investigations, jobs, logs, triaged_failures
from memsheriff_bisect import Verdict
from memsheriff_probes.facts import Cause


@dataclass(frozen=True)
class Wanted:
    projects: Collection[str] | None = None
    state: Group | None = None
    verdict: Verdict | None = None
    triage: Triage | None = None
    search: str = ""
    cause: str | None = None  # a `kind_of_failure`


def numbers(database: Database, wanted: Wanted) -> list[int]:
    """Newest first."""
    query = sa.select(investigations.c.id).select_from(investigations.outerjoin(overrides))
    return database.column(query.where(*_conditions(database, wanted)).order_by(investigations.c.id.desc()))


def numbered(database: Database, ids: Collection[int]) -> list[Investigation]:
    """Newest first."""
    query = WITH_OVERRIDES.where(investigations.c.id.in_(ids)).order_by(investigations.c.id.desc())
    return database.load(Investigation, query)


def blamed_for(database: Database, of: StoredSeries, limit: int) -> list[int]:
    """The newest that confirmed a culprit for a failure of this series' job and test."""
    own = investigations.c
    is_its_test = triaged_failures.c.test == of.test if of.test else sa.true()
    failed = (
        sa.select(triaged_failures.c.investigation)
        .select_from(triaged_failures.join(jobs).outerjoin(logs))
        .where(jobs.c.project == of.project, jobs.c.step == of.step, jobs.c.setup == of.setup, is_its_test)
        .where(logs.c.hardware.is_(None) | sa.literal(of.hardware or "").startswith(logs.c.hardware))
    )
    is_failure = own.triage.not_in([triage for triage in Triage if triage.is_shift])
    query = sa.select(own.id).where(
        own.id.in_(failed), is_failure, *_conditions(database, Wanted(verdict=Verdict.CONFIRMED))
    )
    return database.column(query.order_by(own.id.desc()).limit(limit))


def projects(database: Database) -> list[str]:
    """Also those that are no longer configured."""
    return database.column(sa.select(investigations.c.project).distinct())


def _conditions(database: Database, wanted: Wanted) -> Iterator[sa.ColumnElement[bool]]:
    own = investigations.c
    if wanted.projects is not None:
        yield own.project.in_(wanted.projects)
    if wanted.state in (Group.OPEN, Group.CLOSED):
        yield IS_OPEN if wanted.state is Group.OPEN else ~IS_OPEN
    elif wanted.state:
        current = standings.current(database, wanted.projects)
        yield own.id.in_([one.id for one in current if wanted.state in one.groups])
    if wanted.cause:
        yield sa.exists().where(
            IS_PRIMARY, triaged_failures.c.signature.in_(_signatures(database, wanted.cause))
        )
    if wanted.verdict:
        yield own.decision["verdict"].as_string() == wanted.verdict.value
    if wanted.triage:
        yield own.triage == wanted.triage.value
    yield from investigations_with(wanted.search)


def _signatures(database: Database, kind: str) -> list[str]:
    seen = database.read(sa.select(triaged_failures.c.cause, triaged_failures.c.signature).distinct())
    return [
        row["signature"] for row in seen if kind_of_failure(Cause(row["cause"]), row["signature"]) == kind
    ]
