"""Each program's messages, and the look-alikes that mean nothing."""

from pathlib import Path

import pytest

from logs import gib
from memsheriff_probes.logs.formats import CATALOGUE
from memsheriff_probes.logs.messages import Template

MIB = 2**20


def metrics(result):
    return {reading["metric"]: reading["value"] for reading in result["readings"]}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Loading model weights took 1.2500 GB", {"weights": gib(1.25)}),
        (
            "Memory profiling results: total_gpu_memory=24.00GiB peak_torch_memory=9.00GiB "
            "non_torch_memory=0.50GiB kv_cache_size=12.00GiB",
            {"device_total": gib(24), "non_torch": gib(0.5), "kv_cache_available": gib(12)},
        ),
        ("the current vLLM instance can use total_gpu_memory (24.00GiB) x", {"device_total": gib(24)}),
        (
            "model weights take 3.00GiB; non_torch_memory takes 0.25GiB; PyTorch activation peak memory takes "
            "1.00GiB; the rest of the memory reserved for KV Cache is 9.00GiB.",
            {
                "weights": gib(3),
                "non_torch": gib(0.25),
                "peak_activation": gib(1),
                "kv_cache_available": gib(9),
            },
        ),
        ("# cuda blocks: 900, # CPU blocks: 30", {"gpu_blocks": 900}),
        ("TPU KV cache size: 1,024 tokens", {"kv_cache_tokens": 1024}),
        ("Available KV cache memory: -1.5 GiB", {"kv_cache_available": gib(-1.5)}),
        ("Estimated CUDA graph memory: 2.0 GiB total", {"cudagraph_memory_estimate": gib(2)}),
        (
            "CUDA graph pool memory: 0.5 GiB (actual), 2.0 GiB (estimated)",
            {"cudagraph_memory": gib(0.5), "cudagraph_memory_estimate": gib(2)},
        ),
        (
            "Encoder graph capturing finished in 1 secs, took 0.10 GiB (3 graphs)",
            {"cudagraph_memory": gib(0.1)},
        ),
        ("Loading weights took 3.10 seconds", {}),
        (
            "Capture cuda graph end. Time elapsed: 2 s. avail mem=9.00 GB. mem usage=1.00 GB.",
            {"cudagraph_memory": gib(1)},
        ),
        (
            "Capture target decode CUDA graph end. elapsed=2 s, mem usage=1.00 GB",
            {"cudagraph_memory": gib(1)},
        ),
        (
            "max_total_num_tokens=500, max_running_requests=4, context_len=64",
            {"kv_cache_tokens": 500, "max_model_len": 64},
        ),
        ("Decode batch. #running-req: 1, #token: 77, token usage: 0.01", {}),
        (
            "Peak memory during memory usage profiling (torch + non-torch): 20.00 GiB, available KV cache memory "
            "when calculating max tokens: 50.00 GiB, fraction is set 0.9, device total memory 80.00 GiB",
            {"kv_cache_available": gib(50), "device_total": gib(80)},
        ),
        (
            "Memory dynamically allocated during inference (inside torch) in memory usage profiling: 2.00 GiB",
            {"peak_activation": gib(2)},
        ),
        (
            "Memory used outside torch (e.g., NCCL and CUDA graphs) in memory usage profiling: 3.00 GiB",
            {"non_torch": gib(3)},
        ),
        (
            "step 3 memsheriff: weights=1.5 GiB memsheriff: accuracy=0.75",
            {"weights": gib(1.5), "accuracy": 0.75},
        ),
        ("memsheriff: peak_bytes=1048576", {"peak_bytes": MIB}),
        ("memsheriff: latency=12 ms", {"latency": 12}),
        ("Current kv cache memory in use is 1048576 bytes.", {"kv_cache_available": MIB}),
        (
            "Available KV cache memory: 2.0 GiB\nCurrent kv cache memory in use is 2147480000 bytes.",
            {"kv_cache_available": gib(2)},
        ),
        ("memsheriff: version=1.2.3", {}),
    ],
)
def test_readings(cli, line, expected):
    result = cli.extract(line)

    assert (result["cause"], metrics(result)) == ("none", expected)


@pytest.mark.parametrize(
    ("line", "cause", "expected"),
    [
        ("ValueError: Cannot auto-fit max_model_len: not enough GPU memory available", "kv_cache_short", {}),
        (
            "ValueError: max_num_seqs (384) exceeds available Mamba cache blocks (336). Each decode",
            "kv_cache_short",
            {"max_num_seqs": 384, "gpu_blocks": 336, "mamba_blocks": 336},
        ),
        (
            "ValueError: To serve at least one request with the model's max seq len (32768),\n"
            "5.12 GiB KV cache is needed, which is larger than the available KV cache memory (0.94 GiB).",
            "kv_cache_short",
            {"max_model_len": 32768, "kv_cache_needed": gib(5.12), "kv_cache_available": gib(0.94)},
        ),
        (
            "ValueError: total_hbm_used_gb=15.0GiB exceeds total_hbm_limit_cap_gb=14.0GiB by 1.0GiB",
            "kv_cache_short",
            {},
        ),
        (
            "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
            "kv_cache_short",
            {},
        ),
        ("RuntimeError: Prefill out of memory. Try to lower your batch size.", "kv_cache_short", {}),
        (
            "[TensorRT-LLM][ERROR] Assertion failed: maxTokensInPagedKvCache must be large enough",
            "kv_cache_short",
            {},
        ),
        (
            "RuntimeError: XPU out of memory. Tried to allocate 64.00 KiB (GPU 0; 8.00 GiB total capacity; 7 GiB already",
            "device_oom",
            {"oom_requested": 65536, "device_total": gib(8)},
        ),
        (
            "HIP out of memory. Tried to allocate 2.00 MiB. GPU 1 has a total capacty of 8.00 GiB of which 0 bytes is free.",
            "device_oom",
            {"oom_requested": 2 * MIB, "device_total": gib(8), "device_free": 0},
        ),
        (
            "RuntimeError: CUDA out of memory occurred when warming up sampler with 256 dummy requests.",
            "device_oom",
            {},
        ),
        ("FAILED tests/test_a.py::test_b - torch.OutOfMemoryError: CUDA out o...", "device_oom", {}),
        ("host:1:2 [0] alloc.h:1 NCCL WARN Cuda failure 2 'out of memory'", "device_oom", {}),
        ("RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED", "device_oom", {}),
        (
            "XlaRuntimeError: RESOURCE_EXHAUSTED: Attempting to reserve 1.50G at the bottom of memory. That was not",
            "device_oom",
            {"oom_requested": gib(1.5)},
        ),
        ("Exception: Capture cuda graph failed: CUDA error: out of memory", "capture_oom", {}),
        ("Exception: Capture cuda graph failed: invalid argument", "test_failure", {}),
        ("[81.2] Out of memory: Killed process 77 (python) total-vm:9000kB", "host_oom", {}),
        (
            "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 900 bytes.",
            "host_oom",
            {},
        ),
        ("(raylet) 2 Workers (tasks / actors) killed due to memory pressure (OOM)", "host_oom", {}),
        ("Killed", "host_oom", {}),
        ('RuntimeError: torch_call_dispatcher("aten::empty", "") API call failed', "device_oom", {}),
        ("Cuda failure 2 'out of memory'", "device_oom", {}),
        ("RuntimeError: Triton Error [CUDA]: out of memory", "device_oom", {}),
        ("Rank #0 failed: CUDA out of memory. Giving up", "device_oom", {}),
        ("#12 3.41 cp: error writing 'a': No space left on device", "infrastructure", {}),
        ('time="05:06" level=error msg="write a: no space left on device"', "infrastructure", {}),
        ("  error: could not write 'a': No space left on device", "infrastructure", {}),
        (
            "fatal: unable to access 'https://a.example/': Could not resolve host: a.example",
            "infrastructure",
            {},
        ),
        ("ValueError: Memory of devices devices=[0] not free after dur_s=120.00", "device_busy", {}),
        ("ValueError: The memory capacity is unbalanced. Some GPUs may be occupied", "device_busy", {}),
        ("OSError: [Errno 28] No space left on device", "infrastructure", {}),
        ("nvidia-container-cli: initialization error: nvml error", "infrastructure", {}),
        ("Failed to initialize NVML: Unknown Error", "infrastructure", {}),
        ("🚨 Error: The command exited with status 125", "infrastructure", {}),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem.", "test_failure", {}),
        ("RuntimeError: CUDA error: an illegal memory access was encountered", "test_failure", {}),
        ("RuntimeError: NCCL error: unhandled cuda error", "test_failure", {}),
        (
            "HTTPError: 429 Client Error: Too Many Requests for url: http://localhost:8000/v1",
            "test_failure",
            {},
        ),
        ("FAILED tests/test_a.py::test_b - assert 'CUDA out of memory. Tried' in ''", "test_failure", {}),
    ],
)
def test_failures(cli, line, cause, expected):
    result = cli.extract(line)

    assert (result["cause"], metrics(result)) == (cause, expected)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "If out-of-memory error occurs during cudagraph capture, consider decreasing `gpu_memory_utilization`",
        "Lower the batch size to avoid CUDA out of memory errors",
        "Decode out of memory happened. #retracted_reqs: 3",
        "KV cache pool is full. Retract requests.",
        "The memory capacity is unbalanced. Some GPUs may be occupied by other processes.",
        "GPU KV cache usage: 99.9%",
        "No available shared memory broadcast block found in 60 seconds.",
        "tests/test_a.py::test_out_of_memory PASSED",
        "HTTP Error 429 thrown while requesting HEAD https://huggingface.co/a/b",
        "WARNING 03-04 05:06:07 [tuner.py:1] CUDA out of memory. Tried to allocate 1.00 GiB. Skipping this kernel",
        "    except torch.OutOfMemoryError:",
        '    raise ValueError("No available memory for the cache blocks. "',
        "2026-03-04 05:06:07,123 - tuner - WARNING - CUDA out of memory. Skipping this kernel",
        'level=warning msg="no space left on device"',
        "CUDA out of memory. Retrying with half the batch",
        "# fails with: No space left on device",
        "+ grep -q 'CUDA out of memory.' server.log",
        '    hint = f"CUDA out of memory. {advice}"',
        "grpc status RESOURCE_EXHAUSTED: quota exceeded",
        "The plugin docker command hook exited with status 1",
    ],
)
def test_words_that_are_no_failure(cli, line):
    result = cli.extract(line)

    assert (result["cause"], result["failures"], result["readings"]) == ("none", [], [])


def test_every_template_of_the_catalogue_is_valid():
    for message in CATALOGUE:
        sources = (message.template, *message.details, message.above, message.excludes)

        assert all(Template(source).regex.pattern for source in sources if source)


def test_a_users_own_patterns_add_readings_failures_and_exceptions(cli):
    Path("memsheriff.toml").write_text(
        """
        pattern = [
            { text = "arena holds {arena:size} in {slabs} slabs" },
            { text = "arena exhausted at {oom_requested}", cause = "device_oom" },
            { text = "probing the limit", cause = "none" },
        ]
        """
    )

    result = cli.extract(
        "arena holds 2 GiB in 7 slabs\nprobing the limit: CUDA out of memory.\narena exhausted at 3 MiB"
    )

    assert metrics(result) == {"arena": gib(2), "slabs": 7, "oom_requested": 3 * MIB}
    assert [(failure["cause"], failure["line"]) for failure in result["failures"]] == [("device_oom", 3)]


@pytest.mark.parametrize(("text", "complaint"), [("{size}", "fixed text"), ("arena {a b}", "no placeholder")])
def test_a_bad_pattern_is_named(cli, text, complaint):
    Path("memsheriff.toml").write_text(f'[[pattern]]\ntext = "{text}"')

    line = cli.refusal("extract", "any.log")

    assert "pattern #1" in line
    assert complaint in line
