"""The `gpu` source: the figures of torch's own allocator, on CUDA and on ROCm, which shares its names."""

import contextlib
from typing import Any, Protocol

import torch

from memsheriff_probes.probes.card_state import CardState, combine
from memsheriff_probes.probes.inside.forks import in_fork
from memsheriff_probes.probes.inside.function import Function, failed, reported
from memsheriff_probes.probes.places import Project
from memsheriff_probes.probes.request import BadProbeError, Probe, Reply
from memsheriff_probes.probes.result import Knobs, Measurement, Outcome
from memsheriff_probes.probes.snapshot import pool_bytes

_MOST_EVENTS = 500_000


class Workload(Protocol):
    project: Project
    defaults: Knobs

    def load(self) -> None: ...

    def call(self, knobs: Knobs) -> object: ...


class GpuProbe:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe

    def answer(self, knobs: Knobs) -> Reply:
        return in_fork(lambda: measure(self._probe, Function(self._probe), knobs))


def measure(probe: Probe, workload: Workload, knobs: Knobs, *, has_workers: bool = False) -> Reply:
    """Needs a fresh fork, in which CUDA has not started."""
    total = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
    cap = probe.card.memory if probe.card else total
    if cap > total * 1.02:  # cards of one name differ a little
        raise BadProbeError("--card names a larger card than this one; leave it out, or use --mode simulated")
    share = min(1.0, cap / total)
    if share < 1:
        torch.cuda.set_per_process_memory_fraction(share)
    watch = _Watch()
    torch.cuda.memory._record_memory_history(context="alloc", stacks="python", max_entries=_MOST_EVENTS)
    try:
        workload.load()
        returned = workload.call(knobs)
        torch.cuda.synchronize()
        found = Measurement(Outcome.PASSED, figures=reported(returned), ran_to_end=True)
    except BaseException as error:  # noqa: BLE001  whatever the probe raises is its result
        found = failed(error, workload.project, lambda cause: "on startup is less" in str(cause))
    # An engine on several cards allocates in its workers, and this process's zeros would mislead.
    is_elsewhere = has_workers and not torch.cuda.memory_reserved()
    if found.outcome is not Outcome.CANNOT_TEST and not is_elsewhere:
        with contextlib.suppress(RuntimeError):  # after some errors CUDA answers nothing any more
            found = combine(found, watch.state(min(cap, total)), workload.project)
    return Reply(knobs=workload.defaults, measurement=found)


class _Watch:
    """Keeps what would be gone by the end: peaks that the code resets, and pools of graphs that it drops."""

    def __init__(self) -> None:
        self._peaks: dict[str, int] = {}
        self._graph_pools = 0
        self._pools: set[tuple[int, ...]] = set()  # into which graphs were captured; others hold weights
        self._refused_in_capture = False
        if graph := getattr(torch.cuda, "CUDAGraph", None):
            graph.capture_end = self._noting_pool(graph.capture_end)
        torch._C._cuda_attach_out_of_memory_observer(self._on_refusal)
        for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
            if hasattr(torch._C, name):
                setattr(torch._C, name, self._keeping_peaks(getattr(torch._C, name)))
        for name in ("_cuda_emptyCache", "_accelerator_emptyCache"):
            if hasattr(torch._C, name):
                setattr(torch._C, name, self._keeping_pools(getattr(torch._C, name)))

    def state(self, capacity: int) -> CardState:
        self._note_peaks()
        snapshot = torch.cuda.memory._snapshot()
        free, total = torch.cuda.mem_get_info()
        return CardState(
            snapshot,
            self._peaks,
            max(self._graph_pools, pool_bytes(snapshot["segments"], self._pools)),
            max(0, total - free - torch.cuda.memory_reserved()),
            capacity,
            self._refused_in_capture,
            any(len(trace) >= _MOST_EVENTS for trace in snapshot["device_traces"]),
        )

    def _on_refusal(self, *_: int) -> None:
        self._refused_in_capture = torch.cuda.is_current_stream_capturing()

    def _note_peaks(self) -> None:
        statistics = torch.cuda.memory_stats()
        for kind in ("requested", "allocated", "reserved"):
            self._peaks[kind] = max(self._peaks.get(kind, 0), statistics.get(f"{kind}_bytes.all.peak", 0))

    def _noting_pool(self, end: Any) -> Any:
        def note(graph: Any) -> None:
            end(graph)
            self._pools.add(tuple(graph.pool()))

        return note

    def _keeping_peaks(self, reset: Any) -> Any:
        def keep(*args: Any) -> Any:
            self._note_peaks()
            return reset(*args)

        return keep

    def _keeping_pools(self, release: Any) -> Any:
        def keep(*args: Any) -> Any:
            self._graph_pools = max(self._graph_pools, pool_bytes(torch.cuda.memory_snapshot(), self._pools))
            return release(*args)

        return keep
