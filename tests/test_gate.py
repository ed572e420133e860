import json
from pathlib import Path

import pytest

from logs import GREEN, TEST, engine, gib, info, passes, pytest_log


def job(*arguments, **settings):
    return pytest_log(passes(engine(*arguments, **settings)))


def own(line):
    return f"memsheriff: {line}\n"


def command(green, red, limit):
    Path("green.log").write_text(green)
    Path("red.log").write_text(red)
    return "compare", "green.log", "red.log", f"--fail-over={limit}"


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        *[(limit, 1) for limit in ("511MiB", "0.49GiB", ".5GB", "1000000", "8%", "0", "0%", "500 mb")],
        *[(limit, 0) for limit in ("512MiB", "0.5GiB", "1GB", "536870912", "8.4 %", "1TiB")],
    ],
)
def test_losing_half_a_gib_of_six_fails_only_a_smaller_limit(cli, limit, status):
    assert cli(*command(job(6), job(5.5), limit)).status == status


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (job(6), job(4)),
        (job(0.5), job(-1)),
        (job(-1), job(-2)),
        (job(weights=10), job(weights=14)),
        (
            engine() + info("GPU KV cache size: 9,000 tokens"),
            engine() + info("GPU KV cache size: 5,000 tokens"),
        ),
        (own("peak=0 MiB"), own("peak=1 MiB")),
        (own("peak_bytes=100"), own("peak_bytes=200")),
        (own("poolFree=2 GiB"), own("poolFree=1 GiB")),
    ],
    ids=range(8),
)
def test_harm_fails_and_the_same_move_back_passes(cli, better, worse):
    assert cli(*command(better, worse, "5%")).status == 1
    assert cli(*command(worse, better, "0%")).status == 0


def test_a_failing_gate_still_prints_everything_and_names_the_reading(cli):
    arguments = command(job(6, 14), job(5, 14.1), "512MiB")
    as_json, table, markdown = cli(*arguments, "--json"), cli(*arguments), cli(*arguments, "--markdown")

    assert (as_json.status, table.status, markdown.status) == (1, 1, 1)
    result = json.loads(as_json.out)
    assert len(result["changes"]) == 2
    assert [(c["metric"], c["after"], c["test"]) for c in result["gate"]["exceeded"]] == [
        ("kv_cache_available", gib(5), TEST)
    ]
    for output in (table, markdown):
        assert "Weights" in output.out
        assert "1 of 2 readings got worse by more than 512MiB" in output.out


def test_a_loss_of_exactly_the_limit_passes_however_bytes_round(cli):
    for hundredths in range(590, 600):
        assert cli(*command(job(hundredths / 100), job((hundredths - 10) / 100), "0.1GiB")).status == 0
    assert cli(*command(own("peak=5 B"), own("peak=1000006 B"), "1000000")).status == 1
    assert "by more than 5 bytes" in cli.text(*command(GREEN, GREEN, "5"))


def test_settings_and_rounding_are_no_harm(cli):
    assert cli(*command(job(capture=512), job(capture=2048), "0%")).status == 0
    assert cli(*command(job(0.11), job(0.10), "5%")).status == 0
    assert cli(*command(job(0.12), job(0.10), "5%")).status == 1


@pytest.mark.parametrize(
    "limit", ["", "much", "-5%", "5%%", "nan", "inf", "0.5", "5G", "1,5GiB", "9" * 5000], ids=range(10)
)
def test_a_bad_limit_is_refused(cli, limit):
    assert "is not a limit" in cli.refusal(*command(GREEN, GREEN, limit))


def test_a_gate_with_nothing_to_judge_does_not_pass(cli):
    other_test = pytest_log(passes(engine(), "tests/test_b.py::test_other"))
    for green, red in [("hello\n", "hello\n"), (GREEN, other_test), (own("steps=1"), own("steps=9"))]:
        assert "no memory reading in common" in cli.refusal(*command(green, red, "5%"))
    assert "give a percentage" in cli.refusal(*command(own("gpu_blocks=9"), own("gpu_blocks=1"), "1MiB"))
