"""Alembic's entry point. `memsheriff.store.database` hands it an open transaction."""

from alembic import context

from memsheriff.store import people_tables as oversight_tables  # noqa: F401 (for the metadata)
from memsheriff.store import series_tables  # noqa: F401 (for the metadata)
from memsheriff.store import worker_tables as fleet_tables  # noqa: F401 (for the metadata)
from memsheriff.store.tables import metadata


def _is_ours(name: str | None, kind: str, _parents: object) -> bool:
    # DBOS keeps its queue in the same database, and migrates it itself.
    return kind != "table" or name in metadata.tables


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    include_name=_is_ours,
    render_as_batch=True,  # SQLite cannot alter most things in place
)
context.run_migrations()
