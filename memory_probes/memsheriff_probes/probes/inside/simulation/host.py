"""Keeps a model that is built on the CPU, only to be moved to the card, from costing time and host memory.

Pages that are never written take no memory. So a large tensor's random numbers are drawn only when an
operation on the CPU reads them.
"""

import math
import mmap
import sys
from collections.abc import Callable
from typing import Any

import torch

from memsheriff_probes.probes.inside.simulation.tensors import CPU, reads_shape_only, tensors, written

_aten = torch.ops.aten
_LEAST_DEFERRED = 1 << 20
_LEAST_MAPPED = 128 << 20
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE, which Python names from 3.13 on
_BLANK = (_aten.empty.memory_format, _aten.zeros.default)
_DRAWS = (_aten.normal_.default, _aten.uniform_.default)
_DRAWS_NEW = {_aten.randn.default: _aten.normal_.default, _aten.rand.default: _aten.uniform_.default}
_COPIES = (_aten._to_copy.default, _aten.clone.default)


def blank(shape: Any, dtype: torch.dtype) -> torch.Tensor:
    """Zeros, which take the host's memory only where they are written."""
    if (size := math.prod(shape) * dtype.itemsize) < _LEAST_DEFERRED:
        return torch.zeros(shape, dtype=dtype, device=CPU)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    return torch.frombuffer(pages, dtype=dtype).view(shape)


def run(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """An operation that has no tensor of the card's."""
    if operation in _BLANK or operation in _DRAWS_NEW:
        return _new(operation, args, kwargs)
    if operation in _DRAWS and _is_large_and_whole(args[0]):
        return _draw_later(operation, args[0], args[1:], kwargs.get("generator"))
    waiting = [tensor for tensor in tensors((*args, *kwargs.values())) if _owed(tensor)]
    if not waiting or operation.is_view or reads_shape_only(operation) or "set_" in operation.name():
        return operation(*args, **kwargs)
    if (
        operation in _COPIES
        and args[0].nbytes >= _LEAST_DEFERRED
        and kwargs.get("layout", torch.strided) is torch.strided
    ):
        copy = torch.empty_like(args[0], dtype=kwargs.get("dtype"), memory_format=kwargs.get("memory_format"))
        return _copy_later(copy, args[0])
    if operation is _aten.copy_.default and _owed(args[1]) and _is_large_and_whole(args[0]):
        return _copy_later(*args[:2])
    if len(list(tensors((*args, *kwargs.values())))) == 1 and _only_rewrites(operation, args, kwargs):
        rest = args[1:]
        return _later(args[0], lambda tensor: operation(tensor, *rest, **kwargs))
    for tensor in waiting:
        fill_in(tensor)
    return operation(*args, **kwargs)


def fill_in(tensor: torch.Tensor) -> None:
    """Does what was put off for this tensor's storage."""
    if _owed(tensor):
        storage = tensor.untyped_storage()
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            for dtype, layout, work in vars(storage).pop("owed"):
                work(torch.empty(0, dtype=dtype, device=CPU).set_(storage, *layout))


def _new(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    dtype = kwargs.get("dtype") or torch.get_default_dtype()
    size = math.prod(args[0]) * dtype.itemsize
    if kwargs.get("memory_format") or kwargs.get("layout") not in (None, torch.strided):
        return operation(*args, **kwargs)
    if operation in _DRAWS_NEW and size >= _LEAST_DEFERRED:
        tensor = _new(_aten.empty.memory_format, args, kwargs)
        return _draw_later(_DRAWS_NEW[operation], tensor, (), None)
    return blank(args[0], dtype) if size >= _LEAST_MAPPED else operation(*args, **kwargs)


def _draw_later(operation: Any, tensor: torch.Tensor, rest: Any, generator: Any) -> torch.Tensor:
    seed = int(torch.randint(2**62, (), generator=generator, device=CPU))  # so that seeding still works
    return _later(tensor, lambda it: operation(it, *rest, generator=torch._C.Generator().manual_seed(seed)))


def _copy_later(target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    # The source may be drawn anew or filled in meanwhile, so the copy repeats its work so far.
    owed, size = list(_owed(source)), source.untyped_storage().nbytes()
    dtype, layout = source.dtype, _layout(source)

    def copy(tensor: torch.Tensor) -> None:
        twin = torch.empty(0, dtype=dtype, device=CPU).set_(
            blank((size,), torch.uint8).untyped_storage(), *layout
        )
        twin.untyped_storage().owed = list(owed)
        fill_in(twin)
        tensor.copy_(twin)

    return _later(target, copy)


def _later(tensor: torch.Tensor, work: Callable[[torch.Tensor], object]) -> torch.Tensor:
    vars(tensor.untyped_storage()).setdefault("owed", []).append((tensor.dtype, _layout(tensor), work))
    return tensor


def _only_rewrites(operation: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    is_elementwise = torch.Tag.pointwise in operation.tags or operation.overloadpacket in (
        _aten.fill_,
        _aten.zero_,
    )
    return is_elementwise and bool(written(operation, args, kwargs))


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def _is_large_and_whole(tensor: torch.Tensor) -> bool:
    """Putting off begins with a write to all of a storage, so that the owed work alone gives its contents."""
    return _is_plain(tensor) and tensor.untyped_storage().nbytes() == tensor.nbytes >= _LEAST_DEFERRED


def _is_plain(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cpu and tensor.layout is torch.strided and torch._C._has_storage(tensor))


def _owed(tensor: torch.Tensor) -> Any:
    return _is_plain(tensor) and getattr(tensor.untyped_storage(), "owed", None)
