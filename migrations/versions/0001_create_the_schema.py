"""Create the schema"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "builds",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("commit", sa.Text(), nullable=False),
        sa.Column("branch", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("url", sa.Text()),
        sa.Column("tag", sa.Text()),
        sa.Column("created_at", sa.DateTime()),
        sa.Column("finished_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("project", "number", name=op.f("pk_builds")),
    )
    op.create_table(
        "cursors",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("branch", sa.Text(), nullable=False),
        sa.Column("polled_to", sa.DateTime()),
        sa.Column("listed_from", sa.DateTime()),
        sa.Column("listed_commit", sa.Text()),
        sa.Column("listed_all", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("project", "branch", name=op.f("pk_cursors")),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("build", sa.Integer(), nullable=False),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("handled_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_events")),
        sa.UniqueConstraint("digest", name=op.f("uq_events_digest")),
    )
    op.create_index("ix_events_handled_at", "events", ["handled_at"])

    op.create_table(
        "follow_ups",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("culprit", sa.Text(), nullable=False),
        sa.Column("investigations", sa.JSON(), nullable=False),
        sa.Column("heads", sa.JSON(), nullable=False),
        sa.Column("blamed_at", sa.DateTime(), nullable=False),
        sa.Column("is_done", sa.Boolean(), nullable=False),
        sa.Column("has_closed", sa.Boolean(), nullable=False),
        sa.Column("opening", sa.JSON(none_as_null=True)),
        sa.Column("proposal", sa.JSON(none_as_null=True)),
        sa.Column("stale", sa.JSON(none_as_null=True)),
        sa.Column("ending", sa.JSON(none_as_null=True)),
        sa.Column("culprit_pull", sa.Integer()),
        sa.Column("replaces", sa.Integer()),
        sa.Column("pull_state", sa.Text()),
        sa.Column("comment", sa.Text()),
        sa.Column("tried_onto", sa.Text()),
        sa.Column("drafted_at", sa.DateTime()),
        sa.Column("tried_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("project", "culprit", name=op.f("pk_follow_ups")),
    )
    op.create_table(
        "inbox",
        sa.Column("repository", sa.Text(), nullable=False),
        sa.Column("comment", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("is_handled", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("repository", "comment", name=op.f("pk_inbox")),
    )
    op.create_index("ix_inbox_is_handled", "inbox", ["is_handled"])

    op.create_table(
        "inbox_cursors",
        sa.Column("repository", sa.Text(), nullable=False),
        sa.Column("began_at", sa.DateTime(), nullable=False),
        sa.Column("polled_to", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("repository", name=op.f("pk_inbox_cursors")),
    )
    op.create_table(
        "investigations",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("triage", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("opened_at", sa.DateTime(), nullable=False),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.Column("look_only", sa.Boolean(), nullable=False),
        sa.Column("decision", sa.JSON(), nullable=False),
        sa.Column("earlier", sa.JSON(), nullable=False),
        sa.Column("range", sa.JSON(), nullable=False),
        sa.Column("suspects", sa.JSON(), nullable=False),
        sa.Column("culprit_files", sa.JSON(), nullable=False),
        sa.Column("told", sa.JSON(), nullable=False),
        sa.Column("good", sa.JSON(none_as_null=True)),
        sa.Column("series", sa.JSON(none_as_null=True)),
        sa.Column("probing", sa.JSON(none_as_null=True)),
        sa.Column("refusal", sa.JSON(none_as_null=True)),
        sa.Column("proposal", sa.JSON(none_as_null=True)),
        sa.Column("web_url", sa.Text()),
        sa.Column("last_good", sa.Text()),
        sa.Column("first_bad", sa.Text()),
        sa.Column("awaiting", sa.Text()),
        sa.Column("annotated", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_investigations")),
    )
    op.create_index("ix_investigations_is_open", "investigations", ["is_open"])
    op.create_index("ix_investigations_project", "investigations", ["project"])

    op.create_table(
        "leases",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("expires", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_leases")),
        sa.UniqueConstraint("token", name=op.f("uq_leases_token")),
    )
    op.create_table(
        "pauses",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("since", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("project", name=op.f("pk_pauses")),
    )
    op.create_table(
        "pull_checks",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("pull", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("is_due", sa.Boolean(), nullable=False),
        sa.Column("is_asked", sa.Boolean(), nullable=False),
        sa.Column("has_comment", sa.Boolean(), nullable=False),
        sa.Column("build", sa.Integer()),
        sa.Column("finished_at", sa.DateTime()),
        sa.Column("compared", sa.Integer(), nullable=False),
        sa.Column("read", sa.JSON(), nullable=False),
        sa.Column("shifts", sa.JSON(), nullable=False),
        sa.Column("accepted", sa.JSON(), nullable=False),
        sa.Column("accepted_by", sa.Text()),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("project", "pull", name=op.f("pk_pull_checks")),
    )
    op.create_table(
        "series",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("setup", sa.Text(), nullable=False),
        sa.Column("hardware", sa.Text()),
        sa.Column("test", sa.Text()),
        sa.Column("model", sa.Text()),
        sa.Column("engine", sa.Integer()),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("is_size", sa.Boolean(), nullable=False),
        sa.Column("family", sa.Text(), nullable=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.Column("reader", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("words", sa.Text(), nullable=False),
        sa.Column("is_current", sa.Boolean(), nullable=False),
        sa.Column("is_examined", sa.Boolean(), nullable=False),
        sa.Column("accepted", sa.Integer()),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("line", sa.Integer(), nullable=False),
        sa.Column("commit", sa.Text(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("failure_line", sa.Double()),
        sa.Column("headroom", sa.Double()),
        sa.Column("headroom_share", sa.Double()),
        sa.Column("is_estimate", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_series")),
        sa.UniqueConstraint("family", "settings", "reader", name=op.f("uq_series_family_settings_reader")),
    )
    op.create_index("ix_series_is_current_headroom_share", "series", ["is_current", "headroom_share"])
    op.create_index("ix_series_project_is_examined", "series", ["project", "is_examined"])
    op.create_index("ix_series_project_step", "series", ["project", "step"])

    op.create_table(
        "setbacks",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
        sa.Column("is_denied", sa.Boolean(), nullable=False),
        sa.Column("since", sa.DateTime(), nullable=False),
        sa.Column("retry_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("project", "kind", "number", name=op.f("pk_setbacks")),
    )
    op.create_table(
        "shared_values",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_shared_values")),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("expires", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_workers")),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("via", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("investigation", sa.Integer()),
        sa.Column("key", sa.Text()),
        sa.Column("rule", sa.Text()),
        sa.ForeignKeyConstraint(
            ["investigation"], ["investigations.id"], name=op.f("fk_audit_investigation")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_audit")),
        sa.UniqueConstraint("project", "key", name=op.f("uq_audit_project_key")),
    )
    op.create_index("ix_audit_investigation", "audit", ["investigation"])

    op.create_table(
        "directions",
        sa.Column("investigation", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("cleared", sa.JSON(), nullable=False),
        sa.Column("extra_runs", sa.Integer(), nullable=False),
        sa.Column("wish", sa.JSON(none_as_null=True)),
        sa.Column("dismissal", sa.JSON(none_as_null=True)),
        sa.ForeignKeyConstraint(
            ["investigation"], ["investigations.id"], name=op.f("fk_directions_investigation")
        ),
        sa.PrimaryKeyConstraint("investigation", name=op.f("pk_directions")),
    )
    op.create_table(
        "findings",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("series", sa.Integer(), nullable=False),
        sa.Column("investigation", sa.Integer()),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("shape", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("is_worse", sa.Boolean(), nullable=False),
        sa.Column("last_good", sa.Integer(), nullable=False),
        sa.Column("first_changed", sa.Integer(), nullable=False),
        sa.Column("good", sa.JSON(), nullable=False),
        sa.Column("changed", sa.JSON(), nullable=False),
        sa.Column("before", sa.Double(), nullable=False),
        sa.Column("after", sa.Double(), nullable=False),
        sa.Column("noise", sa.Double(), nullable=False),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("found_at", sa.DateTime(), nullable=False),
        sa.Column("accepted_by", sa.Text()),
        sa.ForeignKeyConstraint(
            ["investigation"], ["investigations.id"], name=op.f("fk_findings_investigation")
        ),
        sa.ForeignKeyConstraint(["series"], ["series.id"], name=op.f("fk_findings_series")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_findings")),
    )
    op.create_index("ix_findings_investigation", "findings", ["investigation"])
    op.create_index("ix_findings_project_state", "findings", ["project", "state"])
    op.create_index("ix_findings_series", "findings", ["series"])

    op.create_table(
        "jobs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("build", sa.Integer(), nullable=False),
        sa.Column("commit", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("key", sa.Text()),
        sa.Column("url", sa.Text()),
        sa.Column("queue", sa.Text()),
        sa.Column("signal_reason", sa.Text()),
        sa.Column("elsewhere", sa.Text()),
        sa.Column("shard", sa.BigInteger()),
        sa.Column("exit_status", sa.BigInteger()),
        sa.Column("soft_failed", sa.Boolean(), nullable=False),
        sa.Column("retried", sa.Boolean(), nullable=False),
        sa.Column("unblockable", sa.Boolean(), nullable=False),
        sa.Column("setup", sa.Text(), nullable=False),
        sa.Column("environment", sa.Text(), nullable=False),
        sa.Column("triage", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime()),
        sa.Column("finished_at", sa.DateTime()),
        sa.ForeignKeyConstraint(
            ["project", "build"], ["builds.project", "builds.number"], name=op.f("fk_jobs_project")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_jobs")),
    )
    op.create_index("ix_jobs_project_build", "jobs", ["project", "build"])
    op.create_index("ix_jobs_project_finished_at", "jobs", ["project", "finished_at"])
    op.create_index("ix_jobs_project_step", "jobs", ["project", "step"])
    op.create_index("ix_jobs_project_triage", "jobs", ["project", "triage"])

    op.create_table(
        "runs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("investigation", sa.Integer(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("build", sa.Integer()),
        sa.Column("like_build", sa.Integer()),
        sa.Column("commit", sa.Text(), nullable=False),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("earlier_jobs", sa.JSON(), nullable=False),
        sa.Column("step_keys", sa.JSON(), nullable=False),
        sa.Column("branch", sa.Text()),
        sa.Column("url", sa.Text()),
        sa.Column("minutes", sa.Double(), nullable=False),
        sa.Column("started_at", sa.DateTime()),
        sa.Column("probe", sa.JSON(none_as_null=True)),
        sa.Column("result", sa.JSON(none_as_null=True)),
        sa.Column("requested_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["investigation"], ["investigations.id"], name=op.f("fk_runs_investigation")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_runs")),
        sa.UniqueConstraint("target", name=op.f("uq_runs_target")),
    )
    op.create_index("ix_runs_investigation", "runs", ["investigation"])
    op.create_index("ix_runs_project_build", "runs", ["project", "build"])

    op.create_table(
        "collected",
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("reader", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name=op.f("fk_collected_job")),
        sa.PrimaryKeyConstraint("job", name=op.f("pk_collected")),
    )
    op.create_table(
        "logs",
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("reader", sa.Text(), nullable=False),
        sa.Column("hardware", sa.Text()),
        sa.Column("truncated", sa.Boolean(), nullable=False),
        sa.Column("sessions", sa.JSON(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name=op.f("fk_logs_job")),
        sa.PrimaryKeyConstraint("job", name=op.f("pk_logs")),
    )
    op.create_table(
        "members",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("investigation", sa.Integer(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("triage", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("test", sa.Text()),
        sa.Column("baseline", sa.Text()),
        sa.Column("steps", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["investigation"], ["investigations.id"], name=op.f("fk_members_investigation")
        ),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name=op.f("fk_members_job")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_members")),
    )
    op.create_index("ix_members_investigation", "members", ["investigation"])
    op.create_index("ix_members_job", "members", ["job"])

    op.create_table(
        "observations",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("investigation", sa.Integer(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text()),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("fresh", sa.Boolean(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.Column("line", sa.Integer()),
        sa.ForeignKeyConstraint(
            ["investigation"], ["investigations.id"], name=op.f("fk_observations_investigation")
        ),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name=op.f("fk_observations_job")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_observations")),
    )
    op.create_index("ix_observations_investigation", "observations", ["investigation"])
    op.create_index("ix_observations_job", "observations", ["job"])

    op.create_table(
        "points",
        sa.Column("series", sa.Integer(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("line", sa.Integer(), nullable=False),
        sa.Column("commit", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("failure_line", sa.Double()),
        sa.Column("is_rerun", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name=op.f("fk_points_job")),
        sa.ForeignKeyConstraint(["series"], ["series.id"], name=op.f("fk_points_series"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("series", "job", name=op.f("pk_points")),
    )
    op.create_index("ix_points_job", "points", ["job"])
    op.create_index("ix_points_series_position", "points", ["series", "position"])

    op.create_table(
        "engine_starts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("test", sa.Text()),
        sa.Column("model", sa.Text()),
        sa.Column("command", sa.Text()),
        sa.Column("engine", sa.Integer(), nullable=False),
        sa.Column("line", sa.Integer(), nullable=False),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.Column("requested", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["job"], ["logs.job"], name=op.f("fk_engine_starts_job"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_engine_starts")),
    )
    op.create_index("ix_engine_starts_job", "engine_starts", ["job"])

    op.create_table(
        "failures",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("test", sa.Text()),
        sa.Column("command", sa.Text()),
        sa.Column("reported", sa.Text()),
        sa.Column("line", sa.Integer()),
        sa.Column("engine", sa.Integer()),
        sa.Column("frames", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["job"], ["logs.job"], name=op.f("fk_failures_job"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_failures")),
    )
    op.create_index("ix_failures_job", "failures", ["job"])

    op.create_table(
        "readings",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("is_size", sa.Boolean(), nullable=False),
        sa.Column("line", sa.Integer(), nullable=False),
        sa.Column("test", sa.Text()),
        sa.Column("model", sa.Text()),
        sa.Column("rank", sa.Integer()),
        sa.Column("engine", sa.Integer()),
        sa.ForeignKeyConstraint(["job"], ["logs.job"], name=op.f("fk_readings_job"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_readings")),
    )
    op.create_index("ix_readings_job", "readings", ["job"])

    op.create_table(
        "test_results",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("test", sa.Text(), nullable=False),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("line", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["job"], ["logs.job"], name=op.f("fk_test_results_job"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_test_results")),
    )
    op.create_index("ix_test_results_job", "test_results", ["job"])
