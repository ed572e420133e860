"""Scaled dot-product attention, with the kernel that torch would choose on the card.

The rules are those of `aten/src/ATen/native/transformers/cuda/sdp_utils.cpp`. The fused kernels keep one
number for each query. The math kernel keeps the whole matrix of scores, in float32.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch

from memsheriff_probes.probes.cards import Card

ATTENTION = torch.ops.aten.scaled_dot_product_attention.default
_HALF = (torch.float16, torch.bfloat16)
_MASK_ALIGNMENT = 8


class Kernel(Enum):
    FLASH = "flash"
    EFFICIENT = "mem_efficient"
    CUDNN = "cudnn"
    MATH = "math"


@dataclass(frozen=True)
class Call:
    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    mask: torch.Tensor | None
    is_causal: bool
    enable_gqa: bool

    @property
    def is_grouped(self) -> bool:
        return bool(self.query.shape[1] != self.key.shape[1])

    @property
    def is_training(self) -> bool:
        return torch.is_grad_enabled() and any(t.requires_grad for t in (self.query, self.key, self.value))

    @property
    def suits_a_fused_kernel(self) -> bool:
        query, key, value = self.query, self.key, self.value
        return bool(
            query.dim() == key.dim() == value.dim() == 4
            and query.dtype == key.dtype == value.dtype
            and (query.shape[0], query.shape[3]) == (key.shape[0], key.shape[3])
            and key.shape[:3] == value.shape[:3]
            and query.numel() * key.numel()
            and (not self.is_grouped or (self.enable_gqa and query.shape[1] % key.shape[1] == 0))
            and all(t.stride(-1) == 1 for t in (query, key, value, self.mask) if t is not None)
        )


def choose(call: Call, card: Card) -> Kernel | None:
    """None if the code has switched off all kernels that could serve."""
    order = [Kernel.FLASH, Kernel.EFFICIENT, Kernel.MATH, Kernel.CUDNN]
    if card.major in (9, 10) and torch.__version__ >= "2.9":
        order.insert(0, Kernel.CUDNN)
    enabled = (kernel for kernel in order if getattr(torch.backends.cuda, f"{kernel.value}_sdp_enabled")())
    return next((kernel for kernel in enabled if can_serve(kernel, call, card)), None)


def can_serve(kernel: Kernel, call: Call, card: Card) -> bool:
    if kernel is Kernel.MATH or not call.suits_a_fused_kernel:
        return kernel is Kernel.MATH
    dtype, width, value_width = call.query.dtype, call.query.shape[3], call.value.shape[3]
    is_half = dtype in _HALF
    if kernel is Kernel.EFFICIENT:
        alignment = 8 if is_half else 4 if card.major >= 8 else 1
        has_dtype = dtype in (torch.float16, torch.float32) or (is_half and card.major >= 8)
        is_aligned = width % alignment == value_width % alignment == 0
        return has_dtype and is_aligned and not call.is_grouped and (width == value_width or not card.is_rocm)
    if not (is_half and card.major >= 8):
        return False
    if kernel is Kernel.CUDNN:
        learns_mask = call.mask is not None and call.mask.requires_grad
        has_widths = max(width, value_width) <= 128 and width % 8 == value_width % 8 == 0
        return has_widths and call.key.shape[2] > 1 and not (learns_mask or card.is_rocm)
    lacks_shared_memory = (card.major, card.minor) in ((8, 6), (8, 9), (12, 0)) and 192 < width <= 224
    return (
        call.mask is None
        and width == value_width <= 256
        and not (call.is_causal and call.query.shape[2] != call.key.shape[2])
        and not (lacks_shared_memory and call.is_training)
    )


def attend(
    card: Card,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    kernel = choose(Call(query, key, value, attn_mask, is_causal, enable_gqa), card)
    if kernel is None:
        raise RuntimeError("No available kernel. Aborting execution.")
    if kernel is Kernel.MATH:
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        arguments = (query, key, value, attn_mask, dropout_p, is_causal)
        return ATTENTION._op_dk(composite, *arguments, scale=scale, enable_gqa=enable_gqa)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.empty_like(attn_mask, dtype=query.dtype)
    if attn_mask is not None and kernel is Kernel.EFFICIENT and _is_unaligned(attn_mask):
        attn_mask = torch.constant_pad_nd(attn_mask, (0, -attn_mask.shape[-1] % _MASK_ALIGNMENT))
    return Fused.apply(query, key, value, attn_mask)


def _is_unaligned(mask: torch.Tensor) -> bool:
    return any(stride % _MASK_ALIGNMENT for stride in mask.stride()[:-1])


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        batch, heads, tokens, _ = query.shape
        if query.shape[-1] == value.shape[-1] and query.dtype in _HALF:
            output = torch.empty_like(query)
        else:
            output = query.new_empty(batch, tokens, heads, value.shape[-1]).transpose(1, 2)
        log_sum_exp = query.new_empty(batch, heads, tokens, dtype=torch.float32)
        ctx.save_for_backward(query, key, value, bias, output, log_sum_exp)
        return output

    @staticmethod
    def backward(ctx: Any, *_: Any) -> tuple[torch.Tensor | None, ...]:
        inputs = ctx.saved_tensors[:4]
        needed = zip(inputs, ctx.needs_input_grad, strict=True)
        gradients = tuple(torch.empty_like(tensor) if is_needed else None for tensor, is_needed in needed)
        if inputs[0].dtype in _HALF:  # the queries' gradient is summed up in float32
            torch.empty_like(inputs[0], dtype=torch.float32)
        return gradients
