"""Scaled dot-product attention with the memory of a card's fused kernels.

On the meta device torch would build the whole score matrix, which can multiply the peak.
"""

from typing import Any

import torch

TORCH_ATTENTION = torch.nn.functional.scaled_dot_product_attention


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        batch, heads, tokens, _ = query.shape
        if query.shape[-1] == value.shape[-1]:
            output = torch.empty_like(query)
        else:
            output = query.new_empty(batch, tokens, heads, value.shape[-1]).transpose(1, 2)
        log_sum_exp = query.new_empty(batch, heads, tokens, dtype=torch.float32)
        ctx.save_for_backward(query, key, value, bias, output, log_sum_exp)
        return output

    @staticmethod
    def backward(ctx: Any, *_: Any) -> tuple[torch.Tensor | None, ...]:
        inputs = zip(ctx.saved_tensors, ctx.needs_input_grad, strict=False)
        return tuple(torch.empty_like(tensor) if needed else None for tensor, needed in inputs)


def fused_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    backends = torch.backends.cuda
    is_fused = (
        (backends.flash_sdp_enabled() or backends.mem_efficient_sdp_enabled() or backends.cudnn_sdp_enabled())
        and query.dim() == key.dim() == value.dim() == 4
        and query.dtype == key.dtype == value.dtype != torch.float64
        and (query.shape[0], query.shape[3]) == (key.shape[0], key.shape[3])
        and key.shape[:3] == value.shape[:3]
        and (
            query.shape[1] % key.shape[1] == 0 if kwargs.get("enable_gqa") else query.shape[1] == key.shape[1]
        )
    )
    if not is_fused:  # a card would fall back too, or raise the same error
        return TORCH_ATTENTION(query, key, value, attn_mask, *args, **kwargs)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.empty_like(attn_mask, dtype=query.dtype)
    return _Fused.apply(query, key, value, attn_mask)
