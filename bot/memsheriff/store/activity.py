"""What has happened lately, across projects: webhooks, GPU time, blame and people's actions."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from memsheriff.model.audit import AuditEntry, Pause
from memsheriff.model.lifecycle import Resolution
from memsheriff.store.database import Database
from memsheriff.store.people_tables import audit, blames, pauses
from memsheriff.store.tables import cursors, events, investigations, runs


@dataclass(frozen=True)
class LastDelivery:
    kind: str
    build: int
    received_at: datetime


@dataclass(frozen=True)
class BlameRecord:
    """The little of a blame that the totals need."""

    blamed_at: datetime
    opened_at: datetime  # of the first investigation that reached this commit
    resolution: Resolution | None


@dataclass(frozen=True)
class Recorded(AuditEntry):
    id: int = 0


def last_webhook(database: Database, project: str) -> LastDelivery | None:
    query = events.select().where(events.c.project == project).order_by(events.c.id.desc()).limit(1)
    return next(iter(database.load(LastDelivery, query)), None)


def reached_projects(database: Database) -> set[str]:
    """Those whose builds Buildkite has ever listed. Even an empty list leaves a cursor."""
    return set(database.column(sa.select(cursors.c.project).distinct()))


def minutes_by_project(database: Database, since: datetime) -> dict[str, float]:
    query = sa.select(runs.c.project, sa.func.sum(runs.c.minutes).label("minutes"))
    rows = database.read(query.where(runs.c.requested_at >= since).group_by(runs.c.project))
    return {row["project"]: row["minutes"] for row in rows}


def pauses_by_project(database: Database) -> dict[str, Pause]:
    return {row["project"]: Pause(row["by"], row["since"]) for row in database.read(pauses.select())}


def blame_records(database: Database, projects: Collection[str], since: datetime) -> list[BlameRecord]:
    first = blames.c.investigations[0].as_integer()
    query = sa.select(
        blames.c.blamed_at,
        investigations.c.opened_at,
        blames.c.resolved["resolution"].as_string().label("resolution"),
    ).join_from(blames, investigations, investigations.c.id == first)
    return database.load(
        BlameRecord, query.where(blames.c.project.in_(projects), blames.c.blamed_at >= since)
    )


def number_of(database: Database, entry: AuditEntry) -> int | None:
    query = sa.select(audit.c.id).where(audit.c.project == entry.project, audit.c.key == entry.key)
    return next(iter(database.column(query)), None) if entry.key else None


def entry_numbered(database: Database, number: int) -> Recorded | None:
    return next(iter(database.load(Recorded, audit.select().where(audit.c.id == number))), None)


def trail(
    database: Database,
    limit: int,
    *,
    before: int | None = None,
    project: str | None = None,
    investigation: int | None = None,
) -> list[Recorded]:
    """Newest first."""
    query = audit.select().where(
        *([audit.c.id < before] if before else []),
        *([audit.c.project == project] if project else []),
        *([audit.c.investigation == investigation] if investigation else []),
    )
    return database.load(Recorded, query.order_by(audit.c.id.desc()).limit(limit))
