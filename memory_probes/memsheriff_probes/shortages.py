"""The words in which PyTorch and vLLM say that memory ran out, for the log reader and the probes alike.

Probes run where nothing of ours is installed, so this needs only Python 3.10 and its standard library.
A wording is plain text. In one with figures, `{metric}` stands for a size and its unit.
"""

import re
from collections.abc import Iterable

# Which allocation fails, and so which of these appears, varies between runs of one broken commit.
DEVICE_WORDINGS = (
    "out of memory. Tried to allocate",  # the caching allocator of every backend: CUDA, HIP, XPU, NPU, MUSA
    *(
        f"{backend} out of memory{end}"
        for backend in ("CUDA", "HIP", "XPU", "NPU")
        for end in (".", " occurred")
    ),
    "MPS backend out of memory",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "cudaErrorMemoryAllocation",
    "hipErrorOutOfMemory",
    "ERROR_OUT_OF_DEVICE_MEMORY",  # Level Zero, Unified Runtime and Vulkan
    "_STATUS_ALLOC_FAILED",  # cuBLAS, cuDNN, cuSPARSE, cuSOLVER and their HIP twins
    "DEVICE_ALLOCATION_FAILED",  # cuDNN 9
    "CUFFT_ALLOC_FAILED",
    "miopenStatusAllocFailed",
    # On a MIG slice, PyTorch trips over NVML while it composes its own out-of-memory message.
    "NVML_SUCCESS == r INTERNAL ASSERT",
    # The stable ABI drops the allocator's own message.
    *(f'torch_call_dispatcher({gap}"aten::{name}' for gap in (" ", "") for name in ("new_empty", "empty")),
)
# These count only as an exception's own text. pytest's summary can cut a message down to the first ones.
RAISED_DEVICE_WORDINGS = (
    "torch.OutOfMemoryError",
    "torch.cuda.OutOfMemoryError",
    *(f"{backend} out of memory" for backend in ("CUDA", "HIP", "XPU", "NPU")),
    "Updating weights layer by layer needs about",
)
# Whatever calls a GPU's driver passes on its own words for error 2, as in "cudaMalloc failed: out of memory",
# vLLM's "CUDA Error: out of memory" on waking, and its "GPU driver error 2: out of memory".
DRIVER = re.compile(
    r"(?:CUDA|[Cc]uda|HIP|\bhip[A-Z]|ROCm|GPU |\bcuMem).{0,200}?(?:[:=] ?|2 |['\"(])out of memory"
)
KV_CACHE_WORDINGS = (
    "To serve at least one request",
    "is larger than the maximum number of tokens",
    "No available memory for the cache blocks",
    "Cannot auto-fit max_model_len: not enough GPU memory",
    "frontend multimodal GPU decoding reserves",
    "exceed the desired GPU memory utilization",  # of weights that another process holds
    "leaving none for the KV cache",
)
MAMBA_WORDING = "exceeds available Mamba cache"
HOST_WORDINGS = (
    "DefaultCPUAllocator: can't allocate memory",
    "DefaultCPUAllocator: not enough memory",
    "HOST_ALLOCATION_FAILED",
)

DEVICE_FIGURES = (
    "Tried to allocate {oom_requested}",
    "layer by layer needs about {oom_requested}",
    "total capacity of {device_total}",
    "total capacty of {device_total}",  # sic, in late 2023
    "; {device_total} total capacity",
    " {device_free} is free",
    "; {device_free} free",
    "and {reserved_unallocated} is reserved by PyTorch but unallocated",
)
KV_CACHE_FIGURES = (
    "{kv_cache_needed} KV cache is needed",
    "available KV cache memory ({kv_cache_available})",
)


def _any_of(*wordings: str) -> str:
    return "|".join(map(re.escape, wordings))


DEVICE = re.compile(_any_of(*DEVICE_WORDINGS, *RAISED_DEVICE_WORDINGS) + "|" + DRIVER.pattern)
KV_CACHE = re.compile(_any_of(*KV_CACHE_WORDINGS, MAMBA_WORDING))
HOST = re.compile(_any_of(*HOST_WORDINGS))
# In a traceback's functions or source, these show that a graph was being captured.
CAPTURE = re.compile(
    _any_of("capture_model", "_capture_cudagraphs", "profile_cudagraph_memory", "capture_end")
    + "|"
    + _any_of("torch.cuda.graph(", "capture_one_batch_size", "init_cuda_graphs")  # the last two are SGLang's
)

# By a unit's first letter. Every program that we know means a power of 1024, also by GB or a bare G.
UNIT_BYTES = {"b": 1, "B": 1, "k": 2**10, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_SIZE = r"(?<![\d.])(-?\d{1,20}(?:\.\d{1,20})?) ?([KMGT]i?B|bytes)"


def sizes(wordings: Iterable[str], text: str) -> dict[str, int]:
    """The bytes of each metric that `text` gives. Of two wordings for one metric, the later one counts."""
    found = {}
    for wording in wordings:
        before, metric, after = re.split("[{}]", wording)
        if size := re.search(re.escape(before) + _SIZE + re.escape(after), text):
            found[metric] = round(float(size[1]) * UNIT_BYTES[size[2][0]])
    return found
