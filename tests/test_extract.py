import json
import os
import subprocess

import pytest

from driver import MEMSHERIFF
from logs import GREEN, OOM, RED, TEST, engine, error, fails, gib, pytest_log


def values(result, metric):
    return [reading["value"] for reading in result["readings"] if reading["metric"] == metric]


def test_a_real_vllm_job_gives_both_real_errors_and_each_engines_readings(cli, shared):
    result = cli.json("extract", shared / "buildkite/vllm-64854.log")

    assert (result["cause"], result["hardware"]) == ("test_failure", "NVIDIA H100 80GB HBM3")
    first, second = result["failures"]
    assert (first["test"], first["line"]) == ("distributed/test_elastic_ep.py::test_elastic_ep_scaling", 1907)
    assert first["text"].startswith("ValueError: Actor with name")
    assert (second["test"], second["cause"]) == (first["test"] + "_uneven", "test_failure")
    assert second["text"].startswith("AssertionError: Workspace is locked")
    available = [r for r in result["readings"] if r["metric"] == "kv_cache_available"]
    assert [(r["test"], r["engine"], r["rank"], r["value"]) for r in available] == [
        (failure["test"], 0, rank, gib(43.26)) for failure in (first, second) for rank in (0, 1)
    ]
    assert {r["model"] for r in result["readings"]} == {"deepseek-ai/DeepSeek-V2-Lite-Chat"}


def test_the_failure_is_the_engines_error_and_not_its_wrapper(cli):
    result = cli.extract(RED)

    (failure,) = result["failures"]
    assert (failure["test"], failure["cause"], failure["line"]) == (TEST, "kv_cache_short", 8)
    assert failure["frames"] == ["vllm/v1/check_enough_kv_cache_memory.py:7 in check_enough_kv_cache_memory"]
    assert (values(result, "kv_cache_needed"), values(result, "kv_cache_available")) == ([gib(2)], [gib(1)])


def test_an_oom_is_a_capture_oom_only_inside_capture(cli):
    serving, capturing = (
        cli.extract(pytest_log(fails(engine() + error(OOM, f)))) for f in ("step", "capture_model")
    )

    assert (serving["cause"], capturing["cause"]) == ("device_oom", "capture_oom")
    assert [values(serving, m) for m in ("oom_requested", "device_free", "reserved_unallocated")] == [
        [gib(1.5)],
        [gib(0.5)],
        [gib(4)],
    ]


def test_standard_input_is_read_like_a_file(cli):
    piped = subprocess.run(
        [*MEMSHERIFF, "extract", "-", "--json"], input=RED.encode(), capture_output=True, check=True
    )

    assert json.loads(piped.stdout) == cli.extract(RED)


def test_the_terminal_shows_the_error_and_the_arithmetic(cli):
    cli.compare(GREEN, RED)

    assert "Short by 1.00 GiB" in cli.text("extract", "red.log")
    table = " ".join(cli.text("compare", "green.log", "red.log").split())
    assert "KV cache available 6.00 GiB L5 1.00 GiB L5 −5.00 GiB" in table
    assert "Weights" not in table


def test_a_missing_file_is_named(cli):
    assert cli.refusal("extract", "gone.log") == "memsheriff: gone.log: No such file or directory"
    assert "download the log" in cli.refusal("extract", "https://buildkite.example/org/ci/builds/1")


def test_logs_with_no_reading_in_common_do_not_pass_for_unchanged(cli):
    cli.compare(GREEN, "hello\n")

    assert "no reading in common" in cli.text("compare", "green.log", "red.log")
    assert "no reading in common" not in cli.text("compare", "green.log", "green.log")


def test_a_terminal_without_unicode_gets_the_report(cli, monkeypatch):
    cli.extract(RED)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")

    shown = subprocess.run([*MEMSHERIFF, "extract", "job.log"], capture_output=True, check=True)

    assert b"Short by 1.00 GiB" in shown.stdout


@pytest.mark.parametrize(
    ("options", "status"), [((), 0), (("--json",), 0), (("--fail-over", "5%"), 1)], ids=str
)
def test_a_reader_that_leaves_early_does_not_change_the_exit_status(cli, options, status):
    cli.compare(GREEN, RED)
    reader, writer = os.pipe()
    os.close(reader)

    with os.fdopen(writer, "wb") as pipe:
        command = [*MEMSHERIFF, "compare", "green.log", "red.log", *options]
        ended = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)

    assert (ended.returncode, ended.stderr) == (status, b"")
