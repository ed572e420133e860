"""Makes `torch.cuda` answer as the named card would."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.allocator import Allocator
from memsheriff_probes.probes.inside.function import CannotTestError

_DO_NOTHING = (
    *("init", "synchronize", "empty_cache", "ipc_collect", "set_device", "set_device_index", "set_stream"),
    *(
        "manual_seed",
        "manual_seed_all",
        "set_rng_state",
        "set_rng_state_all",
        "reset_accumulated_memory_stats",
    ),
)


def _always(answer: object) -> Callable[..., Any]:
    return lambda *_, **__: answer


class _Idle(contextlib.AbstractContextManager["_Idle"]):
    """A stream, an event or a choice of device. Nothing runs, so nothing has to wait."""

    cuda_stream = 0
    synchronize = wait = wait_stream = wait_event = record = _always(None)
    query = _always(True)
    is_capturing = _always(False)
    elapsed_time = _always(1.0)

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def record_event(self, *_: object) -> "_Idle":
        return self


class _Properties(SimpleNamespace):
    """Has a name of its own, by which an error about a property that it lacks is known."""


class _Graph:
    def __init__(self, *_: object, **__: object) -> None:
        _no_graphs()


def _no_graphs(*_: object, **__: object) -> NoReturn:
    raise CannotTestError("a CUDA graph's pool cannot be simulated; run this probe on a GPU")


def identity(card: Card) -> dict[str, Any]:
    properties = _Properties(
        name=card.product,
        total_memory=card.memory,
        major=card.major,
        minor=card.minor,
        multi_processor_count=card.processors,
        warp_size=64 if card.is_rocm else 32,
        gcnArchName="gfx942:sramecc+:xnack-" if card.is_rocm else card.product,
        is_integrated=0,
    )
    return {
        "get_device_properties": _always(properties),
        "get_device_name": _always(card.product),
        "get_device_capability": _always((card.major, card.minor)),
    }


def pretend(card: Card, allocator: Allocator) -> None:
    def reset_peak(*_: object, **__: object) -> None:
        allocator.recent_peak = allocator.ledger.live

    def set_fraction(fraction: float, *_: object, **__: object) -> None:
        allocator.limit = round(card.memory * fraction) * max(1, allocator.limit // card.memory)

    def statistics(*_: object, **__: object) -> dict[str, int]:
        moments = {"current": allocator.ledger.live, "peak": allocator.recent_peak}
        kinds = ("requested", "allocated", "active", "reserved")
        return defaultdict(int, {f"{k}_bytes.all.{m}": size for k in kinds for m, size in moments.items()})

    def free_and_total(*_: object, **__: object) -> tuple[int, int]:
        return max(0, card.memory - allocator.ledger.live), card.memory

    answers = {
        **identity(card),
        **dict.fromkeys(_DO_NOTHING, _always(None)),
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), _always(True)),
        **dict.fromkeys(("current_device", "current_device_index"), _always(0)),
        **dict.fromkeys(
            ("Stream", "Event", "stream", "device", "device_index", "current_stream", "default_stream"), _Idle
        ),
        **dict.fromkeys(("graph", "graph_pool_handle", "make_graphed_callables"), _no_graphs),
        **dict.fromkeys(("memory_allocated", "memory_reserved"), lambda *_, **__: allocator.ledger.live),
        **dict.fromkeys(
            ("max_memory_allocated", "max_memory_reserved"), lambda *_, **__: allocator.recent_peak
        ),
        **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated"), reset_peak),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), free_and_total),
        "current_accelerator": _always(torch.device("cuda")),
        "memory_stats": statistics,
        "memory_summary": lambda *_, **__: f"{allocator.ledger.live} bytes of a simulated card are in use",
        "set_per_process_memory_fraction": set_fraction,
        "device_count": _always(1),
        "is_current_stream_capturing": _always(False),
        "get_rng_state": _always(torch.zeros(16, dtype=torch.uint8)),
        "CUDAGraph": _Graph,
    }
    for module in (torch.cuda, torch.cuda.memory, getattr(torch, "accelerator", None)):
        for name, answer in answers.items():
            if hasattr(module, name):
                setattr(module, name, answer)
    torch.Tensor.record_stream = _always(None)  # torch's own refuses our streams before any mode sees them
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _always(0))
    if card.is_rocm:
        torch.version.hip = torch.version.hip or "6.4"
