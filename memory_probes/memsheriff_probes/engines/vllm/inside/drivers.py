"""Stands in for the libraries that vLLM calls past torch: NCCL, and the driver's virtual memory."""

import itertools
import os
from typing import Any

import torch

from memsheriff_probes.engines.vllm.inside import kernels
from memsheriff_probes.engines.vllm.inside.watching import listen
from memsheriff_probes.probes.inside.imports import Imports
from memsheriff_probes.probes.inside.pretend_cuda import always, shared_memory
from memsheriff_probes.probes.inside.simulation.card import SimulatedCard
from memsheriff_probes.probes.places import Frame
from memsheriff_probes.probes.result import KV_CACHE_PART

_COMMUNICATORS = "vllm.distributed.device_communicators"
_GRANULE = 2 * 2**20


def stand_in_for_drivers(card: SimulatedCard, imports: Imports) -> None:
    # The faster ways to reduce map their peers' memory. What they take is part of the fitted overhead.
    os.environ.update(VLLM_ALLREDUCE_USE_SYMM_MEM="0", VLLM_SKIP_P2P_CHECK="1")
    imports.override(f"{_COMMUNICATORS}.custom_all_reduce", custom_ar=False)
    imports.amend(f"{_COMMUNICATORS}.pynccl_wrapper", lambda module: _without_nccl(card, module))
    imports.amend(f"{_COMMUNICATORS}.shm_broadcast", _without_queue)
    imports.override(
        "vllm.distributed.parallel_state",
        in_the_same_node_as=lambda group, source_rank=0: [True] * torch.distributed.get_world_size(group),
        _node_count=always(1),
    )
    imports.override("vllm.distributed.utils", cpu_all_reduce_=_sum_on_cpu)
    imports.amend("vllm.v1.worker.gpu_worker", _receiving_from_the_stage_before)
    driver = _VirtualMemory(card)
    imports.override("vllm.utils.vmm_driver", get_vmm_driver=always(driver))
    imports.override(
        "vllm.utils.extensible_tensor",
        uint8_tensor_from_ptr=lambda _pointer, size, _device: card.uncounted((size,), torch.uint8),
    )

    def view_of(tensor: torch.Tensor) -> torch.Tensor:
        return card.uncounted(tensor.shape, tensor.dtype, tensor.stride())

    kernels.bodies["_C::weak_ref_tensor"] = kernels.bodies["_C::get_cuda_view_from_cpu_tensor"] = view_of
    kernels.bodies["_C_cuda_utils::get_max_shared_memory_per_block_device_attribute"] = always(
        shared_memory(card.card)
    )


def _receiving_from_the_stage_before(module: Any) -> None:
    """It sends as much as this stage has room for."""

    def connect(_: object, worker: Any, *__: object) -> None:
        def receive(*_: object, **__: object) -> dict[str, torch.Tensor]:
            room = worker.model_runner.intermediate_tensors.tensors
            return {name: torch.empty_like(tensor) for name, tensor in room.items()}

        group = module.get_pp_group()
        group.recv_tensor_dict, group.irecv_tensor_dict = receive, lambda *_, **__: (receive(), [], [])

    listen(module.Worker, "init_device", connect)


def _sum_on_cpu(tensor: torch.Tensor, group: Any, *_: object) -> torch.Tensor:
    """vLLM's own sends to each peer, and would wait for an answer."""
    torch.distributed.all_reduce(tensor, group=group)
    return tensor


def _without_queue(module: Any) -> None:
    module.MessageQueue.create_from_process_group = staticmethod(always(None))


def _without_nccl(card: SimulatedCard, module: Any) -> None:
    class Library:
        __init__ = always(None)
        ncclGetRawVersion, ncclGetVersion = always(22800), always("2.28.0")
        ncclGetUniqueId = staticmethod(module.ncclUniqueId)

        def __getattr__(self, _name: str) -> Any:
            return lambda *_, **__: card.launch()

    module.NCCLLibrary = Library


class _VirtualMemory:
    """From 0.35 on, the KV cache grows in memory that vLLM maps itself."""

    def __init__(self, card: SimulatedCard) -> None:
        self._memory = card.memory
        self._mapped: dict[int, tuple[Frame | None, int]] = {}  # by handle
        self._numbers = itertools.count(1)

    def granularity(self, *_: object) -> int:
        return _GRANULE

    def reserve(self, _size: int) -> int:
        return next(self._numbers) << 48

    def create(self, size: int, *_: object, **__: object) -> int:
        if self._memory.in_use + size > self._memory.capacity:
            raise RuntimeError("GPU driver error 2: out of memory")
        self._memory.outside += size
        self._mapped[handle := next(self._numbers)] = (self._memory.site(), size)
        self._memory.parts[KV_CACHE_PART].allocate(*self._mapped[handle])
        return handle

    def release(self, handle: int) -> None:
        frame, size = self._mapped.pop(handle)
        self._memory.parts[KV_CACHE_PART].free(frame, size)
        self._memory.outside -= size

    ensure_context = unusable_runtime_reason = map = unmap = set_access = free_reserved = always(None)
