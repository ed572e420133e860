"""The lower hook into torch: it gets each operation that autograd has let through, and counts the results."""

import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from memsheriff_probes.probes.inside.function import CannotTestError
from memsheriff_probes.probes.inside.simulation import host
from memsheriff_probes.probes.inside.simulation.memory import Memory
from memsheriff_probes.probes.inside.simulation.shapes import mixes_devices, needs_values
from memsheriff_probes.probes.inside.simulation.tensors import META, on_meta, storages

_aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_FAKE = torch._C._TorchDispatchModeKey.FAKE
_PLAIN = torch._C._disabled_torch_dispatch_impl

# Runs an operation, given its arguments, its keywords, and those of them that are on the meta device.
Run = Callable[[Any, Any, dict[str, Any], Sequence[torch.Tensor]], Any]
Body = Callable[..., Any]


class _Asked(threading.local):
    on_card: bool | None = None  # None if the running call named no device


asked = _Asked()


class Operations(TorchDispatchMode):
    supports_higher_order_operators = True  # so that they are refused in our own words

    def __init__(self, memory: Memory, run: Run, body_of: Callable[[Any], Body | None]) -> None:
        """`body_of` tells the operations that a card runs as other operations."""
        super().__init__()
        self._memory, self._run, self._body_of = memory, run, body_of

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled, and the guard against it is half of an operation's time

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, torch._ops.HigherOrderOperator):
            raise CannotTestError(f"torch's {func.name()} needs a compiler, and is not simulated")
        kwargs, memory = kwargs or {}, self._memory
        # The upper hook misses what runs inside another call, such as a saved tensor's hook or a subclass.
        kwargs.pop("pin_memory", None)
        on_card = asked.on_card
        if (device := kwargs.get("device")) and device.type == "cuda":
            kwargs["device"], on_card = META, True
        if torch._C._get_dispatch_mode(_FAKE):  # torch only works out a shape, as for a sharded tensor
            return func(*args, **kwargs)
        if types and any(kind.__torch_dispatch__ is not _PLAIN for kind in types):
            return NotImplemented  # the subclass runs it on its plain tensors, which come here again
        with torch._C.DisableTorchFunction():
            inputs = on_meta((*args, *kwargs.values()))
            if not inputs and kwargs.get("device") != META:
                return host.run(func, args, kwargs)
            if body := (self._body_of(func) if inputs else None) or _in_parts(func, args):
                with self:
                    return body(*args, **kwargs)
            try:
                result = self._run(func, args, kwargs, inputs)
            except RuntimeError as error:
                if needs_values(error):
                    raise CannotTestError(_why(func, error)) from None
                raise
            if on_card is None:
                on_card = not inputs or any(map(memory.is_on_card, storages(inputs)))
            for storage in storages(result):
                memory.see(storage, on_card)
            return result


def _in_parts(operation: Any, args: Any) -> Body | None:
    if operation is _aten.index.Tensor and any(map(_is_mask, args[1])):
        return _index_by_masks
    return _composite(operation)


def _is_mask(index: torch.Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _index_by_masks(tensor: torch.Tensor, indices: Sequence[Any]) -> Any:
    positions = [
        each for index in indices for each in (index.nonzero().unbind(1) if _is_mask(index) else [index])
    ]
    return _aten.index.Tensor(tensor, positions)


@cache
def _composite(operation: Any) -> Body | None:
    """In inference mode these arrive whole, which would hide their temporaries.

    Only the dispatcher is asked. An operation also lists kernels that are for tracing, and crash here.
    """
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, operation.name())
    is_composite = operation.namespace == "aten" and has_kernel(_COMPOSITE) and not has_kernel("CPU")
    return partial(operation._op_dk, _COMPOSITE) if is_composite else None


def _why(operation: Any, error: RuntimeError) -> str:
    if mixes_devices(error):  # which is no failure, since a card allows more of that than the meta device
        return f"{operation.name()} is given tensors of both the card and the CPU"
    if operation.namespace != "aten":
        return f"the custom operation {operation.name()} has no fake kernel to tell its output's shape"
    return f"{operation.name()} needs the values of a large tensor, which a simulation lacks"
