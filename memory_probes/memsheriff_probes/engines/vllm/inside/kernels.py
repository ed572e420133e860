"""Stands in for vLLM's compiled kernels, without their schemas, so that a checkout and a wheel are alike.

Nearly all of them write into a tensor that Python has allocated, and so need to do nothing. One that returns
a tensor has a fake kernel in vLLM's own source, or one here. To use the result of any other is an error.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.imports import Imports, fill
from memsheriff_probes.probes.inside.pretend_cuda import always
from memsheriff_probes.probes.inside.simulation.extensions import UnknownResult

_COMPILED_MODULES = r"vllm\.(?:_\w*C(?:_\w+)?|vllm_flash_attn\._vllm_fa\d_C)"
_WRITTEN_IN_CUTE = r"vllm\..+\.sparse_attn_compress_cutedsl"  # vLLM can do without its others of this kind
_NAMESPACES = ("_C", "_moe_C", "_C_cache_ops", "_C_cuda_utils", "_flashmla_C", "_flashmla_extension_C")

Body = Callable[..., Any]
bodies: dict[str, Body] = {}  # by `namespace::name`
wrap: Callable[[str, Body], Body] = lambda _, body: body  # noqa: E731  the simulated engine counts launches


class Kernel:
    register_warmup = always(None)  # for one that would be compiled on the card

    def __init__(self, name: str) -> None:
        self._name, self.default, self.out = name, self, self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        body = bodies.get(self._name) or always(UnknownResult(self._name))
        return wrap(self._name, body)(*args, **kwargs)


class Namespace(ModuleType):
    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, Kernel(f"{self.__name__}::{name}"))  # type: ignore[no-any-return]


def stand_in_for_kernels(imports: Imports, card: Card) -> None:
    imports.stand_in(_COMPILED_MODULES)
    imports.stand_in(_WRITTEN_IN_CUTE, lambda module: fill(module, __getattr__=Namespace("cute").__getattr__))
    for namespace in _NAMESPACES:
        setattr(torch.ops, namespace, Namespace(namespace))
    register_fake = torch.library.register_fake

    def register(name: Any, body: Any = None, **options: Any) -> Any:
        if not (isinstance(name, str) and name.partition("::")[0] in _NAMESPACES):
            return register_fake(name, body, **options)
        return bodies.setdefault(name, body) if body else lambda body: bodies.setdefault(name, body)

    torch.library.register_fake = register
    bodies.update(_capabilities(card), **_RESULTS)


def _capabilities(card: Card) -> dict[str, Body]:
    """As a release's wheel answers."""
    capability = card.major * 10 + card.minor
    return {
        "_C::cutlass_scaled_mm_supports_fp8": always(capability >= 89),
        "_C::cutlass_scaled_mm_supports_block_fp8": always(capability >= 90),
        "_C::cutlass_scaled_mm_supports_fp4": always(capability >= 100),
        "_C::cutlass_blockwise_scaled_grouped_mm_supported": always(capability == 100),
        "_C::cutlass_sparse_scaled_mm_supported": always(capability == 90),
        "_C::cutlass_group_gemm_supported": always(90 <= capability < 110),
        "_C::mxfp4_experts_quant_supported": always(capability >= 100),
        "_moe_C::moe_permute_unpermute_supported": always(True),
    }


def _grouped_topk(scores: torch.Tensor, _groups: int, _top_groups: int, top: int, *_: object) -> Any:
    return tuple(scores.new_empty(len(scores), top, dtype=dtype) for dtype in (torch.float32, torch.int32))


def _given_output(_input: torch.Tensor, output: torch.Tensor | None, *_: object) -> object:
    """vLLM's fake kernel would allocate another, and lags behind the real one's arguments."""
    return UnknownResult("_moe_C::moe_wna16_marlin_gemm") if output is None else output


def _padded_query(query: torch.Tensor, *arguments: Any) -> torch.Tensor | None:
    """Its first version had no number of heads to pad to, and wrote in place."""
    heads = arguments[-3]
    return query.new_empty(len(query), heads, query.shape[-1]) if isinstance(heads, int) else None


_RESULTS: dict[str, Body] = {
    "_C::fused_deepseek_v4_qnorm_rope_kv_rope_quant_insert": _padded_query,
    "_moe_C::grouped_topk": _grouped_topk,
    "_moe_C::moe_wna16_marlin_gemm": _given_output,
}
