"""The early warning: every build stays green, and the readings move."""

import random
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import sqlalchemy as sa

from driver import GPU, eventually, step
from logs import RED, gib
from maintainer import reads_as
from memsheriff.commands.accept import accept_series
from memsheriff.commands.actions import Asker, dismiss
from memsheriff.drift.backfill import backfill
from memsheriff.ingest.builds import poll
from memsheriff.report.cases import load_case
from memsheriff.report.compose import report
from memsheriff.sandbox.faults import Fault
from memsheriff.service.early_warning import warn_early
from memsheriff.store.series import SeriesStore
from memsheriff.text.markdown import to_markdown
from memsheriff_probes.probes.result import (
    Figure,
    Measurement,
    Outcome,
    Padding,
    Place,
    ProbeResult,
    Source,
    Sweep,
)
from memsheriff_probes.probes.transcript import result_lines
from warning import SHORT, WIDER, Branch, found, green, logs_read, series, sweep


def written(bot, investigation):
    return to_markdown(report(load_case(bot.context.database, investigation)))


def test_with_every_build_green_the_service_finds_the_commit_and_tells_its_author(story, monkeypatch):
    story.configure(mode="propose")
    branch = Branch(story, (GPU, step("other")))
    branch.land(21, gpu=green(), other=green(9, test="tests/test_other.py::test_serves"))
    branch.land(3, ran=False)
    wider = green(7.5, test="tests/test_other.py::test_serves", graphs=2, capture=2048)
    culprit = branch.land(4, "Widen the capture", ran=False, gpu=WIDER, other=wider)
    branch.land()
    first_moved = branch.build
    branch.land()  # after so short a history, one reading opens nothing
    pull = branch.pull_of(culprit)

    service = story.serve(monkeypatch)
    (comment,) = eventually(lambda: list(story.github.comments))

    (investigation,) = service.investigations()
    assert (investigation["triage"], investigation["verdict"]) == ("drift", "confirmed")
    assert [(c["sha"], c["delta"]) for c in investigation["culprits"]] == [(culprit, gib(-1.5))]
    assert investigation["jobs"] == ["Job gpu", "Job other"]
    assert comment.issue == pull.number
    assert all(job["state"] != "failed" for build in story.pipeline.builds for job in build["jobs"])
    assert "KV cache available" in service.get("/investigations/1").text
    assert service.get("/").status_code == 200
    assert story.only(first_moved)["culprits"] == investigation["culprits"]
    told = comment.body

    story.github.say(pull.number, "/memsheriff revert\n/memsheriff accept")
    reply = eventually(lambda: next((c for c in story.github.comments if "memsheriff:reply" in c.body), None))

    assert service.finished()[0]["refusal"]["rule"] == "accepted"
    assert "accepted the new level" in comment.body
    assert (len(story.github.comments), story.github.opened) == (3, [])
    reads_as("drift", told, reply.body)


def test_a_drop_is_proved_by_the_readings_of_jobs_that_are_still_running(bot):
    bot.restart(extra=SHORT)
    branch = Branch(bot.story)
    branch.land(7, gpu=green())
    parent = branch.land(ran=False)
    culprit = branch.land(2, ran=False, gpu=WIDER)
    branch.land(4)
    bot.story.pipeline.lingers = b"Available KV cache"

    sweep(bot)

    (comment,) = bot.github.comments
    assert re.search(rf"{parent}\) its parent, and the control .* old level", comment.body)
    assert re.search(rf"{culprit}\) culprit .*new level", comment.body)
    assert re.search(rf"Before, \[`{parent[:10]}.* After, \[`{culprit[:10]}", comment.body)


def test_dismissing_a_drop_corrects_its_comment(bot):
    bot.restart(extra=SHORT)
    branch = Branch(bot.story)
    branch.land(7, gpu=green())
    branch.land(ran=False)
    branch.land(4, gpu=WIDER)
    sweep(bot)

    dismiss(bot.context, Asker("operator", "dashboard"), 1)
    sweep(bot)

    (comment,) = bot.github.comments
    assert "`operator` dismissed it" in comment.body
    assert not bot.investigation.is_open


def test_a_pause_holds_the_comment_and_a_recovery_closes_the_investigation(bot):
    bot.restart(extra=SHORT)
    branch = Branch(bot.story)
    branch.land(7, gpu=green())
    branch.land(ran=False)
    culprit = branch.land(gpu=WIDER)
    branch.land(3)
    pull = branch.pull_of(culprit)
    bot.restart("bisect", extra=SHORT)
    sweep(bot)
    assert [c.sha for c in bot.investigation.decision.culprits] == [culprit]
    assert (bot.investigation.decision.verdict, bot.github.comments) == ("confirmed", [])

    bot.restart(extra=SHORT)
    bot.say(pull.number, "/memsheriff pause")
    sweep(bot)
    assert not bot.comment(pull.number, "drift")
    assert "costs memory" in bot.say(pull.number, "/memsheriff resume\n/memsheriff status")
    sweep(bot)
    assert "Confirmed" in bot.comment(pull.number, "drift")

    branch.land(3, gpu=green())
    sweep(bot)
    assert [(one.is_open, one.refusal.rule) for one in found(bot)] == [(False, "recovered")]
    assert "back at its old level" in bot.comment(pull.number, "drift")


def test_other_hardware_settings_or_machines_blame_nobody(bot):
    bot.restart(extra=SHORT)
    branch = Branch(bot.story, tuple(map(step, ("card", "asked", "gpu"))))
    branch.land(3, ran=False, card=green(), asked=green(), gpu=green(), files={"logs/gpu.new": WIDER})
    branch.land(7)
    branch.land(4, ran=("card", "asked"), card=green(3, "NVIDIA T4"), asked=green(3, max_num_seqs=512))
    bot.story.pipeline.environment["MACHINE"] = "new"
    branch.logs["gpu"] = WIDER
    branch.land(3)

    sweep(bot)
    sweep(bot)

    assert [(one.decision.verdict, one.is_open) for one in found(bot)] == [("no_culprit", False)]
    assert "environment has changed" in bot.investigation.decision.reason
    assert bot.github.comments == []
    assert [one.value for one in series(bot, step="asked", metric="kv_cache_available")] == [gib(3)]


def test_a_failure_that_explains_the_step_keeps_it(bot):
    bot.restart("bisect", extra=SHORT)
    branch = Branch(bot.story, (GPU, step("other")))
    branch.land(7, gpu=green(), other=green())
    branch.land(2, ran=False)
    culprit = branch.land(2, ran=False, gpu=RED, other=WIDER)
    bot.story.build(bot.story.commit(), branch.steps)

    poll(bot.context)
    warn_early(bot.context)
    assert logs_read(bot.story) == [], "the failure waits for triage, and goes first"
    sweep(bot)

    (failure,) = found(bot)
    assert (failure.triage, failure.decision.range) == ("regression", (culprit,))
    assert "other" in {move.series.step for move in SeriesStore(bot.context.database).shifts_of(failure.id)}


def probe_prints(available, *paddings):
    measured = Measurement(Outcome.PASSED, figures=(Figure("kv_cache_available", gib(available), True),))
    result = ProbeResult("probe", Source.SIMULATED, None, {}, measured, (Sweep("tokens", (), paddings),))
    return {"probe.out": "\n".join(result_lines(result))}


@pytest.mark.parametrize("has_probe", [True, False])
def test_an_improvement_is_searched_only_by_a_probe_which_names_the_padding(bot, has_probe):
    python = Path("python").absolute()
    python.write_text(f"#!{sys.executable} -S\nprint(open('probe.out').read())")
    python.chmod(0o755)
    probe = f'[[project.probe]]\nstep = "gpu"\ntarget = "p.py:f"\non_this_host = true\npython = "{python}"'
    bot.restart(extra=SHORT + probe * has_probe)
    padding = Padding(Place("buffers.py", 7, "allocate", name="scratch"), 4096, 8192, gib(1))
    branch = Branch(bot.story)
    branch.land(7, gpu=green(graphs=1.5), files=probe_prints(6, padding))
    branch.land(3, ran=False)
    better = branch.land(4, "Stop padding the scratch buffer", ran=False, gpu=green(7), files=probe_prints(7))
    branch.land(2)

    sweep(bot)

    (improvement,) = found(bot)
    assert (improvement.triage, improvement.is_open) == ("improvement", False)
    assert len(bot.story.buildkite.traffic.writes) == 5 * has_probe  # one of them a retry that is refused
    if has_probe:
        reads_as("improvement", bot.comment(branch.pull_of(better).number, "improvement"))
    else:
        assert (bot.rule, len(improvement.decision.range), bot.github.comments) == ("improvement", 8, [])


def test_an_improvement_of_one_commit_costs_one_run_of_it_and_one_of_its_parent(bot):
    bot.restart(extra=SHORT)
    branch = Branch(bot.story, (replace(GPU, permit_on_passed=True),))
    branch.land(7, gpu=green())
    better = branch.land(2, gpu=green(7))

    sweep(bot)

    assert "saves memory" in bot.comment(branch.pull_of(better).number, "improvement")
    assert len(bot.story.buildkite.traffic.writes) == 2


def test_backfill_resumes_shows_old_findings_and_retention_keeps_their_reports(bot):
    story = bot.story
    bot.restart(extra=SHORT)
    branch = Branch(story, (GPU, step("creeps"), step("lint")))
    branch.land(days=60, gpu=green(1), creeps=green(1), lint="All checks passed")
    branch.land(12, days=20, gpu=green(), creeps=green(9))
    branch.land(2, days=19, ran=False, gpu=WIDER)
    branch.land(4, days=19)
    for index in range(1, 17):
        branch.land(days=10, creeps=green(9 - index / 50))
    middle = story.pipeline.builds[20]["jobs"][0]["id"]
    story.buildkite.traffic.faults.append(Fault(f"{middle}/log", 403))

    assert "retention_days" in story.cli.refusal("backfill", "--days", 200)
    assert story.cli("backfill", "--days", 30).status == 3
    before = len(logs_read(story))
    (loaded,) = story.cli.json("backfill", "--days", 30)["projects"]
    sweep(bot)

    # Of the step that prints no reading, only one log is read.
    assert before + loaded["jobs"] == len(set(logs_read(story))) == len(logs_read(story)) == 2 * 32 + 1
    assert 0 < before < 65
    assert [(i["moves"][0]["shape"], i["refusal"]["rule"]) for i in loaded["investigations"]] == [
        ("step", "old"),
        ("creep", "old"),
    ]
    assert story.writes == []
    assert "Gradual drift" in story.cli.text("backfill", "--days", 30)
    closest = series(bot, has_headroom=True)[0]
    assert (closest.step, round(closest.headroom / 2**30, 2)) == ("gpu", 2.5)
    assert [one.step for one in series(bot, search="CREEPS weights")] == ["creeps"]
    reports = [written(bot, one) for one in found(bot)]
    reads_as("old_findings", *reports)

    bot.restart(extra=SHORT, retention_days=5)
    bot.context.builds.move_cursor("*retention", polled_to=None)
    branch.land(ran=("lint",))
    sweep(bot)

    assert [written(bot, one) for one in found(bot)] == reports
    assert SeriesStore(bot.context.database).points(closest.id) == []
    assert len(bot.context.builds.jobs_of_steps(["gpu", "creeps"])) == 4 + 2


def test_green_jobs_leave_half_the_rate_limit(bot):
    story, branch = bot.story, Branch(bot.story)
    branch.land(15, gpu=green())
    limit = story.buildkite.limits["rest_user"]
    limit.requests, limit.seconds = 50, 600

    bot.sweep()
    warn_early(bot.context)

    assert (limit.used, len(logs_read(story))) == (25, 25 - 1 - 15), "after the list, and each build's jobs"


def test_a_new_reader_carries_a_series_on_unless_it_reads_other_values(bot):
    branch = Branch(bot.story)
    branch.land(3, days=20, gpu=green())
    branch.land(3)
    backfill(bot.context, 30)
    before = {one.metric: one.id for one in series(bot)}
    with (
        bot.context.database.write() as connection
    ):  # as a reader would that knew no slices, and misread weights
        connection.execute(sa.text("update series set hardware = 'NVIDIA', family = 'old ' || id"))
        connection.execute(sa.text(f"update points set value = 1 where series = {before['weights']}"))

    bot.restart(extra='[[pattern]]\ntext = "Pool holds {pool_bytes}"')
    sweep(bot)

    now = {one.metric: one for one in series(bot, hardware="NVIDIA L4")}
    points = {metric: len(SeriesStore(bot.context.database).points(one.id)) for metric, one in now.items()}
    assert now["kv_cache_available"].id == before["kv_cache_available"]
    assert (points["kv_cache_available"], points["weights"]) == (6, 3)
    assert not found(bot)


def test_a_series_can_be_accepted_and_each_part_switched_off(bot):
    branch = Branch(bot.story)
    branch.land(7, gpu=green())
    branch.land(2, gpu=WIDER)
    for off in ("green_jobs = false", "drops = false"):
        bot.restart("report", extra=SHORT + off)
        sweep(bot)
        assert (found(bot), bool(series(bot))) == ([], "drops" in off)

    bot.restart("report", extra=SHORT)
    sweep(bot)
    accept_series(bot.context, Asker("maintainer", "dashboard"), series(bot)[0].id)
    sweep(bot)
    assert [one.refusal.rule for one in found(bot)] == ["accepted"]
    assert [(entry.by, entry.action) for entry in bot.context.overrides.trail()] == [("maintainer", "accept")]

    bot.restart("report", extra=f"{SHORT}min_size_mib = 1024")
    branch.land(3, gpu=green(4, graphs=2, capture=2048))
    sweep(bot)
    assert len(found(bot)) == 1


def test_noise_and_a_random_budget_stay_quiet_and_two_steps_in_noise_are_both_found(bot):
    draw, branch = random.Random(1), Branch(bot.story, (GPU, step("budget")))

    def land(count, level, ran=True):
        shas = []
        for _ in range(count):
            logs = {"gpu": green(draw.gauss(level, 0.03)), "budget": green(draw.choice((3, 5, 7)))}
            shas.append(branch.land(ran=ran, **logs))
        return shas[0]

    land(30, 6)
    sweep(bot)
    assert found(bot) == []

    land(2, 6, ran=False)
    culprits = [land(3, 5.4, ran=False), land(3, 4.7, ran=False)]
    land(3, 4.7)
    sweep(bot)

    assert [[c.sha for c in one.decision.culprits] for one in found(bot)] == [culprits]
    assert [comment.issue for comment in bot.github.comments] == [branch.pull_of(c).number for c in culprits]

    wrongly = branch.pull_of(culprits[0]).number
    bot.say(wrongly, "/memsheriff wrong")
    assert bot.comment(wrongly, "drift").startswith("**Withdrawn:**")


def test_a_commit_that_changes_only_tests_is_not_told(bot):
    bot.restart(extra=SHORT)
    by_test = "import os; os.environ['MACHINE'] = open('tests/a').read(); exec(open('job.py').read())"
    branch = Branch(bot.story, (replace(GPU, arguments=("-c", by_test, "gpu"), permit_on_passed=True),))
    branch.land(7, gpu=green(), gpu_b=WIDER, files={"tests/a": "a"})
    branch.logs["gpu"] = WIDER
    branch.land(2, files={"tests/a": "b"})

    sweep(bot)

    assert (bot.rule, bot.investigation.is_open, bot.github.comments) == ("test_settings", False, [])


def test_a_recovery_during_a_pause_reaches_the_comment_afterwards(bot):
    bot.restart(extra=SHORT)
    branch = Branch(bot.story, (replace(GPU, permit_on_passed=True),))
    branch.land(7, gpu=green())
    pull = branch.pull_of(branch.land(2, gpu=WIDER))
    sweep(bot)
    blame = bot.comment(pull.number, "drift")
    bot.say(pull.number, "/memsheriff pause")
    branch.land(3, gpu=green())
    sweep(bot)
    assert bot.comment(pull.number, "drift") == blame

    bot.say(pull.number, "/memsheriff resume")
    sweep(bot)

    assert "back at its old level" in bot.comment(pull.number, "drift")


def test_a_nightly_steps_far_larger_drop_gets_a_search_of_its_own(bot):
    bot.restart(extra=SHORT)
    branch = Branch(bot.story, (replace(GPU, permit_on_passed=True), step("nightly")))
    branch.land(7, gpu=green(), nightly=green(9))
    small = branch.land(2, ran=["gpu"], gpu=green(5.8))
    sweep(bot)
    large = branch.land(2, ran=["gpu"], nightly=green(3))
    branch.land()

    sweep(bot)

    assert [one.decision.range for one in found(bot)] == [(small,), (large,)]
