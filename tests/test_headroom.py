"""Headroom follows each test's newest run, and Accept does what its page showed."""

import re
import runpy
from pathlib import Path

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations

from driver import GPU, step
from logs import OOM, TEST, engine, error, fails, gib, kv_short, passes, pytest_log
from memsheriff.sandbox.history import plant
from memsheriff.service.early_warning import warn_early
from memsheriff.store.series_tables import points
from memsheriff.store.series_tables import series as all_series
from warning import SHORT, WIDER, Branch, green, series, sweep

ROOMY, OTHER = "tests/test_engine.py::test_roomy", "tests/test_engine.py::test_other"
CACHE = {"metric": "kv_cache_available"}


def run(bot, log, *, failed=False):
    bot.restart("report")
    plant(bot.story.pipeline, bot.story.commit(), (GPU,), {"gpu": log}, failed=["gpu"] * failed)
    bot.sweep()
    warn_early(bot.context)


def ranking(bot):
    found = series(bot, has_headroom=True)
    return [(one.test, one.result, one.headroom and round(one.headroom / 2**30, 2)) for one in found]


def plain(test, available):
    """An engine that asks for nothing, and so is of one series whether it passes or fails."""
    return re.sub(r"\(Engine.*non-default args.*\n", "", green(available, test=test))


@pytest.mark.parametrize("printed", [engine(103), ""], ids=["in graph capture", "before any reading"])
def test_a_test_that_is_out_of_memory_comes_first_with_no_headroom(database_url, bot, printed):
    run(bot, plain(TEST, 2.1) + plain(ROOMY, 103))
    assert ranking(bot) == [(TEST, "passed", 0.1), (ROOMY, "passed", 101)]

    short = pytest_log(fails(printed + error(OOM, "capture_model"), ROOMY))
    run(bot, plain(TEST, 2.1) + short, failed=True)
    assert ranking(bot) == [(ROOMY, "out_of_memory", None), (TEST, "passed", 0.1)]

    run(bot, plain(TEST, 2.1) + plain(ROOMY, 103))
    assert ranking(bot)[1] == (ROOMY, "passed", 101)


def test_each_point_keeps_its_own_line_and_result_and_a_fix_replaces_a_printed_need(bot, site):
    run(bot, plain(TEST, 3.67))
    run(bot, pytest_log(fails(kv_short(3.67, 5.25))), failed=True)
    assert ranking(bot) == [(TEST, "out_of_memory", -1.58)]
    assert "Out of memory −1.58 GiB" in site.text("/series")
    run(bot, pytest_log(fails(engine(3.67), summary="KeyError: 'x'")), failed=True)
    run(bot, plain(TEST, 3.67))

    assert ranking(bot) == [(TEST, "passed", 1.67)]
    path = f"/series/{series(bot, **CACHE)[0].id}"
    shown = site.api(path)["points"]
    assert [point["result"] for point in shown] == ["passed", "out_of_memory", "failed", "passed"]
    assert [point["failure_line"] for point in shown[1:3]] == [gib(5.25), None]
    wide_chart = site.get(path).text.partition("</svg><svg")[0]
    assert re.findall(r'class="(dot[^"]*)"', wide_chart) == ["dot", "dot fails", "dot other", "dot"]
    assert "Headroom ≈ 1.67 GiB" in site.text(path)
    assert "It does not cover graph capture" in site.text(path)


def test_an_upgrade_gives_old_points_their_results_and_forgets_an_outdated_need(database_url, bot):
    run(bot, pytest_log(fails(kv_short(3.67, 5.25)), passes(engine(9), OTHER)), failed=True)
    run(
        bot,
        plain(TEST, 3.67) + pytest_log(fails(engine(103) + error(OOM, "capture_model"), ROOMY)),
        failed=True,
    )
    database = bot.context.database

    def stored():
        return [database.read(table.select().order_by(*table.primary_key)) for table in (points, all_series)]

    wanted = stored()
    (script,) = (Path(__file__).parents[1] / "migrations/versions").glob("*_give_each_point_its_result.py")
    with database.write() as connection, Operations.context(MigrationContext.configure(connection)):
        for column in ("points.result", "points.is_estimate", "series.result", "series.is_running"):
            connection.exec_driver_sql("alter table {} drop column {}".format(*column.split(".")))
        connection.execute(all_series.update().values(failure_line=gib(5.25), headroom=-1, is_estimate=False))
        runpy.run_path(str(script))["upgrade"]()

    assert stored() == wanted


def test_a_test_that_no_longer_runs_drops_out(bot):
    shards = (step(parallelism=2), step("weekly"))
    branch = Branch(bot.story, shards)

    def land(*logs, **options):
        branch.land(**options)
        own = [job for job in branch.build["jobs"] if job["step_key"] == "gpu"]
        bot.story.pipeline.logs |= {job["id"]: log.encode() for job, log in zip(own, logs, strict=True)}
        sweep(bot)
        return [test for test, *_ in ranking(bot)]

    both = green(3), green(4, test=OTHER)
    assert land(*both, gpu="", weekly=green(9, test=ROOMY)) == [TEST, OTHER, ROOMY]
    assert land(*both[::-1], ran=["gpu"]) == [TEST, OTHER, ROOMY]
    assert land(pytest_log(passes()), both[1], ran=["gpu"]) == [OTHER, ROOMY]
    bot.story.clock.skip(days=15)
    assert land(*both, ran=["gpu"]) == [TEST, OTHER]


def drifting(site):
    return [one["id"] for one in site.api("/investigations", state="drifting")["investigations"]]


def test_accept_takes_one_tests_readings_and_leaves_the_other_tests_drifting(bot, site):
    bot.restart("report", extra=SHORT)
    branch = Branch(bot.story, (GPU, step("other"), step("late")))
    branch.land(7, gpu=green(), other=green(test=OTHER), late=green(test=ROOMY))
    drop = {"other": green(4.5, graphs=2, test=OTHER), "late": green(4.5, graphs=2, test=ROOMY)}
    branch.land(2, gpu=WIDER, ran=["gpu", "other"], **drop)
    sweep(bot)
    first, second = (series(bot, step=key, **CACHE)[0].id for key in ("gpu", "other"))

    assert site.act(f"/series/{first}", "accept").json()["detail"] == (
        "Accepted KV cache available from 6.00 GiB to 4.50 GiB for `test_serves` in `Job gpu`, with 2 "
        "readings of the same engine start. Still standing: KV cache available from 6.00 GiB to 4.50 GiB "
        "for `test_other` in `Job other`."
    )
    sweep(bot)
    assert drifting(site) == [1]

    assert site.act(f"/series/{second}", "accept").json()["detail"].endswith("Nothing is left standing.")
    assert drifting(site) == []

    branch.land(2)  # a nightly step shows the same drop, which nobody has seen yet
    sweep(bot)
    assert drifting(site) == [2]


def test_a_drift_names_the_test_that_it_leaves_closest_to_failing(bot, site):
    bot.restart("report", extra=SHORT)
    branch = Branch(bot.story, (GPU, step("other")))
    branch.land(7, gpu=green(), other=green(3, test=OTHER))
    branch.land(2, gpu=WIDER, other=green(2.5, graphs=1, test=OTHER))
    sweep(bot)

    report = site.api("/investigations/1")["report"]
    assert "**Headroom: about 2.50 GiB.**" in report
    assert "**The least headroom is about 0.50 GiB**, in `Job other`, `test_other`." in report


def shown_on(site, path):
    return re.search(r'name="shown" value="([^"]+)"', site.get(path).text)[1]


def test_accept_on_an_investigation_leaves_shifts_that_came_later_or_were_not_listed(bot, site, monkeypatch):
    monkeypatch.setattr("memsheriff.report.drift.MOST_ROWS", 2)
    bot.restart("report", extra=SHORT)
    branch, path = Branch(bot.story, (GPU, step("late"))), "/investigations/1"
    branch.land(7, gpu=green(), late=green(test=ROOMY))
    branch.land(2, gpu=WIDER, late=green(4.5, graphs=2, test=ROOMY), ran=["gpu"])
    sweep(bot)
    shown = shown_on(site, path)
    branch.land(2)
    sweep(bot)

    assert site.act(path, "accept", shown=shown).json()["detail"] == (
        "Accepted KV cache available from 6.00 GiB to 4.50 GiB for `test_serves` in `Job gpu`. "
        "Still standing: KV cache available from 6.00 GiB to 4.50 GiB for `test_roomy` in `Job late`."
    )
    assert site.act(path, "accept", shown=shown).json()["rule"] == "changed"
    sweep(bot)
    assert drifting(site) == [1]

    assert "standing" not in site.act(path, "accept", shown=shown_on(site, path)).json()["detail"]
    sweep(bot)
    assert drifting(site) == []


def test_accept_on_a_series_takes_a_shift_that_a_search_has_narrowed(bot, site):
    bot.restart("bisect", extra=SHORT)
    branch = Branch(bot.story)
    branch.land(7, gpu=green())
    branch.land(2, ran=False)
    culprit = branch.land(2, gpu=WIDER, ran=False)
    branch.land(2)
    sweep(bot)
    path = f"/series/{series(bot, **CACHE)[0].id}"
    assert bot.investigation.confirmed == [culprit]

    assert site.act(path, "accept", shown=shown_on(site, path)).json()["rule"] is None
    assert drifting(site) == []


def test_accept_leaves_shifts_that_the_page_did_not_show(bot, site):
    bot.restart("report", extra=SHORT)
    branch = Branch(bot.story)
    branch.land(7, gpu=green())
    branch.land(3, gpu=green(weights=15))  # which the cache's page does not show
    branch.land(3, gpu=green(5, weights=16))
    sweep(bot)
    path, weights = (f"/series/{series(bot, metric=m)[0].id}" for m in ("kv_cache_available", "weights"))
    shown = shown_on(site, path)
    branch.land(3, gpu=green(3, weights=16))
    sweep(bot)

    assert site.act(path, "accept", shown=[999]).json()["rule"] == "changed"
    detail = site.act(path, "accept", shown=shown).json()["detail"]
    branch.land(1)
    sweep(bot)

    assert "Still standing: KV cache available from 5.00 GiB to 3.00 GiB" in detail
    assert [move["state"] for move in site.api(path)["moves"]] == ["accepted", "standing"]
    assert [move["state"] for move in site.api(weights)["moves"]] == ["standing", "accepted"]
    assert len(drifting(site)) == 2
