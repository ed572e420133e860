"""The schema. Every change here needs a revision in `migrations/`."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa


class Time(sa.TypeDecorator[datetime]):
    """UTC in, UTC out. SQLite would otherwise drop the zone."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)


def _required(name: str, kind: Any, *extras: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *extras, nullable=False, **options)


def _id() -> sa.Column[Any]:
    return sa.Column("id", sa.Integer, primary_key=True)


def _of_log() -> sa.Column[Any]:
    return _required("job", sa.Text, sa.ForeignKey("logs.job", ondelete="CASCADE"), index=True)


def _of_investigation() -> sa.Column[Any]:
    return _required("investigation", sa.Integer, sa.ForeignKey("investigations.id"), index=True)


# A webhook's body is not kept: it carries the build's environment, and is only a hint anyway.
events = sa.Table(
    "events",
    metadata,
    _id(),
    _required("digest", sa.Text, unique=True),
    _required("project", sa.Text),
    _required("kind", sa.Text),
    _required("build", sa.Integer),
    _required("received_at", Time),
    sa.Column("handled_at", Time, index=True),
)

cursors = sa.Table(
    "cursors",
    metadata,
    _required("project", sa.Text, primary_key=True),
    _required("branch", sa.Text, primary_key=True),
    sa.Column("polled_to", Time),
    sa.Column("listed_from", Time),
    sa.Column("listed_commit", sa.Text),
    _required("listed_all", sa.Boolean),
)

builds = sa.Table(
    "builds",
    metadata,
    _required("project", sa.Text, primary_key=True),
    _required("number", sa.Integer, primary_key=True, autoincrement=False),
    _required("commit", sa.Text),
    _required("branch", sa.Text),
    _required("state", sa.Text),
    sa.Column("url", sa.Text),
    sa.Column("tag", sa.Text),
    sa.Column("created_at", Time),
    sa.Column("finished_at", Time),
    _required("is_scheduled", sa.Boolean, server_default=sa.false()),
    *(_required(name, sa.Text, server_default="") for name in ("setup", "environment")),
)

# Which of a build's jobs have been fetched. A row holds for as long as the build is as it then was.
job_lists = sa.Table(
    "job_lists",
    metadata,
    _required("project", sa.Text, primary_key=True),
    _required("build", sa.Integer, primary_key=True, autoincrement=False),
    _required("selection", sa.Text, primary_key=True),
    _required("state", sa.Text),
    sa.Column("finished_at", Time),
)

jobs = sa.Table(
    "jobs",
    metadata,
    _required("id", sa.Text, primary_key=True),
    _required("project", sa.Text),
    _required("build", sa.Integer),
    *(_required(name, sa.Text) for name in ("commit", "kind", "step", "name", "state")),
    *(sa.Column(name, sa.Text) for name in ("key", "url", "queue", "signal_reason", "elsewhere", "agent")),
    *(sa.Column(name, sa.BigInteger) for name in ("shard", "exit_status")),  # Windows' exceed 2**31
    *(_required(name, sa.Boolean) for name in ("soft_failed", "retried", "unblockable")),
    *(_required(name, sa.Text) for name in ("setup", "environment")),
    _required("triage", sa.Text),  # unasked, waiting or done
    sa.Column("started_at", Time),
    sa.Column("finished_at", Time),
    sa.ForeignKeyConstraint(["project", "build"], ["builds.project", "builds.number"]),
    sa.Index(None, "project", "build"),
    sa.Index(None, "project", "step", "build"),
    sa.Index(None, "project", "triage"),
    sa.Index(None, "project", "finished_at"),
)

logs = sa.Table(
    "logs",
    metadata,
    _required("job", sa.Text, sa.ForeignKey("jobs.id"), primary_key=True),
    _required("reader", sa.Text),
    sa.Column("hardware", sa.Text),
    sa.Column("card_memory", sa.BigInteger),
    sa.Column("card_count", sa.Integer),
    _required("truncated", sa.Boolean),
    _required("sessions", sa.JSON),
    sa.Column("error", sa.Text),
)

readings = sa.Table(
    "readings",
    metadata,
    _id(),
    _of_log(),
    *(_required(name, sa.Text) for name in ("metric", "source")),
    _required("value", sa.Double),  # exact for whole numbers up to 8 PiB
    _required("is_size", sa.Boolean),
    _required("line", sa.Integer),
    *(sa.Column(name, sa.Text) for name in ("test", "model")),
    *(sa.Column(name, sa.Integer) for name in ("rank", "engine")),
)

engine_starts = sa.Table(
    "engine_starts",
    metadata,
    _id(),
    _of_log(),
    *(sa.Column(name, sa.Text) for name in ("test", "model", "command", "command_preview")),
    *(_required(name, sa.Integer) for name in ("engine", "line")),
    *(_required(name, sa.JSON) for name in ("settings", "requested")),
)

test_results = sa.Table(
    "test_results",
    metadata,
    _id(),
    _of_log(),
    *(_required(name, sa.Text) for name in ("test", "result")),
    _required("line", sa.Integer),
)

failures = sa.Table(
    "failures",
    metadata,
    _id(),
    _of_log(),
    *(_required(name, sa.Text) for name in ("cause", "signature", "text")),
    *(sa.Column(name, sa.Text) for name in ("test", "command", "command_preview", "reported")),
    *(sa.Column(name, sa.Integer) for name in ("line", "engine")),
    _required("frames", sa.JSON),
)

investigations = sa.Table(
    "investigations",
    metadata,
    _id(),
    *(_required(name, sa.Text, index=True) for name in ("project", "phase")),
    *(sa.Column(name, sa.Text, index=True) for name in ("resolution", "blocker")),
    _required("triage", sa.Text),
    _required("opened_at", Time),
    *(_required(name, sa.Boolean) for name in ("is_notified", "dry_run")),
    *(_required(name, sa.JSON) for name in ("state", "reason", "decision", "earlier", "range", "suspects")),
    *(_required(name, sa.JSON) for name in ("culprit_files", "named")),
    *(_required(name, sa.JSON, server_default="[]") for name in ("docs_only", "outlived")),
    sa.Column("begun_at", Time),
    _required("words", sa.Text, server_default=""),  # that the search box finds it by
    *(sa.Column(name, sa.JSON(none_as_null=True)) for name in ("good", "series", "probing", "proposal")),
    *(sa.Column(name, sa.Text) for name in ("web_url", "last_good", "first_bad", "error")),
)

timeline = sa.Table(
    "timeline",
    metadata,
    _id(),
    _of_investigation(),
    _required("at", Time),
    sa.Column("reason", sa.JSON(none_as_null=True)),
    *(sa.Column(name, sa.Text) for name in ("url", "phase", "resolution", "key")),
)

triaged_failures = sa.Table(
    "triaged_failures",
    metadata,
    _id(),
    _of_investigation(),
    _required("job", sa.Text, sa.ForeignKey("jobs.id"), index=True),
    *(_required(name, sa.Text) for name in ("cause", "signature", "triage")),
    *(sa.Column(name, sa.Text) for name in ("test", "baseline")),
    *(_required(name, sa.JSON) for name in ("reason", "steps")),
)

observations = sa.Table(
    "observations",
    metadata,
    _id(),
    _of_investigation(),
    _required("job", sa.Text, sa.ForeignKey("jobs.id"), index=True),
    *(sa.Column(name, sa.Text) for name in ("outcome", "note")),
    _required("fresh", sa.Boolean),
    sa.Column("value", sa.Double),
    sa.Column("line", sa.Integer),
)

runs = sa.Table(
    "runs",
    metadata,
    _id(),
    _of_investigation(),
    _required("project", sa.Text),
    *(sa.Column(name, sa.Integer) for name in ("build", "like_build")),
    *(_required(name, sa.Text) for name in ("commit", "step", "action", "state")),
    _required("target", sa.Text, unique=True),  # a block step opens once, and a job is retried once
    *(_required(name, sa.JSON) for name in ("earlier_jobs", "step_keys")),
    *(sa.Column(name, sa.Text) for name in ("branch", "url")),
    _required("minutes", sa.Double),
    _required("cards", sa.Double, server_default="1"),
    sa.Column("started_at", Time),
    *(sa.Column(name, sa.JSON(none_as_null=True)) for name in ("probe", "result")),
    _required("requested_at", Time),
    sa.Index(None, "project", "build"),
)
