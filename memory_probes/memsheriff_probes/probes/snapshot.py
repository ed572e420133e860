"""Reads torch's memory snapshots: a user's file, or the one that a probe on a card takes of itself."""

import pickle
import posixpath
import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from memsheriff_probes.probes.ledger import Ledger
from memsheriff_probes.probes.places import Frame, Project, is_plumbing
from memsheriff_probes.probes.request import BadProbeError
from memsheriff_probes.probes.result import Figure, Measurement, Outcome, OutOfMemory, Shortage

SUFFIXES = (".pickle", ".pkl")
Record = Mapping[str, Any]
_LOADS = re.compile(r"load_model|initialize_kv_cache")
GROWTH = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it would run code ({module[:40]}.{name[:40]})")


def load(path: Path) -> Record:
    with path.open("rb") as file:
        snapshot = _DataOnly(file).load()
    # torch.cuda.memory_snapshot() gives the segments alone.
    return {"segments": snapshot} if isinstance(snapshot, list) else snapshot


def read_snapshot(path: Path) -> Measurement:
    try:
        snapshot = load(path)
        return analyse(snapshot, Project(_common_folder(snapshot), has_source=False))
    except OSError as error:
        raise BadProbeError(f"{path}: {error.strerror}") from error
    except Exception as error:  # a damaged pickle can raise nearly anything
        why = error if isinstance(error, pickle.UnpicklingError) else "it is damaged, or holds something else"
        raise BadProbeError(
            f"{path} is not a memory snapshot: {why}; write one with torch.cuda.memory._dump_snapshot"
        ) from error


def analyse(snapshot: Record, project: Project) -> Measurement:
    """Of the device with the highest peak."""
    traces = dict(enumerate(snapshot.get("device_traces") or ()))
    devices = {segment.get("device", 0) for segment in snapshot["segments"]}
    measurements = [
        _device(
            [s for s in snapshot["segments"] if s.get("device", 0) == each], traces.get(each, ()), project
        )
        for each in sorted(devices | {device for device, trace in traces.items() if trace}) or [0]
    ]
    return max(measurements, key=lambda measurement: measurement.peak_bytes or 0)


def pool_bytes(segments: Sequence[Record], pools: Container[tuple[int, ...]]) -> int:
    return sum(_size(segment, "total_size") for segment in segments if _pool(segment) in pools)


def _graph_pools(segments: Sequence[Record]) -> set[tuple[int, ...]]:
    """A snapshot does not say what a private pool is for, and `torch.cuda.MemPool` makes them too.

    A pool that a graph made for itself has its number first. Any other is no graph's if it was used on the
    default stream, on which nothing can be captured, or if it holds an engine's weights or KV cache.
    """
    private = {_pool(segment) for segment in segments if any(_pool(segment))}
    others = {
        _pool(segment)
        for segment in segments
        if segment.get("stream") == 0
        or any(
            _LOADS.search(frame.function)
            for record in (segment, *segment["blocks"])
            for frame in _stack(record)
        )
    }
    return {pool for pool in private if pool[0] or pool not in others}


def _pool(segment: Record) -> tuple[int, ...]:
    return tuple(segment.get("segment_pool_id", ()))


def _device(segments: Sequence[Record], trace: Sequence[Record], project: Project) -> Measurement:
    ledger = _replay(segments, trace, project)
    sites = ledger.sites(project)
    reserved = sum(_size(segment, "total_size") for segment in segments)
    held: Counter[str] = Counter()
    for segment in segments:
        used = sum(_size(block) for block in segment["blocks"] if block["state"] != "inactive")
        held["allocated"] += used
        # An empty segment can go back to the driver. The gaps in any other cannot.
        held["fragmentation"] += _size(segment, "total_size") - used if used else 0
    sizes = {
        "peak_reserved": _peak_reserved(reserved, trace),
        "reserved": reserved,
        "allocated": held["allocated"],
        "fragmentation": held["fragmentation"],
        "cudagraph_memory": pool_bytes(segments, _graph_pools(segments)),
        "unattributed": ledger.peak - sum(site.bytes for site in sites),
    }
    refused = _refused(trace)
    frame = refused and project.site(_stack(refused))
    return Measurement(
        Outcome.OUT_OF_MEMORY if refused else Outcome.PASSED,
        frames=(project.place(frame),) if frame else (),
        oom=OutOfMemory(Shortage.DEVICE, _size(refused), _size(refused, "device_free")) if refused else None,
        peak_bytes=ledger.peak,
        sites=sites,
        figures=tuple(Figure(metric, size, True) for metric, size in sizes.items()),
        allocations=ledger.allocations,
        ran_to_end=not refused,
        notes=() if trace else ("The snapshot has no history, so its peak is the moment it was taken.",),
    )


def _replay(segments: Sequence[Record], trace: Sequence[Record], project: Project) -> Ledger:
    """The history may start late, so it is first undone from the final state, and then played forwards."""
    live: dict[int, tuple[Frame | None, int]] = {
        address: (project.site(_stack(block)), _size(block, "requested_size") or _size(block))
        for address, block in _blocks(segments)
        if block["state"] != "inactive"
    }
    for event in reversed(trace):
        if event["action"] == "alloc":
            live.pop(event["addr"], None)
        elif event["action"] == "free_completed":
            live[event["addr"]] = (None, _size(event))  # a free's own stack says nothing of who allocated
    ledger = Ledger()
    for allocation in live.values():
        ledger.allocate(*allocation)
    for event in trace:
        if event["action"] == "alloc":
            live[event["addr"]] = (project.site(_stack(event)), _size(event))
            ledger.allocate(*live[event["addr"]])
        elif event["action"] == "free_completed" and event["addr"] in live:
            ledger.free(*live.pop(event["addr"]))
    return ledger


def _refused(trace: Sequence[Record]) -> Record | None:
    """A refusal that a later allocation follows was caught and worked around."""
    last = next((event for event in reversed(trace) if event["action"] in ("alloc", "oom")), None)
    return last if last and last["action"] == "oom" else None


def _peak_reserved(reserved: int, trace: Sequence[Record]) -> int:
    peak = reserved
    for event in reversed(trace):
        reserved -= GROWTH.get(event["action"], 0) * _size(event)
        peak = max(peak, reserved)
    return peak


def _blocks(segments: Sequence[Record]) -> Iterator[tuple[int, Record]]:
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            yield address, block
            address += _size(block)


def _size(record: Record, key: str = "size") -> int:
    size = record.get(key, 0)
    if not (isinstance(size, int) and 0 <= size < 2**56):
        raise ValueError(key)
    return size


def _stack(record: Record) -> list[Frame]:
    return [
        Frame(frame["filename"].replace("\\", "/"), int(frame["line"]), frame["name"].strip())
        for frame in record.get("frames") or ()
    ]


def _common_folder(snapshot: Record) -> str:
    """The file comes from another machine, so the project's root is a guess."""
    records = [block for _, block in _blocks(snapshot["segments"])]
    records += [event for trace in snapshot.get("device_traces") or () for event in trace]
    files = {frame.file for record in records for frame in _stack(record)}
    own = [file for file in files if not is_plumbing(file) and "-packages/" not in file]
    return posixpath.commonprefix(own).rpartition("/")[0]
