"""ONNX Runtime. Its arenas on the card and on the host say the same, so the lines around must tell."""

import re

from memsheriff_probes.logs.messages import Context, allocation, host_allocation

_ARENA = re.compile(r"BFCArena for (\w+)")
_CARD = re.compile(
    r"(?:CUDA|Tensorrt|ROCM|MIGraphX|Dml)ExecutionProvider|providers/(?:cuda|rocm)|onnxruntime[_-]gpu"
)
_REFUSED = "Failed to allocate memory for requested buffer of size {oom_requested:bytes}"


def _is_the_cards(error: Context) -> bool:
    text = error.above().decode(errors="replace") + error.whole()
    if arenas := _ARENA.findall(text):
        return not re.search("(?i)cpu|pinned", arenas[-1])
    # Where nothing tells, it is the card's: Linux seldom refuses the host's memory, and kills instead.
    return _CARD.search(text) is not None or "CPUExecutionProvider" not in text


MESSAGES = (
    allocation(_REFUSED, only_if=_is_the_cards),
    host_allocation("Failed to allocate memory for requested buffer"),
    # An arena that has reached its limit, which is set with `gpu_mem_limit`.
    allocation("is smaller than requested bytes of {oom_requested:bytes}"),
)
