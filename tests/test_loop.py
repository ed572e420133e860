"""From a red build to a verdict: baselines, reruns and what `mode` allows."""

from dataclasses import replace
from pathlib import Path

import pytest

from driver import GPU, job_of, step
from logs import BROKEN, GREEN, OOM, RED, engine, error, fails, kv_short, passes, pytest_log
from memsheriff.sandbox.buildkite import Limit
from memsheriff.sandbox.faults import Fault


def culprits(investigation):
    return [culprit["sha"] for culprit in investigation["culprits"]]


def unblocked(story):
    return {
        job["step_key"]
        for build in story.pipeline.builds
        for job in build["jobs"]
        if job["state"] == "unblocked"
    }


@pytest.mark.parametrize("mode", [None, "propose"])
def test_without_act_it_gives_the_range_and_writes_nothing(story, mode):
    story.configure(**({"mode": mode} if mode else {}))
    culprit, red = story.regression(GREEN, RED)

    investigation = story.only(red)

    assert (investigation["triage"], investigation["verdict"]) == ("regression", "inconclusive")
    assert investigation["range"] == story.git.first_parents("main")[1:]
    assert culprit in investigation["range"]
    assert (investigation["jobs"], investigation["refusal"]["rule"]) == (["Job gpu"], "mode")
    assert story.writes == []


def test_it_needs_no_configuration_to_look_at_a_build(story):
    _, red = story.regression(GREEN, RED)
    Path("memsheriff.toml").unlink()

    assert len(story.only(red)["range"]) == 8
    assert "--act needs mode" in story.cli.refusal("investigate", red["web_url"], "--act")


def test_mode_bisect_reruns_and_leaves_github_alone(story):
    story.configure(mode="bisect")
    culprit, red = story.regression(GREEN, RED)

    investigation = story.only(red, "--act")

    assert (investigation["verdict"], culprits(investigation), investigation["runs"]) == (
        "confirmed",
        [culprit],
        3,
    )
    assert investigation["culprits"][0]["delta"] == -5 * 2**30
    assert story.github.traffic.writes == []
    assert story.only(red, "--act")["id"] == investigation["id"]
    assert len(story.requests_to_run) == 3


def test_a_baseline_pages_back_is_found_on_the_first_day(story):
    story.ran(gpu=GREEN)
    story.gated(70)

    assert len(story.only(story.ran(gpu=RED))["range"]) == 71


@pytest.mark.parametrize(
    "disguise", [{"pull_request": {"id": "9"}}, {"branch": "fork:main"}, {"branch": "feature"}]
)
def test_a_pull_requests_build_is_neither_a_failure_nor_a_baseline(story, disguise):
    story.ran(gpu=GREEN)
    story.build(story.commit(), **disguise)
    not_ours = story.build(story.commit(gpu=RED), **disguise)

    assert story.investigate(not_ours) == []
    assert len(story.only(story.build())["range"]) == 2


def test_a_build_labelled_main_counts_only_if_git_has_its_commit_there(story):
    green = story.ran(gpu=GREEN)
    unmerged = story.ran(gpu=RED)
    story.git.run("update-ref", "refs/heads/side", "main")
    story.git.run("update-ref", "refs/heads/main", green["commit"])

    assert "is not on main" in story.cli.text("investigate", unmerged["web_url"])


def test_jobs_with_different_errors_and_one_cause_share_one_search(story):
    steps = (GPU, step("other"))
    story.configure(mode="bisect")
    story.ran(steps, gpu=GREEN, other=GREEN)
    story.gated(3, steps)
    culprit, *_ = story.gated(
        5, steps, gpu=RED, other=pytest_log(fails(engine(capture=4096) + error(OOM, "capture_model")))
    )

    investigation = story.only(story.build(steps=steps), "--act")

    assert (sorted(investigation["jobs"]), culprits(investigation)) == (["Job gpu", "Job other"], [culprit])
    assert len(unblocked(story)) == 1


def test_a_job_that_only_looked_alike_gets_its_own_search(story):
    steps = (GPU, step("other"))
    story.configure(mode="bisect")
    story.ran(steps, gpu=GREEN, other=GREEN)
    wider = pytest_log(passes(engine(capture=2048)))
    story.gated(2, steps, gpu=wider, other=wider)
    first, _ = story.gated(2, steps, gpu=pytest_log(fails(kv_short(capture=2048, weights=19))))
    second, _ = story.gated(2, steps, other=pytest_log(fails(kv_short(6, needed=9, capture=2048))))

    found = story.investigate(story.build(steps=steps), "--act")

    assert {tuple(one["jobs"]): culprits(one) for one in found} == {
        ("Job gpu",): [first],
        ("Job other",): [second],
    }


def test_an_adjacent_baseline_is_not_enough_without_a_control(story):
    story.configure(mode="propose")
    story.ran(gpu=GREEN)
    red = story.ran(gpu=RED)

    investigation = story.only(red, "--act")

    assert (investigation["verdict"], culprits(investigation)) == ("suspect", [red["commit"]])
    assert investigation["refusal"]["rule"] == "nothing_to_run"
    assert story.github.traffic.writes == []


def test_the_control_may_run_on_an_earlier_commit(story):
    story.configure(mode="bisect")
    story.gated(gpu=GREEN)
    story.ran()

    assert story.only(story.ran(gpu=RED), "--act")["verdict"] == "confirmed"


def test_when_the_machines_changed_nobody_is_blamed(story):
    story.configure(mode="propose")
    story.gated(gpu=GREEN, gpu_new=RED)
    story.ran()
    story.gated(4)
    story.pipeline.environment["MACHINE"] = "new"

    investigation = story.only(story.build(), "--act")

    assert (investigation["verdict"], investigation["culprits"]) == ("no_culprit", [])
    assert story.github.traffic.writes == []


def test_one_failure_that_never_repeats_blames_nobody(story):
    story.configure(mode="propose")
    story.ran(gpu=GREEN, gpu_unlucky=BROKEN)
    story.gated(4)
    story.pipeline.environment["MACHINE"] = "unlucky"
    red = story.build()
    story.pipeline.environment.clear()

    assert story.only(red, "--act")["culprits"] == []
    assert story.github.traffic.writes == []


def test_commits_that_cannot_be_tested_leave_a_range(story):
    story.configure(mode="propose")
    story.ran(gpu=GREEN)
    story.gated(2)
    hidden = [*story.gated(gpu=BROKEN), story.commit(), *story.gated(gpu=RED)]
    story.gated(2)

    investigation = story.only(story.build(), "--act")

    assert (investigation["range"], investigation["culprits"]) == (hidden, [])


def test_a_spent_budget_stops_the_search_and_a_larger_one_resumes_it(story):
    story.configure(mode="bisect", max_runs=1)
    culprit, red = story.regression(GREEN, RED)
    assert (story.only(red, "--act")["refusal"]["rule"], len(story.writes)) == ("budget", 1)

    story.configure(mode="bisect")
    assert culprits(story.only(red, "--act")) == [culprit]


def test_it_opens_only_its_own_tests_gate(story):
    story.configure(mode="bisect")
    story.commit(release="published")
    _, red = story.regression(GREEN, RED, (step("gpu-extended", log="release"), step("release"), GPU))

    assert story.only(red, "--act")["verdict"] == "confirmed"
    assert unblocked(story) == {"block-gpu"}


def test_a_gate_of_another_pattern_stays_shut_until_it_is_configured(story):
    story.configure(mode="bisect")
    _, red = story.regression(GREEN, RED, (replace(GPU, gate="approve-{key}"),))
    assert (story.only(red, "--act")["refusal"]["rule"], unblocked(story)) == ("nothing_to_run", set())
    assert len(story.writes) <= 3  # retries, of the baseline and of the failure

    story.configure(mode="bisect", gate="approve-<key>")
    assert story.only(red, "--act")["verdict"] == "confirmed"


@pytest.mark.parametrize("release", [step("release-wheels", log="gpu"), step(label="Publish the image")])
def test_a_failing_release_step_is_never_rerun(story, release):
    story.configure(mode="bisect")
    _, red = story.short_regression(steps=(release,))

    assert (story.only(red, "--act")["refusal"]["rule"], story.writes) == ("never_run", [])


def test_a_canceled_build_is_passed_over(story):
    story.configure(mode="bisect")
    story.ran(gpu=GREEN)
    story.gated(4)
    story.pipeline.builds[-1]["state"] = "canceled"
    story.gated()
    culprit, *_ = story.gated(3, gpu=RED)

    assert culprits(story.only(story.build(), "--act")) == [culprit]


def test_a_run_that_no_agent_takes_times_out(story):
    story.configure(mode="bisect", start_timeout_minutes=0.005, runs_at_once=2)
    _, red = story.regression(GREEN, RED)
    story.pipeline.agent_is_free.clear()

    investigation = story.only(red, "--act")

    assert (investigation["verdict"], investigation["refusal"]["rule"]) == ("inconclusive", "no_agent")
    assert len(story.writes) == 2


@pytest.mark.parametrize("after_acting", [False, True])
def test_an_unblock_whose_answer_is_lost_is_looked_up_before_it_is_sent_again(story, after_acting):
    story.configure(mode="bisect", lease_seconds=1)
    _, red = story.regression(GREEN, RED)
    story.buildkite.traffic.faults.append(Fault("PUT", after_acting=after_acting))

    assert story.cli("investigate", red["web_url"], "--act").status == 3
    assert len(story.writes) == 1
    assert story.only(red, "--act")["verdict"] == "confirmed"
    assert len(story.requests_to_run) == (3 if after_acting else 4)


def test_reads_are_retried(story):
    _, red = story.short_regression()
    story.buildkite.traffic.faults += [Fault("GET .*/log", times=2), Fault("GET .*/builds$", 503)]

    assert story.only(red)["triage"] == "regression"


def test_it_stays_inside_the_rate_limit(story):
    _, red = story.regression(GREEN, RED)
    story.buildkite.limits["rest_user"] = Limit(3, seconds=1)

    assert story.only(red)["triage"] == "regression"
    assert len(story.buildkite.traffic.seen) > 3
    assert {status for _, status in story.buildkite.traffic.seen} == {200}


def test_it_waits_when_others_have_used_the_limit_up(story):
    _, red = story.short_regression()
    story.buildkite.limits["rest"] = limit = Limit(100, seconds=2)
    for _ in range(100):
        limit.take()

    assert story.only(red)["triage"] == "regression"
    assert [status for _, status in story.buildkite.traffic.seen].count(429) == 1


def test_a_green_or_softly_failed_build_has_nothing_to_investigate(story):
    story.ran(gpu=GREEN)
    soft = story.ran((replace(GPU, soft_fail=True),), gpu=RED)

    assert job_of(soft)["state"] == "failed"
    assert "has failed hard" in story.cli.text("investigate", soft["web_url"])


def test_a_wrong_address_or_token_is_named(story, monkeypatch):
    url = story.ran(gpu=GREEN)["web_url"]

    assert "no build's address" in story.cli.refusal("investigate", "86121")
    assert "No build found" in story.cli.refusal("investigate", f"{url}0")
    monkeypatch.setenv("MEMSHERIFF_BUILDKITE_TOKEN", "wrong")
    assert "MEMSHERIFF_BUILDKITE_TOKEN" in story.cli.refusal("investigate", url)


@pytest.mark.parametrize("variable", ["TORCH_NIGHTLY", "OTHER_IMAGE"])
@pytest.mark.parametrize("has_its_own_build", [True, False])
def test_a_build_that_fails_for_its_variables_blames_no_commit(story, variable, has_its_own_build):
    story.configure(mode="propose")
    story.ran(gpu=GREEN, gpu_nightly=BROKEN)
    story.gated(3)
    story.gated() if has_its_own_build else story.commit()
    story.pipeline.environment["MACHINE"] = "nightly"
    red = story.build(env={variable: "1"})
    story.retry(red)
    story.retry(red)
    story.pipeline.environment.clear()

    assert story.only(red, "--act")["verdict"] != "confirmed"
    assert story.github.traffic.writes == []


def test_a_token_that_could_not_unblock_costs_no_commit_and_no_budget(story):
    story.configure(mode="bisect", run_timeout_minutes=0.01)
    culprit, red = story.regression(GREEN, RED)
    story.buildkite.traffic.faults.append(Fault("PUT", 403, times=2))
    for _ in range(2):
        assert "scopes" in story.cli("investigate", red["web_url"], "--act").err
    story.configure(mode="bisect")

    assert culprits(story.only(red, "--act")) == [culprit]


def test_a_rerun_that_its_infrastructure_ends_is_retried(story):
    story.configure(mode="bisect")
    story.ran(gpu=GREEN)
    story.gated(gpu="docker: Error response from daemon: toomanyrequests\nexit 125", gpu_retry=GREEN)
    culprit, _ = story.gated(2, gpu=RED, gpu_retry=RED)

    investigation = story.only(story.build(), "--act")

    assert (investigation["verdict"], culprits(investigation)) == ("confirmed", [culprit])


def test_a_log_that_lags_behind_its_job_is_read_again(story):
    _, red = story.short_regression()
    story.buildkite.traffic.faults.append(Fault("GET .*/log", 404))

    assert story.only(red)["triage"] == "regression"
