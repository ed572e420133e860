"""The pipeline that users are given, in the shells and containers that Buildkite runs it in."""

import random
import re
import sys
import zipfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from check_jsonschema.cli import main as check_jsonschema
from click.testing import CliRunner

from logs import GREEN, OOM, RED, engine, error, fails, pytest_log
from maintainer import Bot
from memsheriff.commands import actions
from memsheriff.config import ProbeSettings
from memsheriff.model.runs import Action, Run, RunState
from memsheriff.runners import probe_job
from memsheriff.runners.probe_calls import call_for, results_of
from memsheriff.sandbox.agent import execute
from memsheriff.sandbox.world import PROBE_PIPELINE
from memsheriff_probes.logs import read_log
from memsheriff_probes.probes.result import Measurement, Outcome, ProbeResult, Source

SHIPPED = (files("memsheriff") / "probe-pipeline.yml").read_text()
SETUP = (Path(__file__).parents[1] / "docs/setup.md").read_text()
COMMAND = {"step": "gpu", "command": [sys.executable, "-S", "probe.py"], "pipeline": PROBE_PIPELINE}
TARGET = {"step": "gpu", "target": "a.py:f", "python": sys.executable, "pipeline": PROBE_PIPELINE}


def without_variables(origin, commit, arguments, _, meta_data, **container):
    return execute(origin, commit, arguments, {}, meta_data, **container)


def short_regression(story, green=GREEN, red=RED):
    story.build(story.commit(gpu=green, files={"probe.py": "print('memsheriff: workspace=1 MiB')"}))
    story.gated(2, gpu=red)
    return story.build()


def probe_logs(story):
    return [log.decode() for log in story.world.probes.logs.values()]


def test_the_pipeline_fits_buildkites_schema_alone_and_with_each_container_in_the_docs():
    def status(pipeline):
        Path("pipeline.yml").write_text(yaml.safe_dump(pipeline))
        arguments = ["--builtin-schema", "vendor.buildkite", "pipeline.yml"]
        return CliRunner().invoke(check_jsonschema, arguments).exit_code

    (step,) = yaml.safe_load(SHIPPED)["steps"]
    section = SETUP.partition("## The probe pipeline")[2].partition("\n## ")[0]
    docker, kubernetes = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", section, re.DOTALL))

    assert [status({"steps": [step | more]}) for more in ({}, docker, kubernetes, {"softly": 1})] == [
        0,
        0,
        0,
        1,
    ]
    assert "$" not in step["command"].replace("$$", ""), "Buildkite would fill it in"


@pytest.mark.parametrize(
    "container",
    [execute, partial(execute, has_agent=False), without_variables],
    ids=["kubernetes", "docker with propagate-environment", "docker with mount-buildkite-agent"],
)
def test_a_large_bundle_and_odd_arguments_arrive_whole(story, monkeypatch, container):
    archive = BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("ballast", random.Random(1).randbytes(500_000))
        zipped.writestr(
            "__main__.py",
            "import sys, zipfile; print(zipfile.ZipFile(sys.argv[0]).testzip(), sys.argv[1:])",
        )
    monkeypatch.setattr(probe_job, "bundle", archive.getvalue)
    story.world.probes.execute = container
    odd = "a  'b' \"c\" $HOME `d`; \\n é"
    story.configure(mode="bisect", max_runs=1, probe=[TARGET | {"target": "*.py", "knobs": {"text": odd}}])

    story.only(short_regression(story), "--act")

    expected = ["*.py", "--mode=simulated", "--card=L4", f"--set=text={odd}"]
    assert [f"None {expected}" in log for log in probe_logs(story)] == [True, True]


@pytest.mark.parametrize(
    ("probe", "container", "said"),
    [
        (COMMAND, partial(without_variables, has_agent=False), "neither in its variables nor from"),
        (COMMAND | {"command": ["python0", "probe.py"]}, execute, "python0: not found"),
        (
            COMMAND,
            lambda *_: (125, b"docker: manifest unknown.\nSee 'docker run --help'.\n"),
            "manifest unknown",
        ),
        (COMMAND | {"command": ["sh", "-c", "echo too old; exit 125"]}, execute, "too old (exit status 125)"),
    ],
    ids=["no agent", "no python", "no image", "its own 125, which arrives as -1"],
)
def test_the_report_says_why_a_probe_could_not_test_and_it_is_not_repeated(story, probe, container, said):
    story.world.probes.execute = container
    story.configure(mode="bisect", max_runs=1, probe=[probe])
    red = short_regression(story)

    story.only(red, "--act")
    story.only(red, "--act")

    assert said in story.report(red)
    assert len(story.world.probes.builds) == 2


def test_a_mended_set_up_is_tried_again_on_retry(story):
    story.world.probes.execute = lambda *_: (127, b"python3: not found\n")
    short_regression(story)
    with closing(Bot(story)) as bot:
        bot.restart("bisect", max_runs=0, probe=[COMMAND])
        bot.sweep()
        story.world.probes.execute = execute
        bot.sweep()
        assert "not found" in str(bot.investigation.probing.set_aside)

        actions.retry(bot.context, actions.Asker("maintainer", "dashboard"), 1)
        bot.sweep()

        assert "does not reproduce" in str(bot.investigation.probing.set_aside)
    assert len(story.world.probes.builds) == 4


def test_readings_of_a_job_that_was_cut_short_are_no_result(story):
    story.world.probes.execute = lambda *_: (-1, b"memsheriff: workspace=1 MiB\n")
    story.configure(mode="bisect", max_runs=1, probe=[COMMAND])
    red = short_regression(story)

    story.only(red, "--act")

    assert "gave no result" in story.report(red)
    assert len(story.world.probes.builds) == 4


@pytest.mark.parametrize(
    ("card", "output", "setting", "simulated"),
    [
        ("NVIDIA A100-SXM4-40GB", "", {}, "A100-40GB"),
        ("NVIDIA H200", error(OOM.replace("22.05", "32.50")), {}, "H200:32.5GiB"),
        ("NVIDIA Z9", error(OOM), {}, "NVIDIA-Z9:22.05GiB"),
        ("NVIDIA Z9", "", {"card": "L4"}, "L4"),
        ("NVIDIA Z9", "", {}, None),
    ],
)
def test_the_simulated_card_is_the_jobs_and_is_never_guessed(card, output, setting, simulated):
    facts = read_log([pytest_log(fails(engine() + output), card=card).encode()])
    job = SimpleNamespace(key="gpu", step="gpu", name="gpu")
    project = SimpleNamespace(probe=[ProbeSettings(**TARGET, **setting)])
    subject = SimpleNamespace(job=job, log=SimpleNamespace(facts=facts), failure=facts.failures[0])

    call = call_for(project, subject, None)

    assert dict(word.split("=") for word in call.arguments[3:]).get("--card") == simulated


def test_without_a_card_no_probe_is_run_and_the_report_says_so(story):
    story.configure(mode="bisect", max_runs=1, probe=[TARGET])
    red = short_regression(story, *(log.replace("NVIDIA L4", "NVIDIA Z9") for log in (GREEN, RED)))

    story.only(red, "--act")

    assert "no card whose memory is known" in story.report(red)
    assert not story.world.probes.builds


def result(outcome):
    return outcome and ProbeResult("a", Source.SIMULATED, None, {}, Measurement(outcome))


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([(Outcome.PASSED, 999)], {"c": result(Outcome.PASSED)}),
        ([(Outcome.CANNOT_TEST, 23)], {"c": None}),
        ([(Outcome.CANNOT_TEST, 25)], {}),
        ([(Outcome.CANNOT_TEST, 25), (Outcome.CANNOT_TEST, 1)], {"c": None}),
        ([(Outcome.PASSED, 2), (Outcome.CANNOT_TEST, 1)], {"c": result(Outcome.PASSED)}),
        ([(None, 1)], {}),
        ([(None, 2), (None, 1)], {"c": None}),
        ([(None, 25), (None, 1)], {}),
    ],
)
def test_only_a_measurement_is_remembered_for_longer_than_a_day(runs, expected):
    def run(outcome, hours):
        at = datetime.now(UTC) - timedelta(hours=hours)
        return Run(1, "c", "s", Action.PROBE_JOB, "t", at, 0, state=RunState.FINISHED, result=result(outcome))

    assert results_of([run(*each) for each in runs]) == expected
