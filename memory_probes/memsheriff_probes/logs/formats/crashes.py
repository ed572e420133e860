"""A process that died without an exception. Any error before it explains more."""

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Message, Role

MESSAGES = tuple(
    Message(wording, Cause.TEST_FAILURE, role=Role.CRASH)
    for wording in (
        "Segmentation fault",
        "(core dumped)",
        "terminate called after throwing",
        "' panicked at ",
        "GGML_ASSERT(",
        "*** Process received signal ***",  # Open MPI
        "ninja: build stopped",
    )
)
