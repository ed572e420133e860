"""TensorRT-LLM. Its peak includes the weights, and its secondary pool is host memory, so neither is read."""

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Message, Role, allocation

MESSAGES = (
    Message("max tokens in paged kv cache: total: {device_total}, available: {device_free}"),
    Message("Number of blocks in KV cache primary pool: {gpu_blocks}"),
    Message("Allocated {kv_cache_available} for max tokens in paged KV cache ({kv_cache_tokens})"),
    Message(
        "available KV cache memory when calculating max tokens: {kv_cache_available}",
        details=("device total memory {device_total}",),
    ),
    Message("Memory dynamically allocated during inference (inside torch){...}: {peak_activation}"),
    Message("Memory used outside torch{...}: {non_torch}"),
    allocation("Error Code 2: OutOfMemory", role=Role.PRESUMED),  # TensorRT itself
    Message("maxTokensInPagedKvCache must be large enough", Cause.KV_CACHE_SHORT, name="kv-cache-budget"),
)
