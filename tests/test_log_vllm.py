"""vLLM's newer messages, and what its pipeline and Buildkite's Kubernetes agent print around them."""

import subprocess
import sys

import pytest

from forms import FORMS
from logs import BUSY, OOM, TEST, engine, error, fails, gib, info, kv_short, passes, pytest_log, read, start
from memsheriff_probes import shortages
from memsheriff_probes.logs import read_log
from memsheriff_probes.logs.error_lines import exit_cause


def values(log, metric):
    return [reading.value for reading in read(log).readings if reading.metric == metric]


ESTIMATE = engine(14.5).replace("v0.20.0", "v0.35.0")
SUMMARY = info(
    "Free memory on device (32.0/32.5 GiB) on startup. Desired GPU memory utilization is (0.92, 29.9 GiB). "
    "Actual usage is 15.5 GiB for consumed memory (weights + non-torch), 1.5 GiB for peak activation, and "
    "3.0 GiB for CUDAGraph memory. Current kv cache memory in use is 14.5 GiB."
)
MEASURED = info("Memory after warmup: 9.0 GiB free; 900 KV cache blocks (8.5 GiB) fit within the requested")
EXTENDED = info("Extended KV cache to 880 blocks (8.25 GiB).")
REDUCED = info(
    "Reserving 2.0 GiB of GPU memory for frontend multimodal decoding (…); KV cache memory reduced to 12.5 GiB."
)
TOKENS = info("GPU KV cache size: 9,000 tokens")
DRIVER = "RuntimeError: GPU driver error 2: out of memory"


@pytest.mark.parametrize(
    ("log", "sizes"),
    [
        (ESTIMATE + SUMMARY + MEASURED + TOKENS + EXTENDED, [8.25]),
        (ESTIMATE + REDUCED + SUMMARY + REDUCED + MEASURED + error(DRIVER), [8.5]),
        (ESTIMATE + REDUCED + TOKENS + SUMMARY, [12.5]),
        (ESTIMATE + EXTENDED + ESTIMATE + TOKENS, [8.25, 14.5]),
        (ESTIMATE + SUMMARY + error(DRIVER), []),
        (f"{TEST} {ESTIMATE}", []),
        (pytest_log(passes(ESTIMATE)), [14.5]),
        (ESTIMATE + TOKENS + error(DRIVER), [14.5]),
        (kv_short(1.0).replace("v0.20.0", "v0.35.0"), [1]),
        (engine(14.5) + error(DRIVER), [14.5]),
        (info("Initial free memory 40.0 GiB, reserved 20.0 GiB memory for KV Cache as specified by"), [20]),
        (info("Auto set (4.0/64.0) GiB for KV cache on node 0"), [4]),
    ],
)
def test_the_kv_cache_is_its_real_size_and_never_an_estimate(log, sizes):
    assert values(log, "kv_cache_available") == list(map(gib, sizes))


def test_each_rank_keeps_its_own_final_size():
    log = ESTIMATE + "".join(
        info(f"{words} ({size + rank} GiB) fit", f"(Worker_TP{rank} pid=5{rank}) ")
        for words, size in (("9 KV cache blocks", 8), ("Extended KV cache to 9 blocks", 6))
        for rank in (0, 1)
    )

    final = [(r.rank, r.value) for r in read(log).readings if r.metric == "kv_cache_available"]
    assert final == [(0, gib(6)), (1, gib(7))]


def test_consumed_memory_is_not_the_weights():
    assert {reading.metric: reading.value for reading in read(SUMMARY).readings} == {
        "device_free": gib(32),
        "device_total": gib(32.5),
        "gpu_memory_utilization": 0.92,
        "consumed_memory": gib(15.5),
        "peak_activation": gib(1.5),
        "cudagraph_memory": gib(3),
        "kv_cache_available": gib(14.5),
    }
    assert values(BUSY, "gpu_memory_utilization") == [0.9]


@pytest.mark.parametrize(
    "rest",
    [info("Overriding draft model max model len from 4096 to 8192"), start(), start() + TOKENS],
)
def test_a_draft_models_length_is_not_the_engines(rest):
    log = info("Using max model len 8192") + info("Using max model len 4096") + rest

    assert values(log, "max_model_len") == [8192]


SHORTAGES = [
    (DRIVER, "device_oom"),
    ("RuntimeError: CUDA Error: out of memory at /workspace/csrc/cumem_allocator.cpp:62", "device_oom"),
    ("RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at CUDACachingAllocator.cpp", "device_oom"),
    ("RuntimeError: Updating weights layer by layer needs about 6.0 GiB of free device memory", "device_oom"),
    ("ValueError: frontend multimodal GPU decoding reserves 3.0 GiB (2.0 GiB raw-frame", "kv_cache_short"),
    (
        "ValueError: Externally held weights on device cuda:0 (30.0/32.5 GiB) exceed the desired GPU memory utilization (0.5, 16 GiB)",
        "kv_cache_short",
    ),
    (
        "ValueError: The worker already uses 9.0 GiB, more than is reserved, leaving none for the KV cache.",
        "kv_cache_short",
    ),
    ("ValueError: max_num_seqs (384) exceeds available Mamba cache blocks (336)", "kv_cache_short"),
    ("RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes", "host_oom"),
    ("sqlite3.OperationalError: out of memory", "test_failure"),
    ("RuntimeError: GPU driver error 1: invalid argument", "test_failure"),
]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *SHORTAGES,
        (
            "ValueError: Multimodal GPU decode requested 900 bytes, which exceeds the total pool size",
            "device_oom",
        ),
        (
            "ValueError: Available memory on node 0 (3.0/64.0 GiB) on kv cache allocation is less than requested memory for kv (9 GiB).",
            "host_oom",
        ),
        (
            "RuntimeError: Insufficient space in /dev/shm for a queue: 160 MiB required, 64 MiB free.",
            "host_oom",
        ),
        (
            "ValueError: Free memory on device cuda:0 (1.0/32.5 GiB) on startup is less than the engine's budget",
            "device_busy",
        ),
    ],
)
def test_an_engines_shortage_outranks_its_wrapper(text, cause):
    assert [(f.cause, f.text) for f in read(pytest_log(fails(engine() + error(text)))).failures] == [
        (cause, text)
    ]


@pytest.mark.parametrize(("text", "cause"), SHORTAGES)
def test_the_probes_patterns_agree_with_the_reader(text, cause):
    patterns = {
        "device_oom": shortages.DEVICE,
        "kv_cache_short": shortages.KV_CACHE,
        "host_oom": shortages.HOST,
    }

    assert [name for name, pattern in patterns.items() if pattern.search(text)] == [cause] * (
        cause in patterns
    )


def test_the_probes_figures_agree_with_the_reader():
    assert shortages.sizes(shortages.DEVICE_FIGURES, OOM) == {r.metric: r.value for r in read(OOM).readings}


def test_the_probes_patterns_need_nothing_installed():
    assert subprocess.run([sys.executable, "-I", "-S", shortages.__file__]).returncode == 0


@pytest.mark.parametrize(
    ("status", "words", "signature"),
    [
        (
            -7,
            "connected to the agent, but then stopped communicating without exiting normally.",
            "host_oom:killed",
        ),
        (-10, "never connected to the agent. Perhaps the container image", "infrastructure:container"),
    ],
)
def test_a_lost_container_is_known_by_its_status_and_by_the_agents_words(status, words, signature):
    for ending in (f"One or more containers {words}", f"Exited with status {status}"):
        assert [f.signature for f in read(f"{TEST} {engine()}{ending}").failures] == [signature]
    assert ":".join(exit_cause(status)) == signature


COMMAND = 'pytest -v -s models/generation/test_common_models.py -m "core_model and not slow" --shard-id=$JOB'
PREVIEW = COMMAND[:80].replace('"', "").strip()
HEADER = f"+++ :test_tube: Command (1/2): {PREVIEW}"
NEXT = 'echo "+++ :test_tube: Command (2/2): true"'


@pytest.mark.parametrize(
    "script",
    [
        f'$ cd tests\necho "{HEADER}"\n{COMMAND}\n{NEXT}\ntrue',
        f'$ cd tests\necho "{HEADER}"\n({COMMAND}) || CI_OVERALL_STATUS=1',
        f'$ cd tests\necho "{HEADER}"\n{{ {COMMAND}\n}} || CI_OVERALL_STATUS=1',
        f"$ docker run image /bin/sh -e -c $'cd tests\\necho \"{HEADER}\"\\n{COMMAND}\\n{NEXT}\\ntrue'",
        f'Commands:cd tests && echo "{HEADER}" && {COMMAND} && {NEXT} && true',
    ],
)
@pytest.mark.parametrize("form", ["plain", "raw Buildkite"])
def test_the_real_command_comes_from_the_jobs_script(script, form):
    (failure,) = read_log([FORMS[form](f"{script}\n{HEADER}\n{OOM}")]).failures

    assert (failure.command, failure.command_preview) == (COMMAND, PREVIEW)


def test_a_header_alone_gives_no_command():
    facts = read(HEADER + "\n" + pytest_log(fails(kv_short())))

    for fact in (facts.failures[0], facts.engines[0], facts.sessions[0]):
        assert (fact.command, fact.command_preview) == (None, PREVIEW)


def test_the_real_command_comes_from_the_shells_trace():
    assert read(f"+ echo '{HEADER}'\n{HEADER}\n+ {COMMAND}\n{OOM}").failures[0].command == COMMAND


def test_a_shards_header_above_pytests_report_begins_no_command():
    log = HEADER + "\n" + pytest_log(fails(kv_short()))
    log = log.replace("===== short", "+++ :test_tube: Command (1/2): results\n===== short")

    assert [(f.cause, f.command_preview) for f in read(log).failures] == [("kv_cache_short", PREVIEW)]
