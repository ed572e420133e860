"""Finds the tensors among an operation's arguments and results."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

CPU, META = torch.device("cpu"), torch.device("meta")


def tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            if not isinstance(item, int):
                yield from tensors(item)


def on_meta(value: object) -> list[torch.Tensor]:
    return [tensor for tensor in tensors(value) if tensor.is_meta]


def storages(value: object) -> Iterator[torch.UntypedStorage]:
    """Those on the meta device. A subclass that wraps tensors, as a sharded one does, has none of its own."""
    for tensor in on_meta(value):
        if type(tensor) is not torch.Tensor and hasattr(tensor, "__tensor_flatten__"):
            yield from storages([getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]])
        else:
            yield tensor.untyped_storage()


@cache
def reads_shape_only(operation: Any) -> bool:
    name = operation.overloadpacket.__name__
    return bool(name.startswith("new_") or name.endswith("_like"))


def written(operation: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The arguments that the operation changes."""
    changed = _written(operation)
    return list(tensors([args[n] if n < len(args) else kwargs.get(name) for n, name in changed]))


@cache
def _written(operation: Any) -> list[tuple[int, str]]:
    arguments = enumerate(operation._schema.arguments)
    return [(n, each.name) for n, each in arguments if each.alias_info and each.alias_info.is_write]
