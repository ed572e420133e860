"""Makes `torch.cuda` answer as the named card would."""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.simulation.devices import Slot
from memsheriff_probes.probes.inside.simulation.memory import Memory

MANY_CARDS = 64  # so that any parallel layout fits
_DO_NOTHING = (
    *("init", "_lazy_init", "synchronize", "ipc_collect", "set_stream", "set_sync_debug_mode"),
    *("manual_seed", "manual_seed_all", "seed", "seed_all", "set_rng_state", "set_rng_state_all"),
    *("reset_accumulated_memory_stats", "empty_host_cache", "_record_memory_history", "_dump_snapshot"),
)
_IDLE = (
    *("Stream", "ExternalStream", "Event", "stream", "current_stream", "default_stream"),
    *("device", "device_index", "device_of"),
)
_ALIKE_ENOUGH = {  # an A100's. Code sizes its launches by them, and not its tensors
    "is_multi_gpu_board": 0,
    "max_threads_per_block": 1024,
    "max_threads_per_multi_processor": 2048,
    "regs_per_multiprocessor": 65536,
    "shared_memory_per_block": 48 * 1024,
    "L2_cache_size": 40 * 2**20,
    "clock_rate": 1_410_000,
}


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


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class _Generator(torch.Generator, metaclass=_AnyGenerator):
    """What is drawn at all is drawn on the CPU."""

    def __new__(cls, *_: object, **__: object) -> Any:
        return torch._C.Generator()


def shared_memory(card: Card) -> int:
    """The most that one block of threads may ask for."""
    return 1024 * {(7, 5): 64, (8, 0): 163, (9, 0): 227, (10, 0): 227}.get((card.major, card.minor), 99)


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
        shared_memory_per_block_optin=shared_memory(card),
        shared_memory_per_multiprocessor=shared_memory(card) + 1024,
        uuid="simulated",
        # In kHz and bits. Only their product is the card's, at two transfers a tick, or four on ROCm.
        memory_clock_rate=card.bandwidth * 1000 // (2 if card.is_rocm else 1),
        memory_bus_width=4000,
        **_ALIKE_ENOUGH,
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


def pretend(card: Card, memory: Memory, slot: Slot) -> None:
    def set_device(device: Any) -> None:
        """A rank names its card before it uses it."""
        index = device if isinstance(device, int) else torch.device(device).index
        if index is not None and index >= 0 and not memory.clock:
            slot.index = index

    answers = {
        **identity(card),
        **_about_memory(card, memory),
        **dict.fromkeys(_DO_NOTHING, always(None)),
        **dict.fromkeys(
            ("is_available", "is_initialized", "is_bf16_supported", "_is_compiled"), always(True)
        ),
        **dict.fromkeys(("current_device", "current_device_index"), lambda: slot.index),
        **dict.fromkeys(("device_count", "_device_count_nvml"), lambda: slot.count),
        **dict.fromkeys(("set_device", "set_device_index"), set_device),
        **dict.fromkeys(_IDLE, Idle),
        **dict.fromkeys(("current_blas_handle", "get_sync_debug_mode"), always(0)),
        "current_accelerator": always(torch.device("cuda")),
        "get_allocator_backend": always("native"),
        "get_rng_state": always(torch.zeros(16, dtype=torch.uint8)),
        "get_rng_state_all": always([torch.zeros(16, dtype=torch.uint8)]),
        "initial_seed": torch.initial_seed,
    }
    answer_as(answers)
    for name in ("_cuda_clearCublasWorkspaces", "_host_emptyCache", "_cuda_setStream"):
        setattr(torch._C, name, always(None))
    torch.backends.cudnn.version = always(91000)
    torch.cuda.cudart = always(SimpleNamespace(cudaProfilerStart=always(0), cudaProfilerStop=always(0)))
    torch._C._cuda_getDeviceCount = lambda: slot.count
    torch._C._get_accelerator = always(torch.device("cuda"))
    torch.Stream = torch.Event = Idle
    torch.Generator = _Generator
    torch.Tensor.record_stream = always(None)  # torch's own refuses our streams before any mode sees them
    torch.Tensor.is_pinned = always(True)
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, always(0))
    if card.is_rocm:
        torch.version.hip = torch.version.hip or "6.4"
    else:
        torch.version.cuda = torch.version.cuda or "13.0"


def _about_memory(card: Card, memory: Memory) -> dict[str, Any]:
    segments = memory.segments

    def set_fraction(fraction: float, *_: object, **__: object) -> None:
        memory.fraction = fraction

    def statistics() -> dict[str, int]:
        tensors = {"current": segments.allocated, "peak": memory.recent_peak}
        kinds = dict.fromkeys(("requested", "allocated", "active"), tensors)
        kinds["reserved"] = {"current": segments.reserved, "peak": memory.recent_peak_reserved}
        return defaultdict(int, {f"{k}_bytes.all.{m}": size for k in kinds for m, size in kinds[k].items()})

    def free_and_total() -> tuple[int, int]:
        return max(0, card.memory - memory.in_use), card.memory

    def counted(figure: Callable[[], object]) -> Callable[..., object]:
        def answer(*_: object, **__: object) -> object:
            memory.questions += "-packages/" not in sys._getframe(1).f_code.co_filename
            return figure()

        return answer

    return {
        "memory_allocated": counted(lambda: segments.allocated),
        "memory_reserved": counted(lambda: segments.reserved),
        "max_memory_allocated": counted(lambda: memory.recent_peak),
        "max_memory_reserved": counted(lambda: memory.recent_peak_reserved),
        "empty_cache": lambda: memory.empty_cache(),
        **dict.fromkeys(
            ("reset_peak_memory_stats", "reset_max_memory_allocated"), lambda *_, **__: memory.reset_peak()
        ),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), counted(free_and_total)),
        "memory_stats": counted(statistics),
        "memory_summary": lambda *_, **__: f"{memory.ledger.live} bytes of a simulated card are in use",
        "set_per_process_memory_fraction": set_fraction,
    }
