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

MANY_CARDS = 64  # so that any parallel layout fits
_DO_NOTHING = (
    *("init", "synchronize", "ipc_collect", "set_device", "set_device_index", "set_stream"),
    *(
        "manual_seed",
        "manual_seed_all",
        "set_rng_state",
        "set_rng_state_all",
        "reset_accumulated_memory_stats",
    ),
)


def always(answer: object) -> Callable[..., Any]:
    return lambda *_, **__: answer


class Idle(contextlib.AbstractContextManager["Idle"]):
    """A stream, an event or a choice of device. Nothing runs, so nothing has to wait."""

    cuda_stream = stream_id = device_index = priority = 0
    device = torch.device("cuda", 0)
    priority_range = staticmethod(always((0, -1)))
    synchronize = wait = wait_stream = wait_event = record = always(None)
    query = always(True)
    is_capturing = always(False)
    elapsed_time = always(1.0)

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def record_event(self, *_: object) -> "Idle":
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
        "get_device_properties": always(properties),
        "get_device_name": always(card.product),
        "get_device_capability": always((card.major, card.minor)),
    }


def answer_as(answers: dict[str, Any]) -> None:
    """Under each name that this version of torch has for them."""
    for module in (torch.cuda, torch.cuda.memory, getattr(torch, "accelerator", None)):
        for name, answer in answers.items():
            if hasattr(module, name):
                setattr(module, name, answer)


def pretend(card: Card, allocator: Allocator) -> None:
    def set_fraction(fraction: float, *_: object, **__: object) -> None:
        allocator.limit = round(card.memory * fraction) * max(1, allocator.limit // card.memory)

    def statistics(*_: object, **__: object) -> dict[str, int]:
        tensors = {"current": allocator.allocated, "peak": allocator.recent_peak}
        kinds = dict.fromkeys(("requested", "allocated", "active"), tensors)
        kinds["reserved"] = {"current": allocator.reserved, "peak": allocator.recent_peak_reserved}
        return defaultdict(int, {f"{k}_bytes.all.{m}": size for k in kinds for m, size in kinds[k].items()})

    def free_and_total(*_: object, **__: object) -> tuple[int, int]:
        return max(0, card.memory - allocator.in_use), card.memory

    answers = {
        **identity(card),
        **dict.fromkeys(_DO_NOTHING, always(None)),
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), always(True)),
        **dict.fromkeys(("current_device", "current_device_index"), always(0)),
        **dict.fromkeys(
            ("Stream", "Event", "stream", "device", "device_index", "current_stream", "default_stream"), Idle
        ),
        **dict.fromkeys(("graph", "graph_pool_handle", "make_graphed_callables"), _no_graphs),
        "memory_allocated": lambda *_, **__: allocator.allocated,
        "memory_reserved": lambda *_, **__: allocator.reserved,
        "max_memory_allocated": lambda *_, **__: allocator.recent_peak,
        "max_memory_reserved": lambda *_, **__: allocator.recent_peak_reserved,
        "empty_cache": lambda: allocator.empty_cache(),
        **dict.fromkeys(
            ("reset_peak_memory_stats", "reset_max_memory_allocated"), lambda *_, **__: allocator.reset_peak()
        ),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), free_and_total),
        "current_accelerator": always(torch.device("cuda")),
        "memory_stats": statistics,
        "memory_summary": lambda *_, **__: f"{allocator.ledger.live} bytes of a simulated card are in use",
        "set_per_process_memory_fraction": set_fraction,
        "device_count": always(1),
        "is_current_stream_capturing": always(False),
        "get_rng_state": always(torch.zeros(16, dtype=torch.uint8)),
        "CUDAGraph": _Graph,
    }
    answer_as(answers)
    torch.Tensor.record_stream = always(None)  # torch's own refuses our streams before any mode sees them
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, always(0))
    if card.is_rocm:
        torch.version.hip = torch.version.hip or "6.4"
