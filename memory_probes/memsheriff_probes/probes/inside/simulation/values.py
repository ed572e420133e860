"""Keeps the values of small tensors, such as masks and ids, by running their operations on the CPU too.

Any other value is unknown. Where the code reads one, `guesses` makes it up.
"""

import contextlib
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from memsheriff_probes.probes.inside.simulation import guesses, host
from memsheriff_probes.probes.inside.simulation.memory import Memory
from memsheriff_probes.probes.inside.simulation.shapes import mixes_devices, needs_values, run_on_meta
from memsheriff_probes.probes.inside.simulation.tensors import (
    CPU,
    META,
    on_meta,
    reads_shape_only,
    tensors,
    written,
)
from memsheriff_probes.probes.places import Frame

_aten = torch.ops.aten
_MOST_GUESSED_BYTES = 1 << 28
_HOLDS = (_aten.equal.default, _aten.allclose.default)  # checks that a program makes of itself
_OVERWRITES = (_aten.copy_, _aten.fill_, _aten.zero_, _aten.normal_, _aten.uniform_, _aten.random_)
# The gradients are taken to be finite, so that the optimizer steps and its state is counted.
_FINDS_INFINITIES = _aten._amp_foreach_non_finite_check_and_unscale_.default


class Limits(NamedTuple):
    """The largest storages, in bytes, whose values are kept."""

    indices: int  # int64 and bool
    integers: int  # int32, which quantised weights are packed into as well
    others: int


class Values:
    def __init__(self, memory: Memory, limits: Limits) -> None:
        self.guessed_at: dict[Frame | None, None] = {}  # in order
        self.guesses = 0
        self.guesses_any_size = True  # or an operation whose size has no bound is refused
        self.latest_guess: Frame | None = None
        self._memory = memory
        self._limits = {torch.int64: limits.indices, torch.bool: limits.indices, torch.int32: limits.integers}
        self._other_limit = limits.others

    def run(self, operation: Any, args: Any, kwargs: dict[str, Any], inputs: Sequence[torch.Tensor]) -> Any:
        """`inputs` are the arguments that are on the card."""
        if _reads_values(operation) or _leaves_the_card(operation, args, kwargs):
            return self._read(operation, args, kwargs, inputs)
        try:
            result = run_on_meta(operation, args, kwargs)
        except RuntimeError as error:
            if not needs_values(error) or operation.namespace != "aten" or mixes_devices(error):
                raise
            return self._read(operation, args, kwargs, inputs)
        if not _writes_nothing(operation):
            self._follow(operation, args, kwargs, inputs, result)
        return result

    def _is_small(self, tensor: torch.Tensor) -> bool:
        return bool(tensor.untyped_storage().nbytes() <= self._limits.get(tensor.dtype, self._other_limit))

    def _read(self, operation: Any, args: Any, kwargs: dict[str, Any], inputs: Sequence[torch.Tensor]) -> Any:
        """For an operation whose result, or its shape, depends on values."""
        is_known = all(map(_is_known, inputs))
        is_guess = not is_known or any(map(_is_made_up, inputs))
        if not (is_known or self.guesses_any_size) and guesses.is_unbounded(operation, args):
            raise NotImplementedError
        if is_guess:
            self.latest_guess = self._memory.site()
            self.guessed_at[self.latest_guess] = None
            self.guesses += 1
            if operation in _HOLDS:
                return True
        if not is_known and (largest := guesses.without_computing(operation, args, kwargs)) is not None:
            return largest
        if any(tensor.nbytes > _MOST_GUESSED_BYTES for tensor in inputs):
            raise NotImplementedError
        result = _on_cpu(operation, args, kwargs)
        if _leaves_the_card(operation, args, kwargs):
            return result
        if changed := on_meta(written(operation, args, kwargs)):
            return changed[0] if isinstance(result, torch.Tensor) else result and tuple(changed)
        if isinstance(result, tuple):
            return tuple(self._to_card(each, is_guess) for each in result)
        return self._to_card(result, is_guess)

    def _follow(
        self, operation: Any, args: Any, kwargs: dict[str, Any], inputs: Sequence[torch.Tensor], result: Any
    ) -> None:
        changed = on_meta(args[0] if operation is _FINDS_INFINITIES else written(operation, args, kwargs))
        outputs = on_meta(result) + changed
        if operation.overloadpacket in _OVERWRITES and _may_become_known(args[0]):
            inputs = inputs[1:]
        elif reads_shape_only(operation):
            inputs = ()
        is_computed = operation.namespace == "aten" and operation is not _FINDS_INFINITIES
        if is_computed and all(map(_is_known, inputs)) and all(map(self._is_small, outputs)):
            # An index that a kernel would have written may be out of range here.
            with contextlib.suppress(RuntimeError, IndexError, ValueError):
                real, is_made_up = _on_cpu(operation, args, kwargs), any(map(_is_made_up, inputs))
                for tensor, values in zip(tensors(result), tensors(real), strict=True):
                    _keep(tensor, values, is_made_up)
                return
        forget(changed)
        for tensor, values in guesses.choices(operation, args, kwargs, result, self._is_small):
            _keep(tensor, values, True)
        guesses.note_typical(operation, args, kwargs, outputs, _known_scalar)

    def _to_card(self, values: Any, is_made_up: bool) -> Any:
        if not isinstance(values, torch.Tensor):
            return values
        tensor = torch.empty(values.shape, dtype=values.dtype, device=META)
        if self._is_small(tensor):
            _keep(tensor, values, is_made_up)
        return tensor


def forget(changed: Iterable[torch.Tensor]) -> None:
    """Something that does not run here has written to these."""
    for tensor in changed:
        vars(tensor.untyped_storage()).pop("values", None)


def has_values(tensor: torch.Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return not tensor.is_meta or _is_known(tensor)


@cache
def _reads_values(operation: Any) -> bool:
    """Of some of these the meta device would make up the shape."""
    return operation in (_aten.nonzero.default, _aten._local_scalar_dense.default, *_HOLDS)


def _leaves_the_card(operation: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if operation is _aten.copy_.default:
        return bool(args[0].is_cpu)
    return operation is _aten._to_copy.default and kwargs.get("device") == CPU


@cache
def _writes_nothing(operation: Any) -> bool:
    changes_layout = operation.is_view or torch.Tag.inplace_view in operation.tags
    name = operation.name()
    return changes_layout or "empty" in name or name == "aten::_unsafe_view" or operation.namespace == "c10d"


def _may_become_known(tensor: torch.Tensor) -> bool:
    """A table of indices is filled piece by piece, and only the filled part is read."""
    is_whole = tensor.nbytes == tensor.untyped_storage().nbytes()
    return bool(tensor.is_meta and (is_whole or not tensor.is_floating_point()) and not _is_known(tensor))


def _is_known(tensor: torch.Tensor) -> bool:
    storage = tensor.untyped_storage()
    return hasattr(storage, "values") and storage.values.nbytes() == storage.nbytes()


def _is_made_up(tensor: torch.Tensor) -> bool:
    return hasattr(tensor.untyped_storage(), "is_made_up")


def _known_scalar(tensor: torch.Tensor) -> Any:
    return _values_of(tensor).item() if tensor.numel() == 1 and (tensor.is_cpu or _is_known(tensor)) else None


def _keep(tensor: torch.Tensor, values: torch.Tensor, is_made_up: bool) -> None:
    if not tensor.is_meta:
        return
    storage = tensor.untyped_storage()
    if not _is_known(tensor):
        storage.values = torch.zeros(storage.nbytes(), dtype=torch.uint8, device=CPU).untyped_storage()
    if is_made_up:
        storage.is_made_up = True
    kept = _values_of(tensor)
    if not kept.is_set_to(values):
        kept.copy_(values)


def _values_of(tensor: Any, operation: Any = None) -> Any:
    if isinstance(tensor, tuple | list):
        return [_values_of(item, operation) for item in tensor]
    if not isinstance(tensor, torch.Tensor):
        return tensor
    if not tensor.is_meta:
        host.fill_in(tensor)
        return tensor
    if not _is_known(tensor):
        if operation is not None and reads_shape_only(operation):
            return torch.empty((), dtype=tensor.dtype, device=CPU).expand(tensor.shape)
        return guesses.stand_in(tensor, operation)
    view = torch.empty(0, dtype=tensor.dtype, device=CPU)
    return view.set_(tensor.untyped_storage().values, tensor.storage_offset(), tensor.shape, tensor.stride())


def _on_cpu(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    named = {
        name: CPU if name == "device" else _values_of(value, operation) for name, value in kwargs.items()
    }
    return operation(*_values_of(args, operation), **named)
