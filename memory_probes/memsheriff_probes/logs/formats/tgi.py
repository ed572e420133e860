"""Text Generation Inference. Old releases say this of any error in warm-up, so an earlier one comes first."""

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Message, Role, allocation

MESSAGES = (
    allocation("Not enough memory to handle {} {prefill|total} tokens", role=Role.PRESUMED),
    # Warm-up went well, and left too few blocks for one request.
    Message("Not enough memory to handle `max_total_tokens=", Cause.KV_CACHE_SHORT, name="kv-cache-budget"),
    Message("text_generation_launcher: Shard {} {crashed|failed}", Cause.TEST_FAILURE, role=Role.CRASH),
    Message("text_generation_launcher: Webserver Crashed", Cause.TEST_FAILURE, role=Role.CRASH),
    Message("Backend(NotEnoughMemory(", Cause.KV_CACHE_SHORT, name="kv-cache-budget"),
)
