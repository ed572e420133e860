"""The `gpu` source: the figures of torch's own allocator, on CUDA and on ROCm, which shares its names."""

import contextlib
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from memsheriff_probes.probes.card_state import CardState, combine
from memsheriff_probes.probes.inside.each_test import PLUGIN, EachTest
from memsheriff_probes.probes.inside.forks import in_fork
from memsheriff_probes.probes.inside.function import failed
from memsheriff_probes.probes.inside.imports import Imports
from memsheriff_probes.probes.inside.workload import Workload, run, unless_idle, workload_of
from memsheriff_probes.probes.places import Project
from memsheriff_probes.probes.request import BadProbeError, Probe, Reply, repository_of
from memsheriff_probes.probes.result import Knobs, MeasuredTest, Measurement, Outcome, Source
from memsheriff_probes.probes.snapshot import Record, analyse, pool_bytes
from memsheriff_probes.probes.transcript import lines_of_test

_MOST_EVENTS = 500_000


class GpuProbe:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe

    def answer(self, knobs: Knobs) -> Reply:
        probe, self._probe = self._probe, replace(self._probe, history=None)  # later calls are a sweep's
        if probe.program and probe.program.environment.get("WORLD_SIZE", "1") != "1":
            raise BadProbeError("one rank of several runs only on a simulated card; use --mode simulated")
        return in_fork(lambda: measure(probe, workload_of(probe), knobs))


def measure(probe: Probe, workload: Workload, knobs: Knobs, *, has_workers: bool = False) -> Reply:
    """Needs a fresh fork, in which CUDA has not started."""
    total = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
    cap = probe.card.memory if probe.card else total
    if cap > total * 1.02:  # cards of one name differ a little
        raise BadProbeError("--card names a larger card than this one; leave it out, or use --mode simulated")
    share = min(1.0, cap / total)
    if share < 1:
        torch.cuda.set_per_process_memory_fraction(share)
    watch, meter, imports = _Watch(), _TestsOnCard(workload.project), Imports()
    tests = EachTest(meter, meter.explain)
    tests.join_any_session(imports)
    _record_history()

    def call() -> object:
        workload.load()
        returned = workload.call(knobs)
        torch.cuda.synchronize()
        return returned

    found = tests.add_to(run(call, meter.explain, probe.steps))
    # An engine on several cards allocates in its workers, and this process's zeros would mislead.
    is_elsewhere = has_workers and not torch.cuda.memory_reserved()
    if found.outcome is not Outcome.CANNOT_TEST and not is_elsewhere:
        with contextlib.suppress(RuntimeError):  # after some errors CUDA answers nothing any more
            state = watch.state(min(cap, total), meter.fullest)
            measured = combine(found, state, workload.project)
            found = measured if measured.peak_bytes or measured.fails else unless_idle(found)
            if probe.history:
                Path(probe.history).write_bytes(pickle.dumps(state.snapshot, 4))
    return Reply(knobs=workload.defaults, measurement=found)


def print_tests(config: Any) -> None:
    """Makes a pytest session print its tests' readings at its end."""
    if not config.pluginmanager.has_plugin(PLUGIN):  # or it runs under the probe, which prints them
        meter, printer = _TestsOnCard(Project(str(repository_of(config.rootpath)))), _Printer()
        config.pluginmanager.register(printer)
        if not config.getoption("numprocesses", None):  # or its workers measure
            config.pluginmanager.register(EachTest(meter, meter.explain, printer.attach))


class _Printer:
    """The lines travel in pytest's reports, which also come from the workers of pytest-xdist."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def attach(self, item: Any, test: MeasuredTest) -> None:
        if test.measurement.outcome is Outcome.PASSED:  # pytest itself reports the others
            item.user_properties.append((PLUGIN, "\n".join(lines_of_test(test, Source.GPU))))

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._lines += [text for name, text in report.user_properties if name == PLUGIN]

    def pytest_unconfigure(self, config: Any) -> None:
        """After pytest's closing line, so that the log reader takes them for a run of their own."""
        if not hasattr(config, "workerinput"):
            print(*self._lines or ["memsheriff: no test that passed allocated on a GPU"], sep="\n")


class _TestsOnCard:
    """Gives each test a history of its own."""

    def __init__(self, project: Project) -> None:
        self.fullest: Record | None = None  # the snapshot of the test with the highest peak
        self._project, self._highest = project, 0

    def explain(self, error: BaseException) -> Measurement:
        return failed(error, self._project, lambda cause: "on startup is less" in str(cause))

    def holds_memory(self) -> bool:
        return bool(torch.cuda.is_available() and torch.cuda.memory_allocated())

    def begin_test(self) -> None:
        if torch.cuda.is_available():
            torch.cuda.memory._record_memory_history(enabled=None)  # which empties it
            _record_history()

    def end_test(self, ending: Measurement) -> Measurement:
        if ending.outcome not in (Outcome.PASSED, Outcome.OUT_OF_MEMORY) or not torch.cuda.is_available():
            return ending
        snapshot = torch.cuda.memory._snapshot()
        history = analyse(snapshot, self._project)
        if not (history.oom or any(e["action"] == "alloc" for t in snapshot["device_traces"] for e in t)):
            return ending
        if (history.peak_bytes or 0) > self._highest:
            self.fullest, self._highest = snapshot, history.peak_bytes or 0
        if _is_cut(snapshot):
            return replace(
                ending, outcome=Outcome.CANNOT_TEST, reason="it allocates too often to be recorded"
            )
        return replace(
            ending, peak_bytes=history.peak_bytes, sites=history.sites, allocations=history.allocations
        )


def _record_history() -> None:
    torch.cuda.memory._record_memory_history(context="alloc", stacks="python", max_entries=_MOST_EVENTS)


def _is_cut(snapshot: Record) -> bool:
    return any(len(trace) >= _MOST_EVENTS for trace in snapshot["device_traces"])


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

    def state(self, capacity: int, snapshot: Record | None) -> CardState:
        self._note_peaks()
        snapshot = snapshot or torch.cuda.memory._snapshot()
        free, total = torch.cuda.mem_get_info()
        return CardState(
            snapshot,
            self._peaks,
            max(self._graph_pools, pool_bytes(snapshot["segments"], self._pools)),
            max(0, total - free - torch.cuda.memory_reserved()),
            capacity,
            self._refused_in_capture,
            _is_cut(snapshot),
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
