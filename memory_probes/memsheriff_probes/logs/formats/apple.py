"""Metal, under PyTorch's MPS, MLX and llama.cpp. Its memory is shared, but its limits are the GPU's."""

from memsheriff_probes.logs.messages import Role, allocation

MESSAGES = (
    allocation("kIOGPUCommandBufferCallbackErrorOutOfMemory"),
    allocation("Invalid buffer size: {oom_requested}", role=Role.RAISED),
    allocation("Failed to allocate {private|shared} MTLBuffer"),
    allocation("[metal::malloc] {Attempting|Unable} to allocate {oom_requested}"),
)
