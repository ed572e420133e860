"""The parts of vLLM that both built-in probes call. Names move between versions, so several are tried."""

import dataclasses
import importlib
import importlib.util
import sys
from typing import Any

import torch

from memsheriff_probes.probes.request import BadProbeError
from memsheriff_probes.probes.result import Knobs

QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}
_PLANNERS = ("vllm.v1.core.kv_cache_utils", "vllm.v1.core.kv_cache_planning")


def require_vllm() -> None:
    spec = importlib.util.find_spec("vllm")
    if spec is None or spec.origin is None:
        raise BadProbeError(
            f"there is no vLLM here or in {sys.executable}; run this in a checkout, or give --root"
        )


def usage(knobs: Knobs) -> Any:
    contexts = importlib.import_module("vllm.usage.usage_lib").UsageContext
    return contexts.LLM_CLASS if knobs.get("usage") == "offline" else contexts.OPENAI_API_SERVER


def engine_arguments(model: str, knobs: Knobs) -> Any:
    arguments_class = importlib.import_module("vllm.engine.arg_utils").EngineArgs
    given: dict[str, Any] = {k: value for k, value in knobs.items() if value is not None and k != "usage"}
    if drafts := given.pop("num_speculative_tokens", None):
        # The one method that needs no second model, whose name would have to come from the log.
        given["speculative_config"] = {
            "method": "ngram",
            "num_speculative_tokens": drafts,
            "prompt_lookup_max": 4,
        }
    known = {field.name for field in dataclasses.fields(arguments_class)}
    if "max_cudagraph_capture_size" not in known and (
        largest := given.pop("max_cudagraph_capture_size", None)
    ):
        given["cuda_graph_sizes"] = [largest]
    if missing := sorted(set(given) - known):
        raise ImportError(f"this version of vLLM has no argument {missing[0]}")
    return arguments_class(model=model, skip_tokenizer_init=True, trust_remote_code=False, **given)


def readings(config: Any) -> dict[str, int]:
    sizes = config.compilation_config.cudagraph_capture_sizes or ()
    found = {
        "max_cudagraph_capture_size": max(sizes, default=0),
        "cudagraph_capture_sizes": len(sizes),
        "max_num_batched_tokens": config.scheduler_config.max_num_batched_tokens,
        "max_num_seqs": config.scheduler_config.max_num_seqs,
        "max_model_len": config.model_config.max_model_len,
        "block_size": config.cache_config.block_size,
    }
    try:
        found["kv_cache_needed"] = _kv_cache_needed(config)
    except Exception as error:  # noqa: BLE001  this part of vLLM changes often, and the rest still holds
        print(f"KV cache needed is not known for this model and version ({type(error).__name__}, {error})")
    return found


def _kv_cache_needed(config: Any) -> int:
    """For one request of the greatest length, by vLLM's own grouping of the layers where it has one."""
    specs = _layer_specs(config)
    for name in _PLANNERS:
        planner = importlib.util.find_spec(name) and importlib.import_module(name)
        if planner and hasattr(planner, "_max_memory_usage_bytes_from_groups"):
            return int(
                planner._max_memory_usage_bytes_from_groups(
                    config, planner.get_kv_cache_groups(config, specs)
                )
            )
    return sum(spec.max_memory_usage_bytes(config) for spec in specs.values())


def _layer_specs(config: Any) -> dict[str, Any]:
    """Built from the model's configuration, since the layers themselves need compiled code."""
    interface = importlib.import_module("vllm.v1.kv_cache_interface")
    model, cache, parallel = config.model_config, config.cache_config, config.parallel_config
    count = model.get_num_layers(parallel)
    window = model.get_sliding_window()
    kinds = (
        getattr(model.hf_text_config, "layer_types", None)
        or ["sliding_attention" if window else "full_attention"] * count
    )
    if (
        getattr(model, "is_hybrid", False)
        or model.is_attention_free
        or set(kinds) - {"full_attention", "sliding_attention"}
    ):
        raise NotImplementedError("it has layers other than full and sliding-window attention")
    values = {
        "block_size": cache.block_size,
        "num_kv_heads": model.get_num_kv_heads(parallel),
        "head_size": model.get_head_size(),
        "dtype": torch.uint8 if cache.cache_dtype.startswith("fp8") else model.dtype,
        "use_mla": model.use_mla,
    }

    def spec(kind: str) -> Any:
        if kind == "sliding_attention" and window:
            spec_class, own = interface.SlidingWindowSpec, {"sliding_window": window}
        else:
            latent = model.use_mla and getattr(interface, "MLAAttentionSpec", None)
            spec_class, own = latent or interface.FullAttentionSpec, {}
        names = {field.name for field in dataclasses.fields(spec_class)}
        return spec_class(**{name: value for name, value in values.items() if name in names}, **own)

    return {f"model.layers.{index}.self_attn.attn": spec(kind) for index, kind in enumerate(kinds[:count])}
