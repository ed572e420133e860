"""Keep sessions, each investigation's search words, when its search began, and the fixes that it outlived"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("since", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_sessions")),
    )
    op.add_column("investigations", sa.Column("outlived", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("investigations", sa.Column("begun_at", sa.DateTime()))
    op.add_column("investigations", sa.Column("words", sa.Text(), nullable=False, server_default=""))
    # A step's newest pass is then found without reading all its jobs.
    op.drop_index("ix_jobs_project_step", "jobs")
    op.create_index("ix_jobs_project_step_build", "jobs", ["project", "step", "build"])
    op.execute("update investigations set begun_at = opened_at")
    _await_named_fixes()
    _fill_in_words()


def _await_named_fixes() -> None:
    """They were closed as dismissed, or as fixed once merged. The worker now looks at what became of each."""
    overrides = sa.table("overrides", sa.column("investigation"), sa.column("dismissal", sa.JSON))
    names = ("id", "phase", "resolution", "blocker", "is_notified")
    table, connection = (
        sa.table("investigations", *map(sa.column, names), sa.column("state", sa.JSON)),
        op.get_bind(),
    )
    for number, dismissal in connection.execute(overrides.select()).all():
        if dismissal and dismissal["pull_request"]:
            facts = {"by": dismissal["by"], "pull": dismissal["pull_request"]}
            reason = {"code": "DISMISSED__FIXED", "facts": facts}
            state = {"phase": "awaiting_fix", "reason": reason, "resolution": None}
            own = table.update().where(table.c.id == number)
            connection.execute(own.values(is_notified=False))
            waiting = own.values(state=state, phase="awaiting_fix", resolution=None, blocker="dismissed")
            connection.execute(
                waiting.where(sa.func.coalesce(table.c.resolution, "dismissed") == "dismissed")
            )


def _fill_in_words() -> None:
    as_json = (sa.column(name, sa.JSON) for name in ("decision", "range", "proposal"))
    table, connection = (
        sa.table("investigations", sa.column("id"), sa.column("words"), *as_json),
        op.get_bind(),
    )
    for number in connection.scalars(sa.select(table.c.id)).all():
        row = connection.execute(table.select().where(table.c.id == number)).one()
        blamed, proposal = {culprit["sha"] for culprit in row.decision["culprits"]}, row.proposal or {}
        words = [
            *(commit["subject"] for commit in row.range if commit["sha"] in blamed),
            "" if blamed else row.decision["reason"],
            proposal.get("title", ""),
            f"(#{proposal['pull_request']})" if proposal.get("pull_request") else "",
        ]
        connection.execute(table.update().where(table.c.id == number).values(words=" ".join(words).lower()))
