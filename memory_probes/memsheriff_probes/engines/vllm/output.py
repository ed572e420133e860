"""What an engine's own lines tell: the arguments that it was started with, its figures and its shortage."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from memsheriff_probes import shortages
from memsheriff_probes.engines.vllm.knobs import engine_knobs
from memsheriff_probes.probes.out_of_memory import shortage
from memsheriff_probes.probes.result import Figure, Knobs, Measurement, Outcome, Shortage
from memsheriff_probes.probes.transcript import without_escapes

_SETTING = re.compile(r"""(?<![\w/.-])['"]?(\w{1,40})(?:=|['"]: ?)['"]?([\w.]{1,20})(?=['",)}\s]|$)""")
_REQUESTED = "non-default args: "
_STARTED = re.compile(r"Initializing an? (?:V\d )?LLM engine .{0,80}config: ")
_FAILED = re.compile(r"Engine core initialization failed|EngineDeadError|\.py::\S+ FAILED|^FAILED")
_GROWN_CACHE = " blocks ({kv_cache_available})."  # from 0.35 on, the earlier figure is only an estimate
_FIGURES = (
    "model weights took {weights}",
    "Model loading took {weights}",
    "for KV Cache is {kv_cache_available}",
    *shortages.KV_CACHE_FIGURES,
    "Available KV cache memory: {kv_cache_available}",
    "KV cache memory reduced to {kv_cache_available}",
    "KV cache blocks ({kv_cache_available}) fit",
    _GROWN_CACHE,
    " secs, took {cudagraph_memory}",
)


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
    return "Error: " in line and "WARNING" not in line and bool(shortage(line))


def with_engine_output(found: Measurement, lines: Sequence[str]) -> Measurement:
    """Workers are other processes, whose figures and errors come only as text."""
    text = "\n".join(lines)
    sizes = {figure.metric: figure.value for figure in found.figures if figure.is_size}
    printed = shortages.sizes(_FIGURES, f"{text}\n{found.reason}")
    if "non_torch" in sizes and (grown := shortages.sizes([_GROWN_CACHE], text)):  # which torch does not hold
        printed["non_torch"] = max(0, round(sizes["non_torch"]) - grown["kv_cache_available"])
    figures = {figure.metric: figure for figure in found.figures}
    figures |= {metric: Figure(metric, size, True) for metric, size in printed.items()}
    found = replace(found, figures=tuple(figures.values()))
    error = next(filter(_is_shortage, lines), None)
    if found.outcome is not Outcome.FAILED or not error or not (oom := shortage(error)):
        return found
    if oom.cause is Shortage.DEVICE and shortages.CAPTURE.search(
        text.partition(error)[0].rpartition("Traceback")[2]
    ):
        oom = replace(oom, cause=Shortage.CAPTURE)
    reason = error[error.rfind(" ", 0, error.index("Error: ")) + 1 :]
    return replace(found, outcome=Outcome.OUT_OF_MEMORY, reason=reason, oom=oom)
