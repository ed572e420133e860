"""Shortages beyond PyTorch on CUDA, jobs that fail in unknown ways, and errors that are not what they seem."""

import json

import pytest

from logs import OOM, TEST, engine, error, fails, gib, info, passes, pytest_log, read
from memsheriff_probes.logs import read_log

MIB = 2**20
HSA = ":0:rocdevice.cpp :1: Queue 0x7f Aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES: Code: 0x1008 Available Free mem : {} MB"
WARNED = "[W304 05:06:07.1 CUDACachingAllocator.cpp:1] memory allocation failed with OOM on device 0 while trying to allocate 900 bytes (free: 7, total: 8000).\n"
AOTI = "RuntimeError: aoti_torch_cuda_mm_out(buf1, a, b) API call failed at /tmp/a.cpp, line 9"
ONNX = "RuntimeException: [ONNXRuntimeError] : 6 : Failed to allocate memory for requested buffer of size 900"
ARENA = "2026-03-04 05:06:07.1 [I:onnxruntime:, bfc_arena.cc:1 Extend] Extending BFCArena for {}. bin_num:1\n"
TENSOR = "ResourceExhaustedError: Graph execution error:\n\nOOM when allocating tensor with shape[9] and type float on /device:{}:0 by allocator {}"
BFC = "2026-03-04 05:06:07.1: W tensorflow/core/bfc_allocator.cc:1] Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.00GiB (rounded to 9)requested by op Mul\n"
GRAPH = 'ResourceExhaustedError: Graph execution error:\n\nDetected at node a:\n  File "a.py", line 1, in f\n\n{}\nHint: If you want to see a list of allocated tensors when OOM happens, add'
BACKING_OFF = "2026-03-04 05:06:07.1: E tensorflow/cuda_driver.cc:1] failed to allocate 2.00G (2147483648 bytes) from device: CUDA_ERROR_OUT_OF_MEMORY\n"
TGI = 'Error: Warmup(Generation("Not enough memory to handle 9000 total tokens with 4096 prefill tokens."))'


def raised(message):
    return error(message, "step", process="").replace("ERROR 03-04 05:06:07 [core.py:20] ", "")


@pytest.mark.parametrize(
    ("log", "refused"),
    [
        (
            "RuntimeError: MUSA out of memory. Tried to allocate 2.00 MiB (GPU 0; 8.00 GiB total capacity;",
            2 * MIB,
        ),
        ("RuntimeError: call aclnnAdd failed\nEL0004: [PID: 7] 2026-03-04 Failed to allocate memory.", None),
        ("RuntimeError: NPU function error: aclrtMalloc, error code is 207001", None),
        (
            "RuntimeError: MPS backend out of memory (MPS allocated: 1.00 GiB). Tried to allocate 256 bytes on shared pool.",
            256,
        ),
        ("RuntimeError: Invalid buffer size: 20.00 GB", gib(20)),
        (HSA.format(52) + "\nFatal Python error: Aborted", None),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", None),
        ("RuntimeError: cuda runtime error (2) : out of memory at THCStorage.cu:58", None),
        (WARNED + raised(AOTI), 900),
        (TENSOR.format("GPU", "GPU_0_bfc"), None),
        (BFC + raised("ResourceExhaustedError: Graph execution error:"), None),
        (
            "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 1,024 bytes (allocated so far: 9 bytes, limit set to: 10 bytes).",
            1024,
        ),
        ("cupy_backends.cuda.api.runtime.CUDARuntimeError: cudaErrorMemoryAllocation: out of memory", None),
        (
            "MemoryError: std::bad_alloc: out_of_memory: RMM failure at:pool.hpp:1: Maximum pool size exceeded (failed to allocate 2.000000 MiB)",
            2 * MIB,
        ),
        (ARENA.format("Cuda") + ONNX, 900),
        ("Fail: [ONNXRuntimeError] : 1 : Available memory of 0 is smaller than requested bytes of 900", 900),
        (ONNX, 900),
        (TGI, None),
        (
            "OutOfMemoryError: Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently allocated     : 6.00 GiB\nRequested               : 2.00 GiB",
            gib(2),
        ),
        ("RuntimeError: op failed\n    Call rtMalloc fail, purpose: a, type = 2, size:900, device_id:0", 900),
        ("sycl_alloc_buffer: can't allocate 900 Bytes of memory on device", 900),
        ("RuntimeError: Could not allocate tensor with 900 bytes. There is not enough GPU video memory", 900),
        ("RMMError: RMM_ERROR_OUT_OF_MEMORY", None),
        (BACKING_OFF * 2, None),
        (BACKING_OFF + "##[error]Process completed with exit code 1.", None),
        ("ggml_metal_buffer_init: error: failed to allocate buffer, size =    12.00 MiB", 12 * MIB),
        (
            "XlaRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate request for 2.00GiB (9B) on device",
            gib(2),
        ),
        (
            raised(
                "MemoryError: \n\n------\nOut of memory error on GPU 1. Cannot allocate 2.000000GB memory"
            ),
            gib(2),
        ),
        ("RuntimeError: FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::900 (0.0009)MB", 900),
        ("[TRT] [E] 2: [buffer.cpp::resize::1] Error Code 2: OutOfMemory (no further information)", None),
        ("RuntimeError: No executable batch size found, reached zero.", None),
        (raised("ResourceExhaustedError: Exception in layer 'a'.\n\nfailed to allocate memory"), None),
        (raised(GRAPH.format("failed to allocate memory")), None),
        ("ggml_gallocr_reserve_n: failed to allocate Vulkan0 buffer of size 900", 900),
        ("CUDA error: out of memory\n  current device: 0, in function alloc\nAborted (core dumped)", None),
    ],
)
def test_a_cards_shortage_in_any_program(log, refused):
    facts = read(log)

    assert [failure.signature for failure in facts.failures] == ["device_oom:allocation"]
    assert next((r.value for r in facts.readings if r.metric == "oom_requested"), None) == refused


@pytest.mark.parametrize(
    "log",
    [
        "slurmstepd: error: Detected 1 oom-kill event(s) in step 7.batch cgroup.",
        "srun: error: node1: tasks 0-3: Out Of Memory",
        "srun: error: node1: task 0: Exited with exit code 1\n"
        + "srun: error: node1: task 1: Out Of Memory\n" * 3,
        "slurmstepd: error: Job 7 exceeded memory limit (900 > 800), being killed",
        "ConnectionError: reset\n[2026-03-04 05:06:07,1] [ERROR] [launch.py:1:sigkill_handler] ['python'] exits with return code = -9",
        "Error: Process completed with exit code 137.",
        "ERROR: Job failed: command terminated with exit code 137",
        "mpirun noticed that process rank 1 with PID 0 on node a exited on signal 9 (Killed).",
        "make: *** [Makefile:3: test] Error 137\n##[error]Process completed with exit code 2.",
        "      Reason:       OOMKilled",
        "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).",
        "RuntimeError: unable to write to file </torch_7_1>: No space left on device (28)",
        "OSError: [Errno 28] No space left on device: '/dev/shm/a'",
        'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    _multiprocessing.SemLock(kind)\nOSError: [Errno 28] No space left on device',
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 9.00 GiB for an array",
        "terminate called after throwing an instance of 'std::bad_alloc'",
        TENSOR.format("CPU", "mklcpu"),
        raised(GRAPH.format("OOM when allocating tensor with shape[9] by allocator cpu")),
        "slurmstepd: error: StepId=7.0 exceeded virtual memory limit (900 > 800), being killed",
        "slurmstepd: error: Exceeded step memory limit at some point.",
        "RuntimeError: unable to mmap 900 bytes from file <a.bin>: Cannot allocate memory (12)",
        "pyarrow.lib.ArrowMemoryError: realloc of size 900 failed",
        "memory allocation of 900 bytes failed\nAborted (core dumped)",
        "c++: fatal error: Killed signal terminated program cc1plus\nninja: build stopped: subcommand failed.",
        "server-0   0/1     OOMKilled   0          5m",
        "ggml_backend_cpu_buffer_type_alloc_buffer: failed to allocate buffer of size 900\nllama_init: failed to allocate buffer for kv cache",
        ARENA.format("Cuda") + ARENA.format("Cpu") + ONNX,
        "providers: ['CPUExecutionProvider']\n" + ONNX,
        "[0] include/shm.h:9 NCCL WARN Call to posix_fallocate failed : No space left on device",
        "ResourceExhaustedError:  MemoryError: Unable to allocate 9. MiB for an array with shape (9,)",
        "cc1plus: out of memory allocating 900 bytes after a total of 9000 bytes",
        "ptxas fatal   : Memory allocation failure",
        "RuntimeError: Rank 1 scheduler died during initialization (exit code: -9).",
        "TerminatedWorkerError: A worker was terminated.\n\nThe exit codes of the workers are {SIGKILL(-9)}",
        "alloc_tensor_range: failed to allocate CUDA_Host buffer of size 900",
    ],
)
def test_the_hosts_shortage(log):
    facts = read(log)

    assert (facts.cause, facts.readings) == ("host_oom", ())


@pytest.mark.parametrize(
    "log",
    [
        "##[error]Process completed with exit code 1.",
        "##[error]Process completed with exit code 1.\n" + engine() + pytest_log(passes()),
        "ERROR: Job failed: exit code 2",
        "[pod/a/b] loading\n[pod/a/b] main: error: unable to load model\n",
        "ERROR: script returned exit code 1\nFinished: FAILURE",
        "Exited with code exit status 1",
        'ERROR: failed to solve: process "/bin/sh -c a" did not complete successfully: exit code: 1',
        "srun: error: node1: task 0: Exited with exit code 3\n" + "cleaning\n" * 5,
        "[ERROR] [launch.py:1:sigkill_handler] ['python'] exits with return code = -11\n" + "cleaning\n" * 5,
        "[ERROR] [launch.py:1:sigkill_handler] ['python'] exits with return code = -7",
        "a.service: Main process exited, code=exited, status=1/FAILURE",
        "run.sh: line 3: 77 Segmentation fault      (core dumped) ./serve\n" + "cleaning\n" * 5,
        "thread 'main' panicked at src/main.rs:1:1:",
        "main: error: unable to load model",
        "loading\nError: WebserverFailed\n",
        "The following tests FAILED:\n  1 - a (Failed)\nErrors while running CTest",
        "[  FAILED  ] Suite.Case\n\n 1 FAILED TEST",
        "test result: FAILED. 1 passed; 1 failed",
        "ninja: build stopped: subcommand failed.",
        "loading\nBus error\n",
        "2026-03-04T05:06:07.1Z ERROR text_generation_launcher: Shard 1 crashed\n" + "stopping\n" * 5,
        "RuntimeError: Rank 1 scheduler died during initialization (exit code: 1). If exit code is -9 (SIGKILL), look",
        BACKING_OFF + raised("KeyError: 'rope'"),
        HSA.format(40000),
        ":0:rocdevice.cpp :1: 9 us: Device::callbackQueue aborting with status: 0x100f",
        "Call returned HSA_STATUS_ERROR_OUT_OF_RESOURCES: The runtime failed",
        raised(AOTI),
        raised("KeyError: 'rope'") + TGI,
        f"{OOM}\nRetrying with half the batch\nstep 1 loss=2.0\n##[error]Process completed with exit code 1.",
    ],
)
def test_a_job_that_failed_in_another_way_has_failed(log):
    assert read(log).cause == "test_failure"


def test_tgi_with_too_few_blocks_for_one_request():
    assert read("Error: Backend(NotEnoughMemory(8192))").cause == "kv_cache_short"


STEPS = "".join(f"epoch 1, step {n}: loss 2.5\n" for n in range(3))


@pytest.mark.parametrize(
    "log",
    [
        f"caught {OOM}\nskipping this batch\n",
        f"caught {OOM}\n{STEPS}",
        raised(OOM) + "Reducing batch size to 4\nDone\n",
        raised(OOM) + STEPS,
        raised(OOM) + "Job succeeded\n",
        engine() + error(OOM) + engine(),
        WARNED + BFC + "Done\n",
        f"64 is too many: {OOM} Trying batch size 32\nDone\n",
        f"Runtime error during autotuning:\n{OOM}\nIgnoring this choice.\nDone\n",
        BACKING_OFF + "Done\n",
        "ggml_vulkan: Failed to allocate pinned memory.\nggml_vulkan: allocateMemory: ErrorOutOfDeviceMemory\nDone\n",
        "PASSED: 9\nFAILED: 0\n",
        "ggml_cuda_host_malloc: failed to allocate 9.00 MiB of pinned memory: out of memory\n",
        "worker exited with code 1\n" + engine(),
        "server exited with code 143\nclient exited with code 0\n",
        "Error: no cache yet\n" + "building\n" * 4,
        'echo "it exited with code 1"\n',
        pytest_log(passes("helper exited with code 1\n"))
        + "=== 1 passed in 1.0s ===\nError: No such container\n",
        "command terminated with exit code 1\n" + pytest_log(passes()),
    ],
)
def test_what_a_job_got_over_is_no_failure(log):
    assert read(log).failures == ()


@pytest.mark.parametrize(
    "log",
    [
        raised(OOM) + "Try reducing the batch size to 4\nJob finished\n",
        raised(OOM) + "Epoch 1:  10%|#   | 1/10 [00:01<00:09, loss=2.0]\n",
        raised(OOM) + STEPS + "##[error]Process completed with exit code 1.\n",
        f"caught {OOM}\nskipping this batch\n{STEPS}{raised(OOM)}",
        engine() + error(OOM) + engine() + error("RuntimeError: Engine core initialization failed"),
        raised(OOM) + "memsheriff: peak=1 GiB\n",
        f"{OOM}\nThe run could not be recovered\n",
        f"{OOM}\nRetrying\nStill no memory, giving up\n",
    ],
)
def test_what_it_did_not_get_over_is_one(log):
    assert read(log).cause == "device_oom"


def test_a_survived_shortage_does_not_hide_what_failed_the_test():
    log = pytest_log(fails(f"\n{OOM}\nFalling back to the slow kernel\n", summary="assert 1 == 2"))

    assert [(f.test, f.text) for f in read(log).failures] == [(TEST, "assert 1 == 2")]


def crowded(holders, allocated, wanted="1.50"):
    return (
        OOM.replace("Of the allocated memory 17.00", f"{holders} Of the allocated memory {allocated}")
        .replace("4.00 GiB is res", "0.10 GiB is res")
        .replace("1.50", wanted)
    )


HOLDS, OWN = (
    "Process 7 has {} GiB memory in use. ",
    "Including non-PyTorch memory, this process has {} GiB memory in use.",
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (crowded(HOLDS.format(19) + OWN.format(2.5), 2), "device_busy"),
        (crowded(OWN.format(2.5), 2), "device_busy"),
        (crowded(HOLDS.format(7) * 2 + HOLDS.format(5) + HOLDS.format(2.5), 2), "device_busy"),
        (crowded(HOLDS.format(19) + OWN.format(2.5), 2, wanted="90.00"), "device_oom"),
        (crowded(HOLDS.format(21.5), 2), "device_oom"),
        (crowded(HOLDS.format(2.5) + HOLDS.format(19), 18), "device_oom"),
        (crowded(HOLDS.format(9) + OWN.format(12.5), 12), "device_oom"),
    ],
)
def test_a_card_that_others_hold_most_of_is_busy(text, cause):
    log = pytest_log(fails(error(text), summary="torch.OutOfMemoryError: CUDA out o..."))

    assert [failure.cause for failure in read(log).failures] == [cause]


def test_sglangs_sliding_window_pool_is_not_its_capacity():
    pools = "".join(f"KV Cache is allocated. #tokens: {size}, K size: 1.00 GB\n" for size in (700, 900))

    for log in (
        "full_layer_tokens=900, swa_layer_tokens=700\n" + pools,
        pools + "swa size: 700, full size: 900",
    ):
        assert {reading.value for reading in read(log).readings} == {900}


def test_one_workers_progress_is_not_anothers_recovery():
    log = error("AssertionError: rank is out of bounds", process="(Worker pid=1) ")
    log += info("Model loading took 1.0 GiB", "(Worker pid=2) ") + error(
        "BrokenPipeError: x", process="(Worker pid=2) "
    )

    assert read(log).failures[0].text == "AssertionError: rank is out of bounds"


def test_a_reason_on_the_next_line_is_part_of_the_error():
    log = "ValidationError: 1 validation error for Config\n  Value error, too long\n    For further information visit x"

    assert (
        read(log).failures[0].text == "ValidationError: 1 validation error for Config Value error, too long"
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("HTTPError: 401 Client Error: Unauthorized for url: https://huggingface.co/a/b", "infrastructure"),
        (
            "httpx.HTTPStatusError: Client error '403 Forbidden' for url 'https://huggingface.co/a'",
            "infrastructure",
        ),
        ("OSError: You are trying to access a gated repo.", "infrastructure"),
        ("HTTPError: 404 Client Error: Not Found for url: https://huggingface.co/a/b", "test_failure"),
        ("HTTPError: 403 Client Error: Forbidden for url: http://localhost:8000/v1", "test_failure"),
    ],
)
def test_a_hubs_refusal_is_infrastructure(text, cause):
    assert read(raised(text)).cause == cause


def test_real_failed_starts_show_their_first_real_error(shared):
    expected = {
        "codellama": ("device_busy", "Free memory on device"),
        "google": ("infrastructure", "403 Client Error"),
        "meta": ("test_failure", "local rank 1 is out of bounds"),
        "microsoft": ("test_failure", "greater than the derived max_model_len"),
        "openai": ("device_oom", "Tried to allocate"),
    }
    for start, (cause, words) in expected.items():
        (path,) = (shared / "h100/logs").glob(f"{start}-*FAILED*")
        (failure,) = read_log([path.read_bytes()]).failures

        assert (failure.cause, words in failure.text) == (cause, True), start


def test_every_labelled_fault_is_read_rightly(shared):
    cases = json.loads((shared / "faults/cases.json").read_text())
    assert cases
    for case in cases:
        facts, expected = read_log([(shared / "faults" / case["file"]).read_bytes()]), case["expect"]
        found = {(reading.metric, reading.value) for reading in facts.readings}
        wanted, unwanted = (
            {(metric, value) for metric, values in table.items() for value in values}
            for table in (expected["metrics"], case.get("must_not_report", {}))
        )

        assert (facts.cause, wanted - found, unwanted & found) == (expected["cause"], set(), set()), case[
            "file"
        ]
        assert expected.get("test", "") in "".join(f.test or "" for f in facts.failures[:1]), case["file"]
