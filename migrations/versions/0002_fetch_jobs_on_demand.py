"""Record which jobs have been fetched, each job's cards, and the commits that have no steps"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column(
        "builds", sa.Column("is_scheduled", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    for name in ("setup", "environment"):
        op.add_column("builds", sa.Column(name, sa.Text(), nullable=False, server_default=""))
        op.execute(
            f"update builds set {name} = coalesce((select max(jobs.{name}) from jobs"
            " where jobs.project = builds.project and jobs.build = builds.number), '')"
        )
    op.create_table(
        "job_lists",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("build", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("selection", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("finished_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("project", "build", "selection", name=op.f("pk_job_lists")),
    )
    # Until now every build came with all its jobs.
    op.execute("insert into job_lists select project, number, '*', state, finished_at from builds")
    op.add_column("logs", sa.Column("card_memory", sa.BigInteger()))
    op.add_column("logs", sa.Column("card_count", sa.Integer()))
    op.add_column("investigations", sa.Column("docs_only", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("runs", sa.Column("cards", sa.Double(), nullable=False, server_default="1"))
    for table in ("failures", "engine_starts"):
        op.add_column(table, sa.Column("command_preview", sa.Text()))
