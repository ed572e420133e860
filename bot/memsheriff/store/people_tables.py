"""The tables of what people told memsheriff, and of what became of its blame."""

import sqlalchemy as sa

from memsheriff.store.tables import Time, metadata

# Apart from `investigations`, so that no ordinary save can undo what a person said.
overrides = sa.Table(
    "overrides",
    metadata,
    sa.Column("investigation", sa.ForeignKey("investigations.id"), primary_key=True, autoincrement=False),
    sa.Column("cleared", sa.JSON, nullable=False),
    *(sa.Column(name, sa.Integer, nullable=False) for name in ("extra_runs", "searches_asked")),
    sa.Column("is_range_given", sa.Boolean, nullable=False),
    *(sa.Column(name, sa.JSON(none_as_null=True)) for name in ("request", "dismissal")),
)

pauses = sa.Table(
    "pauses",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("by", sa.Text, nullable=False),
    sa.Column("since", Time, nullable=False),
)

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("project", "by", "via", "action", "detail")),
    sa.Column("at", Time, nullable=False),
    sa.Column("investigation", sa.ForeignKey("investigations.id"), index=True),
    *(sa.Column(name, sa.Text) for name in ("key", "rule")),
    sa.UniqueConstraint("project", "key"),
)

blames = sa.Table(
    "blames",
    metadata,
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("project", "culprit")),
    *(sa.Column(name, sa.JSON, nullable=False) for name in ("investigations", "heads")),
    sa.Column("blamed_at", Time, nullable=False),
    *(sa.Column(name, sa.Boolean, nullable=False) for name in ("is_done", "has_closed", "notifies_author")),
    *(sa.Column(name, sa.JSON(none_as_null=True)) for name in ("opening", "proposal", "stale", "resolved")),
    *(sa.Column(name, sa.Integer) for name in ("culprit_pull", "replaces")),
    *(sa.Column(name, sa.Text) for name in ("pull_state", "tried_onto")),
    *(sa.Column(name, Time) for name in ("drafted_at", "tried_at")),
)

# What each of our comments and annotations last said.
messages = sa.Table(
    "messages",
    metadata,
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("project", "key")),
    sa.Column("digest", sa.Text, nullable=False),
)

# A comment's text is not kept: it is read from GitHub when its turn comes.
inbox = sa.Table(
    "inbox",
    metadata,
    sa.Column("repository", sa.Text, primary_key=True),
    sa.Column("comment", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("is_handled", sa.Boolean, nullable=False, index=True),
)

inbox_cursors = sa.Table(
    "inbox_cursors",
    metadata,
    sa.Column("repository", sa.Text, primary_key=True),
    *(sa.Column(name, Time, nullable=False) for name in ("began_at", "polled_to")),
)

# Who is signed in to the dashboard. A cookie counts only while its row is here.
sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("since", Time, nullable=False),
)
