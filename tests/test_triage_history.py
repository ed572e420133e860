"""What the builds before and after a failure show: baselines, flakes, fixes and shared causes."""

import pytest

from driver import step
from logs import (
    BROKEN,
    BUSY,
    GREEN,
    OOM,
    RED,
    engine,
    error,
    fails,
    kv_short,
    passes,
    pytest_log,
    start,
)

OTHER = "tests/test_other.py::test_other"
DIP = pytest_log(fails(kv_short(0.44, needed=0.5)))


def green(available, **settings):
    return pytest_log(passes(engine(available, **settings)))


def oom(available):
    return pytest_log(fails(engine(available) + error(OOM)))


@pytest.mark.parametrize(
    ("logs", "expected"),
    [
        pytest.param([GREEN, BROKEN, BROKEN, GREEN, BROKEN], "regression", id="an earlier regression"),
        pytest.param([green(3), DIP, green(4.7), DIP], "flake", id="37584 the same dip before"),
        pytest.param([green(3), green(0.6), green(4.7), DIP], "flake", id="37584 a dip that passed"),
        pytest.param(["ok", "ValueError: survived\nexit 125"], "infrastructure", id="a container that ended"),
    ],
)
def test_the_class_of_the_last_build(story, logs, expected):
    *_, red = [story.ran(gpu=log) for log in logs]

    assert story.only(red)["triage"] == expected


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
