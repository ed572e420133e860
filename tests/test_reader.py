"""Whose reading it is, which error is the real one, and logs in every form."""

import gzip
import json
import random
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forms import FORMS
from logs import (
    CORE,
    OOM,
    RED,
    TEST,
    WRAPPER,
    engine,
    error,
    fails,
    gib,
    info,
    kv_short,
    passes,
    pytest_log,
    start,
)
from memsheriff_probes.logs import UnreadableLogError, read_log
from memsheriff_probes.logs.formats import CATALOGUE

OTHER = "tests/test_engine.py::TestLong::test_context[a b-[1]]"
JOB = pytest_log(
    passes(engine(5) + engine(4, model="org/draft"), OTHER),
    fails(engine(3) + error(OOM, "capture_model")),
    fails(error("KeyError: 'rope'", "load"), "tests/test_other.py::test_loads"),
)


def failures(result, *keys):
    return [tuple(failure[key] for key in keys) for failure in result["failures"]]


def available(result, *keys):
    return [tuple(r[key] for key in keys) for r in result["readings"] if r["metric"] == "kv_cache_available"]


@pytest.mark.parametrize("form", FORMS)
def test_every_labelled_case_holds_in_every_form(cli, shared, form):
    cases = json.loads((shared / "logs/cases.json").read_text())
    assert cases
    for case in cases:
        result = cli.extract(FORMS[form]((shared / "logs" / case["file"]).read_bytes().decode()))

        def reported(metric, value, result=result):
            return any(r["metric"] == metric and abs(r["value"] - value) <= 1 for r in result["readings"])

        assert result["cause"] == case["expect"]["cause"], case["file"]
        for wanted, table in ((True, case["expect"]["metrics"]), (False, case.get("must_not_report", {}))):
            for metric, values in table.items():
                assert [reported(metric, value) for value in values] == [wanted] * len(values), (
                    case["file"],
                    metric,
                )


@pytest.mark.parametrize("form", FORMS)
def test_a_whole_job_reads_the_same_in_every_form(cli, form):
    assert cli.extract(FORMS[form](JOB)) == cli.extract(JOB)


def test_real_logs_of_other_projects_show_no_memory_failure(cli, shared):
    names = ("bash-example.log", "docker-pull.sh.raw", "buildah-build.sh.raw")

    causes = [cli.json("extract", shared / "buildkite" / name)["cause"] for name in names]

    assert causes == ["none", "none", "test_failure"]


def test_each_reading_belongs_to_its_test_model_and_engine_start(cli):
    result = cli.extract(JOB)

    assert available(result, "test", "model", "engine") == [
        (OTHER, "org/model", 0),
        (OTHER, "org/draft", 1),
        (TEST, "org/model", 0),
    ]
    assert failures(result, "test", "cause") == [
        (TEST, "capture_oom"),
        ("tests/test_other.py::test_loads", "test_failure"),
    ]


def test_ranks_of_one_engine_are_numbered_across_its_axes_and_start_it_once(cli):
    log = "".join(start(process=f"(EngineCore_DP{dp} pid=1{dp}) ", tensor_parallel_size=2) for dp in (0, 1))
    for dp, tp in ((1, 1), (0, 1), (1, 0)):
        log += info(
            "Available KV cache memory: 2.0 GiB", f"(APIServer pid=9) (Worker_DP{dp}_TP{tp} pid=2{dp}{tp}) "
        )

    assert available(cli.extract(log), "engine", "rank") == [(0, 3), (0, 1), (0, 2)]


def test_echoes_of_one_error_are_one_failure_and_one_set_of_readings(cli):
    relayed = error(f"RuntimeError: Worker failed with error '{OOM}'")
    worker = error(OOM, "forward", process="(Worker_TP0 pid=50) ")
    dump = info("Dumping input data for V1 LLM engine (v1) with config: model='org/model'")

    result = cli.extract(pytest_log(fails(engine() + relayed + worker + dump + error(WRAPPER), summary=OOM)))

    assert failures(result, "text", "frames") == [(OOM, ["vllm/v1/forward.py:7 in forward"])]
    assert [r["engine"] for r in result["readings"] if r["metric"] == "oom_requested"] == [0]


def test_an_error_that_a_passing_test_expected_is_no_failure(cli):
    assert cli.extract(pytest_log(passes(kv_short())))["failures"] == []


def test_a_tests_own_passed_does_not_end_it(cli):
    assert cli.extract(pytest_log(fails("health check PASSED\n" + kv_short())))["cause"] == "kv_cache_short"


def test_captured_output_is_given_to_the_test_whose_section_it_is_in(cli):
    log = f"""===== test session starts =====
tests/test_engine.py .FF                                       [100%]
===== FAILURES =====
_____ test_serves _____
    def check():
        raise ValueError("No available memory for the cache blocks")
E       {WRAPPER}
----- Captured stdout call -----
{engine() + error(OOM)}_____ TestLong.test_context[a b-[1]] _____
>       assert answer == 4
E       assert 5 == 4
===== short test summary info =====
FAILED {TEST} - RuntimeError: Engine co...
FAILED {OTHER} - assert 5 ...
"""
    result = cli.extract(log)

    assert failures(result, "test", "cause", "text") == [
        (TEST, "device_oom", OOM),
        (OTHER, "test_failure", "assert 5 == 4"),
    ]
    assert available(result, "test") == [(TEST,)]


def test_xdist_and_fixture_errors_name_their_tests(cli):
    log = f"""{TEST}
[gw0] [ 50%] PASSED {OTHER}
[gw1] [100%] ERROR {TEST}
_____ ERROR at setup of test_serves _____
E   RuntimeError: Server exited unexpectedly.
{kv_short()}===== short test summary info =====
ERROR {TEST} - RuntimeError: Server exited unexpectedly.
"""
    assert failures(cli.extract(log), "test", "cause") == [(TEST, "kv_cache_short")]


def test_a_log_that_ends_inside_a_test_blames_that_test(cli):
    assert failures(cli.extract(RED[: RED.index("FAILED")]), "test", "cause") == [(TEST, "kv_cache_short")]


def test_a_script_has_its_command_with_its_settings(cli):
    log = "+++ :test_tube: Command (1/2): TP_SIZE=4 torchrun moe.py\n" + engine() + "ValueError: survived\n"
    log += "+++ :test_tube: Command (2/2): TP_SIZE=2 DP_SIZE=2 torchrun moe.py\n" + kv_short()

    assert failures(cli.extract(log), "test", "command", "command_preview", "engine") == [
        (None, None, "TP_SIZE=2 DP_SIZE=2 torchrun moe.py", 1)
    ]
    assert failures(cli.extract(f"+ TP_SIZE=2 python moe.py\n{OOM}"), "command") == [
        ("TP_SIZE=2 python moe.py",)
    ]


def test_noise_around_the_tests_is_not_the_failure(cli):
    before = "Error response from daemon: toomanyrequests\nRetrying 2 more times...\n"
    after = "run.sh: line 9:   812 Killed   vllm serve\nAttributeError: 'NoneType' object has no attribute 'close'\n"

    assert cli.extract(before + pytest_log(passes(engine())) + after)["failures"] == []
    assert failures(cli.extract(before + pytest_log(fails()) + after), "text") == [(WRAPPER,)]


def test_signatures_ignore_pids_addresses_times_and_sizes(cli):
    def signature(text):
        return cli.extract(f"{CORE}{text}")["failures"][0]["signature"]

    template = "RuntimeError: worker {} at {} on {} lost {} at {} in /tmp/{}/x"
    one = signature(template.format(41, "0x7fa1", "10.0.0.1:5000", "1.5 GiB", "05:06:07", "abc"))

    assert one == signature(
        template.format(9182, "0xdeadbeef", "192.168.1.20:61", "300.00 MiB", "23:00:01", "q_r")
    )
    assert one != signature("RuntimeError: worker 41 has hung")
    assert signature(OOM) == signature("RuntimeError: CUDA error: out of memory")


@pytest.mark.parametrize(
    "template",
    [
        "HF_TOKEN={}",
        "Authorization: Bearer {}",
        "https://user:{}@example.org/x",
        "--api-key {}",
        "{{'hf_token': '{}'}}",
        "https://example.org/?X-Amz-Signature={}&a=b",
        "ghs_12345_{}.eyJhbGciOiJ-x",
        "hf_{}",
        "bkua_{}",
    ],
)
def test_a_secret_is_in_no_result(cli, template):
    secret = "Zx9" * 10
    text = template.format(secret)
    log = f"+++ Command (1/1): {text} pytest\n" + info(
        f"non-default args: {{'api_key': ['{secret}'], 'model': 'm'}}"
    )
    log += pytest_log(fails(error(f"ValueError: refused {text}"), f"{TEST}[{text}]", f"OSError: {text}"))

    facts = read_log([log.encode()])

    assert secret not in repr(facts)
    assert "[REDACTED]" in facts.failures[0].text


def test_what_is_no_log_is_refused_by_name(cli):
    Path("model.bin").write_bytes(random.Random(1).randbytes(5000))
    Path("broken.gz").write_bytes(gzip.compress(JOB.encode())[:20] + bytes(range(200)))
    with Path("huge.log").open("wb") as sparse:
        sparse.truncate(3 << 30)

    assert "model.bin is a binary file" in cli.refusal("extract", "model.bin")
    assert "broken.gz is a damaged gzip" in cli.refusal("extract", "broken.gz")
    assert "temporary is a folder" in cli.refusal("extract", "temporary")
    assert "huge.log is larger than the limit" in cli.refusal("extract", "huge.log")


def test_a_gzip_bomb_is_refused(cli, monkeypatch):
    monkeypatch.setattr("memsheriff_probes.logs.source.MAX_LOG_BYTES", 16 << 20)
    Path("bomb.gz").write_bytes(gzip.compress(b"a" * (1 << 20)) * 200)

    assert "larger than the limit" in cli.refusal("extract", "bomb.gz")


def test_a_flood_of_readings_is_cut_off_and_says_so_but_the_failure_is_kept(monkeypatch):
    monkeypatch.setattr("memsheriff_probes.logs.reader.MOST_READINGS", 1500)
    facts = read_log([b"".join(b"memsheriff: step=%d\n" % step for step in range(1600)), OOM.encode()])

    assert (facts.truncated, len(facts.readings), facts.cause) == (True, 1500, "device_oom")


@given(st.sampled_from(list(FORMS)), st.lists(st.integers(1, 3000), min_size=1, max_size=5))
def test_chunk_boundaries_never_change_a_result(form, sizes):
    data = FORMS[form]("é🚨 \\u padding\n" * 400 + JOB)
    chunks, at = [], 0
    while at < len(data):
        chunks.append(data[at : at + sizes[len(chunks) % len(sizes)]])
        at += len(chunks[-1])

    assert read_log(chunks) == read_log([data])


@given(st.integers(0, len(JOB)), st.sampled_from([(1 << 20) - (1 << 16), 1 << 20]))
def test_nor_does_where_the_scanners_window_ends(offset, edge):
    assert read_log([b"x" * (edge - offset) + b"\n", JOB.encode()]) == read_log([b"x\n", JOB.encode()])


BETWEEN_WRITES = [found.end() for found in re.finditer(r"\n|pid=41\) |\.py:\d+\] |::test_\w+ ", JOB)]


@given(
    st.sets(st.sampled_from(BETWEEN_WRITES)), st.sampled_from(["\x1b_bk;t=1780000000000\x07", "\x1b[0;36m"])
)
def test_nor_does_a_timestamp_or_a_colour_between_two_writes(places, code):
    text = "".join(code * (place in places) + character for place, character in enumerate(JOB))

    assert read_log([text.encode()]) == read_log([JOB.encode()])


@given(st.integers(0, 200_000), st.integers(1, 60))
def test_messages_inside_an_endless_line_are_all_found(lead, count):
    sizes = range(1, count + 1)
    line = "." * lead + "".join(f"Available KV cache memory: {size}.25 GiB{'.' * 1500}" for size in sizes)

    assert [reading.value for reading in read_log([line.encode()]).readings] == [
        gib(size + 0.25) for size in sizes
    ]


pieces = st.sampled_from(
    [
        *JOB.splitlines(keepends=True),
        *(message.template for message in CATALOGUE),
        *[
            "\x1b",
            "\x1b[",
            "\r",
            "\n",
            "9" * 400,
            "E   ",
            "_____ test_x _____\n",
            "memsheriff: a=",
            "1e99",
            "{",
            "(",
        ],
    ]
)


@given(st.lists(pieces.map(str.encode) | st.binary(max_size=6), max_size=60))
def test_any_mixture_of_log_and_junk_is_read_or_refused(parts):
    data = b"".join(parts)
    try:
        facts = read_log([data])
    except UnreadableLogError:
        return
    lines = data.count(b"\n") + data.count(b"\r") + 1
    assert all(1 <= fact.line <= lines for fact in (*facts.readings, *facts.failures))
