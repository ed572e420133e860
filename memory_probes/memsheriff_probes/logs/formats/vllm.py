"""vLLM, from 0.6 on."""

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Message, Role

_KV_SHORT = Cause.KV_CACHE_SHORT

MESSAGES = (
    Message("non-default args: ", role=Role.ARGUMENTS),
    Message("Using max model len {max_model_len}", role=Role.PRELUDE),
    Message(
        "Chunked prefill is enabled with max_num_batched_tokens={max_num_batched_tokens}", role=Role.PRELUDE
    ),
    # A crash prints the same settings again after "Dumping input data for", which starts nothing.
    Message("Initializing a{n| V0| V1} LLM engine ({...}) with config: ", role=Role.ENGINE_START),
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
    Message("can use total_gpu_memory ({device_total})"),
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
            "weights memory: {weights}",
        ),
    ),
    Message("Initial free memory: {device_free}"),
    Message("Available KV cache memory: {kv_cache_available}"),
    Message("KV cache size: {kv_cache_tokens} tokens"),
    Message("Maximum concurrency for {max_model_len} tokens"),
    Message("Graph capturing finished in {} secs, took {cudagraph_memory}"),
    Message("Estimated CUDA graph memory: {cudagraph_memory_estimate}"),
    Message("CUDA graph pool memory: {cudagraph_memory} (actual)"),
    Message(
        "({device_free:shared}/{device_total}) on startup. Desired GPU memory",
        details=(
            "Actual usage is {weights} for weight",
            ", {peak_activation} for peak activation",
            ", {non_torch} for non-torch memory",
            "and {cudagraph_memory} for CUDAGraph memory",
        ),
    ),
    Message("Current kv cache memory in use is {kv_cache_available}"),
    Message(
        "To serve at least one request",
        _KV_SHORT,
        name="kv-cache-budget",
        details=(
            "max seq len ({max_model_len})",
            "{kv_cache_needed} KV cache is needed",
            "available KV cache memory ({kv_cache_available})",
        ),
    ),
    Message(
        "max seq len ({max_model_len}) is larger than the maximum",
        _KV_SHORT,
        name="kv-cache-budget",
        details=("stored in KV cache ({kv_cache_tokens})",),
    ),
    Message(
        "max_num_seqs ({max_num_seqs}) exceeds available Mamba cache",
        _KV_SHORT,
        name="mamba-blocks",
        details=("blocks ({gpu_blocks})", "blocks ({mamba_blocks})"),
    ),
    # The same shortfall, once the budget has reached zero.
    Message("No available memory for the cache blocks", _KV_SHORT, name="kv-cache-budget"),
    Message("Cannot auto-fit max_model_len: not enough GPU memory", _KV_SHORT, name="kv-cache-budget"),
    Message(
        "Failed to load model - not enough GPU memory", Cause.DEVICE_OOM, name="allocation", role=Role.WRAPPER
    ),
    Message(
        "({device_free:shared}/{device_total}) on startup is less",
        Cause.DEVICE_BUSY,
        name="busy-at-start",
    ),
    Message("Error in memory profiling. Initial free", Cause.DEVICE_BUSY, name="busy-while-profiling"),
    Message(
        "Memory of devices {...} not free after", Cause.DEVICE_BUSY, name="not-freed", role=Role.AFTERMATH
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
