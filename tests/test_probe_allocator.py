"""The replay of torch's caching allocator."""

import pytest

from memsheriff_probes.probes import snapshot
from memsheriff_probes.probes.caching_allocator import CachingAllocator
from probing import GIB, MIB


@pytest.mark.parametrize(
    ("settings", "requests", "allocated", "reserved"),
    [
        ("", [1], 512, 2 * MIB),
        ("", [MIB, MIB, 1], 2 * MIB + 512, 4 * MIB),
        ("", [MIB + 1], MIB + 512, 20 * MIB),
        ("", [9 * MIB, 9 * MIB], 18 * MIB, 20 * MIB),
        ("", [11 * MIB], 12 * MIB, 12 * MIB),  # a rest of 1 MiB is not split off
        ("", [11 * MIB] * 3, 36 * MIB, 36 * MIB),
        ("expandable_segments:True", [11 * MIB] * 3, 33 * MIB, 40 * MIB),
    ],
)
def test_requests_are_rounded_into_blocks_and_segments(settings, requests, allocated, reserved):
    allocator = CachingAllocator()
    allocator.configure(settings)

    for size in requests:
        allocator.allocate(size, GIB)

    assert (allocator.allocated, allocator.reserved) == (allocated, reserved)


def test_a_real_cards_history_reserves_what_the_card_did(shared):
    """The history starts late, so what was live by then is allocated first."""
    real = snapshot.load(shared / "snapshots/transformer-training.pickle")
    trace = [event for event in real["device_traces"][0] if event["action"] in ("alloc", "free_completed")]
    blocks = (block for segment in real["segments"] for block in segment["blocks"])
    earlier = {block["address"]: block["requested_size"] for block in blocks if block["state"] != "inactive"}
    for event in reversed(trace):
        if event["action"] == "alloc":
            del earlier[event["addr"]]
        else:
            earlier[event["addr"]] = event["size"]
    allocator = CachingAllocator()

    live = {address: allocator.allocate(size, 80 * GIB) for address, size in sorted(earlier.items())}
    for event in trace:
        if event["action"] == "alloc":
            live[event["addr"]] = allocator.allocate(event["size"], 80 * GIB)
        else:
            allocator.free(live.pop(event["addr"]))

    assert allocator.reserved == pytest.approx(sum(each["total_size"] for each in real["segments"]), rel=0.02)
