"""PyTorch on any backend, and the libraries beneath it.

Which allocation fails, and so which wording appears, varies between runs of one broken commit.
They therefore share one name, and with it one signature.
"""

from memsheriff_probes import shortages
from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Context, Message, Role, allocation


def _is_the_drivers(error: Context) -> bool:
    return shortages.DRIVER.search(error.line) is not None


MESSAGES = (
    *(allocation(wording, *shortages.DEVICE_FIGURES) for wording in shortages.DEVICE_WORDINGS),
    allocation("Failed to CUDA calloc {oom_requested}"),
    allocation("out of memory", only_if=_is_the_drivers),
    *(
        allocation(wording, *shortages.DEVICE_FIGURES, role=Role.RAISED)
        for wording in shortages.RAISED_DEVICE_WORDINGS
    ),
    *(Message(wording, Cause.HOST_OOM, name="allocation") for wording in shortages.HOST_WORDINGS),
    Message("ChildFailedError", role=Role.WRAPPER),
    Message("ProcessRaisedException", role=Role.WRAPPER),
)
