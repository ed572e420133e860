"""Huawei's Ascend runtime, CANN. torch_npu's allocator speaks as PyTorch's does."""

from memsheriff_probes.logs.messages import allocation

MESSAGES = (
    allocation("ACL_ERROR_RT_MEMORY_ALLOCATION"),
    allocation("Memory_Allocation_Failure"),
    allocation("Call rtMalloc fail{...}size:{oom_requested:bytes}"),
    allocation("EL0004{...}Failed to allocate memory"),
    allocation("{error code is|runtime result =|error code:} 207001"),
)
