"""Inductor's C++ wrapper. It hides the exception, so only the allocator's warning above it tells."""

import re

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Context, Message, Role

_WARNING = b" failed with OOM on device"
_JUST_ABOVE = 1 << 14  # bytes, for the traceback in between


def _follows_a_refusal(error: Context) -> bool:
    is_the_wrappers = re.search(r"aoti_|run_func_|AOTInductor", error.line) is not None
    return is_the_wrappers and _WARNING in error.above()[-_JUST_ABOVE:]


MESSAGES = (
    Message(
        "API call failed at",
        Cause.DEVICE_OOM,
        name="allocation",
        role=Role.RAISED,
        only_if=_follows_a_refusal,
        above="while trying to {allocate|map} {oom_requested} "
        "(free: {device_free:bytes}, total: {device_total:bytes})",
    ),
)
