"""What differs between versions of vLLM, from September 2025 on. Nothing asks for a version's number."""

import ast
import contextlib
import dataclasses
import difflib
import importlib
import importlib.util
import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from memsheriff_probes.probes.inside.function import CannotTestError
from memsheriff_probes.probes.request import BadProbeError
from memsheriff_probes.probes.result import Knobs, Value

QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}

# The places that a thing has had, the newest first.
NVML = ("vllm.third_party.pynvml", "pynvml")
CARD_COUNTERS = (
    ("vllm.platforms.cuda", "_cuda_device_count_stateless"),
    ("vllm.utils.torch_utils", "cuda_device_count_stateless"),
    ("vllm.utils", "cuda_device_count_stateless"),
)
AFTER_FLASHINFER = ("triton_attn", "flex_attention")
HOST_MEMORY = ("vllm.utils.mem_utils", "vllm.utils")
PLANNERS = ("vllm.v1.core.kv_cache_planning", "vllm.v1.core.kv_cache_utils")
KV_CACHE_NEEDED = ("_max_memory_usage_bytes_from_groups", "max_memory_usage_bytes")
EXECUTORS = ("vllm.v1.executor.uniproc_executor", "vllm.v1.executor.abstract")
COMPILE_WRAPPERS = ("TorchCompileWithNoGuardsWrapper", "TorchCompileWrapperWithCustomDispatcher")
TEXT_ONLY = (  # the class that says whether a model takes more than text, and how it says no
    ("vllm.config.model", "ModelConfig", False),
    ("vllm.multimodal.registry", "MultiModalRegistry", lambda *_: False),
)
GPTQ = tuple(
    f"vllm.model_executor.layers.quantization.{name}" for name in ("auto_gptq", "gptq_marlin", "gptq")
)
COMPILER_PASSES = r"vllm\.compilation\.(?:passes\.)?pass_manager"
WARM_UP_OF_KERNELS = r"vllm\.model_executor\.warmup\.kernel_warmup"


def require_vllm() -> Path:
    """The package's folder."""
    spec = importlib.util.find_spec("vllm")
    if spec is None or spec.origin is None:
        raise BadProbeError(
            f"there is no vLLM here or in {sys.executable}; run this in a checkout, or give --root"
        )
    return Path(spec.origin).parent


def find(modules: tuple[str, ...], *names: str) -> Any:
    """The first of the names that one of the modules has, or None."""
    found = [importlib.import_module(module) for module in modules if importlib.util.find_spec(module)]
    return next((getattr(module, name) for name in names for module in found if hasattr(module, name)), None)


def call_with(function: Callable[..., Any], **offered: Any) -> Any:
    """Passes the arguments that this version takes."""
    taken = inspect.signature(function).parameters
    return function(**{name: value for name, value in offered.items() if name in taken})


def engine_config(model: str, knobs: Knobs) -> Any:
    return engine_arguments(model, knobs).create_engine_config(usage(knobs))


def usage(knobs: Knobs) -> Any:
    contexts = importlib.import_module("vllm.usage.usage_lib").UsageContext
    return contexts.LLM_CLASS if knobs.get("usage") == "offline" else contexts.OPENAI_API_SERVER


def engine_arguments(model: str, knobs: Knobs) -> Any:
    arguments_class = importlib.import_module("vllm.engine.arg_utils").EngineArgs
    fields = {field.name: field for field in dataclasses.fields(arguments_class)}
    given = {
        name: structured(value) for name, value in knobs.items() if value is not None and name != "usage"
    }
    if drafts := given.pop("num_speculative_tokens", None):
        # The one method that needs no second model, whose name would have to come from the log.
        method = given.get("speculative_config") or {"method": "ngram", "prompt_lookup_max": 4}
        given["speculative_config"] = method | {"num_speculative_tokens": drafts}
    if mode := given.pop("cudagraph_mode", None):
        given["compilation_config"] = given.get("compilation_config", {}) | {"cudagraph_mode": mode}
    if "max_cudagraph_capture_size" not in fields and (
        largest := given.pop("max_cudagraph_capture_size", None)
    ):
        given["cuda_graph_sizes"] = [largest]
    for name in sorted(set(given) - set(fields)):
        close = "".join(f"; is it {other}?" for other in difflib.get_close_matches(name, fields, 1, 0.8))
        raise CannotTestError(f"this version of vLLM has no argument {name}{close}")
    if isinstance(given.get("compilation_config"), dict):  # which older versions convert only in `LLM`
        compilation = importlib.import_module("vllm.config").CompilationConfig
        given["compilation_config"] = compilation(**given["compilation_config"])
    return arguments_class(**{"skip_tokenizer_init": True} | given, model=model, trust_remote_code=False)


def structured(value: Value) -> Any:
    """An argument such as `speculative_config` comes as JSON, or as Python writes a dictionary."""
    if isinstance(value, str) and value.startswith("{"):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError):
                return parse(value)
        raise BadProbeError(f"{value[:60]} is not valid JSON")
    return value


def settings(config: Any) -> dict[str, int]:
    sizes = config.compilation_config.cudagraph_capture_sizes or ()
    return {
        "max_cudagraph_capture_size": max(sizes, default=0),
        "cudagraph_capture_sizes": len(sizes),
        "max_num_batched_tokens": config.scheduler_config.max_num_batched_tokens,
        "max_num_seqs": config.scheduler_config.max_num_seqs,
        "max_model_len": config.model_config.max_model_len,
        "block_size": config.cache_config.block_size,
    }


def attends_after_flashinfer(config: Any) -> bool:
    """Whether a layer has a backend that vLLM takes only where FlashInfer's does not do."""
    layers = config.compilation_config.static_forward_context.values()
    return any(type(getattr(layer, "impl", None)).__module__.endswith(AFTER_FLASHINFER) for layer in layers)


def last_question_about_memory(config: Any) -> str:
    """Once every worker has answered it, vLLM sizes the KV cache of all pipeline stages together."""
    can_grow = getattr(config.cache_config, "enable_extensible_kv_cache", False)
    return "compile_or_warm_up_model" if can_grow else "determine_available_memory"


def kv_cache_layer(window: int | None, is_latent: bool, **shape: Any) -> Any:
    """What an attention layer with this shape would ask of the KV cache."""
    interface = importlib.import_module("vllm.v1.kv_cache_interface")
    latent = is_latent and getattr(interface, "MLAAttentionSpec", None)
    if hasattr(interface, "FullAttentionSpec"):
        spec = interface.SlidingWindowSpec if window else latent or interface.FullAttentionSpec
        return call_with(spec, sliding_window=window, use_mla=is_latent, **shape)
    layer = importlib.import_module("vllm.model_executor.layers.attention.attention")
    spec = (latent or interface.AttentionSpec)(**shape)
    if window:
        return layer.SlidingWindowManager.layer_config(spec, sliding_window=window)
    return layer.FullAttentionManager.layer_config(spec)


def kv_cache_needed(config: Any, layers: dict[str, Any]) -> int:
    """For one request of the greatest length, by vLLM's own grouping of the layers where it has one."""
    of_groups = find(PLANNERS, KV_CACHE_NEEDED[0])
    if not of_groups:
        return sum(layer.max_memory_usage_bytes(config) for layer in layers.values())
    attention = ("vllm.v1.attention.backends.utils",)
    if resolve_layout := find(attention, "resolve_kv_cache_layout"):
        resolve_layout(config, [[layout.name for layout in find(attention, "_DEFAULT_LAYOUT_PREFERENCE")]])
    builder = find(("vllm.v1.core.kv_cache_config_builder",), "get_kv_cache_config_builder")
    groups = find(PLANNERS, "get_kv_cache_groups")(config, layers)
    return int(
        call_with(of_groups, builder=builder and builder(config), vllm_config=config, kv_cache_groups=groups)
    )


def kv_cache_tokens(config: Any, cache: Any) -> int | None:
    """As in the line `GPU KV cache size`. `cache` is what the scheduler was given."""
    if tokens := getattr(config.cache_config, "kv_cache_size_tokens", None):
        return int(tokens)
    if not (groups := cache.kv_cache_groups):
        return None
    return int(cache.num_blocks // len(groups) * min(group.kv_cache_spec.block_size for group in groups))


def has_experts(config: Any) -> bool:
    return bool(getattr(config.model_config, "is_moe", True))


def is_compiled(module: Any) -> bool:
    return getattr(module, "do_not_compile", True) is False


def splitting_operations(config: Any) -> frozenset[str]:
    """Those at which a piecewise graph is cut, as `namespace::name`."""
    return frozenset(name.replace(".", "::") for name in config.compilation_config.splitting_ops or ())


def request(name: str, tokens: list[int], sampling: Any, pooling: Any) -> Any:
    kind = importlib.import_module("vllm.v1.engine").EngineCoreRequest
    fields = dict.fromkeys(kind.__struct_fields__[: -len(kind.__struct_defaults__)])
    prompt: Any = tokens
    if "ndarray" in str(kind.__annotations__["prompt_token_ids"]):
        prompt = importlib.import_module("numpy").array(tokens, dtype="int32")
    given = {
        "request_id": name,
        "prompt_token_ids": prompt,
        "sampling_params": sampling,
        "pooling_params": pooling,
    }
    return kind(**fields | given | {"arrival_time": 0.0})


def sampled(output: Any, tokens: list[list[int]]) -> list[Any]:
    """The tokens of each request, in the type that `output` declares."""
    if "list[numpy.ndarray]" in str(type(output).__annotations__["sampled_token_ids"]):
        return [importlib.import_module("numpy").array(each, dtype="int32") for each in tokens]
    return tokens


def index_requests(output: Any) -> None:
    if hasattr(output, "req_id_to_index"):  # from 0.35 on, the scheduler does this itself
        output.req_id_to_index = {name: index for index, name in enumerate(output.req_ids)}
