"""vLLM, from 0.6 on."""

import re

from memsheriff_probes import shortages
from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Message, Role, Stage

_KV_SHORT = Cause.KV_CACHE_SHORT
_BUDGET = "kv-cache-budget"


def _may_grow_its_cache(announcement: str) -> bool:
    """From 0.35 the first budget can be an estimate, which nothing in the log says until it is replaced."""
    version = re.search(r"\(v?(\d{1,4})\.(\d{1,4})", announcement)
    return version is not None and (int(version[1]), int(version[2])) >= (0, 35)


MESSAGES = (
    Message("non-default args: ", role=Role.ARGUMENTS),
    Message("Using max model len {max_model_len}", role=Role.BEFORE_START),
    Message("Overriding draft model max model len", role=Role.BEFORE_START, excludes="from {max_model_len}"),
    Message(
        "Chunked prefill is enabled with max_num_batched_tokens={max_num_batched_tokens}",
        role=Role.BEFORE_START,
    ),
    # A crash prints the same settings again after "Dumping input data for", which starts nothing.
    Message(
        "Initializing a{n| V0| V1} LLM engine ({...}) with config: ",
        role=Role.ENGINE_START,
        early_if=_may_grow_its_cache,
    ),
    Message("Loading model weights took {weights}"),
    Message("Model loading took {weights}"),
    Message(
        "Memory profiling results: ",
        details=(
            "total_gpu_memory={device_total}",
            "non_torch_memory={non_torch}",
            "kv_cache_size={kv_cache_available}",
        ),
    ),
    Message(
        "can use total_gpu_memory ({device_total})",
        details=("x gpu_memory_utilization ({gpu_memory_utilization})",),
    ),
    Message(
        "model weights take {weights}; non_torch_memory takes {non_torch}",
        details=("activation peak memory takes {peak_activation}", "for KV Cache is {kv_cache_available}"),
    ),
    Message("blocks: {gpu_blocks}, # CPU blocks:"),
    Message(
        "Total non KV cache memory: {}",
        details=(
            "torch peak memory increase: {peak_activation}",
            "non-torch forward increase memory: {non_torch}",
            "total consumed (from mem_get_info): {consumed_memory}",
            "weights memory: {weights}",
        ),
    ),
    Message("Initial free memory: {device_free}"),
    Message("Available KV cache memory: {kv_cache_available}"),
    Message("Initial free memory {device_free}, reserved {kv_cache_available} memory for KV Cache"),
    Message("set ({kv_cache_available:shared}/{_:size} for KV cache on node"),  # the CPU backend
    Message("; KV cache memory reduced to {kv_cache_available}", stage=Stage.REDUCED),
    Message("KV cache blocks ({kv_cache_available}) fit", stage=Stage.MEASURED),
    Message("Extended KV cache to {gpu_blocks} blocks ({kv_cache_available})", stage=Stage.FINAL),
    Message("The current --gpu-memory-utilization={gpu_memory_utilization} is"),
    Message("KV cache size: {kv_cache_tokens} tokens"),
    Message("Maximum concurrency for {max_model_len} tokens"),
    Message("Graph capturing finished in {} secs, took {cudagraph_memory}"),
    # Only an engine that is nothing but an encoder prints this, in place of the line above.
    Message("Encoder graph capturing finished in {} secs, took {cudagraph_memory}"),
    Message("Estimated CUDA graph memory: {cudagraph_memory_estimate}"),
    Message("CUDA graph pool memory: {cudagraph_memory} (actual), {cudagraph_memory_estimate} (estimated)"),
    Message(
        "({device_free:shared}/{device_total}) on startup. Desired GPU memory",
        details=(
            "utilization is ({gpu_memory_utilization},",
            "Actual usage{ is|:} {weights} for weight",
            "Actual usage is {consumed_memory} for consumed memory",
            ", {peak_activation} for peak activation",
            ", {non_torch} for non-torch memory",
            " {cudagraph_memory} for {CUDAGraph|NPU graph} memory",
        ),
    ),
    Message("Current kv cache memory in use is {kv_cache_available}"),
    # These three have figures before the words that they share with the probes.
    Message(
        "max seq len ({max_model_len}) is larger than the maximum",
        _KV_SHORT,
        name=_BUDGET,
        details=("stored in KV cache ({kv_cache_tokens})",),
    ),
    Message(
        "({_:shared}/{device_total}) exceed the desired GPU memory",
        _KV_SHORT,
        name=_BUDGET,
        details=("utilization ({gpu_memory_utilization},",),
    ),
    Message(
        f"max_num_seqs ({{max_num_seqs}}) {shortages.MAMBA_WORDING}",
        _KV_SHORT,
        name="mamba-blocks",
        details=("blocks ({gpu_blocks})", "blocks ({mamba_blocks})"),
    ),
    *(
        Message(wording, _KV_SHORT, ("max seq len ({max_model_len})", *shortages.KV_CACHE_FIGURES), _BUDGET)
        for wording in shortages.KV_CACHE_WORDINGS
    ),
    Message(
        "Multimodal GPU decode requested {oom_requested}, which exceeds",
        Cause.DEVICE_OOM,
        name="multimodal-pool",
        role=Role.RAISED,
    ),
    Message("Insufficient space in {...}: {} required", Cause.HOST_OOM, name="shared-memory"),
    *(
        Message(wording, Cause.HOST_OOM, name="allocation")
        for wording in (
            "on kv cache allocation is less than requested memory",  # the CPU backend
            "on startup is less than desired CPU memory",
            "Out of memory while warming up the pooler",
            "The container's memory or hugetlb limit is too small",
            "Reserve the pages on the host and request them",
            "HiSparse pinned host pool needs",
        )
    ),
    Message(
        "Failed to load model - not enough GPU memory", Cause.DEVICE_OOM, name="allocation", role=Role.WRAPPER
    ),
    Message(
        "({device_free:shared}/{device_total}) on startup is less",
        Cause.DEVICE_BUSY,
        name="busy-at-start",
        details=("utilization ({gpu_memory_utilization},",),
    ),
    Message("Error in memory profiling. Initial free", Cause.DEVICE_BUSY, name="busy-while-profiling"),
    Message(
        "Memory of devices {...} not free after", Cause.DEVICE_BUSY, name="not-freed", role=Role.CONSEQUENCE
    ),
    Message("Engine core initialization failed", role=Role.WRAPPER),
    Message("Engine process failed to start", role=Role.WRAPPER),
    Message("WorkerProc initialization failed", role=Role.WRAPPER),
    Message("Worker failed with error", role=Role.WRAPPER),
    Message("died unexpectedly", role=Role.WRAPPER),
    Message("EngineDeadError", role=Role.WRAPPER),
    Message("RayTaskError", role=Role.WRAPPER),
    Message("Server exited unexpectedly", role=Role.WRAPPER),
    Message("Server failed to start in time", role=Role.WRAPPER),
    Message("Test subprocess '{...}' failed", role=Role.WRAPPER),
    Message("failed when called with args", role=Role.WRAPPER),
)
