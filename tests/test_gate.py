import json
from pathlib import Path

import pytest

from logs import GREEN, OOM, TEST, engine, fails, gib, info, passes, pytest_log, start
from memsheriff_probes.facts import LogFacts, Reading
from memsheriff_probes.gate import GateCause, Rules, gate
from memsheriff_probes.harm import Worse, plainly_worse_when
from memsheriff_probes.limit import parse_limit
from memsheriff_probes.probes.result import Measurement, Outcome, ProbeResult, Source
from memsheriff_probes.probes.transcript import log_lines, result_lines

BANNER, TALLY = "===== test session starts =====\n", "===== 2 passed in 1.00s =====\n"


def job(*arguments, **settings):
    return pytest_log(passes(engine(*arguments, **settings))) + TALLY


def own(*lines):
    return "".join(f"memsheriff: {line}\n" for line in lines)


def stages(form, **peaks):
    return "".join(f"{form.format(stage, peak)}\n" for stage, peak in peaks.items())


def suite(line="peak=10 GiB", test=TEST, more=()):
    """A test that never moves, and one that prints the line."""
    tests = passes(f"\n{own('peak=1 GiB')}", "a.py::test_tiny"), passes(f"\n{own(line)}", test), *more
    return pytest_log(*tests) + TALLY


def probed(name, peak, outcome=Outcome.PASSED, **knobs):
    found = Measurement(outcome, peak_bytes=peak and gib(peak))
    result = ProbeResult(f"a.py:{name}", Source.SIMULATED, None, knobs, found)
    return "".join(f"{line}\n" for line in (*log_lines(result), *result_lines(result)))


def verdict(cli, green, red, *options):
    done = cli(*command(green, red, "5%"), "--json", *options)
    judged = json.loads(done.out)["gate"]
    assert done.status == bool(judged["causes"]) == (not judged["passed"])
    return judged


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
    assert "by more than 5 bytes" in cli.text(*command(job(), job(), "5"))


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
    other_test = pytest_log(passes(engine(), "tests/test_b.py::test_other")) + TALLY
    for green, red in [("hello\n", "hello\n"), (job(), other_test), (own("steps=1"), own("steps=9"))]:
        assert "no memory reading in common" in cli.refusal(*command(green, red, "5%"))
    assert "give a percentage" in cli.refusal(*command(own("gpu_blocks=9"), own("gpu_blocks=1"), "1MiB"))


FAULTS = {
    "out of memory": (suite(), suite(more=[fails(f"\n{OOM}\n", "a.py::test_new", OOM)]), "memory_failure"),
    "cut off after its readings": (suite(), suite().rpartition("PASSED")[0], "cut_off"),
    "renamed test": (suite(), suite(test=f"{TEST}[bf16]"), "lost_reading"),
    "renamed metric": (suite(), suite("top=10 GiB"), "lost_reading"),
    "not a number": (suite(), suite("peak=nan GiB"), "lost_reading"),
    "cut inside a figure": (own("a=1 GiB") + own("peak=10 GiB"), own("a=1 GiB") + own("peak=1"), "lost_reading"),
    "minus one": (suite(), suite("peak=-1 GiB"), "lost_reading"),
    "a test fails half way": (
        suite(more=[passes(f"\n{own('peak=9 GiB')}", "a.py::b")]),
        suite(more=[fails(f"\n{own('peak=1 GiB')}", "a.py::b", "KeyError: 1")]),
        "lost_reading",
    ),
    "a test prints more": (suite(), suite("peak=10 GiB\nmemsheriff: peak=20 GiB"), "further_reading"),
    "a script prints more": (own("peak=1 GiB"), own("peak=1 GiB") + own("peak=2 GiB"), "further_reading"),
    "a second engine": (job(6), pytest_log(passes(engine(6) + engine(1))) + TALLY, "further_reading"),
    "another probe": (probed("a", 1) + probed("train", 10), probed("a", 1) + probed("infer", 10), "lost_reading"),
    "other knobs": (probed("a", 1) + probed("b", 9, n=8), probed("a", 1) + probed("b", 9, n=1), "lost_reading"),
    "probes trade places": (probed("a", 1) + probed("b", 9), probed("b", 1) + probed("a", 9), "exceeded"),
    "stages trade values": (own("peak=10 GiB", "peak=2 GiB"), own("peak=2 GiB", "peak=10 GiB"), "reordered"),
    "stages trade values beside ranks": (
        start(tensor_parallel_size=2) + own("peak=10 GiB", "peak=2 GiB"),
        start(tensor_parallel_size=2) + own("peak=2.01 GiB", "peak=10 GiB"),
        "reordered",
    ),
    **{
        f"a further {value}": (own("peak=1 GiB"), own("peak=1 GiB", f"peak={value}"), "no_number")
        for value in ("nan GiB", "inf GiB", "nanGiB", "None", "", "-1 GiB", "1,5 GiB", "tensor(5.) GiB")
    },
    "a new size without a number": (suite(), suite("peak=10 GiB pool_bytes=nan"), "no_number"),
    **{
        f"a second pair after {first!r}": (own(f"{first}pool=2 GiB"), own(f"{first}pool=20 GiB"), "exceeded")
        for first in ("peak=1 GiB ", "peak=1GiB, ", "step=3,", "stage=train ", "time=12 ms; ", "peak=1 GiB (of it, ")
    },
    "a second count": (own("peak=1 GiB gpu_blocks=90"), own("peak=1 GiB gpu_blocks=9"), "exceeded"),
    **{
        f"bytes cut to {rest}": (own("peak_bytes=9000000000"), f"memsheriff: peak_bytes={rest}", "cut_off")
        for rest in ("200", "20,", "2000000000")
    },
    "a built-in size cut in its unit": (own("weights=10 GiB"), "memsheriff: weights=20 Gi", "cut_off"),
    "a further figure is cut": (own("peak_bytes=900"), own("peak_bytes=900") + "memsheriff: peak_bytes=2", "cut_off"),
    "the first log's figure is cut": ("memsheriff: free_bytes=90", own("free_bytes=1000"), "cut_off"),
    "what remains grows": (own("remaining_bytes=1 GiB"), own("remaining_bytes=9 GiB"), "exceeded"),
    "a probe raised": (probed("a", 9), probed("a", 1, Outcome.FAILED), "probe_unfinished"),
    "a new probe cannot test": (
        probed("a", 9), probed("a", 9) + probed("b", None, Outcome.CANNOT_TEST), "probe_unfinished",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("green", "red", "cause"), FAULTS.values(), ids=FAULTS)
def test_what_was_not_measured_fails_and_names_its_cause(cli, green, red, cause):
    assert verdict(cli, green, red)["causes"] == [cause]
    assert "The gate fails." in cli(*command(green, red, "5%")).out
    assert verdict(cli, green, green)["passed"]


UNFINISHED = {
    "between tests": suite().partition("===== short")[0],
    "inside a test": suite().rpartition("PASSED")[0],
    "without -v": f"{BANNER}a.py {own('peak=1 GiB')}.",
    "without a banner": f"{TEST} \n{own('peak=1 GiB')}",
    "before another run": suite().rpartition("PASSED")[0] + BANNER + TALLY,
    "the agent was lost": own("peak=1 GiB") + "Exited with status -1 (agent lost)\n",
    "cancelled": own("peak=1 GiB") + "##[error]The operation was canceled.\n",
    "a script ran out of memory": own("peak=1 GiB") + f"{OOM}\n",
    "a script was killed": own("peak=1 GiB") + "Exited with status 137\n",
}


@pytest.mark.parametrize("log", UNFINISHED.values(), ids=UNFINISHED)
def test_two_logs_that_end_equally_early_fail(cli, log):
    assert verdict(cli, log, log)["causes"] == ["cut_off"]


def test_a_first_log_that_is_cut_off_fails_only_if_it_hides_a_reading(cli):
    assert verdict(cli, suite().partition(TEST)[0], suite())["causes"] == ["cut_off"]
    assert verdict(cli, suite().removesuffix(TALLY), suite())["passed"]
    assert verdict(cli, own("peak=1 GiB") + f"{OOM}\n", own("peak=1 GiB", "rest=2 GiB"))["passed"]


WHOLE = {
    "pytest -qq": own("peak=1 GiB") + f".  [100%]\nPASSED {TEST}\n",
    "tests were collected first": f"{BANNER}===== 3/5 tests collected (2 deselected) in 0.01s =====\n{suite()}",
    "only a warning": f"{BANNER}===== 1 warning in 0.01s =====\n{suite()}",
    "a list of tests": f"{TEST}\n\n1 test collected in 0.01s\n{own('peak=1 GiB')}",
    "a test's name at the end": f"{suite()}{TEST}_next\n",
    "two ranks run pytest": BANNER + suite() + TALLY,
    "a known shortage in a test": suite(more=[fails(f"\n{OOM}\n", "a.py::test_old", OOM)]),
    "no last line end": "memsheriff: peak_bytes=9000",
    "words that are no sizes": own("peak=1 GiB stage=train loss=nan model=Qwen3-8B", "version=1.2.3"),
    "another process on the line": own("peak=1 GiB(Worker pid=7) INFO kv_cache_memory_bytes=None"),
}


@pytest.mark.parametrize("log", WHOLE.values(), ids=WHOLE)
def test_a_whole_log_passes_against_itself(cli, log):
    assert verdict(cli, log, log)["passed"]


def test_a_whole_unit_needs_no_line_end_and_a_metric_without_a_number_can_be_excused(cli):
    assert verdict(cli, own("peak=9 GiB"), own("peak=1 GiB").rstrip())["passed"]
    log = own("peak=1 GiB", "pool=nan GiB")
    assert verdict(cli, log, log)["no_numbers"] == [{"metric": "pool", "test": None, "line": 2}]
    assert verdict(cli, log, log, "--removed=pool")["passed"]


@pytest.mark.parametrize(
    "form",
    [
        "{}\nmemsheriff: peak={} GiB",
        "{0} took {1}.5 s\n\nmemsheriff: weights=1 GiB\nmemsheriff: peak={1} GiB",
        "{} memsheriff: peak={} GiB",
        "memsheriff: stage={} peak={} GiB",
    ],
)
def test_stages_pair_by_the_words_on_or_above_their_lines(cli, form):
    green = stages(form, train=10, infer=2)

    assert verdict(cli, green, stages(form, infer=2.01, train=10))["passed"]
    for red in (stages(form, infer=10, train=2), stages(form, infer=10, warm=1, train=2)):
        assert [(c["before"], c["after"]) for c in verdict(cli, green, red)["exceeded"]] == [
            (gib(2), gib(10))
        ]


def test_a_stray_line_names_no_stage_and_close_values_may_trade_places(cli):
    low, middle, high = (f"step\n{own(f'peak={size} GiB')}" for size in (1, 5, 9))
    warned = [each.replace("step", "slow disk") for each in (low, high)]

    assert verdict(cli, warned[0] + middle + high, low + middle + warned[1])["passed"]
    assert verdict(cli, own("peak=10 GiB", "peak=10.1 GiB"), own("peak=10.1 GiB", "peak=10 GiB"))["passed"]


def test_a_log_past_the_readers_limit_fails():
    readings = (Reading("peak", 5, 1, None, None, None, None, is_size=True),)
    judged = gate(
        LogFacts(readings=readings), LogFacts(readings=readings, truncated=True), Rules(parse_limit("5%"))
    )

    assert judged.causes == [GateCause.TOO_LONG]


def test_probes_may_run_in_another_order_and_a_further_reading_may_be_small(cli):
    assert verdict(cli, probed("a", 1) + probed("b", 9), probed("b", 9) + probed("a", 1))["passed"]
    assert verdict(cli, own("peak=2 GiB"), own("peak=2 GiB") + own("peak=1 GiB"))["passed"]


def test_a_renamed_reading_is_still_judged_and_a_removed_one_is_not(cli):
    rename = f"--renamed={TEST}={TEST}[n=2]"

    assert verdict(cli, suite(), suite(test=f"{TEST}[n=2]"), rename)["passed"]
    assert verdict(cli, suite(), suite("peak=20 GiB", f"{TEST}[n=2]"), rename)["causes"] == ["exceeded"]
    assert verdict(cli, suite(), suite("top=20 GiB"), "--removed=*::test_serves")["passed"]
    assert not verdict(cli, suite(), suite("top=20 GiB"), "--removed=test_other")["passed"]
    assert "write OLD=NEW" in cli.refusal(*command(GREEN, GREEN, "5%"), "--renamed=peak")


@pytest.mark.parametrize(
    ("metric", "worse"),
    [
        *[(name, Worse.HIGHER) for name in ("peak", "gpu_memory", "leaked_bytes", "weights")],
        *[(name, Worse.LOWER) for name in ("free_bytes", "headroom", "kv_cache_available")],
        ("free_memory_remaining", Worse.LOWER),
        *[(name, None) for name in ("remaining_bytes", "pool_capacity", "peak_savings", "workspace_left")],
        *[
            (name, None)
            for name in ("leak_after_free", "free_after_load", "pool", "not_available", "free_list")
        ],
    ],
)
def test_only_a_plain_name_gives_a_direction(metric, worse):
    assert plainly_worse_when(metric, is_size=True) is worse


def test_an_unclear_name_fails_either_way_until_it_is_declared(cli):
    low, high = own("leak_after_free=1 GiB"), own("leak_after_free=9 GiB")

    assert "--worse leak_after_free=higher" in " ".join(cli(*command(low, high, "5%")).out.split())
    assert verdict(cli, high, low)["undeclared"] == ["leak_after_free"]
    assert verdict(cli, high, low, "--worse=leak_after_free=higher")["passed"]
    assert not verdict(cli, low, high, "--worse=leak_after_free=higher")["passed"]
    assert "is not METRIC=" in cli.refusal(*command(low, high, "5%"), "--worse=leak_after_free")


def test_what_moved_and_was_not_judged_stands_beside_the_verdict(cli):
    green, red = (job(capture=512 * n) + own(f"peak_mb={100 * n}") for n in (1, 2))

    judged = verdict(cli, green, red)
    assert judged["passed"]
    assert {entry["metric"] for entry in judged["not_judged"]} == {"max_cudagraph_capture_size", "peak_mb"}
    assert "peak_mb" in cli.text(*command(green, red, "5%")).partition("not judged")[2]
    assert verdict(cli, green, red, "--worse=peak_mb=higher")["causes"] == ["exceeded"]


def test_of_the_faulty_samples_only_the_unchanged_one_passes(cli, shared):
    logs = {path.stem: path.read_text() for path in (shared / "faults/gate").glob("*.log")}

    assert {name for name, log in logs.items() if verdict(cli, logs["main"], log)["passed"]} == {
        "main",
        "same",
    }
