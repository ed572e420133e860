"""Give each point its own result and failure line, and each series those of its newest point"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_FAILURE = """exists (select 1 from failures f join series s on s.id = points.series
    where f.job = points.job and coalesce(f.test, '') = coalesce(s.test, '')
    and (f.engine is null or f.engine = s.engine) {})"""
_OF_MEMORY = "and f.cause in ('kv_cache_short', 'device_oom', 'capture_oom', 'host_oom')"
_PASSED = """exists (select 1 from test_results t join series s on s.id = points.series
    where t.job = points.job and t.test = s.test and t.result = 'passed')"""
_NEWEST = "(select {} from points p where p.series = series.id and p.job = series.job)"


def upgrade() -> None:
    for table in ("points", "series"):
        op.add_column(table, sa.Column("result", sa.Text(), nullable=False, server_default="passed"))
    op.add_column("points", sa.Column("is_estimate", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("series", sa.Column("is_running", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.execute(
        f"update points set result = case when {_FAILURE.format(_OF_MEMORY)} then 'out_of_memory'"
        f" when {_FAILURE.format('')} then 'failed' when {_PASSED} then 'passed' else 'unknown' end"
        " where job in (select id from jobs where state != 'passed')"
    )
    op.execute(
        "update points set is_estimate = true where failure_line is not null and not exists"
        " (select 1 from readings r where r.job = points.job and r.metric = 'kv_cache_needed'"
        " and r.value = points.failure_line)"
    )
    names = ("result", "failure_line", "is_estimate")
    op.execute(
        f"update series set {', '.join(f'{name} = {_NEWEST.format(name)}' for name in names)}"
        f" where exists {_NEWEST.format(1)}"
    )
    op.execute(
        "update series set headroom = case when (result = 'out_of_memory') = (value < failure_line)"
        " then value - failure_line end"
    )
    op.execute(
        "update series set headroom_share = coalesce(headroom / case when value > 1 then value else 1 end,"
        " case when result = 'out_of_memory' and metric = 'kv_cache_available' then 0 end)"
    )
