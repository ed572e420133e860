"""Puts together what a real card says after a probe has run on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from memsheriff_probes.probes.places import Project
from memsheriff_probes.probes.result import Figure, Measurement, Outcome, Shortage
from memsheriff_probes.probes.snapshot import Record, analyse


@dataclass(frozen=True)
class CardState:
    snapshot: Record
    peaks: Mapping[str, int]  # requested, allocated and reserved bytes
    graph_pools: int  # the most that the pools of captured graphs held
    non_torch: int  # on the whole card, so other processes count too
    capacity: int
    refused_in_capture: bool = False
    history_is_cut: bool = False


def combine(found: Measurement, state: CardState, project: Project) -> Measurement:
    """`found` says how the call ended."""
    history = analyse(state.snapshot, project)
    sizes = {figure.metric: figure.value for figure in history.figures}
    sizes |= {
        "peak_allocated": state.peaks["allocated"],
        "peak_reserved": state.peaks["reserved"],
        "cudagraph_memory": state.graph_pools,
        "non_torch": state.non_torch,
        "device_total": state.capacity,
    }
    figures = {metric: Figure(metric, size, True) for metric, size in sizes.items()}
    oom = found.oom
    if oom and oom.cause is not Shortage.KV_CACHE:
        exact = history.oom.requested if history.oom else oom.requested  # the message rounds it
        oom = replace(oom, requested=exact, cause=Shortage.CAPTURE if state.refused_in_capture else oom.cause)
    cut = "The start of the allocation history was dropped, so the sites may be those of a later, lower peak."
    return replace(
        found,
        oom=oom,
        peak_bytes=None
        if found.outcome is Outcome.FAILED
        else max(state.peaks["requested"], history.peak_bytes or 0),
        sites=history.sites,
        figures=tuple((figures | {figure.metric: figure for figure in found.figures}).values()),
        allocations=history.allocations,
        notes=(*found.notes, cut) if state.history_is_cut else found.notes,
    )
