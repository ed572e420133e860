"""Stands in for DeepGEMM, which vLLM's images bring for block-wise fp8 and for sparse attention."""

from typing import Any

import torch

from memsheriff_probes.engines.vllm.inside import kernels
from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.imports import Imports, fill
from memsheriff_probes.probes.inside.pretend_cuda import always

_ROWS_OF_AN_EXPERT = 128  # are padded to a multiple of this


def stand_in_for_deep_gemm(imports: Imports, card: Card) -> None:
    library = kernels.Namespace("deep_gemm")
    imports.stand_in(
        r"(?:vllm\.third_party\.)?deep_gemm", lambda module: fill(module, __getattr__=library.__getattr__)
    )
    bodies = {
        "get_num_sms": always(card.processors),
        **{
            f"get_{which}_alignment_for_contiguous_layout": always(_ROWS_OF_AN_EXPERT)
            for which in ("m", "mk", "theoretical_mk")
        },
        "get_paged_mqa_logits_metadata": lambda lengths, *_, **__: lengths.new_empty(card.processors + 1, 2),
        **dict.fromkeys(
            ("transform_sf_into_required_layout", "get_mn_major_tma_aligned_tensor"), _same_scales
        ),
        **dict.fromkeys(("fp8_mqa_logits", "fp8_fp4_mqa_logits"), _logits),
        **dict.fromkeys(("fp8_paged_mqa_logits", "fp8_fp4_paged_mqa_logits"), _paged_logits),
    }
    kernels.bodies.update({f"deep_gemm::{name}": body for name, body in bodies.items()})


def _same_scales(sf: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
    return sf


def _logits(_query: object, keys: Any, weights: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
    """Of each query for each key."""
    return weights.new_empty(len(weights), len(keys[0]), dtype=torch.float32)


def _paged_logits(*arguments: Any, **_: object) -> torch.Tensor:
    _query, _cache, weights, _lengths, _blocks, _schedule, max_model_len = arguments[:7]
    return weights.new_empty(len(weights), max_model_len, dtype=torch.float32)
