"""The tables through which processes work together. Times in seconds are on the database's clock."""

import sqlalchemy as sa

from memsheriff.store.tables import Time, metadata

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("expires", sa.Double, nullable=False),
)

leases = sa.Table(
    "leases",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    # Unique, so PostgreSQL makes a takeover wait for the holder's transaction, and lets a renewal pass.
    sa.Column("token", sa.Text, nullable=False, unique=True),
    sa.Column("expires", sa.Double, nullable=False),
)

shared_values = sa.Table(
    "shared_values",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.JSON, nullable=False),
)

task_failures = sa.Table(
    "task_failures",
    metadata,
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("project", "kind")),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("failures", sa.Integer, nullable=False),
    sa.Column("error", sa.Text, nullable=False),
    *(sa.Column(name, sa.Boolean, nullable=False) for name in ("is_denied", "killed_its_worker")),
    *(sa.Column(name, Time, nullable=False) for name in ("since", "retry_at")),
)
