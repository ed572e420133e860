"""Runs an operation on the meta device, and remembers the shapes of its results.

Most of torch's meta kernels are slow Python, and a model calls each with the same shapes in every layer.
"""

from collections.abc import Hashable
from functools import cache
from typing import Any, NamedTuple

import torch

_MOST_REMEMBERED = 100_000
_NEEDS_VALUES = ("meta", "data-dependent", "data dependent", "data-independent")
_PLAIN = (int, float, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)


class _Fresh(NamedTuple):
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype


_remembered: dict[Hashable, _Fresh | None] = {}  # None where the result is the first argument


def needs_values(error: RuntimeError) -> bool:
    return isinstance(error, NotImplementedError) or any(word in str(error).lower() for word in _NEEDS_VALUES)


def mixes_devices(error: RuntimeError) -> bool:
    return "device" in str(error) and "cpu" in str(error)


def run_on_meta(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if "generator" in kwargs:  # nothing is drawn
        kwargs = kwargs | {"generator": None}
    if _only_changes_values(operation):
        return None
    if not _has_one_plain_result(operation):
        return operation(*args, **kwargs)
    key = (operation, _key(args), (kwargs and _key(tuple(kwargs.items()))) or None, torch.get_default_dtype())
    if key in _remembered:
        fresh = _remembered[key]
        if fresh is None:
            return args[0]
        return torch.empty_strided(fresh.shape, fresh.stride, dtype=fresh.dtype, device="meta")
    result = operation(*args, **kwargs)
    if len(_remembered) < _MOST_REMEMBERED and type(result) is torch.Tensor and result.is_meta:
        if result is args[0]:
            if _key(args) == key[1]:
                _remembered[key] = None
        elif _is_fresh(result, args[0]):
            _remembered[key] = _Fresh(result.shape, result.stride(), result.dtype)
    return result


@cache
def _only_changes_values(operation: Any) -> bool:
    """An optimizer's step is thousands of these, and the meta device has no kernel for some."""
    return (
        operation.name().startswith(("aten::_foreach_", "aten::_fused_", "aten::_amp_"))
        and not operation._schema.returns
    )


@cache
def _has_one_plain_result(operation: Any) -> bool:
    schema = operation._schema
    return (
        operation.namespace == "aten"
        and [str(result.type) for result in schema.returns] == ["Tensor"]
        and not (operation.is_view or torch.Tag.inplace_view in operation.tags)
        and not any(argument.is_out for argument in schema.arguments)
        and not schema.name.startswith(("aten::set_", "aten::resize"))
    )


def _is_fresh(result: torch.Tensor, first: object) -> bool:
    storage = result.untyped_storage()
    is_shared = (
        isinstance(first, torch.Tensor)
        and first.layout is torch.strided
        and first.untyped_storage() is storage
    )
    return not is_shared and result.layout is torch.strided and storage.nbytes() == result.nbytes


def _key(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        if value.is_meta and value.layout is torch.strided:
            return value.shape, value.stride(), value.dtype
    elif isinstance(value, tuple | list):
        return tuple(map(_key, value))
    elif isinstance(value, _PLAIN):
        return type(value), value
    return object()  # equal to no other key: a result may depend on the values of a tensor on the CPU
