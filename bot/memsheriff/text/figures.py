"""How numbers and names read."""

from collections.abc import Iterable, Sequence

from memsheriff.text.document import Aside, Code, Link, Table, Text
from memsheriff_bisect import Verdict
from memsheriff_probes.facts import SETTING_METRICS, Cause, Reading

METRICS = {
    "max_cudagraph_capture_size": "Largest graph capture",
    "max_model_len": "Maximum model length",
    "max_num_seqs": "Maximum sequences",
    "max_num_batched_tokens": "Maximum batched tokens",
    "gpu_memory_utilization": "GPU memory utilisation",
    "device_total": "Card memory",
    "device_free": "Free on the card",
    "weights": "Weights",
    "non_torch": "Memory outside torch",
    "consumed_memory": "Weights and memory outside torch",
    "peak_activation": "Peak activation",
    "cudagraph_memory_estimate": "CUDA graphs, estimated",
    "cudagraph_memory": "CUDA graphs",
    "kv_cache_available": "KV cache available",
    "kv_cache_needed": "KV cache needed",
    "kv_cache_tokens": "KV cache tokens",
    "gpu_blocks": "KV cache blocks",
    "mamba_blocks": "Mamba blocks",
    "oom_requested": "Refused allocation",
    "reserved_unallocated": "Reserved but unused",
}
VERDICTS = {
    Verdict.CONFIRMED: "Confirmed",
    Verdict.SUSPECT: "Suspect",
    Verdict.NO_CULPRIT: "No culprit",
    Verdict.INCONCLUSIVE: "Not proved",
}
CAUSES = {
    Cause.KV_CACHE_SHORT: "has too little KV cache",
    Cause.DEVICE_OOM: "runs out of GPU memory",
    Cause.CAPTURE_OOM: "runs out of GPU memory while capturing CUDA graphs",
    Cause.HOST_OOM: "runs out of host memory",
    Cause.DEVICE_BUSY: "finds the card in use",
    Cause.INFRASTRUCTURE: "is stopped by its infrastructure",
    Cause.TEST_FAILURE: "fails, and not for memory",
    Cause.NONE: "fails",
}


def amount(value: float, is_size: bool) -> str:
    """Sizes keep the logs' two decimals of a GiB, so that a figure can be found in its log."""
    sign, size = "−" if value < 0 else "", abs(value)
    if not is_size:
        return f"{sign}{size:,.0f}" if size == int(size) else f"{sign}{size:,.6g}"
    in_gib = size / 2**30
    if in_gib >= 1 or size == 0 or (in_gib > 0.009 and abs(in_gib - round(in_gib, 2)) < 1e-8):
        return f"{sign}{in_gib:,.2f} GiB"
    if size >= 2**20:
        return f"{sign}{size / 2**20:,.2f} MiB"
    return f"{sign}{size:,.0f} bytes"


def rounded(mean: float, is_size: bool) -> float:
    """A mean or an estimate has more digits than the logs that it comes from."""
    return round(round(mean / 2**30, 2) * 2**30) if is_size and abs(mean) >= 2**30 / 10 else round(mean)


def level(mean: float, is_size: bool) -> str:
    return amount(rounded(mean, is_size), is_size)


def signed(value: float, is_size: bool) -> str:
    return ("+" if value > 0 else "") + amount(value, is_size)


def sourced(text: Text, line: int | None, url: str | None) -> Text:
    """Every figure links to its job and names its line."""
    return (Link(text, url), " ", Aside(f"L{line}")) if line else Link(text, url)


def figure(reading: Reading, url: str | None) -> Text:
    return sourced(amount(reading.value, reading.is_size), reading.line, url)


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def setting(value: str, line: int | None, url: str | None) -> Text:
    return sourced(Code(f"{int(value):,}" if value.isdecimal() and len(value) < 16 else value), line, url)


def metric_name(metric: str) -> Text:
    return Code(metric) if metric in SETTING_METRICS or metric not in METRICS else METRICS[metric]


def short_test(test: str) -> str:
    return test.partition("::")[2] or test


def name_of_test(test: str | None, otherwise: str) -> Text:
    return Code(short_test(test)) if test else otherwise


def before_and_after(
    names: Sequence[Text], before: Text, after: Text, rows: Iterable[Sequence[Text]], *more: Text
) -> Table:
    """Every comparison's table. A row says what it is of, both values, the change, and then any `more`."""
    header = (*names, before, after, "Change", *more)
    return Table(header, list(rows), range(len(names), len(header)))
