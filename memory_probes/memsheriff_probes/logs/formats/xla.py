"""XLA, on TPU and GPU, and vLLM's tpu-inference. Figures are sums over the worker's chips."""

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Message

MESSAGES = (
    Message(
        "Memory statistics |",
        details=("total_hbm_limit_gb={device_total}", "total_hbm_avail_gb={kv_cache_available}"),
    ),
    Message(
        "total_hbm_used_gb={} exceeds total_hbm_limit_cap_gb", Cause.KV_CACHE_SHORT, name="kv-cache-budget"
    ),
    # RESOURCE_EXHAUSTED alone is also gRPC's word for a quota, and vmem and smem are limits of one kernel.
    *(
        Message(wording, Cause.DEVICE_OOM, name="allocation")
        for wording in (
            "out of memory in memory space hbm",
            "Attempting to reserve {oom_requested} at the bottom",
            "Attempting to allocate {oom_requested}. That was not possible",
            "RESOURCE_EXHAUSTED: Failed to allocate request for {oom_requested}",
            "Out of memory while trying to allocate {oom_requested}",
        )
    ),
)
