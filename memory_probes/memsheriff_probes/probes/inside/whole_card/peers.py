"""Lets one process play one rank of any world. Its peers do just what it does."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

_DONE = SimpleNamespace(wait=lambda *_, **__: True, is_completed=lambda: True)
_MOVE_ONLY_VALUES = (
    *("broadcast", "broadcast_object_list", "barrier", "monitored_barrier", "send", "recv", "isend", "irecv"),
    *("gather", "reduce", "all_to_all", "all_to_all_single", "reduce_scatter", "reduce_scatter_tensor"),
    "reduce_scatter_single",
)


def pretend_peers(launch: Callable[[], None]) -> None:
    """`launch` is called for each collective, which is a kernel like any other."""
    start, new_group = dist.init_process_group, dist.new_group

    def init_process_group(*_: object, world_size: int = 1, rank: int = 0, **__: object) -> None:
        start("fake", store=FakeStore(), world_size=world_size, rank=rank)

    def collective(mirror: Callable[..., None] | None) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            launch()
            if mirror:
                mirror(*args, **kwargs)
            return _DONE

        return run

    stand_ins = {
        "init_process_group": init_process_group,
        "new_group": lambda ranks=None, *_, **__: new_group(ranks, backend="fake"),
        **dict.fromkeys(_MOVE_ONLY_VALUES, collective(None)),
        **dict.fromkeys(("all_gather_into_tensor", "all_gather_single"), collective(_gather_into)),
        "all_gather": collective(_gather),
        "all_gather_object": collective(_gather_objects),
        "all_reduce": collective(_reduce),
    }
    for name, stand_in in stand_ins.items():
        if hasattr(dist, name):
            setattr(dist, name, stand_in)


def _gather_into(output_tensor: torch.Tensor, input_tensor: torch.Tensor, *_: object, **__: object) -> None:
    if input_tensor.is_cpu:
        output_tensor.view(-1, input_tensor.numel()).copy_(input_tensor.view(1, -1))


def _gather(tensor_list: list[torch.Tensor], tensor: torch.Tensor, *_: object, **__: object) -> None:
    for theirs in tensor_list if tensor.is_cpu else ():
        theirs.copy_(tensor)


def _gather_objects(object_list: list[object], obj: object, *_: object, **__: object) -> None:
    object_list[:] = [obj] * len(object_list)


def _reduce(tensor: torch.Tensor, op: object = None, group: Any = None, **_: object) -> None:
    """Ranks exchange counts as a sum of tables in which each has filled its own column."""
    if tensor.is_cpu and tensor.shape[-1:] == (dist.get_world_size(group),):
        own = tensor[..., dist.get_rank(group)].clone()
        if tensor.count_nonzero() == own.count_nonzero():
            tensor.copy_(own.unsqueeze(-1))
