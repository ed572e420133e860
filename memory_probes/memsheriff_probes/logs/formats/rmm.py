"""The RAPIDS memory manager, under cuDF and cuML. Its MemoryError and bad_alloc are the card's."""

from memsheriff_probes.logs.messages import allocation

_FIGURE = "failed to allocate {oom_requested}"

MESSAGES = (
    allocation("std::bad_alloc: {out_of_memory|RMM failure|CUDA error}", _FIGURE),
    allocation("RMM failure at{...}Maximum pool size exceeded", _FIGURE),
    allocation("RMM_ERROR_OUT_OF_MEMORY"),
    allocation("rmm::{out_of_memory|bad_alloc}"),
)
