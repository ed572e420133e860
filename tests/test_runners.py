"""How the service gets its runs: the runners, early readings, sharing and budgets."""

import json
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from driver import GPU, eventually, job_of, step
from logs import BROKEN, GREEN, RED, engine, error, fails, kv_short, passes, pytest_log
from memsheriff.investigate.advance import advance
from memsheriff.model.errors import OutsideError
from memsheriff.sandbox.faults import Fault

BUILDS = {"mode": "bisect", "runners": ["build"], "one_step": "vllm"}


def culprits(investigation):
    return [culprit["sha"] for culprit in investigation["culprits"]]


def ours(story):
    return [build for build in story.pipeline.builds if "meta_data" in build]


def jobs(story, state):
    return [job for build in story.pipeline.builds for job in build["jobs"] if job["state"] == state]


def misleading(story):
    """Sixteen commits, of which the sixth breaks the job and the twelfth looks as if it had."""
    by_notes = "import os; os.environ['MACHINE'] = open('notes').read(); exec(open('job.py').read())"
    steps = (replace(GPU, arguments=("-c", by_notes, "gpu")),)
    story.ran(steps, gpu=GREEN, gpu_b=RED, files={"notes": "a"})
    story.gated(5, steps)
    culprit, *_ = story.gated(6, steps, files={"notes": "b"})
    story.gated(5, steps, files={"config.py": "max_cudagraph_capture_size = 2048\n"})
    return culprit, story.build(steps=steps)


def lasts(build, minutes):
    job = job_of(build)
    job["started_at"] = (datetime.fromisoformat(job["finished_at"]) - timedelta(minutes=minutes)).isoformat()


def test_one_step_builds_are_tagged_and_each_has_a_branch_of_its_own(story):
    story.configure(**BUILDS)
    story.commit(other=GREEN)
    culprit, red = story.regression(GREEN, RED, (GPU, step("other")))

    assert culprits(story.only(red, "--act")) == [culprit]

    built = ours(story)
    assert len({build["branch"] for build in built} - {"main"}) == len(built) == len(story.requests_to_run)
    assert {job["step_key"] for build in built for job in build["jobs"]} == {"gpu"}
    assert {json.loads(build["env"]["VLLM_CI_ONLY_STEP_KEYS"])[0] for build in built} == {"gpu"}
    assert "memsheriff's own" in story.cli.text("investigate", built[0]["web_url"])


def test_a_one_step_build_copies_the_set_up_of_the_failing_build_and_nothing_else(story):
    story.configure(**BUILDS)
    story.build(story.commit(gpu=GREEN), env={"TORCH_NIGHTLY": "1"})
    red = story.build(story.commit(gpu=RED), env={"TORCH_NIGHTLY": "1", "NOAUTO": "1"})

    assert story.only(red, "--act")["verdict"] == "confirmed"
    assert {tuple(build["env"]) for build in ours(story)} == {("TORCH_NIGHTLY", "VLLM_CI_ONLY_STEP_KEYS")}


def test_with_both_runners_a_build_is_made_only_where_no_gate_is_left(story):
    story.configure(**BUILDS | {"runners": ["rerun", "build"]})
    story.ran(gpu=GREEN)
    story.gated(3)
    culprit = story.commit(gpu=RED)
    story.gated(2)

    assert culprits(story.only(story.build(), "--act")) == [culprit]
    assert [build["commit"] for build in ours(story)] == [culprit]


def test_a_commit_whose_pipeline_lacks_the_step_cannot_be_tested(story):
    story.configure(**BUILDS)
    story.ran(gpu=GREEN)
    hidden = [*story.gated(steps=(step("other"),)), *story.gated(gpu=RED)]

    investigation = story.only(story.build(), "--act")

    assert (investigation["range"], investigation["culprits"]) == (hidden, [])
    assert [build["commit"] for build in ours(story)].count(hidden[0]) == 1


@pytest.mark.parametrize("after_acting", [False, True])
def test_a_build_whose_answer_is_lost_is_looked_up_by_its_tag(story, after_acting):
    story.configure(**BUILDS, lease_seconds=1)
    culprit, red = story.regression(GREEN, RED)
    story.buildkite.traffic.faults.append(Fault("POST", after_acting=after_acting))

    assert story.cli("investigate", red["web_url"], "--act").status == 3
    found = story.only(red, "--act")
    assert (culprits(found), found["runs"]) == ([culprit], len(ours(story)))


@pytest.mark.parametrize("runner", ["rerun", "build"])
def test_a_run_keeps_its_place_while_its_request_may_still_arrive(bot, runner):
    bot.restart(**BUILDS | {"runners": [runner]})
    bot.break_the_job()
    bot.story.buildkite.traffic.faults.append(Fault("POST|PUT", 504))
    with pytest.raises(OutsideError, match="504"):
        bot.sweep()

    assert advance(bot.context, 1)

    assert len(bot.story.requests_to_run) == 1


@pytest.mark.parametrize("runner", ["rerun", "build"])
def test_the_search_goes_on_from_the_readings_of_running_jobs(story, monkeypatch, runner):
    story.configure(**BUILDS | {"runners": [runner], "runs_at_once": 9})
    culprit, _ = misleading(story)
    story.pipeline.lingers = b"Available KV cache"
    service = story.serve(monkeypatch)

    (early,) = eventually(lambda: [found for found in service.investigations() if found["culprits"]])

    assert (early["verdict"], culprits(early)) == ("suspect", [culprit])  # it has not been seen to fail
    assert bool(jobs(story, "canceled")) == (runner == "build")
    assert all("meta_data" in build for build in story.pipeline.builds if build["state"] == "canceled")
    story.pipeline.finish_jobs()
    (final,) = eventually(
        lambda: [found for found in service.investigations() if found["verdict"] == "confirmed"]
    )
    assert final["runs"] <= early["runs"] + 1 <= 6  # the culprit runs once more, after its parent


def test_parallel_runs_stay_under_the_projects_cap(story, monkeypatch):
    story.configure(mode="bisect", parallel_runs=3, runs_at_once=2)
    culprit, _ = misleading(story)
    story.pipeline.agent_is_free.clear()
    service = story.serve(monkeypatch)
    eventually(lambda: len(jobs(story, "scheduled")) == 2)
    seen = len(story.buildkite.traffic.seen)
    eventually(lambda: len(story.buildkite.traffic.seen) > seen + 20)

    assert len(jobs(story, "scheduled")) == 2
    story.pipeline.agent_is_free.set()
    eventually(lambda: culprits(service.investigations()[0]) == [culprit])


def test_the_days_gpu_minutes_stop_a_run_that_would_not_fit(story):
    story.configure(mode="bisect", gpu_minutes_per_day=30)
    culprit, red = story.regression(GREEN, RED)
    lasts(red, 45)

    refusal = story.only(red, "--act")["refusal"]

    assert (refusal["rule"], story.writes) == ("gpu_minutes", [])
    assert "about 45 GPU minutes" in refusal["detail"]
    story.configure(mode="bisect", gpu_minutes_per_day=50)
    assert culprits(story.only(red, "--act")) == [culprit]


def test_the_report_states_the_gpu_minutes_spent(story, monkeypatch):
    story.configure(mode="bisect", max_runs=1)
    story.regression(GREEN, RED)
    story.pipeline.lingers = b"test session starts"
    service = story.serve(monkeypatch)
    (job,) = eventually(lambda: [j for j in jobs(story, "running") if j["id"] in story.pipeline.logs])
    job["started_at"] = (datetime.fromisoformat(job["started_at"]) - timedelta(minutes=12)).isoformat()
    story.pipeline.finish_jobs()

    (spent,) = eventually(lambda: [found for found in service.investigations() if found["refusal"]])

    assert round(spent["gpu_minutes"]) == 12
    assert "1 rerun, 12 GPU minutes" in service.get(f"/investigations/{spent['id']}").text


def test_a_build_that_never_starts_is_canceled(story):
    story.configure(**BUILDS, start_timeout_minutes=0.005, max_runs=1)
    _, red = story.regression(GREEN, RED)
    story.pipeline.agent_is_free.clear()

    investigation = story.only(red, "--act")

    assert (investigation["verdict"], investigation["gpu_minutes"]) == ("inconclusive", 0)
    assert [build["state"] for build in ours(story)] == ["canceled"]


def test_two_investigations_of_one_step_share_its_runs(story):
    def log(first, second):
        return pytest_log(first(test="tests/test_a.py::test_a"), second(test="tests/test_b.py::test_b"))

    def runs_out(test):
        return fails(kv_short(capture=2048), test)

    def raises(test):
        return fails(error("KeyError: 'lazy'", "load"), test)

    story.configure(**BUILDS)
    culprit, red = story.regression(log(lambda test: passes(engine(), test), passes), log(runs_out, raises))

    found = story.investigate(red, "--act")

    assert [culprits(one) for one in found] == [[culprit], [culprit]]
    assert sum(one["runs"] for one in found) == len(ours(story)) <= 10


def test_two_commits_that_each_took_headroom_are_both_named(story):
    story.configure(mode="propose")
    story.ran(gpu=GREEN)
    story.gated(2)
    first, *_ = story.gated(3, gpu=pytest_log(passes(engine(available=3.0))))
    second, *_ = story.gated(3, gpu=pytest_log(fails(kv_short())))
    red = story.build()

    investigation = story.only(red, "--act")

    assert (investigation["verdict"], culprits(investigation)) == ("confirmed", [first, second])
    assert [culprit["delta"] for culprit in investigation["culprits"]] == [-3 * 2**30, -2 * 2**30]
    assert "together broke" in (report := story.report(red))
    assert "| 60% |" in report
    assert story.github.opened == []


def test_a_commit_that_made_a_red_job_worse_is_not_its_culprit(story):
    story.configure(mode="bisect")
    story.ran(gpu=GREEN)
    story.gated(2)
    culprit, *_ = story.gated(3, gpu=pytest_log(fails(kv_short(available=1.9))))
    story.gated(3, gpu=pytest_log(fails(kv_short(available=0.5))))

    investigation = story.only(story.build(), "--act")

    assert (investigation["verdict"], culprits(investigation)) == ("confirmed", [culprit])


def test_results_that_ci_already_has_save_runs(story):
    def runs_needed(history, more_reds):
        steps = (replace(GPU, key=f"gpu{history}", permit_on_passed=True),)
        for _ in range(1 + history):
            story.ran(steps, gpu=GREEN)
        story.gated(2, steps)
        story.gated(2, steps, gpu=BROKEN)
        red = story.build(steps=steps)
        for _ in range(more_reds):
            story.ran(steps)
        investigation = story.only(red, "--act")
        assert investigation["verdict"] == "confirmed"
        return investigation["runs"]

    story.configure(mode="bisect")

    assert runs_needed(history=10, more_reds=4) < runs_needed(history=0, more_reds=0) - 2


def test_the_build_runner_needs_to_know_how_to_ask_for_one_step(story):
    url = "https://buildkite.com/sandbox/ci/builds/1"
    story.configure(runners=["build"])
    assert "needs one_step" in story.cli.refusal("investigate", url)
    story.configure(one_step="sglang")
    assert "no preset" in story.cli.refusal("investigate", url)
    story.configure(extra='one_step = { FAST = "1" }')
    assert "whole pipeline" in story.cli.refusal("investigate", url)
