"""The one writer of an investigation's phase, and of its timeline."""

from collections.abc import Iterable
from datetime import datetime

import sqlalchemy as sa

from memsheriff.edges import clock
from memsheriff.model.lifecycle import UNOPENED, Event, SearchBegun, State, TimelineEntry, is_news, transition
from memsheriff.store.database import Database, adapter_of, row_of
from memsheriff.store.tables import investigations, timeline


def state_columns(state: State) -> dict[str, object]:
    """The phase, the resolution and the blocker have columns of their own, for queries."""
    return {
        "state": adapter_of(State).dump_python(state, mode="json"),
        "phase": state.phase,
        "resolution": state.resolution,
        "blocker": state.blocker and state.blocker.hold,
    }


def apply(connection: sa.Connection, investigation: int, event: Event) -> None:
    own = investigations.c.id == investigation
    before = adapter_of(State).validate_python(
        connection.scalar(sa.select(investigations.c.state).where(own))
    )
    if isinstance(event, SearchBegun):
        connection.execute(investigations.update().where(own).values(begun_at=clock.now()))
    if (after := transition(before, event)) == before:
        return
    # Nobody has been told of one that is being opened, so there is no message to put right.
    news = {"is_notified": before == UNOPENED}
    connection.execute(investigations.update().where(own).values(state_columns(after) | news))
    if is_news(before, after):
        entry = TimelineEntry(clock.now(), event.reason, event.url, after.phase, after.resolution)
        enter(connection, investigation, [entry])


def enter(connection: sa.Connection, investigation: int, entries: Iterable[TimelineEntry]) -> None:
    """Adds to the timeline whatever it does not hold yet."""
    keys = set(connection.scalars(sa.select(timeline.c.key).where(timeline.c.investigation == investigation)))
    new = (entry for entry in entries if not entry.key or entry.key not in keys)
    if rows := [row_of(entry, timeline, investigation=investigation) for entry in new]:
        connection.execute(timeline.insert(), rows)


def timeline_of(database: Database, investigation: int) -> list[TimelineEntry]:
    query = timeline.select().where(timeline.c.investigation == investigation)
    return database.load(TimelineEntry, query.order_by(timeline.c.id))


def changed_since(database: Database, time: datetime) -> set[int]:
    """The investigations whose state has changed."""
    query = sa.select(timeline.c.investigation).where(timeline.c.at >= time, timeline.c.phase.is_not(None))
    return set(database.column(query.distinct()))
