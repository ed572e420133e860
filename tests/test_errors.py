"""Which of a log's many errors is the failure, and whose it is."""

import gzip
import json
import tracemalloc

import pytest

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
    read,
    start,
)
from memsheriff_probes.logs import read_log

SECOND = "tests/test_engine.py::test_loads"
NVML = "Failed to initialize NVML: Unknown Error\n"
BANNER, SUMMARY = "===== test session starts =====\n", "===== short test summary info =====\n"


def exits(status):
    return f"🚨 Error: The command exited with status {status}\n"


def traceback(message, function="run", prefix="", source="work()"):
    lines = [
        "Traceback (most recent call last):",
        f'  File "app/main.py", line 3, in {function}',
        f"    {source}",
        message,
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)


def found(log, *names):
    return [tuple(getattr(failure, name) for name in names) for failure in read(log).failures]


def signatures(log):
    return [failure.signature for failure in read(log).failures]


KEY_ERROR, KILLED = "test_failure:KeyError: 'rope'", "host_oom:killed"
REAL = traceback("KeyError: 'rope'")


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (NVML + REAL + exits(1), [KEY_ERROR]),
        (pytest_log(fails(NVML, summary="KeyError: 'rope'")), [KEY_ERROR]),
        (pytest_log(fails(NVML + engine())), [f"test_failure:{WRAPPER}"]),
        (pytest_log(fails(start() + NVML)), ["infrastructure:gpu-driver"]),
        (pytest_log(fails(error("OSError: No space left on device") + engine() + REAL)), [KEY_ERROR]),
        (pytest_log(fails(error("ValueError: no plugin") + engine() + REAL)), [KEY_ERROR]),
        (exits(2) + "Error response from daemon: No such container\n", ["test_failure:exit status 2"]),
        ("a.py:1: UserWarning: Failed to initialize NVML\n" + exits(1), ["test_failure:exit status 1"]),
        ("OSError: Could not resolve host: a.example. Retrying in 2s\n" + REAL, [KEY_ERROR]),
        (traceback("OSError: No space left on device, retrying is useless"), ["infrastructure:disk-full"]),
        (f"{BANNER}{OOM}\n..\n=== 2 passed in 3.10s ===\nValueError: closed file\n", []),
        (f"{NVML}..\n2 passed, 1 warning in 3.10s\n", []),
        (f"{BANNER}=== PASSES ===\n___ test_serves ___\n{OOM}\n{SUMMARY}PASSED {TEST}\n", []),
        (f"{NVML}+++ Command (1/1): python a.py\n" + exits(1), ["test_failure:exit status 1"]),
        (
            f"2026-03-04 05:06:07 - App - WARNING - {OOM}\n03/04/2026 05:06:07 - ERROR - app - KeyError: 'rope'",
            [KEY_ERROR],
        ),
        (
            pytest_log(fails("\nOSError: The command exited with status 1\n")),
            ["test_failure:OSError: The command exited with status #"],
        ),
        ("F.\n1 failed, 1 passed in 3.10s\n", ["test_failure:Tests failed"]),
        (
            traceback("ValueError: closed file").replace("Trace", "Exception ignored in: <f>\nTrace") + REAL,
            [KEY_ERROR],
        ),
    ],
)
def test_noise_hides_no_failure(log, expected):
    assert signatures(log) == expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (f"{WRAPPER}\n" + exits(137), KILLED),
        (REAL + "step 9\n" + exits(137), KILLED),
        (REAL + exits(125), "infrastructure:container"),
        (REAL + "Exited with status -1 (agent lost)\n", "infrastructure:agent-lost"),
        (REAL + "Killed\n", KILLED),
        (f"{OOM}\n" + engine() + exits(125), "infrastructure:container"),
        (f"{OOM}\n" + exits(137), "device_oom:allocation"),
        (pytest_log(fails("Killed\n")) + exits(1), KILLED),
        (f"{TEST} " + REAL + engine() + exits(137), KILLED),
        (f"{TEST} " + REAL + exits(137), KEY_ERROR),
        (REAL + "# Received cancellation signal, interrupting\n" + exits(-1), KEY_ERROR),
        (REAL + "run.sh: line 9:   812 Killed   vllm serve\n" + exits(1), KEY_ERROR),
        (
            "[rank0]: RuntimeError: Connection reset by peer\n"
            "E0304 05:06:07.123 9 torch/api.py:869] failed (exitcode: -9) local_rank: 1 (pid: 7)\n"
            "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n" + exits(1),
            KILLED,
        ),
        (REAL + "ChildFailedError:\n  exitcode  : -9 (pid: 7)\n" + exits(1), KEY_ERROR),
        (
            pytest_log(fails("Fatal Python error: Segmentation fault\n")),
            "test_failure:Fatal Python error: Segmentation fault in test_serves",
        ),
        (
            "OSError: make ended with exit status 2 after 31 s",
            "test_failure:OSError: make ended with exit status 2 after #",
        ),
    ],
)
def test_how_a_job_ended_counts_unless_an_error_explains_it(log, expected):
    assert signatures(log) == [expected]


@pytest.mark.parametrize(
    "name", ["torch._dynamo.exc.BackendCompilerFailed", "OutOfResources", "socket.timeout", "KeyError"]
)
@pytest.mark.parametrize(
    "prefix",
    [
        "",
        f"{CORE}ERROR 03-04 05:06:07 [core.py:20] ",
        "[03/04/2026-05:06:07] [TRT-LLM] [RANK 0] [E] ",
        "2026-03-04 05:06:07,123 - app.main - ERROR - ",
        "0it [00:00, ?it/s]",
        "#12 3.45 ",
    ],
)
def test_what_ends_a_traceback_is_an_exception_whatever_its_name_and_prefix(name, prefix):
    log = pytest_log(fails("\n" + traceback(f"{name}: no way", prefix=prefix) + error(WRAPPER)))

    assert found(log, "text", "line", "frames") == [(f"{name}: no way", 7, ("app/main.py:3 in run",))]
    assert read_log([FORMS["raw Buildkite"](log)]) == read(log)


def test_pytest_names_an_exception_of_any_name_on_its_first_marked_line():
    log = "____ test_serves ____\n>   next(rows)\nE   StopIteration\n____ test_loads ____\n\n\n"
    log += f"E   {WRAPPER}\nE   Hint: look above\n"

    assert found(log, "text") == [("StopIteration",), (WRAPPER,)]


@pytest.mark.parametrize("lead", ["loading...", f"half a line{CORE}ERROR 03-04 05:06:07 [core.py:20] "])
def test_an_error_glued_to_a_log_line_is_one(lead):
    assert found(info(lead + OOM), "text") == [(OOM,)]
    assert found(info(f"recovered from {OOM}"), "text") == []


@pytest.mark.parametrize("message", [OOM, kv_short().splitlines()[-1].partition("] ")[2]])
def test_an_error_can_wrap_anywhere_after_its_name(message):
    def facts(text):
        whole = read(text)
        return whole.failures[0].signature, {(r.metric, r.value) for r in whole.readings}

    for cut in range(message.index(": ") + 2, len(message)):
        assert facts(f"{message[:cut]}\n{message[cut:]}") == facts(message), cut


def test_a_reading_can_wrap_before_its_figure():
    assert [r.value for r in read(info("Available KV cache memory:\n2.5 GiB")).readings] == [gib(2.5)]


LONG_FORM = "____ test_serves ____\n    def warm_up(self):\n{}\n\napp/worker.py:9: \n_ _ _ _ _ _\n    def run():\n>       work()\n"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (traceback(OOM, source="size = (\n        runner.capture_model()\n    )"), "capture_oom"),
        (f"Traceback (most recent call last):\n  runner.py:12 capture_model\n{OOM}", "capture_oom"),
        (traceback(info("Tick", "") + OOM, "capture_model"), "capture_oom"),
        (f"CUDA out of memory.\n{traceback(OOM, 'capture_model')}", "capture_oom"),
        (LONG_FORM.format(">       self.capture_model()") + f"E   {OOM}", "capture_oom"),
        (
            LONG_FORM.format("        self.capture_model()\n>       self.sample()") + f"E   {OOM}",
            "device_oom",
        ),
        (f"capture_model is done\n{traceback(OOM)}", "device_oom"),
    ],
)
def test_capture_is_known_by_any_line_that_was_running(log, cause):
    assert read(log).cause == cause


def test_a_log_that_begins_inside_the_failing_test_keeps_its_error():
    gone = "tests/test_engine.py::test_before_the_cut"
    log = pytest_log(
        fails(test=gone, summary="assert 1 == 2"), fails(engine() + error(OOM)), passes(engine(), SECOND)
    )
    cut = log[log.index("Model loading") :]

    assert found(cut, "test", "cause") == [(TEST, "device_oom"), (gone, "test_failure")]
    assert found(cut[: cut.index(SUMMARY)], "test", "cause") == [(None, "device_oom")]
    assert {reading.test for reading in read(cut).readings} == {TEST, SECOND}


def test_without_v_each_stray_error_goes_to_its_own_test():
    log = BANNER + start() + error("KeyError: 'rope'") + "F" + start() + error(OOM) + f"F\n{SUMMARY}"

    assert found(f"{log}FAILED {SECOND} - {WRAPPER}\nFAILED {TEST} - {WRAPPER}\n", "test", "cause") == [
        (SECOND, "test_failure"),
        (TEST, "device_oom"),
    ]
    assert found(f"{log}FAILED {SECOND} - {WRAPPER}\nFAILED {TEST} - {OOM}\n", "test", "text")[0] == (
        SECOND,
        "KeyError: 'rope'",
    )


def test_a_file_that_cannot_be_collected_is_one_failure():
    section = "____ ERROR collecting tests/test_engine.py ____\nE   ImportError: no rope\n"
    summary = f"{SUMMARY}ERROR test_engine.py - ImportError: no rope\n=== 1 error in 0.1s ===\n"

    for log in (section + summary, summary):
        assert found(BANNER + log, "test", "text") == [("test_engine.py", "ImportError: no rope")]


def test_many_failures_do_not_each_keep_the_text_above_them():
    log = pytest_log(*(fails(error(OOM, "capture_model"), f"{TEST}[{n}]") for n in range(600))).encode()
    read(RED)
    tracemalloc.start()
    facts = read_log([log])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert {(f.cause, f.frames) for f in facts.failures} == {
        ("capture_oom", ("vllm/v1/capture_model.py:7 in capture_model",))
    }
    assert peak < 600 * 15_000


@pytest.mark.parametrize(
    "command",
    ["cd tests && A='b c' timeout 60 pytest -v", "bash run.sh", "./ci/run.sh 2", "/usr/bin/python3.12 a.py"],
)
def test_a_command_is_known_in_its_usual_shapes(command):
    assert found(f"$ {command}\n$ docker run image bash -c x\n{OOM}", "command") == [(command,)]


@pytest.mark.parametrize(
    "form",
    [
        lambda log: json.dumps({"whole": True, "name": 'a "b"', "share": 0.5, "content": log}).encode(),
        lambda log: gzip.compress(log.encode()) + b"\n200 OK\n",
        lambda log: gzip.compress(log.encode())[:-8],
        lambda log: log.encode("utf-32"),
        lambda log: b"\0" + log.encode(),
    ],
)
def test_what_surrounds_a_log_is_left_out(form):
    assert read_log([form(RED)]) == read(RED)


@pytest.mark.parametrize(
    "first",
    ['{"level": "info", "content": "up"}', '{"content": "a"}\n{"content": "b"}', '{"content": "a", oops}'],
)
def test_a_first_line_of_json_does_not_hide_the_log_below(first):
    assert found(f"{first}\n{OOM}\n", "text", "line") == [(OOM, first.count("\n") + 2)]
