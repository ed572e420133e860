"""What a sweep costs, counted in SQLite's own instructions, which a busy machine does not change."""

from dataclasses import replace

import sqlalchemy as sa

from memsheriff.service.early_warning import warn_early
from warning import sweep


def instructions_of_a_sweep(bot):
    engine, hundreds = bot.context.database.engine, []

    def count(connection, *_):
        connection.set_progress_handler(lambda: hundreds.append(1), 100)

    sa.event.listen(engine, "checkout", count)
    bot.sweep()
    warn_early(bot.context)
    sa.event.remove(engine, "checkout", count)
    return len(hundreds)


def test_a_sweep_costs_no_more_for_the_jobs_that_are_stored(bot):
    bot.restart(mode="report")  # which keeps the investigation open
    bot.break_the_job()
    sweep(bot)
    before = instructions_of_a_sweep(bot)
    builds = bot.context.builds
    old, held = builds.build(101), next(job for job in builds.jobs_of_steps(["gpu"]) if job.is_held)
    others = tuple(replace(held, id=f"job-{n}", build=1, step=f"other-{n}") for n in range(3000))

    builds.save([replace(old, number=1, jobs=others)])

    assert bot.investigation.is_open
    assert 0 < instructions_of_a_sweep(bot) < 1.2 * before
