"""The class of one failure, given the runs around it. The numbers are vLLM threads in which it came up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pytest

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
    info,
    kv_short,
    passes,
    pytest_log,
    start,
)
from memsheriff.model.ci import Job
from memsheriff.model.observations import Log
from memsheriff.model.subject import Subject, failures_of, judge
from memsheriff.sandbox.agent import as_the_agent_logs_it
from memsheriff.triage.rules import classify, classify_alone
from memsheriff.triage.track import Track
from memsheriff_probes.logs import read_log
from scripted import played

OTHER = "tests/test_other.py::test_other"
BANNER, SUMMARY = "===== test session starts =====\n", "===== short test summary info =====\n"
TERSE = f"{BANNER}tests/test_engine.py ..x\n{SUMMARY}XFAIL {OTHER}\n=== 2 passed, 1 xfailed in 1.0s ===\n"
UNCOLLECTED = f"{BANNER}___ ERROR collecting tests/test_engine.py ___\nE   ImportError: no rope\nexit 2"
KILLED = "run.sh: line 4:   812 Killed   pytest\nexit 137"
DIP = pytest_log(fails(kv_short(0.44, needed=0.5)))


def green(available, **settings):
    return pytest_log(passes(engine(available, **settings)))


def oom(available, **settings):
    return pytest_log(fails(engine(available, **settings) + error(OOM)))


def command(name):
    return f"+++ Command (1/2): pytest {name}\n"


def free(size):
    return start() + info(f"Initial free memory: {size} GiB; Requested memory: 0.4 (util)")


def with_many_sequences(log):
    return log.replace("max_seq_len", "max_num_seqs=256, max_seq_len")


TWO_SESSIONS = command("a") + pytest_log(passes(test=OTHER)) + command("b") + TERSE


@dataclass
class Case:
    """What one step printed in the failing run, and in those around it."""

    red: str
    before: Sequence[str] = (GREEN,)  # from the baseline on, if there is one
    retry: str | None = None
    later: str | None = None
    failed_once: Sequence[str] = ()  # before the baseline, each between two passes
    older_passes: Sequence[str] = ()  # before the baseline, newest first
    state: dict = field(default_factory=dict)  # of the failing job, where its log does not tell
    _logs: dict = field(default_factory=dict)

    @cached_property
    def subject(self):
        job = self._job(self.red, **self.state)
        (failure,) = failures_of(job, self._logs[job])
        return Subject(job, self._logs[job], failure, (job.step,))

    def finding(self):
        track = Track(
            self.subject,
            same_commit=(self._observe(self.retry, commit=self.subject.job.commit),) if self.retry else (),
            earlier=tuple(map(self._observe, reversed(self.before))),
            latest=self.later and self._observe(self.later),
            isolated_failures=tuple(map(self._observe, self.failed_once)),
            older_passes=tuple(map(self._job, self.older_passes)),
        )
        return classify_alone(self.subject) or classify(track, self._logs.get)

    def _job(self, log, **fields):
        (status, output), number = played(log), len(self._logs)
        ending = {
            "commit": f"commit-{number}",
            "state": "failed" if status else "passed",
            "exit_status": status,
        }
        job = Job(
            f"job-{number}", number, kind="script", key="gpu", step="gpu", name="GPU", **ending | fields
        )
        self._logs[job] = Log(read_log([as_the_agent_logs_it(output, status)]))
        return job

    def _observe(self, log, **fields):
        job = self._job(log, **fields)
        return judge(self.subject, job, self._logs[job], [job])


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


@table(
    ("output", "cause"),
    {
        "54352 an allocation that never says out of memory": (
            error(
                'RuntimeError: torch_call_dispatcher( "aten::new_empty", "") API call failed', "capture_model"
            ),
            "capture_oom",
        ),
        "41439 an NVML assert on a MIG slice": (
            error('RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at "CUDACachingAllocator.cpp":1'),
            "device_oom",
        ),
        "38599 and 51908 too few Mamba blocks": (
            error("ValueError: max_num_seqs (384) exceeds available Mamba cache blocks (336)."),
            "kv_cache_short",
        ),
        "49749 a negative budget": (
            info("Available KV cache memory: -0.4 GiB")
            + error("ValueError: No available memory for the cache blocks"),
            "kv_cache_short",
        ),
        "49476 an OOM while profiling": (error(OOM, "profile_run"), "device_oom"),
        "25290 the next assertion": (error("AssertionError", "init_workspace"), "test_failure"),
    },
)
def test_a_new_failure_is_a_regression_with_its_real_cause(output, cause):
    case = Case(pytest_log(fails(start() + output)))

    assert (case.finding().triage, case.subject.failure.cause) == ("regression", cause)


@table(
    "case",
    {
        "a file that can no longer be collected": Case(UNCOLLECTED),
        "a baseline without -v that names one test": Case(RED, before=[TERSE]),
        "the session without -v": Case(command("b") + RED, before=[TWO_SESSIONS]),
        "a pass on retry, though the readings fell to a thin margin": Case(
            pytest_log(fails(kv_short(1.98, needed=2))), retry=green(2.02)
        ),
        "a budget that once was low": Case(DIP, before=[green(4.7)], older_passes=[green(0.6)] * 2),
        "a change that landed again": Case(RED, failed_once=[RED]),
        "a second engine finds the first still there": Case(
            pytest_log(fails(engine(21) + start() + error(BUSY))), before=[green(21)]
        ),
        "a timeout is no lost agent, whatever its exit status": Case(
            f"{TEST} \n🚨 Error: The command exited with status -1\nexit 1",
            state={"state": "timed_out", "exit_status": -1},
        ),
    },
)
def test_a_regression(case):
    assert case.finding().triage == "regression"


@table(
    "case",
    {
        "a pass on retry": Case(BROKEN, retry=GREEN),
        "it comes and goes": Case(BROKEN, failed_once=[BROKEN]),
        "37584 a budget drawn at random": Case(DIP, before=[green(3.1)], retry=green(4.7)),
        "37584 the same dip before": Case(DIP, before=[green(4.7)], failed_once=[DIP]),
        "37584 a dip that passed": Case(DIP, before=[green(4.7)], older_passes=[green(0.6), green(3)]),
        "a small rise far from any limit": Case(oom(41), before=[green(40)], retry=green(41)),
        "a small fall far from any limit": Case(oom(39), before=[green(40)], retry=green(39)),
    },
)
def test_a_flake(case):
    assert case.finding().triage == "flake"


@table(
    ("red", "later"),
    {
        "it needs less": (RED, green(1, capture=2048)),
        "the memory is back": (RED, green(6, capture=2048)),
        "a setting changed": (oom(2), green(2, max_num_seqs=8)),
    },
)
def test_a_failure_that_was_fixed_forward_is_already_fixed(red, later):
    assert Case(with_many_sequences(red), later=later).finding().triage == "already_fixed"


def test_51015_an_oom_behind_a_start_timeout_is_not_fixed_by_a_lucky_green_run():
    timeout = "RuntimeError: Server failed to start in time."
    case = Case(
        pytest_log(fails(engine(2, weights=18) + error(OOM), summary=timeout)), later=green(2, weights=18)
    )

    assert (case.finding().triage, case.subject.failure.cause) == ("regression", "device_oom")


@table(
    ("before", "red", "expected"),
    {
        "a new file that cannot be collected": ([pytest_log(passes(test=OTHER))], UNCOLLECTED, "new_test"),
        "the session with -v": ([TWO_SESSIONS], command("a") + RED, "new_test"),
        "no earlier build has the step": ([], RED, "new_test"),
        "every test skipped": ([f"{BANNER}=== 3 skipped in 0.1s ==="], RED, "unknown"),
        "pytest never began": (["Nothing to do"], RED, "unknown"),
        "the same failure": ([GREEN, RED], RED, "already_failing"),
        "another failure": ([GREEN, BROKEN], RED, "regression"),
    },
)
def test_what_the_earlier_runs_leave_it(before, red, expected):
    assert Case(red, before).finding().triage == expected


@table(
    "case",
    {
        "47497 a model that cannot be downloaded": Case(
            pytest_log(
                fails(summary="OSError: We couldn't connect to 'https://huggingface.co' to load the files")
            )
        ),
        "a lost agent, whatever its log says": Case(RED, state={"exit_status": -1}),
        "a stopped agent": Case(RED, state={"exit_status": 255, "signal_reason": "agent_stop"}),
        "a card that is busy before any test": Case(pytest_log(fails(error(BUSY))), before=[]),
    },
)
def test_the_machines_fault(case):
    assert case.finding().triage == "infrastructure"


@pytest.mark.parametrize(("state", "cause"), [("failed", "host_oom"), ("timed_out", "test_failure")])
def test_a_kill_is_a_host_oom_unless_the_job_timed_out(state, cause):
    assert Case(KILLED, state={"state": state}).subject.failure.cause == cause


def test_40597_an_oom_on_a_card_that_an_earlier_test_half_filled_is_leftover_memory():
    leaks = passes(free(21.5), OTHER)

    finding = Case(
        pytest_log(leaks, fails(free(9.0) + error(OOM))), [pytest_log(leaks, passes(free(21.5)))]
    ).finding()

    assert finding.triage == "leftover_memory"
    assert OTHER in str(finding.reason)
