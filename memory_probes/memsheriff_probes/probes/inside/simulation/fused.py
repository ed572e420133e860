"""Operations that a card runs as one kernel, where torch would take them apart for any other device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.simulation.attention import ATTENTION, attend

_aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_library = torch.library.Library("aten", "IMPL")  # its kernels last as long as it does


def register_fused(card: Card) -> dict[Any, Callable[..., Any]]:
    """Returns them by operation, since inference mode goes past autograd, where they are registered."""
    kernels: dict[Any, Callable[..., Any]] = {
        ATTENTION: partial(attend, card),
        _aten.dropout.default: _dropout,
    }
    if hasattr(_aten, "_fused_rms_norm_backward"):
        kernels[_aten.rms_norm.default] = _rms_norm
    for operation, kernel in kernels.items():
        _library.impl(operation, partial(_unseen, kernel), "AutogradMeta")
    return kernels | {_aten._grouped_mm.default: _grouped_product}


def _unseen(kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        return kernel(*args, **kwargs)


def _dropout(tensor: torch.Tensor, p: float, train: bool) -> Any:
    """Its mask is boolean. Elsewhere it has the tensor's dtype."""
    if train and 0 < p < 1 and tensor.numel():
        return _aten.native_dropout(tensor, p, train)[0]
    return _aten.dropout.default._op_dk(_COMPOSITE, tensor, p, train)


def _grouped_product(
    left: torch.Tensor, right: torch.Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    """Of a mixture of experts. A card takes any dtype, and the meta device only bfloat16."""
    groups = () if left.dim() != right.dim() else (len(left if offs is None else offs),)
    return left.new_empty(*groups, left.shape[-2], right.shape[-1], dtype=out_dtype)


def _rms_norm(tensor: torch.Tensor, shape: list[int], weight: Any = None, eps: float | None = None) -> Any:
    if weight is not None and weight.dtype != tensor.dtype:
        return _aten.rms_norm.default._op_dk(_COMPOSITE, tensor, shape, weight, eps)
    return _RmsNorm.apply(tensor.contiguous(), weight, len(shape))


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, weight: torch.Tensor | None, axes: int) -> torch.Tensor:
        ctx.save_for_backward(tensor, weight, tensor.new_empty(tensor.shape[:-axes], dtype=torch.float32))
        return torch.empty_like(tensor)

    @staticmethod
    def backward(ctx: Any, *_: Any) -> tuple[torch.Tensor | None, ...]:
        needed = zip(ctx.saved_tensors, ctx.needs_input_grad, strict=True)
        return tuple(torch.empty_like(tensor) if is_needed else None for tensor, is_needed in needed)
