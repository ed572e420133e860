"""One thing that is slow, late or broken loses nothing and holds up nothing else."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from driver import GPU, eventually, job_of, step
from logs import BROKEN, GREEN, RED
from memsheriff.drafts.follow import holding
from memsheriff.ingest.builds import poll
from memsheriff.investigate.advance import advance
from memsheriff.model.errors import OutsideError
from memsheriff.sandbox.faults import Fault
from memsheriff.service.early_warning import warn_early
from memsheriff.triage.intake import triage_waiting
from warning import SHORT, WIDER, Branch, found, green


def test_a_failure_is_noticed_though_we_open_a_gate_in_its_build_before_we_hear_of_it(bot):
    story, steps = bot.story, (GPU, step("other"))
    story.ran(steps, gpu=GREEN, other=GREEN)
    parent = story.build(story.commit(other=BROKEN), steps, run=False)
    story.ran(gpu=RED)
    poll(bot.context)
    triage_waiting(bot.context)
    story.pipeline.unblock(parent, job_of(parent, "block-other"))
    story.pipeline.wait()

    while advance(bot.context, 1):
        story.pipeline.wait()
    poll(bot.context)
    triage_waiting(bot.context)

    assert job_of(parent)["state"] == "passed"
    assert bot.context.investigations.primary(2).job == job_of(parent, "other")["id"]


def test_triage_goes_on_while_an_investigation_is_busy(bot):
    bot.break_the_job()
    poll(bot.context)
    triage_waiting(bot.context)
    advance(bot.context, 1)  # until a memory failure's search has begun, other failures give way to it
    bot.story.ran()
    bot.story.ran((step("other"),), other=BROKEN)
    poll(bot.context)

    with ThreadPoolExecutor(1) as pool, bot.context.exclusive("1"):
        pool.submit(triage_waiting, bot.context).result(60)

    assert len(found(bot)) == 2


def test_a_triggered_build_that_cannot_be_read_holds_up_no_other_failure(bot, monkeypatch):
    monkeypatch.setattr("memsheriff.edges.buildkite.client._PAUSES", ())
    bot.story.ran(gpu=GREEN)
    red = bot.story.ran(gpu=RED)
    other = {"number": 7, "url": f"{bot.story.pipeline.url}/v2/organizations/sandbox/pipelines/amd/builds/7"}
    red["jobs"].insert(
        0, {"id": "0", "type": "trigger", "name": "AMD", "state": "failed", "triggered_build": other}
    )
    red["jobs"][0] |= {name: job_of(red)[name] for name in ("started_at", "finished_at")}
    bot.story.buildkite.traffic.faults.append(Fault("/amd/builds/7", 500, times=10**6))
    poll(bot.context)

    with pytest.raises(OutsideError, match="500"):
        triage_waiting(bot.context)

    assert [one.triage for one in found(bot)] == ["regression"]
    assert [job.name for job in bot.context.builds.awaiting_triage()] == ["AMD"]


def test_a_green_log_that_cannot_be_read_does_not_stop_the_early_warning(bot, monkeypatch):
    monkeypatch.setattr("memsheriff.edges.buildkite.client._PAUSES", ())
    bot.restart(extra=SHORT)
    branch = Branch(bot.story)
    branch.land(7, gpu=green())
    branch.land(5, gpu=WIDER)
    bot.story.buildkite.traffic.faults.append(Fault(f"{job_of(branch.build)['id']}/log", 500, times=10**6))
    poll(bot.context)

    with pytest.raises(OutsideError, match="500"):
        warn_early(bot.context)

    assert [one.triage for one in found(bot)] == ["drift"]


def test_two_pipelines_of_one_repository_take_turns_at_a_culprit(bot, monkeypatch):
    bot.break_the_job()
    bot.restart(mode="bisect")
    bot.sweep()
    bot.restart(mode="propose")
    other = replace(bot.context, project=bot.context.project.model_copy(update={"pipeline": "sandbox/amd"}))
    (culprit,) = bot.investigation.decision.culprits

    asked, hold = [], bot.context.locks.hold
    monkeypatch.setattr(bot.context.locks, "hold", lambda name: asked.append(name) or hold(name))

    with ThreadPoolExecutor(1) as pool, holding(other, [culprit.sha]):
        (taken,) = asked
        turn = pool.submit(advance, bot.context, 1)
        eventually(lambda: asked.count(taken) == 2 or turn.done())
        assert (turn.done(), bot.github.opened) == (False, [])

    assert len(bot.github.opened) == 1
