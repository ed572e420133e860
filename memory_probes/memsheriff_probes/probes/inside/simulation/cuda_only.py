"""Stands in for the parts of torch that only a build with CUDA has, and that ordinary programs use."""

import importlib
import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from memsheriff_probes.probes.inside.function import CannotTestError
from memsheriff_probes.probes.inside.simulation.attention import Fused

_GAP = re.compile(r"dummy base class|nvml|nvidia-ml|amdsmi|\bmeta\b", re.IGNORECASE)
_TENSOR_TYPES = ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


def stand_in_for_cuda(approximate: Callable[[str], None]) -> None:
    def flex_attention(
        query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: object, **options: Any
    ) -> Any:
        if options.get("return_lse") or options.get("return_aux"):
            raise CannotTestError("only the output of flex_attention is simulated")
        approximate("`flex_attention` is counted as the fused kernel that it is once compiled.")
        return Fused.apply(query, key, value, None)

    importlib.import_module("torch.nn.attention.flex_attention").flex_attention = flex_attention  # type: ignore[attr-defined]
    torch.nn.RNNBase.flatten_parameters = lambda _: approximate(
        "Recurrent layers are counted step by step. cuDNN's kernels for them may need more."
    )
    # It keeps the same tensors, and its own kernels only add the peers' statistics.
    torch.nn.SyncBatchNorm.forward = torch.nn.BatchNorm2d.forward
    torch._C._scatter = lambda tensor, devices, *_: [tensor.cuda(device) for device in devices]
    _stand_in_for_tensor_types()
    _admit_gaps()


class _TensorType(type):
    """Such as `torch.cuda.FloatTensor`."""

    is_cuda = True
    on_host: Any

    @property
    def dtype(cls) -> Any:
        return cls.on_host.dtype

    def __call__(cls, *args: Any, **_: object) -> Any:
        if args and isinstance(args[0], int | torch.Size):
            return torch.empty(*args, dtype=cls.dtype, device="cuda")
        return torch.as_tensor(args[0] if args else (), dtype=cls.dtype, device="cuda")

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == cls.dtype


def _stand_in_for_tensor_types() -> None:
    for name in (f"{kind}Tensor" for kind in _TENSOR_TYPES):
        setattr(torch.cuda, name, _TensorType(name, (), {"on_host": getattr(torch, name)}))

    def set_default_tensor_type(kind: Any) -> None:
        kind = torch._import_dotted_name(kind) if isinstance(kind, str) else kind
        torch.set_default_dtype(kind.dtype)
        torch.set_default_device("cuda" if kind.is_cuda else None)

    torch.set_default_tensor_type = set_default_tensor_type


def _admit_gaps() -> None:
    """What is left of `torch.cuda` raises ordinary errors, which a program could catch and then pass."""

    def admitting(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except (AttributeError, RuntimeError, ImportError, BufferError) as error:
                if getattr(error, "obj", None) is torch._C or _GAP.search(str(error)):
                    raise CannotTestError(f"{name} is not simulated") from None
                raise

        return call

    torch.to_dlpack = torch.utils.dlpack.to_dlpack = admitting("DLPack", torch.to_dlpack)
    torch.Tensor.__dlpack__ = admitting("DLPack", torch.Tensor.__dlpack__)
    for name in torch.cuda.__all__:
        value = getattr(torch.cuda, name, None)
        if not getattr(value, "__module__", "").startswith("torch.cuda"):
            continue
        if inspect.isfunction(value):
            setattr(torch.cuda, name, admitting(f"torch.cuda.{name}", value))
        elif inspect.isclass(value) and inspect.isfunction(value.__new__):
            value.__new__ = admitting(f"torch.cuda.{name}", value.__new__)  # type: ignore[method-assign]
