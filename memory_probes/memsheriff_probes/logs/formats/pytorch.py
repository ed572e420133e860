"""PyTorch on CUDA, ROCm and XPU, and the CUDA libraries beneath it.

Which allocation fails, and so which wording appears, varies between runs of one broken commit.
They therefore share one name, and with it one signature.
"""

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs.messages import Message, Role

OOM_FIGURES = (
    "Tried to allocate {oom_requested}",
    "has a total {capacity|capacty} of {device_total} of which {device_free} is free",
    "; {device_total} total capacity",
    "; {device_free} free",
    "and {reserved_unallocated} is reserved by PyTorch but unallocated",
)

MESSAGES = (
    Message("{CUDA|HIP|XPU} out of memory{.| occurred}", Cause.DEVICE_OOM, OOM_FIGURES, name="allocation"),
    *(
        Message(wording, Cause.DEVICE_OOM, name="allocation")
        for wording in (
            "{CUDA|HIP} {error|Error}: out of memory",
            "CUDA_ERROR_OUT_OF_MEMORY",
            "BLAS_STATUS_ALLOC_FAILED",
            "Cuda failure {2 |}'out of memory'",
            "Triton Error [{CUDA|HIP}]: {...}out of memory",
            "Failed to CUDA calloc {oom_requested}",
            # On a MIG slice, PyTorch trips over NVML while it composes its own out-of-memory message.
            "NVML_SUCCESS == r INTERNAL ASSERT",
            # The stable ABI drops the allocator's own message.
            'torch_call_dispatcher({ |}"aten::{new_empty|empty}',
        )
    ),
    # What is left of the message when pytest cuts its summary short.
    *(
        Message(wording, Cause.DEVICE_OOM, name="allocation", role=Role.RAISED)
        for wording in ("torch.{cuda.|}OutOfMemoryError", "{CUDA|HIP|XPU} out of memory")
    ),
    Message("ChildFailedError", role=Role.WRAPPER),
    Message("ProcessRaisedException", role=Role.WRAPPER),
)
