"""Recognises an error that says that memory ran out, and takes its figures."""

import re
from collections.abc import Sequence

from memsheriff_probes.probes.result import OutOfMemory, Place, Shortage

_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
SIZE = rf"(-?\d{{1,15}}(?:\.\d+)?) ?({'|'.join(_UNITS)})"
DEVICE = re.compile(
    r"(?:CUDA|HIP) (?:error: )?out of memory|OutOfMemoryError|BLAS_STATUS_ALLOC_FAILED"
    r'|torch_call_dispatcher\( "aten::(?:new_)?empty'
)
KV_CACHE = re.compile(
    r"To serve at least one request|No available memory for the cache blocks"
    r"|is larger than the maximum number of tokens that can be stored in KV cache"
)
CAPTURE = re.compile(r"capture_model|_capture_cudagraphs|profile_cudagraph_memory|capture_end")


def size_after(pattern: str, text: str) -> int | None:
    """The pattern holds `{}` where the size stands."""
    found = re.search(pattern.replace("{}", SIZE), text)
    return round(float(found[1]) * _UNITS[found[2]]) if found else None


def shortage(error: str, frames: Sequence[Place] = ()) -> OutOfMemory | None:
    if KV_CACHE.search(error):
        needed = size_after("{} KV cache is needed", error)
        return OutOfMemory(Shortage.KV_CACHE, needed, size_after(r"KV cache memory \({}", error))
    if not DEVICE.search(error):
        return None
    capturing = any(CAPTURE.search(frame.function) for frame in frames)
    return OutOfMemory(
        Shortage.CAPTURE if capturing else Shortage.DEVICE,
        size_after("Tried to allocate {}", error),
        size_after("{} is free", error),
        size_after("total capaci?ty of {}", error),
    )
