"""What an engine's own lines tell: the arguments that it was started with, its figures and its shortage."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from memsheriff_probes import shortages
from memsheriff_probes.engines.vllm.knobs import engine_knobs
from memsheriff_probes.probes.built_in import LoggedEngine
from memsheriff_probes.probes.out_of_memory import shortage
from memsheriff_probes.probes.result import Figure, Measurement, Outcome, Shortage
from memsheriff_probes.probes.transcript import without_escapes

_SETTING = re.compile(r"""(?<![\w/.-])['"]?(\w{1,40})(?:=|['"]: ?)['"]?([\w.]{1,20})(?=['",)}\s]|$)""")
_REQUESTED = "non-default args: "
_NO_MEMORY = {"model", "model_tag", "host", "port", "seed", "trust_remote_code", "disable_log_stats"}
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


def failing_engine(lines: Iterable[str]) -> LoggedEngine | None:
    """The first engine that ran out of memory, else the first that failed, else the last."""
    requested: dict[str, str] = {}
    names: list[str] = []
    latest = failed = None

    def engine(settings: Mapping[str, str]) -> LoggedEngine:
        knobs = engine_knobs(requested, settings)
        return LoggedEngine(knobs, [name for name in names if name not in knobs and name not in _NO_MEMORY])

    for line in map(without_escapes, lines):
        if _REQUESTED in line:
            arguments = line.partition(_REQUESTED)[2]
            requested, names = dict(_SETTING.findall(arguments)), list(_outer_names(arguments))
            is_server = re.search(r"APIServer|api_server|model_tag", line)
            requested["usage"] = "server" if is_server else "offline"
            latest = engine({})
        elif started := _STARTED.search(line):
            latest = engine(dict(_SETTING.findall(line[started.end() :])))
        elif latest is not None and _is_shortage(line):
            return latest
        elif failed is None and _FAILED.search(line):
            failed = latest
        elif "PASSED" in line:
            requested, names = {}, []
    return latest if failed is None else failed


def _outer_names(dictionary: str) -> Iterator[str]:
    depth = 0
    for found in re.finditer(r"[{}]|'(\w{1,40})': ", dictionary, re.ASCII):
        depth += (found[0] == "{") - (found[0] == "}")
        if found[1] and depth == 1:
            yield found[1]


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
