"""A log reads the same behind any collector's prefix."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forms import COLLECTORS, FORMS
from logs import OOM, TEST, engine, error, fails, info, passes, pytest_log, read
from memsheriff_probes.logs import read_log

WRAPPED = OOM.replace("allocate 1.50", "allocate\n1.50")
JOB = (
    "$ pytest -v -s tests\n"
    + pytest_log(
        passes("\n" + engine(5) + "memsheriff: peak=9 GiB\n", "tests/test_a.py::test_big[a b]"),
        fails("\n" + engine(3) + error(OOM, "capture_model")),
        fails(
            f'\nTraceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\n{WRAPPED}\n',
            "b.py::test_b",
        ),
        passes(f"\nWARNING 03-04 05:06:07 [a.py:1] {OOM}\n[rank1]: memsheriff: peak=1 GiB\n", "b.py::test_c"),
    )
    + "===== 2 failed, 2 passed in 3.10s =====\n"
)


@pytest.mark.parametrize("collector", COLLECTORS)
@pytest.mark.parametrize(
    "log", [JOB, f"{TEST} \nmemsheriff: peak=8 GiB\nPASSED"], ids=["a job", "three lines"]
)
def test_a_job_reads_the_same(collector, log):
    assert read_log([COLLECTORS[collector](log)]) == read(log)


@given(st.from_regex(r"[\[<#@]?[a-z]{1,6}[-/.]?[0-9]{1,4}( [A-Z]{1,3})?[\]>:|] {1,2}", fullmatch=True))
def test_so_it_does_behind_a_prefix_of_any_shape(prefix):
    assert read("".join(prefix + line for line in JOB.splitlines(keepends=True))) == read(JOB)


def test_an_error_that_every_line_repeats_is_no_prefix():
    assert read("rank 0: CUDA error: out of memory in step 1\n" * 5).cause == "device_oom"


def test_a_prefix_can_cover_part_of_a_log_and_stand_behind_another():
    before = "Cloning\n" * 9
    inner = before + COLLECTORS["BuildKit"](JOB).decode() + "\n" + before

    assert read_log([FORMS["raw Buildkite"](inner)]) == read(before + JOB)
    assert read_log([COLLECTORS["gh"](inner)]) == read(before + JOB)


@pytest.mark.parametrize("collector", ["kubectl", "CRI", "srun", "gh"])
def test_real_logs_read_the_same(shared, collector):
    def gist(facts):
        return [(f.test, f.signature, f.frames) for f in facts.failures], facts.readings, facts.tests

    names = [f"logs/{case['file']}" for case in json.loads((shared / "logs/cases.json").read_text())]
    for name in ["buildkite/vllm-64854.log", *names]:
        log = (shared / name).read_bytes().decode()

        assert gist(read_log([COLLECTORS[collector](log)])) == gist(read(log)), name


@pytest.mark.parametrize(
    "lines",
    [
        "".join(f"attempt {n} gave ValueError: not yet\n" for n in range(9)),
        "".join(f"  - tests/test_a.py::test_{n}\n" for n in range(9)),
        "".join(f"[{n}/9] queued: tests/test_a.py::test_{n}\n" for n in range(9)),
        "[app] warning: slow\n[app] warning: ValueError: ignored\n[app] warning: slow\n",
        "2026-03-04T05:06:07Z all is well\n" * 4 + "2026-03-04T05:06:07Z went past ValueError: x\n",
    ],
)
def test_a_programs_own_words_are_no_prefix(lines):
    facts = read(lines + "memsheriff: peak=1 GiB\n" + info("Done"))

    assert (facts.failures, [reading.test for reading in facts.readings]) == ((), [None])
