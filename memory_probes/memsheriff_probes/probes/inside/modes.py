"""Sends what is meant for `cuda` to the meta device, and shows every result to the allocator.

torch's own fake tensors cannot do this: on a build without CUDA, slicing or copying one raises.
"""

import itertools
import math
import mmap
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._python_dispatch import TorchDispatchMode

from memsheriff_probes.probes.inside.allocator import Allocator
from memsheriff_probes.probes.inside.attention import TORCH_ATTENTION, fused_attention
from memsheriff_probes.probes.inside.function import CannotTestError
from memsheriff_probes.probes.inside.shapes import run_on_meta

_META, _CUDA = torch.device("meta"), torch.device("cuda", 0)
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_ANSWERS = {
    getattr(torch.Tensor, name).__get__: answer
    for name, answer in (("device", _CUDA), ("is_cuda", True), ("is_meta", False))
} | {torch.Tensor.get_device: 0}
_NEEDS_VALUES = ("meta", "data-dependent", "data dependent", "data-independent")
# Most calls ask these, and the meta device has the card's answers.
_ASKS_LAYOUT = frozenset(
    [getattr(torch.Tensor, name).__get__ for name in ("shape", "dtype", "ndim", "data")]
    + [getattr(torch.Tensor, name) for name in ("size", "dim", "stride", "numel", "is_contiguous", "view")]
)
_BLANK = (torch.ops.aten.empty.memory_format, torch.ops.aten.zeros.default)
_LARGE_ON_HOST = 128 << 20
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE, which Python names from 3.13 on
_FROM_DATA = (torch.tensor, torch.as_tensor)

# Runs an operation, given its arguments, its keywords, and those of them that are on the meta device.
Run = Callable[[Any, Any, dict[str, Any], Sequence[torch.Tensor]], Any]


class _Asked(threading.local):
    on_card: bool | None = None  # None if the running call named no device


_asked = _Asked()


def _shapes_only(operation: Any, args: Any, kwargs: dict[str, Any], _: Sequence[torch.Tensor]) -> Any:
    return run_on_meta(operation, args, kwargs)


def simulate(allocator: Allocator, operate: Run = _shapes_only, *, has_values: bool = False) -> None:
    """From now on, for the rest of the process."""
    start, resize = threading.Thread.start, torch.UntypedStorage.resize_
    real_address, addresses = torch.UntypedStorage.data_ptr, itertools.count(2**40, 2**38)
    backward = torch.autograd._engine_run_backward

    def attention(query: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        # Only inside torch's own functions, such as multi-head attention's, does a tensor admit to be meta.
        return (fused_attention if query.is_meta else TORCH_ATTENTION)(query, *args, **kwargs)

    def start_simulated(thread: threading.Thread) -> None:
        run = thread.run

        def run_simulated() -> None:
            with _Allocations(allocator, operate), _Devices(allocator, has_values):
                run()

        thread.run = run_simulated  # type: ignore[method-assign]
        start(thread)

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        with _Devices(
            allocator, has_values
        ):  # a mode is off inside its own calls, and this one runs the user's code
            return backward(*args, **kwargs)

    def resize_storage(storage: torch.UntypedStorage, size: int) -> Any:
        resize(storage, size)
        if storage.device == _META:
            allocator.see(storage)
        return storage

    def address(storage: torch.UntypedStorage) -> Any:
        """Code tells storages apart by their addresses, which on the meta device are all zero."""
        if storage.device != _META:
            return real_address(storage)
        return vars(storage).setdefault("address", next(addresses))

    threading.Thread.start = start_simulated  # type: ignore[method-assign, assignment]
    torch.autograd._engine_run_backward = run_backward
    torch.UntypedStorage.resize_ = resize_storage
    torch.UntypedStorage.data_ptr = address
    torch.nn.functional.scaled_dot_product_attention = attention
    torch.Generator = _Generator
    _Allocations(allocator, operate).__enter__()
    _Devices(allocator, has_values).__enter__()


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class _Generator(torch.Generator, metaclass=_AnyGenerator):
    """Nothing is drawn, so one for the CPU serves for the card too."""

    def __new__(cls, *_: object, **__: object) -> Any:
        return torch._C.Generator()


def _on_meta(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        if value.is_meta:
            yield value
    elif isinstance(value, tuple | list):
        for item in value:
            if not isinstance(item, int):
                yield from _on_meta(item)


def _storages(value: object) -> Iterator[torch.UntypedStorage]:
    return (tensor.untyped_storage() for tensor in _on_meta(value))


def needs_values(error: RuntimeError) -> bool:
    return isinstance(error, NotImplementedError) or any(word in str(error).lower() for word in _NEEDS_VALUES)


class _Allocations(TorchDispatchMode):
    def __init__(self, allocator: Allocator, operate: Run) -> None:
        super().__init__()
        self._allocator, self._operate = allocator, operate

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled, and the guard against it is half of an operation's time

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, allocator = kwargs or {}, self._allocator
        with torch._C.DisableTorchFunction():
            inputs = list(_on_meta((*args, *kwargs.values())))
            if not inputs and kwargs.get("device") != _META:
                return _on_host(func, args, kwargs)
            if inputs and _is_composite(func):
                with self:  # in inference mode these arrive whole, which would hide their temporaries
                    return func._op_dk(_COMPOSITE, *args, **kwargs)
            try:
                result = self._operate(func, args, kwargs, inputs)
            except RuntimeError as error:
                if needs_values(error):
                    raise _unsimulated(allocator, _why(func)) from None
                raise
            on_card = _asked.on_card
            if on_card is None:
                on_card = not inputs or any(map(allocator.is_on_card, _storages(inputs)))
            for storage in _storages(result):
                allocator.see(storage, on_card)
            return result


def _on_host(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A large buffer takes the host's memory only where it is written, since most of it never is."""
    if operation in _BLANK:
        dtype = kwargs.get("dtype") or torch.get_default_dtype()
        if (size := math.prod(args[0]) * dtype.itemsize) >= _LARGE_ON_HOST and not kwargs.get(
            "memory_format"
        ):
            pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
            return torch.frombuffer(pages, dtype=dtype).view(args[0])
    return operation(*args, **kwargs)


@cache
def _is_composite(operation: Any) -> bool:
    """Only the dispatcher is asked. An operation also lists kernels that are for tracing, and crash here."""
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, operation.name())
    return operation.namespace == "aten" and has_kernel(_COMPOSITE) and not has_kernel("CPU")


def _why(operation: Any) -> str:
    if operation.namespace != "aten":
        return f"the custom operation {operation.name()} has no fake kernel to tell its output's shape"
    names = {
        "aten::_local_scalar_dense": ".item() or a test of a tensor",
        "aten::_to_copy": "a copy to the CPU",
    }
    return (
        f"{names.get(operation.name(), operation.name())} needs a tensor's values, which a simulation lacks"
    )


def _unsimulated(allocator: Allocator, reason: str) -> CannotTestError:
    allocator.unsimulated = allocator.unsimulated or reason
    return CannotTestError(reason)


class _Devices(TorchFunctionMode):
    def __init__(self, allocator: Allocator, has_values: bool) -> None:
        super().__init__()
        self._allocator, self._has_values = allocator, has_values
        self._moved: dict[tuple[int, torch.dtype], tuple[weakref.ref[Any], weakref.ref[Any]]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _ASKS_LAYOUT:
            return func(*args, **kwargs or {})
        kwargs = dict(kwargs or {})
        differs = func in _ANSWERS or func is TORCH_ATTENTION or torch.is_autocast_enabled()
        if differs and any(map(self._allocator.is_on_card, _storages(args[:2]))):
            # Checkpointing compares the devices that it sees with this mode off and on.
            if func in _ANSWERS and sys._getframe(1).f_code.co_name != "_default_meta_extractor":
                return _ANSWERS[func]
            if torch.is_autocast_enabled() and getattr(func, "__name__", "") != "__get__":
                raise _unsimulated(
                    self._allocator, "autocast picks dtypes on a real card only; cast the model instead"
                )
            if func is TORCH_ATTENTION:
                return fused_attention(*args, **kwargs)
        if func is torch.Tensor.data_ptr and args[0].is_meta:
            return args[0].untyped_storage().data_ptr() + args[0].storage_offset() * args[0].element_size()
        if func is torch.Tensor.pin_memory:
            return args[0].clone()
        if func is torch.device or func is torch._C._nn._parse_to:
            return func(*args, **kwargs)
        kwargs.pop("pin_memory", None)
        if "generator" in kwargs and list(_on_meta(args[:1])):  # nothing is drawn
            del kwargs["generator"]
        return self._on_device(*_with_device_as_keyword(func, args, kwargs))

    def _on_device(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        device = kwargs.get("device")
        if device is None:
            return func(*args, **kwargs)
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type not in ("cuda", "meta"):
            return func(*args, **kwargs)
        if device.index:
            raise _unsimulated(self._allocator, f"one card is simulated, and the code asks for {device}")
        on_card = device.type == "cuda"
        if self._has_values and on_card and func in _FROM_DATA and not list(_on_meta(args)):
            return self._on_device(
                torch.Tensor.to, (func(*args, **kwargs | {"device": "cpu"}),), {"device": device}
            )
        if func is torch.Tensor.to and args[0].is_meta:
            kwargs["copy"] = (
                kwargs.get("copy") or self._allocator.is_on_card(args[0].untyped_storage()) != on_card
            )
        outer, _asked.on_card = _asked.on_card, on_card
        try:
            if (
                func is torch.Tensor.to
                and on_card
                and isinstance(args[0], torch.nn.Parameter)
                and args[0].is_cpu
            ):
                return self._move(args[0], kwargs | {"device": _META})
            result = func(*args, **kwargs | {"device": _META})
        finally:
            _asked.on_card = outer
        for storage in _storages(result):  # torch.tensor makes its result out of the dispatcher's sight
            self._allocator.see(storage, on_card)
        return result

    def _move(self, parameter: torch.Tensor, kwargs: dict[str, Any]) -> torch.Tensor:
        """A module moves a tied weight once to a real card, but once for each use to the meta device."""
        key = (id(parameter), kwargs.get("dtype") or parameter.dtype)
        source, storage = (ref() for ref in self._moved[key]) if key in self._moved else (None, None)
        layout = parameter.shape, parameter.stride()
        if source is parameter and storage is not None and not torch.is_grad_enabled():
            return torch.empty(0, dtype=key[1], device=_META).set_(storage, 0, *layout)
        moved: torch.Tensor = parameter.to(**kwargs)
        self._moved[key] = (weakref.ref(parameter), weakref.ref(moved.untyped_storage()))
        return moved


def _with_device_as_keyword(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    if func is torch.Tensor.cuda:
        device = args[1] if len(args) > 1 else kwargs.get("device")
        return torch.Tensor.to, args[:1], kwargs | {"device": _CUDA if device is None else device}
    if func is torch.Tensor.to and len(args) > 1 and isinstance(args[1], str | int | torch.device):
        named = dict(zip(("device", "dtype", "non_blocking", "copy"), args[1:], strict=False))
        return func, args[:1], kwargs | named
    # The default device is applied by a mode below this one, too late to be redirected.
    if _device.CURRENT_DEVICE and kwargs.get("device") is None and func in _device._device_constructors():
        return func, args, kwargs | {"device": _device.CURRENT_DEVICE}
    return func, args, kwargs
