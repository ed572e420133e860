"""Which way each metric moves when memory gets worse."""

import re
from enum import IntEnum

from memsheriff_probes.facts import SETTING_METRICS

# A setting is a choice, a card's size is the machine's, and a refused allocation is only the last straw.
_NEITHER = SETTING_METRICS | {"device_total", "oom_requested"}
_CAPACITIES = frozenset({"kv_cache_tokens", "gpu_blocks", "mamba_blocks"})
_WORDS_FOR_ROOM = frozenset({"available", "avail", "free", "headroom", "remaining", "capacity"})


class Worse(IntEnum):
    """A change times this is positive if it does harm."""

    LOWER = -1
    NEITHER = 0
    HIGHER = 1


def is_bytes(metric: str, is_size: bool) -> bool:
    """A program may print a number of bytes without a unit."""
    return is_size or "bytes" in _words(metric)


def worse_when(metric: str, is_size: bool) -> Worse:
    """A program's own size is memory used, unless its name says that it is room left."""
    if metric in _CAPACITIES:
        return Worse.LOWER
    if metric in _NEITHER or not is_bytes(metric, is_size):
        return Worse.NEITHER
    return Worse.LOWER if _WORDS_FOR_ROOM & _words(metric) else Worse.HIGHER


def _words(metric: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", metric)}
