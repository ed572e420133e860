"""Records a simulated allocator's work, and writes it as a snapshot that PyTorch's own viewer opens."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol

from memsheriff_probes.probes.places import Frame
from memsheriff_probes.probes.result import Use

MOST_EVENTS = 300_000
_SMALL_SEGMENT = 2 * 2**20


class Used(Protocol):
    use: Use  # which may be known only after the allocation


class _Event(NamedTuple):
    action: str
    address: int
    size: int
    stack: tuple[Frame, ...] = ()
    owner: Used | None = None
    rounded: int = 0


@dataclass
class _Segment:
    size: int
    blocks: list[_Event]


class History:
    def __init__(self) -> None:
        self._events: list[_Event] = []
        self._stacks: dict[tuple[Frame, ...], tuple[Frame, ...]] = {}  # so that equal ones are kept once

    @property
    def is_full(self) -> bool:
        return len(self._events) >= MOST_EVENTS

    def allocate(self, address: int, size: int, rounded: int, stack: tuple[Frame, ...], owner: Used) -> None:
        """The stack is innermost first."""
        self._add(_Event("alloc", address, size, self._stacks.setdefault(stack, stack), owner, rounded))

    def free(self, address: int, size: int) -> None:
        self._add(_Event("free_completed", address, size))

    def reserve(self, address: int, change: int) -> None:
        self._add(_Event("segment_alloc" if change > 0 else "segment_free", address, abs(change)))

    def _add(self, event: _Event) -> None:
        if not self.is_full:
            self._events.append(event)

    def snapshot(self) -> dict[str, Any]:
        @cache
        def frames(stack: tuple[Frame, ...]) -> list[dict[str, Any]]:
            return [{"filename": frame.file, "line": frame.line, "name": frame.function} for frame in stack]

        trace: list[dict[str, Any]] = []
        live: dict[int, _Event] = {}
        reserved: dict[int, int] = {}
        for time, event in enumerate(self._events):
            record = {"action": event.action, "addr": event.address, "size": event.size, "stream": 0}
            record |= {"time_us": time, "frames": frames(event.stack)}
            if event.owner:
                live[event.address], record["category"] = event, event.owner.use.value
            elif event.action == "free_completed":
                del live[event.address]
                trace.append(record | {"action": "free_requested"})
            elif event.action == "segment_alloc":
                reserved[event.address] = event.size
            else:
                del reserved[event.address]
            trace.append(record)
        segments = [
            _segment(address, segment, [_block(block, frames(block.stack)) for block in segment.blocks])
            for address, segment in _segments(reserved, live).items()
        ]
        return {"segments": segments, "device_traces": [trace]}


def _segments(reserved: dict[int, int], live: dict[int, _Event]) -> dict[int, _Segment]:
    """The pages of an expandable segment are one segment where a block lies across them."""
    segments: dict[int, _Segment] = {}
    blocks = sorted(live.values(), key=lambda block: -block.address)
    start = taken_until = 0
    for address, size in sorted(reserved.items()):
        if address >= taken_until:
            start, segments[address] = address, _Segment(0, [])
        segments[start].size += size
        while blocks and blocks[-1].address < address + size:
            segments[start].blocks.append(block := blocks.pop())
            taken_until = block.address + block.rounded
    return segments


def _block(event: _Event, frames: list[dict[str, Any]]) -> dict[str, Any]:
    sizes = {"address": event.address, "size": event.rounded, "requested_size": event.size}
    return sizes | {"state": "active_allocated", "frames": frames}


def _segment(address: int, segment: _Segment, blocks: list[dict[str, Any]]) -> dict[str, Any]:
    used = sum(block["size"] for block in blocks)
    return {
        "device": 0,
        "address": address,
        "total_size": segment.size,
        "allocated_size": used,
        "active_size": used,
        "requested_size": sum(block["requested_size"] for block in blocks),
        "stream": 0,
        "segment_type": "small" if segment.size == _SMALL_SEGMENT else "large",
        "segment_pool_id": (0, 0),
        "frames": [],
        "blocks": list(_with_gaps(address, address + segment.size, blocks)),
    }


def _with_gaps(address: int, end: int, blocks: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for block in (*blocks, {"address": end, "size": 0}):
        if gap := block["address"] - address:
            yield {"address": address, "size": gap, "requested_size": 0, "state": "inactive", "frames": []}
        if block["size"]:
            yield block
        address = block["address"] + block["size"]
