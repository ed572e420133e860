"""The tables of the early warning: series, their points and findings, and the checks of pull requests."""

import sqlalchemy as sa

from memsheriff.store.tables import Time, metadata

series = sa.Table(
    "series",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("project", "metric", "source", "step", "setup")),
    *(sa.Column(name, sa.Text) for name in ("hardware", "test", "model")),
    sa.Column("engine", sa.Integer),
    sa.Column("rank", sa.Integer, nullable=False),
    sa.Column("is_size", sa.Boolean, nullable=False),
    sa.Column("family", sa.Text, nullable=False),  # a digest of all the above
    *(sa.Column(name, sa.Text, nullable=False) for name in ("settings", "reader", "name", "words")),
    *(sa.Column(name, sa.Boolean, nullable=False) for name in ("is_current", "is_examined")),
    sa.Column("accepted", sa.Integer),
    # The newest point, so that a list needs no join.
    *(sa.Column(name, sa.Integer, nullable=False) for name in ("position", "line")),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("commit", "job")),
    sa.Column("value", sa.Double, nullable=False),
    sa.Column("at", Time, nullable=False),
    *(sa.Column(name, sa.Double) for name in ("failure_line", "headroom", "headroom_share")),
    sa.Column("is_estimate", sa.Boolean, nullable=False),
    sa.Column("result", sa.Text, nullable=False, server_default="passed"),
    sa.Column("is_running", sa.Boolean, nullable=False, server_default=sa.true()),
    sa.UniqueConstraint("family", "settings", "reader"),
    sa.Index(None, "is_current", "headroom_share"),
    sa.Index(None, "project", "step"),
    sa.Index(None, "project", "is_examined"),
)

points = sa.Table(
    "points",
    metadata,
    sa.Column("series", sa.ForeignKey("series.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("job", sa.ForeignKey("jobs.id"), primary_key=True, index=True),
    *(sa.Column(name, sa.Integer, nullable=False) for name in ("position", "line")),
    sa.Column("commit", sa.Text, nullable=False),
    sa.Column("value", sa.Double, nullable=False),
    sa.Column("failure_line", sa.Double),
    sa.Column("is_estimate", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("result", sa.Text, nullable=False, server_default="passed"),
    sa.Column("is_rerun", sa.Boolean, nullable=False, default=False),
    sa.Index(None, "series", "position"),
)

findings = sa.Table(
    "findings",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("series", sa.ForeignKey("series.id"), nullable=False, index=True),
    sa.Column("investigation", sa.ForeignKey("investigations.id"), index=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("project", "shape", "state")),
    sa.Column("is_worse", sa.Boolean, nullable=False),
    *(sa.Column(name, sa.Integer, nullable=False) for name in ("last_good", "first_changed")),
    *(sa.Column(name, sa.JSON, nullable=False) for name in ("good", "changed")),
    *(sa.Column(name, sa.Double, nullable=False) for name in ("before", "after", "noise", "confidence")),
    sa.Column("found_at", Time, nullable=False),
    sa.Column("accepted_by", sa.Text),
    sa.Index(None, "project", "state"),
)

# The jobs whose readings have joined their series, or that had none.
collected = sa.Table(
    "collected",
    metadata,
    sa.Column("job", sa.ForeignKey("jobs.id"), primary_key=True),
    sa.Column("reader", sa.Text, nullable=False),
)

pull_checks = sa.Table(
    "pull_checks",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("pull", sa.Integer, primary_key=True, autoincrement=False),
    *(sa.Column(name, sa.Boolean, nullable=False) for name in ("is_due", "is_asked")),
    sa.Column("build", sa.Integer),
    sa.Column("finished_at", Time),
    sa.Column("compared", sa.Integer, nullable=False),
    *(sa.Column(name, sa.JSON, nullable=False) for name in ("read", "shifts", "accepted")),
    sa.Column("accepted_by", sa.Text),
    sa.Column("at", Time, nullable=False),
)
