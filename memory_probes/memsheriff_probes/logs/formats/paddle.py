"""PaddlePaddle. It raises a MemoryError, but of the card."""

from memsheriff_probes.logs.messages import allocation

MESSAGES = (allocation("Out of memory error on GPU {}. Cannot allocate {oom_requested}"),)
