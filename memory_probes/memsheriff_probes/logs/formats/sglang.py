"""SGLang. Its `avail mem` is free device memory at that moment, and never the KV budget."""

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Message, Role
from memsheriff_probes.shortages import DEVICE_FIGURES

_KV_SHORT = Cause.KV_CACHE_SHORT

MESSAGES = (
    Message("server_args=ServerArgs(", role=Role.ENGINE_START),
    # A draft model prints a second set of these three, often with equal figures.
    Message("Load weight end.", details=("mem usage={weights}",), each_counts=True),
    Message("KV Cache is allocated.", details=("#tokens: {kv_cache_tokens}",), each_counts=True),
    Message("{cuda|CUDA} graph end.", details=("mem usage={cudagraph_memory}",), each_counts=True),
    Message("The available memory for KV cache is {kv_cache_available}"),
    # A model with sliding windows has a second pool for those layers, which is not its capacity.
    Message("full_layer_tokens={kv_cache_tokens},", excludes="swa_layer_tokens={kv_cache_tokens}"),
    Message("swa size: {}, full size: {kv_cache_tokens}", excludes="swa size: {kv_cache_tokens}"),
    Message("max_total_num_tokens={kv_cache_tokens},", details=("context_len={max_model_len}",)),
    Message("Not enough memory. Please try to increase", _KV_SHORT, name="kv-cache-budget"),
    Message("Loaded weights leave no GPU memory", _KV_SHORT, name="kv-cache-budget"),
    # The token pool, not the card. "Decode out of memory happened" is a warning that it recovers from.
    Message("out of memory. Try to lower your batch size", _KV_SHORT, name="token-pool"),
    # Its advice about memory follows any error in capture, so only the inner error counts.
    Message(
        "{cuda|CUDA} graph failed: {...}{out of memory|ALLOC_FAILED}",
        Cause.CAPTURE_OOM,
        DEVICE_FIGURES,
        "allocation",
    ),
    Message("The memory capacity is unbalanced", Cause.DEVICE_BUSY, name="busy-at-start", role=Role.RAISED),
)
