"""Takes an error that says that memory ran out as a typed value."""

from collections.abc import Sequence

from memsheriff_probes import shortages
from memsheriff_probes.probes.result import OutOfMemory, Place, Shortage


def shortage(error: str, frames: Sequence[Place] = ()) -> OutOfMemory | None:
    if shortages.KV_CACHE.search(error):
        sizes = shortages.sizes(shortages.KV_CACHE_FIGURES, error)
        return OutOfMemory(Shortage.KV_CACHE, sizes.get("kv_cache_needed"), sizes.get("kv_cache_available"))
    if not (shortages.DEVICE.search(error) or error.startswith("OutOfMemoryError")):
        return None
    sizes = shortages.sizes(shortages.DEVICE_FIGURES, error)
    cause = Shortage.CAPTURE if shows_capture(frames) else Shortage.DEVICE
    return OutOfMemory(cause, *map(sizes.get, ("oom_requested", "device_free", "device_total")))


def shows_capture(frames: Sequence[Place]) -> bool:
    return any(shortages.CAPTURE.search(frame.function) for frame in frames)
