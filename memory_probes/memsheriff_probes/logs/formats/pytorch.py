"""PyTorch on any backend, and the libraries beneath it.

Which allocation fails, and so which wording appears, varies between runs of one broken commit.
They therefore share one name, and with it one signature.
"""

import re

from memsheriff_probes import shortages
from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Context, Message, Role, allocation, host_allocation

_PROCESS = re.compile(r"Process \d+ has (\S+ \w+) memory in use")
_OWN_FIGURES = ("this process has {own} memory in use", "{allocated} is allocated by PyTorch")


def _is_the_drivers(error: Context) -> bool:
    return shortages.DRIVER.search(error.line) is not None


def _others_hold_the_card(error: Context) -> bool:
    """Whether other processes hold most of it, and the allocation would have fitted without them."""
    text = error.whole()
    size = shortages.sizes((*shortages.DEVICE_FIGURES, *_OWN_FIGURES), text)
    if not {"device_total", "device_free"} <= size.keys():
        return False
    own = size.get("own")
    if own is None and "allocated" in size:
        # In a container PyTorch does not know its own pid, and lists itself among the others.
        at_least = size["allocated"] + size.get("reserved_unallocated", 0)
        listed = (shortages.sizes(["{held}"], entry).get("held", 0) for entry in _PROCESS.findall(text))
        own = min((held for held in listed if held >= at_least * 0.99), default=None)
    if own is None:
        return False
    others = size["device_total"] - size["device_free"] - own
    return others > size["device_total"] / 2 and size.get("oom_requested", 0) <= others + size["device_free"]


MESSAGES = (
    Message(
        "out of memory. Tried to allocate",
        Cause.DEVICE_BUSY,
        shortages.DEVICE_FIGURES,
        "held-by-others",
        Role.REFUSED_ALLOCATION,
        only_if=_others_hold_the_card,
    ),
    *(allocation(wording, *shortages.DEVICE_FIGURES) for wording in shortages.DEVICE_WORDINGS),
    allocation(  # with the cudaMallocAsync backend
        "would exceed allowed memory. (out of memory)",
        "Requested{...}: {oom_requested}",
        "Device limit{...}: {device_total}",
        "Free (according to CUDA): {device_free}",
    ),
    allocation("Could not allocate tensor with {oom_requested}. There is not enough GPU"),  # DirectML
    allocation("MEM_OBJECT_ALLOCATION_FAILURE"),  # OpenCL
    allocation("Failed to CUDA calloc {oom_requested}"),
    allocation("No executable batch size found, reached zero", role=Role.RAISED),  # Accelerate, after halving
    allocation("out of memory", only_if=_is_the_drivers),
    *(
        allocation(wording, *shortages.DEVICE_FIGURES, role=Role.RAISED)
        for wording in shortages.RAISED_DEVICE_WORDINGS
    ),
    *map(host_allocation, shortages.HOST_WORDINGS),
    Message("ChildFailedError", role=Role.WRAPPER),
    Message("ProcessRaisedException", role=Role.WRAPPER),
)
