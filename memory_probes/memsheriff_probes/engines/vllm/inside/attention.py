"""Stands in for the attention libraries that come with a build: FlashAttention, FlashMLA, the delta rule."""

import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from memsheriff_probes.engines.vllm.inside import kernels
from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.imports import Imports, fill
from memsheriff_probes.probes.inside.pretend_cuda import always

_FLASH_ATTENTION = r"vllm\.vllm_flash_attn(?:\.flash_attn_interface|\.layers(?:\.rotary)?)?"
_FLASH_MLA = r"vllm\.third_party\.flashmla(?:\.flash_mla_interface)?"


def stand_in_for_attention(imports: Imports, card: Card) -> None:
    imports.stand_in(_FLASH_ATTENTION, lambda module: fill(module, **_flash_attention(card)))
    imports.stand_in(_FLASH_MLA, lambda module: fill(module, **_flash_mla()))
    # vLLM takes this one kernel from FlashInfer without asking whether it is there.
    delta_rule = sys.modules["flashinfer.gdn_prefill"] = ModuleType("flashinfer.gdn_prefill")
    fill(delta_rule, chunk_gated_delta_rule=kernels.Kernel("flashinfer::delta_rule"))

    def plan(lengths: torch.Tensor, *_: object) -> Any:
        """The real one has up to a row for each processor, and a single row fits any buffer."""
        return lengths.new_empty(1, 8), lengths.new_empty(len(lengths) + 1)

    def decode(q: torch.Tensor, _cache: object, head_dim_v: int, *_: object) -> Any:
        return _latent_decode(q, head_dim_v=head_dim_v)

    kernels.bodies.update(
        {
            "flash_attn::varlen": _attention,
            "flashinfer::delta_rule": _delta_rule,
            "flash_mla::decode": _latent_decode,
            "flash_mla::sparse": _sparse_prefill,
            "_C::sm100_cutlass_mla_get_workspace_size": always(0),  # so it keeps its first 128 MiB
            # Before 2026, vLLM called FlashMLA's kernels itself.
            "_flashmla_C::get_mla_metadata": plan,
            "_flashmla_C::get_mla_decoding_metadata": plan,
            "_flashmla_C::fwd_kvcache_mla": decode,
            "_flashmla_C::sparse_prefill_fwd": _sparse_prefill,
            "_flashmla_extension_C::get_mla_decoding_metadata_dense_fp8": plan,
            "_flashmla_extension_C::fwd_kvcache_mla_fp8": decode,
        }
    )


def _flash_attention(card: Card) -> dict[str, Any]:
    runs = {2: card.major >= 8, 3: card.major == 9, 4: card.major in (9, 10, 11)}
    return {
        "FA2_AVAILABLE": True,
        "FA3_AVAILABLE": True,
        "is_fa_version_supported": lambda fa_version, *_: runs[fa_version],
        "fa_version_unsupported_reason": lambda fa_version, *_: None if runs[fa_version] else "another card",
        "compile_flash_attn_varlen_func_from_specs": always(None),
        "get_scheduler_metadata": _scheduler_metadata,
        "flash_attn_varlen_func": kernels.Kernel("flash_attn::varlen"),
        "apply_rotary_emb": lambda x, *_, **__: torch.empty_like(x),
    }


def _scheduler_metadata(batch_size: int, *_: object, **__: object) -> torch.Tensor:
    return torch.empty(batch_size + 1, dtype=torch.int32, device="cuda")


def _attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: object, **options: Any) -> Any:
    """It takes its output, a sum for each head and token, and both again for each split of the keys."""
    tokens, heads, _head_size = q.shape
    out = options.get("out")
    if out is None:
        out = q.new_empty(tokens, heads, v.shape[-1], dtype=_output_type(q))
    sums = q.new_empty(heads, tokens, dtype=torch.float32)
    if (splits := options.get("num_splits") or 0) > 1:
        q.new_empty(splits, heads, tokens, v.shape[-1] + 1, dtype=torch.float32)
    return (out, sums) if options.get("return_softmax_lse") else out


def _delta_rule(v: torch.Tensor, initial_state: torch.Tensor, output: Any = None, **options: Any) -> Any:
    output = torch.empty_like(v) if output is None else output
    return (output, torch.empty_like(initial_state)) if options["output_final_state"] else output


@dataclass
class _Schedule:
    """FlashMLA fills it in at its first call."""

    have_initialized: bool = False
    config: object = None
    tile_scheduler_metadata: torch.Tensor | None = None
    num_splits: torch.Tensor | None = None


def _flash_mla() -> dict[str, Any]:
    unknown = (
        "flash_attn_varlen_func",
        "flash_attn_varlen_kvpacked_func",
        "flash_attn_varlen_qkvpacked_func",
    )
    return {
        "FlashMLASchedMeta": _Schedule,
        "get_mla_metadata": lambda *_, **__: (_Schedule(), None),
        "flash_mla_with_kvcache": kernels.Kernel("flash_mla::decode"),
        "flash_mla_sparse_fwd": kernels.Kernel("flash_mla::sparse"),
        **{name: kernels.Kernel(f"flash_mla::{name}") for name in unknown},
    }


def _latent_decode(q: torch.Tensor, *_: object, head_dim_v: int = 512, out: Any = None, **__: object) -> Any:
    requests, tokens, heads, _head_size = q.shape
    if out is None:
        out = q.new_empty(requests, tokens, heads, head_dim_v, dtype=_output_type(q))
    q.new_empty(requests, tokens, heads, head_dim_v, dtype=torch.float32)  # each split's partial result
    return out, q.new_empty(requests, heads, tokens, dtype=torch.float32)


def _sparse_prefill(q: torch.Tensor, *_: object, d_v: int = 512, out: Any = None, **__: object) -> Any:
    tokens, heads, _head_size = q.shape
    maxima, sums = (q.new_empty(tokens, heads, dtype=torch.float32) for _ in range(2))
    return q.new_empty(tokens, heads, d_v) if out is None else out, maxima, sums


def _output_type(query: torch.Tensor) -> torch.dtype:
    return torch.bfloat16 if query.itemsize == 1 else query.dtype
