"""Writes small logs in the programs' own wording."""

from memsheriff_probes.logs import read_log

TEST = "tests/test_engine.py::test_serves"
CORE = "(EngineCore pid=41) "
WRAPPER = "RuntimeError: Engine core initialization failed. See root cause above."
OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 has a total capacity of "
    "22.05 GiB of which 512.00 MiB is free. Of the allocated memory 17.00 GiB is allocated by PyTorch, and "
    "4.00 GiB is reserved by PyTorch but unallocated."
)
BUSY = (
    "ValueError: Free memory on device cuda:0 (3.1/22.05 GiB) on startup is less than desired GPU memory "
    "utilization (0.9, 19.84 GiB)."
)


def read(log):
    return read_log([log.encode()])


def gib(number):
    return round(number * 2**30)


def info(message, process=CORE):
    return f"{process}INFO 03-04 05:06:07 [worker.py:10] {message}\n"


def error(message, *functions, process=CORE):
    frames = [f'  File "/opt/lib/site-packages/vllm/v1/{name}.py", line 7, in {name}' for name in functions]
    lines = ["Traceback (most recent call last):", *frames, message]
    return "".join(f"{process}ERROR 03-04 05:06:07 [core.py:20] {line}\n" for line in lines)


def start(model="org/model", capture=512, process=CORE, **settings):
    more = "".join(f"{name}={value}, " for name, value in settings.items())
    return info(
        f"Initializing a V1 LLM engine (v0.20.0) with config: model='{model}', max_seq_len=8192, {more}"
        f"compilation_config={{'mode': <CompilationMode.NONE: 0>, 'max_cudagraph_capture_size': {capture}}}",
        process,
    )


def engine(available=6.0, weights=14.0, **settings):
    took = info(f"Model loading took {weights} GiB memory and 2.5 seconds")
    return start(**settings) + took + info(f"Available KV cache memory: {available} GiB")


def kv_short(available=1.0, needed=2.0, **settings):
    message = (
        f"ValueError: To serve at least one request with the model's max seq len (8192), ({needed} GiB KV "
        f"cache is needed, which is larger than the available KV cache memory ({available} GiB)."
    )
    return engine(available, **settings) + error(message, "check_enough_kv_cache_memory")


def passes(output="", test=TEST):
    return test, output, None


def fails(output="", test=TEST, summary=WRAPPER):
    return test, output, summary


def pytest_log(*tests, card="NVIDIA L4"):
    """As `pytest -v -s` prints it."""
    log = f"GPU 0: {card} (UUID: GPU-1)\n===== test session starts =====\n"
    for test, output, summary in tests:
        log += f"{test} {output}{'FAILED' if summary else 'PASSED'}\n"
    log += "===== short test summary info =====\n"
    return log + "".join(f"FAILED {test} - {summary}\n" for test, _, summary in tests if summary)


GREEN = pytest_log(passes(engine()))
RED = pytest_log(fails(kv_short(capture=2048)))
BROKEN = pytest_log(fails(summary="TypeError: allocate() got an unexpected keyword argument 'lazy'"))
