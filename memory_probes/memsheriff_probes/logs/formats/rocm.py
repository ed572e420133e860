"""AMD's HSA runtime, which aborts the process."""

import re

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Context, Message, Role, allocation

_FREE = re.compile(r"Available Free mem : (\d{1,20}) MB")
# Reports of a full card show under 100 MB. The same abort comes with tens of GB free, for other resources.
_NEXT_TO_NOTHING_MB = 1024


def _card_is_full(error: Context) -> bool:
    free = _FREE.search(error.whole())
    return free is not None and int(free[1]) < _NEXT_TO_NOTHING_MB


MESSAGES = (
    allocation(
        "HSA_STATUS_ERROR_OUT_OF_RESOURCES", "Available Free mem : {device_free}", only_if=_card_is_full
    ),
    Message("with error{ |}: HSA_STATUS_ERROR", Cause.TEST_FAILURE, name="hsa-abort"),
    Message("callbackQueue aborting with status", Cause.TEST_FAILURE, name="hsa-abort"),  # in older releases
    Message("Call returned HSA_STATUS_ERROR", Cause.TEST_FAILURE, role=Role.CRASH),  # rocminfo
    Message("Memory access fault by GPU", Cause.TEST_FAILURE, name="memory-access-fault"),
)
