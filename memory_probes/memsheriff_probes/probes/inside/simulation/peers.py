"""Lets one process play one rank of any world. Its peers do just what it does."""

import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from memsheriff_probes.probes.inside.simulation.values import forget, has_values

_MOVE_ONLY_VALUES = (
    *("broadcast", "broadcast_object_list", "barrier", "monitored_barrier", "send", "recv", "isend", "irecv"),
    *("gather", "reduce", "all_to_all", "reduce_scatter", "reduce_scatter_tensor"),
    "reduce_scatter_single",
)


def pretend_peers(launch: Callable[[], None]) -> None:
    """`launch` is called for each collective, which is a kernel like any other."""
    start, new_group = dist.init_process_group, dist.new_group

    def init_process_group(*_: object, world_size: int = -1, rank: int = -1, **__: object) -> None:
        world_size = world_size if world_size > 0 else int(os.environ.get("WORLD_SIZE", "1"))
        rank = rank if rank >= 0 else int(os.environ.get("RANK", "0"))
        start("fake", store=FakeStore(), world_size=world_size, rank=rank)

    def collective(mirror: Callable[..., None] | None) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            launch()
            if mirror:
                mirror(*args, **kwargs)
            return _done([*args[:1]])

        return run

    stand_ins = {
        "init_process_group": init_process_group,
        "new_group": lambda ranks=None, *_, **__: new_group(ranks, backend="fake"),
        **dict.fromkeys(_MOVE_ONLY_VALUES, collective(None)),
        **dict.fromkeys(("all_gather_into_tensor", "all_gather_single"), collective(_gather_into)),
        "all_to_all_single": collective(_exchange),
        "all_gather": collective(_gather),
        "all_gather_object": collective(_gather_objects),
        "all_reduce": collective(_reduce),
    }
    for name, stand_in in stand_ins.items():
        if hasattr(dist, name):
            setattr(dist, name, stand_in)
    for module in (dist.distributed_c10d, dist.device_mesh):  # or a mesh would wait for real peers
        module.init_process_group = lambda *args, **kwargs: dist.init_process_group(*args, **kwargs)
    dist._verify_params_across_processes = lambda *_: None
    dist.is_nccl_available = lambda: True


def all_reduce_from_cpp(tensors: list[torch.Tensor], *_: object, **__: object) -> Any:
    """DDP takes its gradients from the result, which torch's own stand-in leaves empty."""
    return tensors, _done(tensors).boxed()


def _done(results: list[Any]) -> Any:
    future = torch.futures.Future()
    future.set_result([each for each in results if isinstance(each, torch.Tensor)])
    return torch._C._distributed_c10d._create_work_from_future(future)


def _gather_into(output_tensor: torch.Tensor, input_tensor: torch.Tensor, *_: object, **__: object) -> None:
    if input_tensor.numel():
        _receive(output_tensor.view(-1, input_tensor.numel()), input_tensor.view(1, -1))


def _exchange(output: torch.Tensor, input: torch.Tensor, *_: object, **__: object) -> None:
    """Ranks tell each other how many tokens they will send."""
    if output.shape == input.shape:
        _receive(output, input)


def _receive(target: torch.Tensor, source: torch.Tensor) -> None:
    if has_values(source):
        target.detach().copy_(source.detach())
    elif not target.is_cpu:
        forget([target])


def _gather(tensor_list: list[torch.Tensor], tensor: torch.Tensor, *_: object, **__: object) -> None:
    for theirs in tensor_list:
        _receive(theirs, tensor)


def _gather_objects(object_list: list[object], obj: object, *_: object, **__: object) -> None:
    object_list[:] = [obj] * len(object_list)


def _reduce(tensor: torch.Tensor, op: object = None, group: Any = None, **_: object) -> None:
    """Ranks exchange counts as a sum of tables in which each has filled its own column."""
    has_counts = tensor.is_cpu or (not tensor.is_floating_point() and has_values(tensor))
    if has_counts and tensor.shape[-1:] == (dist.get_world_size(group),):
        own = tensor[..., dist.get_rank(group)].clone()
        if tensor.count_nonzero() == own.count_nonzero():
            tensor.copy_(own.unsqueeze(-1))
