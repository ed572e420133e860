"""The simulated engine in the loop: what it takes from a failing log, and `doctor`'s check of its environment."""

import sys
import venv
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from logs import BROKEN, TEST, engine, fails, info, kv_short, pytest_log, read
from memsheriff.config import ProbeSettings
from memsheriff.runners.probe_calls import call_for
from memsheriff_probes.engines.vllm.environment import lacking
from memsheriff_probes.series import Series

ENGINE = {"target": "vllm-engine", "models": ["org/*"], "on_this_host": True, "python": sys.executable}
ASKED = info("non-default args: {'model': 'org/second', 'max_num_seqs': 7, 'trust_remote_code': True}")
TWO_ENGINES = pytest_log(fails(engine(model="org/first") + ASKED + kv_short(model="org/second")))


def call_in(log, series=None, probes=(ENGINE,), **failure):
    facts = read(log)
    subject = SimpleNamespace(
        job=SimpleNamespace(key="any", step="any", name="any"),
        log=SimpleNamespace(facts=facts),
        failure=replace(facts.failures[0], **failure),
    )
    return call_for(SimpleNamespace(probe=[ProbeSettings(**probe) for probe in probes]), subject, series)


def test_any_step_gets_the_card_the_model_and_the_arguments_of_its_failing_engine():
    assert set(call_in(TWO_ENGINES).arguments[2:]) == {
        "vllm-engine",
        "--mode=simulated",
        "--card=L4",
        "--model=org/second",
        "--set=max_model_len=8192",
        "--set=max_num_seqs=7",
        "--set=usage=offline",
        "--set=skip_mm_profiling=True",
    }


def test_where_no_engine_failed_it_is_the_one_whose_reading_moved():
    series = Series("weights", TEST, "org/first", engine=0, rank=0, is_size=True)

    assert "--model=org/first" in call_in(TWO_ENGINES, series, engine=None).arguments


def test_a_test_that_started_no_engine_is_left_to_the_next_probe():
    own = {"target": "a.py:f", "on_this_host": True}

    assert (call_in(BROKEN), call_in(BROKEN, probes=(ENGINE, own)).name) == (None, "a.py:f")


def test_a_model_that_the_project_does_not_allow_is_never_fetched_and_the_report_says_so(story):
    story.configure(probe=[ENGINE | {"models": ["known/*"], "python": "/no/such/python"}])
    _, red = story.short_regression()

    assert "the job's model is none of the probe's" in story.report(red)


def test_a_library_is_lacking_by_its_name_and_only_where_its_marker_holds():
    listed = "# Common\n-r other.txt\npytest>=99  # a pin\nabsent[extra]==1\nelsewhere; python_version < '3'"

    assert set(lacking(sys.executable, listed)) - {"torch", "triton"} == {"absent"}


@pytest.mark.parametrize(
    ("python", "said"), [("missing", "does not run: `No such file"), ("bare/bin/python", "lacks `packaging`")]
)
def test_doctor_finds_an_environment_that_was_not_set_up(story, python, said):
    venv.create("bare", symlinks=True)
    story.configure(probe=[ENGINE | {"python": str(Path(python).absolute())}])

    checks = story.cli.json("doctor")["checks"]

    (check,) = (check for check in checks if check["name"] == "Environment of vllm-engine")
    assert (check["health"], said in check["detail"], "--set-up" in check["advice"]) == (
        "problem",
        True,
        True,
    )


def test_doctor_holds_the_environment_against_the_branchs_requirements(story):
    story.configure(probe=[ENGINE | {"models": ["known/*"]}])
    _, red = story.short_regression(files={"requirements/common.txt": "pytest\nnewly-needed"})
    story.investigate(red)  # which fetches the branch

    assert "newly-needed" in story.cli.text("doctor")
