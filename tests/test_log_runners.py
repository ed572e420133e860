"""Whose test it is under unittest and under pytest-xdist."""

import subprocess
import sys
from pathlib import Path

import pytest

from forms import COLLECTORS
from logs import OOM, WRAPPER, engine, error, gib, read
from memsheriff_probes.facts import ProbeRun, Result
from memsheriff_probes.logs import read_log
from memsheriff_probes.probes.result import Measurement, Outcome, ProbeResult, Source
from memsheriff_probes.probes.transcript import result_lines

SUITE = f'''
import sys, unittest

class Serving(unittest.TestCase):
    def test_a(self):
        print("memsheriff: peak=1 GiB", file=sys.stderr)

    def test_b(self):
        """Has a docstring."""
        print("memsheriff: peak=2 GiB", file=sys.stderr)
        raise RuntimeError({OOM.partition(": ")[2]!r})

    def test_c(self):
        with self.subTest(size=3):
            self.assertEqual(1, 2)

    @unittest.skip("no card")
    def test_d(self): ...

class Starting(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        raise KeyError("rope")

    def test_e(self): ...
'''
CASE = "suite/test_it.py::Serving"


def run_unittest(*options):
    Path("suite").mkdir()
    Path("suite/test_it.py").write_text(SUITE)
    command = [sys.executable, "-S", "-m", "unittest", *options, "suite.test_it"]
    return subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize("options", [(), ("-v",)])
def test_unittests_failures_are_named_as_pytests(options):
    log = run_unittest(*options)

    assert sorted((f.test, f.cause, f.text[:22]) for f in read(log).failures) == [
        (f"{CASE}::test_b", "device_oom", "RuntimeError: CUDA out"),
        (f"{CASE}::test_c", "test_failure", "AssertionError: 1 != 2"),
        ("suite/test_it.py::Starting", "test_failure", "KeyError: 'rope'"),
    ]
    assert read_log([COLLECTORS["journald"](log)]) == read(log)


def test_with_v_so_are_its_readings_and_passes():
    facts = read(run_unittest("-v"))

    peaks = [(r.test, r.value) for r in facts.readings if r.metric == "peak"]
    assert peaks == [(f"{CASE}::test_a", gib(1)), (f"{CASE}::test_b", gib(2))]
    assert [facts.result_of(f"{CASE}::test_{n}") for n in "abd"] == [
        Result.PASSED,
        Result.FAILED,
        Result.SKIPPED,
    ]


def test_a_servers_shortage_explains_the_unittest_that_lost_it():
    passed = "..\nRan 2 tests in 1.0s\n\nOK\n"
    report = (
        "E\nERROR: test_a (__main__.Case)\nException: no server\nRan 1 test in 1.0s\n\nFAILED (errors=1)\n"
    )

    failures = read(error(OOM) + passed + engine() + error(OOM) + report + passed).failures

    assert [(f.test, f.cause, f.line) for f in failures] == [("Case::test_a", "device_oom", 11)]
    assert read(error(OOM) + passed).failures == ()


def test_a_pytest_tests_own_ok_does_not_end_it():
    assert [r.test for r in read("a.py::test_a \nok\nmemsheriff: peak=1 GiB\n").readings] == ["a.py::test_a"]


def test_under_xdist_live_output_is_nobodys_and_captured_output_is_its_tests():
    log = f"""===== test session starts =====
a.py::test_a
a.py::test_b
{engine(9) + error("KeyError: 'expected'")}[gw0] [ 33%] PASSED a.py::test_a
a.py::test_c
{engine(8)}[gw0] [ 66%] PASSED a.py::test_c
[gw1] [100%] FAILED a.py::test_b
_____ test_b _____
E   assert 1 == 2
----- Captured stdout call -----
{engine(7)}"""
    facts = read(log)

    budgets = [(r.test, r.engine, r.value) for r in facts.readings if r.metric == "kv_cache_available"]
    assert budgets == [(None, 0, gib(9)), (None, 1, gib(8)), ("a.py::test_b", 0, gib(7))]
    assert [(f.test, f.text) for f in facts.failures] == [("a.py::test_b", "assert 1 == 2")]


def test_so_it_is_before_any_worker_has_finished():
    log = "scheduling tests via LoadScheduling\na.py::test_a\na.py::test_b\n" + engine() + error(OOM)

    assert {fact.test for fact in (*read(log).readings, *read(log).failures)} == {None}


def test_under_xdist_errors_are_not_dealt_out_in_order():
    log = "a.py::test_a\na.py::test_b\n" + engine() + error(OOM) + "[gw1] FAILED a.py::test_b\n"
    log += (
        engine()
        + error("KeyError: 'rope'")
        + "[gw0] FAILED a.py::test_a\n===== short test summary info =====\n"
    )
    log += f"FAILED a.py::test_b - {WRAPPER}\nFAILED a.py::test_a - {WRAPPER}\n"

    assert [(f.test, f.text) for f in read(log).failures] == [
        (None, OOM),
        ("a.py::test_b", WRAPPER),
        ("a.py::test_a", WRAPPER),
    ]


def test_each_whole_result_of_a_probe_is_a_run():
    def printed(knobs):
        result = ProbeResult("a.py:f", Source.SIMULATED, None, knobs, Measurement(Outcome.FAILED))
        return "".join(f"{line}\n" for line in result_lines(result))

    long = printed({f"knob{n}": n * 7919 for n in range(400)})
    log = printed({"b": 1, "a": 2}) + long.partition("\n")[0] + "\n" + long

    first, second = read_log([COLLECTORS["kubectl"](log)]).probes
    assert first == ProbeRun(1, "a.py:f", '{"a": 2, "b": 1}', "failed")
    assert second.line == log.count("\n") > 3
