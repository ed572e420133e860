"""Triage from the build to its investigation. The numbers are vLLM threads in which a situation came up."""

from dataclasses import replace

import pytest

from driver import GPU, job_of, step
from logs import (
    BROKEN,
    BUSY,
    GREEN,
    RED,
    TEST,
    engine,
    error,
    fails,
    kv_short,
    passes,
    pytest_log,
    start,
)
from memsheriff.sandbox.faults import Fault
from memsheriff.sandbox.pipeline import Pipeline

EARLIER = "tests/test_engine.py::test_leaks"
NO_IMAGE = "docker: Error response from daemon: manifest unknown\nexit 125"


def classes(investigations):
    return sorted(investigation["triage"] for investigation in investigations)


def causes(investigation):
    return [failure["cause"] for failure in investigation["failures"]]


def culprits(investigation):
    return [culprit["sha"] for culprit in investigation["culprits"]]


@pytest.fixture(autouse=True)
def allowed_to_do_anything(story):
    story.configure(mode="propose")


def test_44418_a_pass_on_rerun_is_a_flake_whatever_the_commit_changed(story):
    story.ran(gpu=GREEN)
    red = story.build(story.commit("Bump a dependency", gpu=BROKEN, gpu_retry=GREEN))
    story.retry(red)

    investigation = story.only(red, "--act")

    assert (investigation["triage"], investigation["verdict"], story.writes) == ("flake", "no_culprit", [])
    assert "same commit" in investigation["reason"]


def test_a_retry_that_passes_after_triage_ends_the_search(story):
    _, red = story.short_regression(GREEN, BROKEN, gpu_retry=GREEN)
    assert story.only(red)["triage"] == "regression"
    story.retry(red)

    assert story.only(red)["triage"] == "flake"


def test_38169_a_test_that_comes_and_goes_gets_nobody_blamed(story):
    for log in (GREEN, BROKEN, GREEN, GREEN):
        story.ran(gpu=log)

    investigation = story.only(story.ran(gpu=BROKEN), "--act")

    assert (investigation["triage"], story.writes) == ("flake", [])


def test_what_was_taken_for_a_flake_is_searched_once_it_keeps_failing(story):
    for log in (GREEN, BROKEN, GREEN):
        story.ran(gpu=log)
    first = story.ran(gpu=BROKEN)
    taken_for_a_flake = story.only(first)

    investigation = story.only(story.ran())

    assert (investigation["id"], investigation["range"]) == (taken_for_a_flake["id"], [first["commit"]])


def test_54418_a_failure_that_a_later_commit_fixed_costs_no_run(story):
    _, red = story.short_regression()
    fixed = story.ran(gpu=GREEN)

    investigation = story.only(red, "--act")

    assert (investigation["triage"], story.writes) == ("already_fixed", [])
    assert str(fixed["number"]) in investigation["reason"]


def test_39051_eight_jobs_without_their_image_are_one_incident(story):
    steps = [step(f"job-{index}", log="gpu") for index in range(8)]

    investigation = story.only(story.ran(steps, gpu=NO_IMAGE), "--act")

    assert (investigation["triage"], len(investigation["jobs"]), story.writes) == ("infrastructure", 8, [])


def test_a_stopped_agent_is_known_by_what_buildkite_says_of_the_job(story):
    story.ran(gpu=GREEN)
    job_of(red := story.ran(gpu=RED)).update(exit_status=255, signal_reason="agent_stop")

    assert story.only(red)["triage"] == "infrastructure"


def test_39938_memory_left_behind_names_the_test_that_left_it(story):
    quick, second = "tests/test_engine.py::test_parses", "tests/test_engine.py::test_also_serves"
    busy = start() + error(BUSY)
    log = pytest_log(passes(engine(), EARLIER), passes(test=quick), fails(busy), fails(busy, second))

    investigation = story.only(story.ran(gpu=log), "--act")

    assert (investigation["triage"], story.writes) == ("leftover_memory", [])
    assert [EARLIER in failure["reason"] for failure in investigation["failures"]] == [True, True]


def test_42974_a_test_that_its_commit_added_has_no_baseline(story):
    story.ran(gpu=pytest_log(passes(test=EARLIER)))
    added = pytest_log(passes(test=EARLIER), fails(kv_short()))

    first = story.only(story.ran(gpu=added), "--act")

    assert (first["triage"], first["culprits"], story.writes) == ("new_test", [], [])
    assert story.only(story.ran())["id"] == first["id"]


def test_32489_a_job_moved_to_other_hardware_has_no_baseline_there(story):
    story.ran(gpu=pytest_log(passes(engine()), card="NVIDIA H100"))

    investigation = story.only(story.ran(gpu=RED), "--act")

    assert (investigation["triage"], story.writes) == ("new_test", [])
    assert "NVIDIA H100" in investigation["reason"]


def test_38791_a_build_that_never_ran_the_job_is_green_but_no_baseline(story):
    culprit, red = story.regression(GREEN, RED)

    assert {build["state"] for build in story.pipeline.builds[:-1]} == {"passed"}
    assert culprit in story.only(red)["range"]


@pytest.mark.parametrize(
    "state",
    [
        {"state": "failed", "soft_failed": True},
        {"state": "canceled"},
        {"state": "failed", "exit_status": -1},
        {"state": "broken"},
        {"state": "a_state_of_the_future"},
    ],
)
def test_a_job_that_gave_no_verdict_is_no_baseline_even_if_its_test_passed(story, state):
    story.ran(gpu=GREEN)
    job_of(story.ran()).update(state)

    assert len(story.only(story.ran(gpu=RED))["range"]) == 2


def test_a_step_that_never_ran_before_is_unknown(story):
    story.gated(3, gpu=RED)

    assert story.only(story.build())["triage"] == "unknown"


def test_45008_and_41503_a_neighbour_in_the_same_files_is_not_blamed(story):
    story.ran(gpu=GREEN)
    story.gated(
        title="Rework the KV cache memory check", files={"vllm/v1/check_enough_kv_cache_memory.py": "1"}
    )
    culprit, _ = story.gated(2, title="Tidy up", gpu=RED)

    assert culprits(story.only(story.build(), "--act")) == [culprit]


def test_46070_an_old_culprit_is_in_the_range_of_a_job_that_seldom_runs(story):
    story.ran(gpu=GREEN)
    (culprit,) = story.gated(gpu=RED)
    story.gated(45)

    assert story.only(story.build())["range"][0] == culprit


def test_49351_a_hair_short_with_nothing_moved_blames_no_recent_commit(story):
    story.ran(gpu=pytest_log(passes(engine(2.01))), gpu_unlucky=pytest_log(fails(kv_short(1.98, needed=2))))
    story.gated(3)
    story.pipeline.environment["MACHINE"] = "unlucky"
    red = story.build()
    story.pipeline.environment.clear()

    assert story.only(red, "--act")["verdict"] != "confirmed"
    assert story.github.traffic.writes == []


def test_47431_two_failed_attempts_of_one_job_are_one_investigation_and_one_draft(story):
    _, red = story.short_regression()
    story.retry(red)

    assert story.only(red, "--act")["verdict"] == "confirmed"
    assert len(story.github.opened) == 1


def test_successive_red_builds_are_one_investigation_of_the_first_even_on_the_first_day(story):
    _, first = story.short_regression()
    story.ran()

    latest = story.only(story.ran(gpu=pytest_log(fails(kv_short(0.9, capture=2048)))))

    assert (latest["triage"], latest["range"][-1]) == ("already_failing", first["commit"])
    assert (story.only(first)["id"], story.only(first)["triage"]) == (latest["id"], "regression")


def test_a_job_that_was_red_for_another_reason_has_a_new_regression(story):
    story.ran(gpu=pytest_log(passes(test=EARLIER), passes(engine())))
    story.ran(gpu=pytest_log(fails(test=EARLIER, summary="KeyError: 'layers'"), passes(engine())))
    red = story.ran(gpu=pytest_log(fails(test=EARLIER, summary="KeyError: 'layers'"), fails(kv_short())))

    found = {investigation["triage"]: investigation for investigation in story.investigate(red)}

    assert (found["regression"]["range"], causes(found["regression"])) == (
        [red["commit"]],
        ["kv_cache_short"],
    )
    assert causes(found["already_failing"]) == ["test_failure"] * 2


def test_the_same_plain_assertion_in_two_tests_is_two_causes(story):
    story.ran(gpu=pytest_log(passes(test=EARLIER), passes()))
    red = story.ran(
        gpu=pytest_log(fails(test=EARLIER, summary="assert False"), fails(summary="assert False"))
    )

    assert classes(story.investigate(red)) == ["regression"] * 2


def test_a_failure_that_is_not_about_memory_is_bisected_on_pass_and_fail(story):
    culprit, red = story.regression(GREEN, BROKEN)

    investigation = story.only(red, "--act")

    assert (investigation["verdict"], culprits(investigation)) == ("confirmed", [culprit])
    assert investigation["culprits"][0]["delta"] is None


def test_a_later_build_of_an_earlier_commit_is_a_baseline_and_no_fix(story):
    good = story.commit(gpu=GREEN)
    red = story.ran(gpu=RED)
    story.build(good)

    investigation = story.only(red)

    assert (investigation["triage"], investigation["range"]) == ("regression", [red["commit"]])


@pytest.mark.parametrize("key", ["gpu", None])
def test_a_test_is_followed_from_shard_to_shard(story, key):
    steps = (step(key, log="gpu", label="Models %N", parallelism=2),)
    other = pytest_log(passes(test=EARLIER))
    story.ran(steps, gpu_0=GREEN, gpu_1=other)
    lacking = story.ran(steps, gpu_0=other)
    red = story.ran(steps, gpu_1=RED)

    assert story.only(red)["range"] == [lacking["commit"], red["commit"]]


def test_one_cell_of_a_matrix_is_no_baseline_for_another(story):
    def matrix_build(**logs):
        build = story.ran((step(log="small"), step(log="large")), **logs)
        for job, size in zip(build["jobs"], ("small", "large"), strict=True):
            job["matrix"] = {"size": size}
        return build

    matrix_build(small=GREEN, large=GREEN)
    first = matrix_build(large=RED)

    investigation = story.only(matrix_build())

    assert (investigation["triage"], investigation["range"]) == ("already_failing", [first["commit"]])


def test_a_renamed_step_keeps_its_baseline_and_is_bisected_under_both_names(story):
    old, new = (step("engine-tests", log="gpu"),), (step("engine-core", log="gpu"),)
    story.ran(old, gpu=GREEN)
    story.gated(2, old)
    culprit, _ = story.gated(2, old, gpu=RED)
    story.gated(2, new)

    assert culprits(story.only(story.build(steps=new), "--act")) == [culprit]


def test_a_triggered_builds_jobs_stand_for_their_trigger(story):
    world = story.world
    other = story.buildkite.pipelines["sandbox/amd"] = Pipeline(
        "sandbox/amd", world.origin, story.pipeline.url
    )

    def trigger(log):
        sha = story.commit(gpu=log)
        child = other.add_build(sha, [GPU], [GPU])
        other.wait()
        job = {"id": f"trigger-{child['number']}", "type": "trigger", "name": "AMD", "step_key": "amd"}
        job |= {
            "state": child["state"],
            "finished_at": child["finished_at"],
            "triggered_build": {"url": child["url"]},
        }
        return story.build(sha, (), jobs=[job | {"soft_failed": False}])

    trigger(GREEN)
    red = trigger(RED)
    investigation = story.only(red)
    other.close()

    assert (investigation["range"], causes(investigation)) == ([red["commit"]], ["kv_cache_short"])


def test_builds_of_commits_that_a_force_push_removed_count_for_nothing(story):
    base = story.ran(gpu=GREEN)["commit"]
    story.ran()
    _, stale = story.gated(gpu=RED), story.build()
    story.only(stale)
    story.world.origin.author.run("reset", "--hard", base)
    rewritten = story.ran(gpu=RED)

    assert story.only(rewritten)["range"] == [rewritten["commit"]]
    assert story.only(stale, "--act")["refusal"]["rule"] == "history_rewritten"


@pytest.mark.parametrize("log", [None, b"\x89PNG" + bytes(100)])
def test_an_unreadable_log_is_unknown_and_does_not_stop_its_build(story, log):
    steps = (step("first", log="gpu"), GPU)
    story.ran(steps, gpu=GREEN)
    red = story.ran(steps, gpu=RED)
    job_of(red, "first")["finished_at"] = "2020-01-01T00:00:00Z"
    story.pipeline.logs[job_of(red, "first")["id"]] = log

    assert classes(story.investigate(red)) == ["regression", "unknown"]


def test_a_log_that_buildkite_fails_to_serve_is_left_for_later(story):
    steps = (step("first", log="gpu"), replace(GPU, label="Second"))
    story.ran(steps, gpu=GREEN)
    red = story.ran(steps, gpu=RED)
    story.buildkite.traffic.faults.append(fault := Fault(job_of(red, "first")["id"], 500, times=100))

    result = story.cli.json("investigate", red["web_url"])
    assert (result["investigations"][0]["jobs"], "500" in result["note"]) == (["Second"], True)

    fault.times = 0
    assert story.only(red)["jobs"] == ["Second", "Job first"]


def test_logs_are_read_again_when_the_reader_changes(story):
    story.ran(gpu=pytest_log(passes("pool holds 8 GiB\n")))
    story.only(story.ran(gpu=pytest_log(fails("pool holds 2 GiB\npool exhausted\n"))))
    story.configure(
        extra='[[pattern]]\ntext = "pool holds {pool:size}"\n[[pattern]]\ntext = "pool exhausted"\ncause = "device_oom"'
    )

    investigation = story.only(red := story.ran())

    assert (investigation["triage"], investigation["failures"][-1]["test"]) == ("already_failing", TEST)
    assert "−6.00 GiB" in story.report(red)
