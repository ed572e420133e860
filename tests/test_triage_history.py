"""What the builds before and after a failure show: baselines, flakes, fixes and shared causes."""

import pytest

from driver import job_of, step
from logs import (
    BROKEN,
    BUSY,
    GREEN,
    OOM,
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

OTHER = "tests/test_other.py::test_other"
BANNER, SUMMARY = "===== test session starts =====\n", "===== short test summary info =====\n"
DIP = pytest_log(fails(kv_short(0.44, needed=0.5)))
TERSE = f"{BANNER}tests/test_engine.py ..x\n{SUMMARY}XFAIL {OTHER}\n=== 2 passed, 1 xfailed in 1.0s ===\n"
UNCOLLECTED = f"{BANNER}___ ERROR collecting tests/test_engine.py ___\nE   ImportError: no rope\nexit 2"


def green(available, **settings):
    return pytest_log(passes(engine(available, **settings)))


def oom(available):
    return pytest_log(fails(engine(available) + error(OOM)))


def command(name):
    return f"+++ Command (1/2): pytest {name}\n"


TWO_SESSIONS = command("a") + pytest_log(passes(test=OTHER)) + command("b") + TERSE


@pytest.mark.parametrize(
    ("logs", "expected"),
    [
        pytest.param([GREEN, UNCOLLECTED], "regression", id="a file that can no longer be collected"),
        pytest.param([pytest_log(passes(test=OTHER)), UNCOLLECTED], "new_test", id="a new file that cannot"),
        pytest.param([TERSE, RED], "regression", id="a baseline without -v that names one test"),
        pytest.param([TWO_SESSIONS, command("b") + RED], "regression", id="the session without -v"),
        pytest.param([TWO_SESSIONS, command("a") + RED], "new_test", id="the session with -v"),
        pytest.param([f"{BANNER}=== 3 skipped in 0.1s ===", RED], "unknown", id="every test skipped"),
        pytest.param(["Nothing to do", RED], "unknown", id="pytest never began"),
        pytest.param([GREEN, BROKEN, BROKEN, GREEN, BROKEN], "regression", id="an earlier regression"),
        pytest.param([green(3), DIP, green(4.7), DIP], "flake", id="37584 the same dip before"),
        pytest.param([green(3), green(0.6), green(4.7), DIP], "flake", id="37584 a dip that passed"),
        pytest.param(
            [green(0.6), green(0.6), green(4.7), DIP], "regression", id="a budget that once was low"
        ),
        pytest.param([GREEN, RED, GREEN, RED], "regression", id="a change that landed again"),
        pytest.param(
            [green(21), pytest_log(fails(engine(21) + start() + error(BUSY)))],
            "regression",
            id="a second engine finds the first still there",
        ),
        pytest.param(["ok", "ValueError: survived\nexit 125"], "infrastructure", id="a container that ended"),
    ],
)
def test_the_class_of_the_last_build(story, logs, expected):
    *_, red = [story.ran(gpu=log) for log in logs]

    assert story.only(red)["triage"] == expected


@pytest.mark.parametrize("available", [41, 39])
def test_a_small_move_far_from_any_limit_is_no_step(story, available):
    story.ran(gpu=green(40))
    story.retry(red := story.ran(gpu=oom(available), gpu_retry=green(available)))

    assert story.only(red)["triage"] == "flake"


@pytest.mark.parametrize(
    ("red", "fixed"),
    [
        pytest.param(RED, green(1, capture=2048), id="it needs less"),
        pytest.param(RED, green(6, capture=2048), id="the memory is back"),
        pytest.param(oom(2), green(2, max_num_seqs=8), id="a setting changed"),
    ],
)
def test_a_failure_that_was_fixed_forward_is_already_fixed(story, red, fixed):
    story.ran(gpu=GREEN)
    failed = story.ran(gpu=red.replace("max_seq_len", "max_num_seqs=256, max_seq_len"))
    story.ran(gpu=fixed)

    assert story.only(failed)["triage"] == "already_fixed"


def test_a_script_keeps_its_baseline_when_only_its_key_changes(story):
    story.ran((step("old", log="gpu", label="Examples"),), gpu=engine())
    red = story.ran((step("new", log="gpu", label="Examples"),), gpu=kv_short() + "exit 1")

    assert story.only(red)["range"] == [red["commit"]]


@pytest.mark.parametrize(
    ("left", "expected"), [(pytest_log(passes(test=OTHER)), "regression"), (GREEN, "new_test")]
)
def test_a_test_is_followed_to_another_step_if_it_left_the_first(story, left, expected):
    steps = (step("first"), step("second"))
    story.ran(steps, first=GREEN, second=pytest_log(passes(test=OTHER)))

    assert story.only(story.ran(steps, first=left, second=RED))["triage"] == expected


def test_one_error_is_one_cause_though_only_one_log_shows_what_moved(story):
    steps = (step("first"), step("second"))
    story.ran(steps, first=GREEN, second=pytest_log(passes()))

    assert len(story.only(story.ran(steps, first=oom(2), second=pytest_log(fails(summary=OOM))))["jobs"]) == 2


@pytest.mark.parametrize("log", ["exit 1", "🚨 Error: The command exited with status 1\nexit 1"])
def test_a_bare_exit_status_joins_no_two_jobs(story, log):
    steps = (step("first", log="gpu"), step("second", log="gpu"))
    story.ran(steps, gpu="ok")

    assert len(story.investigate(story.ran(steps, gpu=log))) == 2


def test_one_leak_is_one_investigation_until_the_job_passes(story):
    leak = pytest_log(passes(engine(), OTHER), fails(start() + error(BUSY)))
    first, second, _, third = [story.ran(gpu=log) for log in (leak, leak + "\n", GREEN, leak)]

    assert story.only(first)["id"] == story.only(second)["id"] != story.only(third)["id"]


def test_a_timeout_is_no_lost_agent_whatever_its_exit_status(story):
    story.ran(gpu=GREEN)
    red = story.ran(gpu=f"{TEST} \n🚨 Error: The command exited with status -1\nexit 1")
    job_of(red).update(state="timed_out", exit_status=-1)

    assert story.only(red)["triage"] == "regression"
