"""TensorFlow. Its allocator warns of shortages that it gets over, so only an operation's error counts."""

import re

from memsheriff_probes.logs.messages import Context, Role, allocation, host_allocation

_REFUSAL = re.compile(
    rb"Allocator \(GPU\w+\) ran out of memory trying to allocate [^\n]{0,60}requested by op"
)


def _is_the_hosts(error: Context) -> bool:
    return re.search(r"device:CPU|by allocator (?:\w*cpu|\w+_host)", error.whole()) is not None


def _follows_a_refusal(error: Context) -> bool:
    return _REFUSAL.search(error.above()) is not None


MESSAGES = (
    host_allocation("OOM when allocating tensor", only_if=_is_the_hosts),
    allocation("OOM when allocating tensor"),
    allocation("ResourceExhaustedError: {...}failed to allocate memory"),
    allocation("ResourceExhaustedError", role=Role.RAISED, only_if=_follows_a_refusal),
    allocation("Dst tensor is not initialized"),  # a copy to the card, whose buffer could not be had
)
