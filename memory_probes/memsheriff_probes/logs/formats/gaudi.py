"""Intel's Gaudi, under PyTorch's HPU backend."""

from memsheriff_probes.logs.messages import allocation

MESSAGES = (allocation("PT_DEVMEM Allocation failed for size::{oom_requested:bytes}"),)
