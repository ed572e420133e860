"""Probes in the loop: where they run, and when they are set aside."""

import sys

import pytest

from logs import BROKEN, GREEN, RED
from memsheriff.sandbox.world import PIPELINE, PROBE_PIPELINE

COMMAND = [sys.executable, "-S", "probe.py"]
AS_JOB = {"step": "gpu", "command": COMMAND, "pipeline": PROBE_PIPELINE}
HERE = {"step": "g*", "command": COMMAND, "on_this_host": True}


def prints(size, before=""):
    return {"probe.py": f"{before}print('memsheriff: workspace={size} MiB')"}


def regression(story, red=BROKEN, before="", after=None):
    story.commit(files=prints(100, before))
    return story.regression(GREEN, red, files=after or prints(900, before))


def test_a_failure_with_no_reading_takes_two_gpu_runs_where_a_probe_shows_the_step(story):
    story.configure(mode="bisect", probe=[AS_JOB])
    culprit, red = regression(story)

    investigation = story.only(red, "--act")

    assert (investigation["verdict"], investigation["range"], investigation["runs"]) == (
        "confirmed",
        [culprit],
        2,
    )
    assert investigation["culprits"][0]["delta"] == 800 * 2**20
    assert len({build["branch"] for build in story.world.probes.builds}) == investigation["probe_runs"]


def test_a_probe_on_this_host_needs_no_write_sees_no_secret_and_alone_confirms_nothing(story, monkeypatch):
    monkeypatch.setenv("CLOUD_LOGIN", "secret")
    story.configure(probe=[HERE])
    guard = "import os; assert not [name for name in os.environ if 'MEMSHERIFF' in name or 'CLOUD' in name]; "
    culprit, red = regression(story, before=guard)

    investigation = story.only(red)

    assert (investigation["verdict"], investigation["range"]) == ("suspect", [culprit])
    assert (investigation["refusal"]["rule"], story.writes) == ("mode", [])


@pytest.mark.parametrize(
    ("after", "said"),
    [
        (prints(100), "does not reproduce the shift"),
        (prints(50), "does not reproduce the shift"),
        ({"probe.py": "raise SystemExit(125)"}, "cannot test an end of the range"),
    ],
)
def test_a_probe_that_does_not_show_the_move_is_set_aside_in_the_open(story, after, said):
    story.configure(mode="bisect", probe=[HERE])
    culprit, red = regression(story, RED, after=after)

    investigation = story.only(red, "--act")

    assert (investigation["verdict"], investigation["range"]) == ("confirmed", [culprit])
    assert investigation["probe_runs"] == 2
    assert said in story.report(red)


def test_the_job_overrules_a_probe_that_points_to_a_bystander(story):
    story.configure(mode="bisect", probe=[HERE])
    story.ran(gpu=GREEN, files=prints(100))
    story.gated(2)
    story.gated(3, files=prints(900))
    culprit, *_ = story.gated(3, gpu=RED)
    red = story.build()

    assert story.only(red, "--act")["range"] == [culprit]
    assert "but the job is good with that" in story.report(red)


@pytest.mark.parametrize(
    ("probe", "said"),
    [
        ({"step": "gpu", "command": COMMAND}, "on_this_host = true"),
        ({"step": "gpu", "on_this_host": True}, "either target"),
        (AS_JOB | {"pipeline": PIPELINE}, "a pipeline of its own"),
        ({"step": "gpu", "target": "a.py:f", "on_this_host": True, "card": "V100"}, "no card is called V100"),
        ({"target": "vllm-engine", "on_this_host": True, "gpu": True, "models": ["*"]}, "without gpu"),
    ],
)
def test_a_probes_settings_are_checked(story, probe, said):
    story.configure(probe=[probe])

    assert said in story.cli.refusal("investigate", f"https://buildkite.com/{PIPELINE}/builds/1")
