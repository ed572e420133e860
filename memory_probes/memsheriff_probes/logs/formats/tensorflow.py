"""TensorFlow. Its allocator warns of shortages that it gets over, so only an operation's error counts."""

import re

from memsheriff_probes.logs.messages import Context, Role, allocation, host_allocation

_HOST = re.compile(r"device:CPU|by allocator (?:\w*cpu|\w+_host)")
_A_MESSAGE = 1000  # bytes
_REFUSAL = re.compile(
    rb"Allocator \(GPU\w+\) ran out of memory trying to allocate [^\n]{0,60}requested by op"
)


def _is_the_hosts(error: Context) -> bool:
    return _HOST.search(error.whole()) is not None


def _was_the_hosts(error: Context) -> bool:
    return _HOST.search(error.above()[-_A_MESSAGE:].decode(errors="replace")) is not None


def _says_so_below(error: Context) -> bool:
    return "failed to allocate memory" in error.whole()


def _follows_a_refusal(error: Context) -> bool:
    return _REFUSAL.search(error.above()) is not None


MESSAGES = (
    allocation("failed to allocate {} ({}) from device", role=Role.RETRIED),  # with a tenth less each time
    host_allocation("OOM when allocating tensor", only_if=_is_the_hosts),
    allocation("OOM when allocating tensor"),
    allocation("ResourceExhaustedError", role=Role.RAISED, only_if=_says_so_below),
    # Its advice, below a graph's error that has listed the node's frames first.
    host_allocation("a list of allocated tensors when OOM happens", only_if=_was_the_hosts),
    allocation("a list of allocated tensors when OOM happens"),
    allocation("ResourceExhaustedError", role=Role.RAISED, only_if=_follows_a_refusal),
    allocation("Dst tensor is not initialized"),  # a copy to the card, whose buffer could not be had
)
