"""Keeps the values of small tensors, such as lengths and indices, by running their operations on the CPU too.

What a kernel of the program's own would write is never known. Where such a value is read, it is guessed.
"""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import torch

from memsheriff_probes.probes.inside.modes import needs_values
from memsheriff_probes.probes.inside.shapes import run_on_meta
from memsheriff_probes.probes.inside.whole_card.memory import Memory
from memsheriff_probes.probes.places import Frame

_aten = torch.ops.aten
_MOST_INDEX_BYTES = 1 << 20
_MOST_FLOAT_BYTES = 256  # scales, and not activations
_MOST_GUESSED_BYTES = 1 << 28
_HOLDS = (_aten.equal.default, _aten.allclose.default)  # checks that a program makes of itself
_CPU, _META = torch.device("cpu"), torch.device("meta")


class Values:
    def __init__(self, memory: Memory) -> None:
        self.guessed_at: set[Frame | None] = set()
        self._memory = memory

    def run(self, operation: Any, args: Any, kwargs: dict[str, Any], inputs: Sequence[torch.Tensor]) -> Any:
        """`inputs` are the arguments that are on the card."""
        try:
            result = run_on_meta(operation, args, kwargs)
        except RuntimeError as error:
            if not needs_values(error) or operation.namespace != "aten":
                raise
            if any(tensor.nbytes > _MOST_GUESSED_BYTES for tensor in inputs):
                raise
            return self._read(operation, args, kwargs, inputs)
        if not (operation.is_view or _writes_nothing(operation)):
            _follow(operation, args, kwargs, inputs, result)
        return result

    def _read(self, operation: Any, args: Any, kwargs: dict[str, Any], inputs: Sequence[torch.Tensor]) -> Any:
        """For an operation whose result, or its shape, depends on values."""
        if not all(map(_is_known, inputs)):
            self.guessed_at.add(self._memory.site())
            if operation in _HOLDS:
                return True
        result = _on_cpu(operation, args, kwargs)
        if operation is _aten.copy_.default or kwargs.get("device") == _CPU:
            return result
        return tuple(map(_to_card, result)) if isinstance(result, tuple) else _to_card(result)


def _follow(
    operation: Any, args: Any, kwargs: dict[str, Any], inputs: Sequence[torch.Tensor], result: Any
) -> None:
    outputs = [tensor for tensor in _tensors(result) if tensor.is_meta and _is_small(tensor)]
    if not outputs:
        return
    overwritten = outputs[0] if operation.overloadpacket in (_aten.copy_, _aten.fill_, _aten.zero_) else None
    if operation.overloadpacket is _aten.all and not _is_known(args[0]):
        _keep(outputs[0], torch.tensor(True))
    elif all(_is_known(tensor) or tensor is overwritten or _reads_shape_only(operation) for tensor in inputs):
        # An index that a kernel would have written may be out of range here.
        with contextlib.suppress(RuntimeError, IndexError):
            real = _on_cpu(operation, args, kwargs)
            for tensor, values in zip(_tensors(result), _tensors(real), strict=True):
                if tensor.is_meta and _is_small(tensor):
                    _keep(tensor, values)
    else:
        for tensor in outputs:
            vars(tensor.untyped_storage()).pop("values", None)


@cache
def _writes_nothing(operation: Any) -> bool:
    return (
        "empty" in operation.name()
        or torch.Tag.nondeterministic_seeded in operation.tags
        or operation.namespace != "aten"
    )


@cache
def _reads_shape_only(operation: Any) -> bool:
    name = operation.overloadpacket.__name__
    return bool(name.startswith("new_") or name.endswith("_like"))


def _is_small(tensor: torch.Tensor) -> bool:
    is_index = tensor.dtype in (torch.int32, torch.int64, torch.bool)
    return bool(tensor.untyped_storage().nbytes() <= (_MOST_INDEX_BYTES if is_index else _MOST_FLOAT_BYTES))


def _is_known(tensor: torch.Tensor) -> bool:
    storage = tensor.untyped_storage()
    return hasattr(storage, "values") and storage.values.nbytes() == storage.nbytes()


def _keep(tensor: torch.Tensor, values: torch.Tensor) -> None:
    if not _is_known(tensor):
        storage = tensor.untyped_storage()
        storage.values = torch.zeros(storage.nbytes(), dtype=torch.uint8, device=_CPU).untyped_storage()
    kept = _values_of(tensor)
    if not kept.is_set_to(values):
        kept.copy_(values)


def _values_of(tensor: Any) -> Any:
    if isinstance(tensor, tuple | list):
        return [_values_of(item) for item in tensor]
    if not (isinstance(tensor, torch.Tensor) and tensor.is_meta):
        return tensor
    if not _is_known(tensor):
        # One is a valid count, token and scale. No flag is set, so nothing has gone wrong.
        return torch.full(tensor.shape, tensor.dtype != torch.bool, dtype=tensor.dtype, device=_CPU)
    view = torch.empty(0, dtype=tensor.dtype, device=_CPU)
    return view.set_(tensor.untyped_storage().values, tensor.storage_offset(), tensor.shape, tensor.stride())


def _on_cpu(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    named = {name: _CPU if name == "device" else _values_of(value) for name, value in kwargs.items()}
    return operation(*map(_values_of, args), **named)


def _to_card(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    tensor = torch.empty(values.shape, dtype=values.dtype, device=_META)
    if _is_small(tensor):
        _keep(tensor, values)
    return tensor


def _tensors(result: Any) -> Iterator[torch.Tensor]:
    items = result if isinstance(result, tuple | list) else (result,)
    return (item for item in items if isinstance(item, torch.Tensor))
