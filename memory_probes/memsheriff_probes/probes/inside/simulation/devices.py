"""The upper hook into torch: it sends what is meant for `cuda` to the meta device, and hides that it did.

torch's own fake tensors cannot do this: on a build without CUDA, slicing or copying one raises.
"""

import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from memsheriff_probes.probes.inside.function import CannotTestError
from memsheriff_probes.probes.inside.simulation import host
from memsheriff_probes.probes.inside.simulation.memory import Memory
from memsheriff_probes.probes.inside.simulation.operations import asked
from memsheriff_probes.probes.inside.simulation.tensors import META, on_meta, storages
from memsheriff_probes.probes.result import Use

# Most calls ask these, and the meta device has the card's answers.
_ASKS_LAYOUT = frozenset(
    [getattr(Tensor, name).__get__ for name in ("shape", "dtype", "ndim", "data", "grad", "requires_grad")]
    + [getattr(Tensor, name) for name in ("size", "dim", "stride", "numel", "is_contiguous", "view")]
)
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray)
_NAMES_A_DEVICE = (torch.device, torch._C._nn._parse_to)


@dataclass
class Slot:
    """Which of the machine's cards this one is."""

    index: int = 0
    count: int = 1

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.index)


class Devices(TorchFunctionMode):
    def __init__(self, memory: Memory, slot: Slot) -> None:
        super().__init__()
        self._memory, self._slot = memory, slot
        self._of_card_tensors: dict[Any, Callable[..., Any]] = {
            Tensor.device.__get__: lambda _: slot.device,
            Tensor.is_cuda.__get__: lambda _: True,
            Tensor.is_meta.__get__: lambda _: False,
            Tensor.get_device: lambda _: slot.index,
            Tensor.data_ptr: _address,
            Tensor.__format__: lambda tensor, form: format(
                tensor.cpu() if not tensor.dim() else tensor, form
            ),
            Tensor.__repr__: _text,
            Tensor.numpy: _as_numpy,
        }
        self._of_any: dict[Any, Callable[..., Any]] = {
            Tensor.data.__set__: self._set_data,
            torch._has_compatible_shallow_copy_type: self._can_set_data,
            Tensor.pin_memory: lambda tensor, *_, **__: tensor.clone(),
            Tensor.type: self._type,
            Tensor.new_tensor: self._new_tensor,
            Tensor.cuda: self._cuda,
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _ASKS_LAYOUT:
            return func(*args, **kwargs or {})
        if func in _NAMES_A_DEVICE:  # a bare number needs a build with CUDA
            args = (f"cuda:{args[0]}", *args[1:]) if args and type(args[0]) is int else args
            return func(*args, **kwargs or {})
        kwargs = dict(kwargs or {})
        # Checkpointing compares the devices that it sees with this mode off and on.
        if func in self._of_card_tensors and sys._getframe(1).f_code.co_name != "_default_meta_extractor":
            if self._is_on_card(args[0]):
                return self._of_card_tensors[func](*args, **kwargs)
            if func is Tensor.numpy:
                host.fill_in(args[0])
        if func in self._of_any:
            return self._of_any[func](*args, **kwargs)
        if func is Tensor.tolist:
            host.fill_in(args[0])
        kwargs.pop("pin_memory", None)
        return self._on_device(*_with_device_as_keyword(func, args, kwargs))

    def _is_on_card(self, tensor: Tensor) -> bool:
        return any(map(self._memory.is_on_card, storages(tensor)))

    def _on_device(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if func in _FROM_DATA and args and not isinstance(args[0], Tensor):
            args = (_as_numbers(args[0]), *args[1:])
        device = kwargs.get("device")
        if device is None:
            return func(*args, **kwargs)
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type not in ("cuda", "meta"):
            return func(*args, **kwargs)
        on_card = device.type == "cuda"
        if on_card and device.index not in (None, self._slot.index):
            raise CannotTestError(f"one card is simulated, and the code asks for {device}")
        if on_card and func in _FROM_DATA and not on_meta(args):  # by way of the host, to keep its values
            needs_grad = kwargs.pop("requires_grad", False)
            moved = self._cuda(func(*args, **kwargs | {"device": "cpu"}))
            return moved.requires_grad_() if needs_grad else moved
        if func is Tensor.to and args[0].is_meta:
            kwargs["copy"] = kwargs.get("copy") or self._is_on_card(args[0]) != on_card
        outer, asked.on_card = asked.on_card, on_card
        try:
            result = func(*args, **kwargs | {"device": META})
        finally:
            asked.on_card = outer
        for storage in storages(result):  # torch.tensor makes its result out of the dispatcher's sight
            self._memory.see(storage, on_card)
        return result

    def _cuda(self, tensor: Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        return self._on_device(
            Tensor.to, (tensor,), kwargs | {"device": "cuda" if device is None else device}
        )

    def _new_tensor(self, like: Tensor, data: Any, **kwargs: Any) -> Any:
        device = self._slot.device if self._is_on_card(like) else like.device
        named = {name: value for name, value in kwargs.items() if value is not None}
        return self._on_device(torch.tensor, (data,), {"dtype": like.dtype, "device": device} | named)

    def _type(self, tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if dtype is None:
            return tensor.type().replace(".meta.", ".cuda." if self._is_on_card(tensor) else ".meta.")
        if getattr(dtype, "is_cuda", False):
            return self._cuda(tensor, dtype=dtype.dtype)
        if isinstance(dtype, str) and ".cuda." in dtype:
            return self._cuda(tensor, dtype=getattr(torch, dtype.rpartition(".")[2]).dtype)
        return tensor.type(dtype, *args, **kwargs)

    def _can_set_data(self, old: Tensor, new: Tensor) -> bool:
        """As between the host and a card, so that a module that is moved keeps its parameters."""
        if (old.is_cpu and self._is_on_card(new)) or (new.is_cpu and self._is_on_card(old)):
            return True
        return torch._has_compatible_shallow_copy_type(old, new) and self._is_on_card(
            old
        ) == self._is_on_card(new)

    def _set_data(self, tensor: Tensor, new: Tensor) -> None:
        if tensor.is_meta == new.is_meta:
            tensor.data = new
        else:  # torch refuses that for the meta device
            moved, grad = new.detach().requires_grad_(tensor.requires_grad), tensor.grad
            torch._C._swap_tensor_impl(tensor, moved)
            moved.grad, moved.data = None, moved.new_empty(0)  # now the old one, which a graph may hold
            if grad is not None and grad.shape == new.shape:
                self._set_data(grad, grad.to(new))
                tensor.grad = grad
        if isinstance(tensor, torch.nn.Parameter):
            for storage in storages(tensor):
                self._memory.mark(storage, Use.WEIGHTS)


def _with_device_as_keyword(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    if func is Tensor.to and len(args) > 1 and isinstance(args[1], str | int | torch.device):
        named = dict(zip(("device", "dtype", "non_blocking", "copy"), args[1:], strict=False))
        return func, args[:1], kwargs | named
    # The default device is applied by a mode below this one, too late to be redirected.
    if _device.CURRENT_DEVICE and kwargs.get("device") is None and func in _device._device_constructors():
        return func, args, kwargs | {"device": _device.CURRENT_DEVICE}
    return func, args, kwargs


def _as_numbers(data: Any) -> Any:
    """torch would read a tensor in a list out of the dispatcher's sight."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], list | tuple | Tensor):
        return [_as_numbers(item) for item in data]
    return data.detach().cpu() if isinstance(data, Tensor) and data.is_meta else data


def _address(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr() + tensor.storage_offset() * tensor.element_size())


def _text(tensor: Tensor, **_: object) -> str:
    return f"tensor(..., size={tuple(tensor.shape)}, dtype={tensor.dtype}, device='cuda')"


def _as_numpy(tensor: Tensor, *, force: bool = False) -> Any:
    if not force:
        raise TypeError("can't convert cuda:0 device type tensor to numpy; copy it to the host first")
    return tensor.detach().cpu().numpy()


def pretend_wrappers() -> None:
    """A subclass that wraps tensors names their device, and autograd would abort on a real `cuda`."""
    make = Tensor._make_wrapper_subclass

    def make_on_meta(*args: Any, **kwargs: Any) -> Any:
        if torch.device(kwargs.get("device") or "cpu").type == "cuda":
            kwargs["device"] = META
        return make(*args, **kwargs)

    Tensor._make_wrapper_subclass = staticmethod(make_on_meta)


def pretend_storages(memory: Memory) -> None:
    """For what code does to a storage itself, which no mode sees."""
    resize, real_address = torch.UntypedStorage.resize_, torch.UntypedStorage.data_ptr
    addresses = itertools.count(2**40, 2**38)

    def resize_storage(storage: torch.UntypedStorage, size: int) -> Any:
        resize(storage, size)
        if storage.device == META:
            memory.see(storage)
        return storage

    def address(storage: torch.UntypedStorage) -> Any:
        """Code tells storages apart by their addresses, which on the meta device are all zero."""
        if storage.device != META:
            return real_address(storage)
        return vars(storage).setdefault("address", next(addresses))

    def load(storage: torch.UntypedStorage, location: str) -> Any:
        if not location.startswith("cuda"):
            return None
        return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).cuda().untyped_storage()

    torch.UntypedStorage.resize_ = resize_storage
    torch.UntypedStorage.data_ptr = address
    torch.serialization.register_package(0, lambda _: None, load)
