"""The knobs of the built-in probes, and how they are taken from a log.

A log is anybody's text. Only the numbers and words listed here pass from it to an engine: never a
path or `trust_remote_code`, and a model's name only if the project allows that name.
"""

import json
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from memsheriff_probes.probes.request import BadProbeError
from memsheriff_probes.probes.result import Knobs, Value

_COUNTS = {
    "max_model_len": 2**24,
    "max_num_seqs": 2**16,
    "max_num_batched_tokens": 2**24,
    "max_cudagraph_capture_size": 2**16,
    "block_size": 2**12,
    "tensor_parallel_size": 64,
    "pipeline_parallel_size": 64,
    "data_parallel_size": 64,
    "decode_context_parallel_size": 64,
    "num_speculative_tokens": 256,
    "kv_cache_memory_bytes": 2**42,
    "num_gpu_blocks_override": 2**26,
    "max_loras": 2**10,
    "max_lora_rank": 2**10,
}
_SWITCHES = (
    "enforce_eager",
    "enable_prefix_caching",
    "enable_chunked_prefill",
    "enable_expert_parallel",
    "disable_hybrid_kv_cache_manager",
    "async_scheduling",
    "language_model_only",
    "skip_mm_profiling",
    "enable_lora",
)
_CHOICES = {
    "dtype": ("auto", "half", "float16", "bfloat16", "float", "float32"),
    "kv_cache_dtype": ("auto", "bfloat16", "fp8", "fp8_e4m3", "fp8_e5m2"),
    "quantization": ("fp8",),  # any other is the model's own, and stands in its config.json
    "runner": ("auto", "generate", "pooling"),
    "cudagraph_mode": ("NONE", "PIECEWISE", "FULL", "FULL_DECODE_ONLY", "FULL_AND_PIECEWISE"),
    "usage": ("server", "offline"),  # `vllm serve` and `LLM` have different defaults
}
_AS_LONG_AS_FITS = -1
_SHARE = "gpu_memory_utilization"
ENGINE_KNOBS = (*_COUNTS, _SHARE, *_SWITCHES, *_CHOICES)
_CHECKED = {*ENGINE_KNOBS} - {"quantization", "kv_cache_dtype"}  # of which vLLM has more kinds than we list
_OF_A_SERVER = {"model_tag", "host", "port"}  # arguments that `LLM` does not have
_FIXED = {"model", "trust_remote_code"}
_OTHER_NAMES = {"max_seq_len": "max_model_len", "num_spec_tokens": "num_speculative_tokens"}
# An engine also prints the defaults that it chose. To pass those on would hide a commit that changes them.
_NEVER_DEFAULTS = (
    "max_model_len",
    "dtype",
    "tensor_parallel_size",
    "num_speculative_tokens",
    "enforce_eager",
)
_PART_OF_A_NAME = r"[A-Za-z0-9]\w{0,95}(?:[.-]\w{1,95}){0,20}"
_ON_THE_HUB = re.compile(  # by its name, or by its folder in the hub's cache
    rf"({_PART_OF_A_NAME})/({_PART_OF_A_NAME})|.*/models--({_PART_OF_A_NAME})--({_PART_OF_A_NAME})/snapshots/\w+/?",
    re.ASCII,
)
_DRAFT_METHOD = re.compile(r"eagle3?|medusa|dflash|draft_model|(?:\w{1,30}_)?mtp", re.ASCII)


def is_allowed(knob: str, value: Value) -> bool:
    if (knob, value) == ("max_model_len", _AS_LONG_AS_FITS):
        return True
    if knob in _COUNTS:
        return type(value) is int and 0 < value <= _COUNTS[knob]
    if knob == _SHARE:
        return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value <= 1
    return isinstance(value, bool) if knob in _SWITCHES else value in _CHOICES.get(knob, ())


def check_arguments(knobs: Knobs) -> None:
    """A started engine also takes any other argument, and judges it itself."""
    for knob in _FIXED & knobs.keys():
        raise BadProbeError(f"the probe has no knob {knob}; it runs no model's code, and takes --model")
    check_knobs({knob: value for knob, value in knobs.items() if knob in _CHECKED})


def check_knobs(knobs: Knobs) -> None:
    for knob, value in knobs.items():
        if knob not in ENGINE_KNOBS:
            raise BadProbeError(f"the probe has no knob {knob}; it has: {', '.join(ENGINE_KNOBS)}")
        if value is not None and not is_allowed(knob, value):
            other = f"a whole number from 1 to {_COUNTS[knob]}" if knob in _COUNTS else "true or false"
            takes = " or ".join(_CHOICES.get(knob, ())) or ("a number up to 1" if knob == _SHARE else other)
            raise BadProbeError(f"{knob} takes {takes}, not {value}")


def engine_knobs(requested: Mapping[str, str], settings: Mapping[str, str]) -> Knobs:
    """The knobs for an engine start, from what its caller asked for and what it ran with."""
    ran_with = {knob: value for knob, value in _allowed(settings).items() if knob in _NEVER_DEFAULTS}
    usage: Knobs = {"usage": "server" if _OF_A_SERVER & requested.keys() else "offline"} if requested else {}
    return ran_with | usage | _allowed(requested)


def hub_name(logged: str | None, allowed: Sequence[str]) -> str | None:
    """Of a model that a log names, if one of the patterns allows its `config.json` to be fetched."""
    found = _ON_THE_HUB.fullmatch(logged or "")
    name = found and "/".join(filter(None, found.groups()))
    return name if name and any(fnmatchcase(name, pattern) for pattern in allowed) else None


def draft_knobs(requested: Mapping[str, str], allowed: Sequence[str]) -> Knobs:
    """The log's way to speculate, if its draft model may be fetched or it has none. Else n-grams draft."""
    method, logged = (requested.get(f"speculative_config.{key}", "") for key in ("method", "model"))
    draft = {"method": method} if _DRAFT_METHOD.fullmatch(method) else {}
    if name := hub_name(logged, allowed):
        return {"speculative_config": json.dumps(draft | {"model": name})}
    return (
        {"speculative_config": json.dumps(draft)} if draft and method.endswith("mtp") and not logged else {}
    )


def _allowed(settings: Mapping[str, str]) -> Knobs:
    knobs: Knobs = {}
    for name, text in settings.items():
        knob = name.rpartition(".")[2]
        knob = _OTHER_NAMES.get(knob, knob)
        value: Value = {"True": True, "False": False}.get(
            text, re.sub(r"^(?:torch|CUDAGraphMode)\.", "", text)
        )
        if re.fullmatch(r"-?\d{1,13}(?:\.\d+)?", text):
            value = float(text) if "." in text else int(text)
        if is_allowed(knob, value):
            knobs[knob] = value
    return knobs
