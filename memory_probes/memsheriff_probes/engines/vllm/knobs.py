"""The knobs of the built-in probes, how they are taken from a log, and what an engine's output tells.

A log is anybody's text. Only the numbers and words listed here pass from it to an engine: never a
path, a model's name or `trust_remote_code`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from memsheriff_probes.probes.request import BadProbeError
from memsheriff_probes.probes.result import Figure, Knobs, Measurement, Outcome, Shortage, Value
from memsheriff_probes.probes.shortages import CAPTURE, DEVICE, KV_CACHE, shortage, size_after
from memsheriff_probes.probes.transcript import without_escapes

_COUNTS = {
    "max_model_len": 2**24,
    "max_num_seqs": 2**16,
    "max_num_batched_tokens": 2**24,
    "max_cudagraph_capture_size": 2**16,
    "block_size": 2**12,
    "tensor_parallel_size": 64,
    "pipeline_parallel_size": 64,
    "num_speculative_tokens": 256,
}
_SWITCHES = ("enforce_eager", "enable_prefix_caching", "enable_chunked_prefill", "enable_expert_parallel")
_CHOICES = {
    "dtype": ("auto", "half", "float16", "bfloat16", "float", "float32"),
    "kv_cache_dtype": ("auto", "bfloat16", "fp8", "fp8_e4m3", "fp8_e5m2"),
    "usage": ("server", "offline"),  # `vllm serve` and `LLM` have different defaults
}
_SHARE = "gpu_memory_utilization"
ENGINE_KNOBS = (*_COUNTS, _SHARE, *_SWITCHES, *_CHOICES)
_OTHER_NAMES = {"max_seq_len": "max_model_len", "num_spec_tokens": "num_speculative_tokens"}
# An engine also prints the defaults that it chose. To pass those on would hide a commit that changes them.
_NEVER_DEFAULTS = (
    "max_model_len",
    "dtype",
    "tensor_parallel_size",
    "num_speculative_tokens",
    "enforce_eager",
)

_SETTING = re.compile(r"""(?<![\w/.-])['"]?(\w{1,40})(?:=|['"]: ?)['"]?([\w.]{1,20})(?=['",)}\s]|$)""")
_REQUESTED, _STARTED = (
    "non-default args: ",
    re.compile(r"Initializing an? (?:V\d )?LLM engine .{0,80}config: "),
)
_FAILED = re.compile(r"Engine core initialization failed|EngineDeadError|\.py::\S+ FAILED|^FAILED")
_ENGINE_SIZES = {
    "weights": "(?:Model loading|model weights) took {}",
    "kv_cache_available": r"(?:Available KV cache memory: |for KV Cache is |available KV cache memory \(){}",
    "kv_cache_needed": "{} KV cache is needed",
    "cudagraph_memory": r"Graph capturing finished in \d+ secs, took {}",
}


def is_allowed(knob: str, value: Value) -> bool:
    if knob in _COUNTS:
        return type(value) is int and 0 < value <= _COUNTS[knob]
    if knob == _SHARE:
        return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value <= 1
    return isinstance(value, bool) if knob in _SWITCHES else value in _CHOICES.get(knob, ())


def check_knobs(knobs: Knobs) -> None:
    for knob, value in knobs.items():
        if knob not in ENGINE_KNOBS:
            raise BadProbeError(f"vLLM has no knob {knob}; it has: {', '.join(ENGINE_KNOBS)}")
        if value is not None and not is_allowed(knob, value):
            other = f"a whole number from 1 to {_COUNTS[knob]}" if knob in _COUNTS else "true or false"
            takes = " or ".join(_CHOICES.get(knob, ())) or ("a number up to 1" if knob == _SHARE else other)
            raise BadProbeError(f"{knob} takes {takes}, not {value}")


def engine_knobs(requested: Mapping[str, str], settings: Mapping[str, str]) -> Knobs:
    """The knobs for an engine start, from what its caller asked for and what it ran with."""
    ran_with = {knob: value for knob, value in _allowed(settings).items() if knob in _NEVER_DEFAULTS}
    return ran_with | _allowed(requested)


def _allowed(settings: Mapping[str, str]) -> Knobs:
    knobs: Knobs = {}
    for name, text in settings.items():
        knob = name.rpartition(".")[2]
        knob = _OTHER_NAMES.get(knob, knob)
        value: Value = {"True": True, "False": False}.get(text, text.removeprefix("torch."))
        if re.fullmatch(r"\d{1,9}(?:\.\d+)?", text):
            value = float(text) if "." in text else int(text)
        if is_allowed(knob, value):
            knobs[knob] = value
    return knobs


def failing_engine(lines: Iterable[str]) -> Knobs | None:
    """The knobs of the first engine that ran out of memory, else the first that failed, else the last."""
    requested: dict[str, str] = {}
    latest = failed = None
    for line in map(without_escapes, lines):
        if _REQUESTED in line:
            requested = dict(_SETTING.findall(line.partition(_REQUESTED)[2]))
            is_server = re.search(r"APIServer|api_server|model_tag", line)
            requested["usage"] = "server" if is_server else "offline"
            latest = engine_knobs(requested, {})
        elif started := _STARTED.search(line):
            latest = engine_knobs(requested, dict(_SETTING.findall(line[started.end() :])))
        elif latest is not None and _is_shortage(line):
            return latest
        elif failed is None and _FAILED.search(line):
            failed = latest
        elif "PASSED" in line:
            requested = {}
    return latest if failed is None else failed


def _is_shortage(line: str) -> bool:
    return "Error: " in line and "WARNING" not in line and bool(DEVICE.search(line) or KV_CACHE.search(line))


def with_engine_output(found: Measurement, lines: Sequence[str]) -> Measurement:
    """Workers are other processes, whose figures and errors come only as text."""
    text = "\n".join(lines)
    printed = {m: size_after(words, f"{text}\n{found.reason}") for m, words in _ENGINE_SIZES.items()}
    figures = {figure.metric: figure for figure in found.figures}
    figures |= {metric: Figure(metric, size, True) for metric, size in printed.items() if size is not None}
    found = replace(found, figures=tuple(figures.values()))
    error = next(filter(_is_shortage, lines), None)
    if found.outcome is not Outcome.FAILED or not error or not (oom := shortage(error)):
        return found
    if oom.cause is Shortage.DEVICE and CAPTURE.search(text.partition(error)[0].rpartition("Traceback")[2]):
        oom = replace(oom, cause=Shortage.CAPTURE)
    reason = error[error.rfind(" ", 0, error.index("Error: ")) + 1 :]
    return replace(found, outcome=Outcome.OUT_OF_MEMORY, reason=reason, oom=oom)
