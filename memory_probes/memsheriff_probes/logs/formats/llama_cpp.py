"""llama.cpp and ggml, also under Ollama and whisper.cpp."""

from memsheriff_probes.logs.messages import Context, Message, Role, allocation, host_allocation

_BACKENDS = "{CUDA|ROCm|Vulkan|SYCL|Metal|MTL|CANN|MUSA|OpenCL}"


def _is_of_pinned_memory(error: Context) -> bool:
    return b"allocate pinned memory" in error.above().rstrip().rpartition(b"\n")[2]


MESSAGES = (
    Message("of pinned memory: ", role=Role.HARMLESS),  # it goes on with ordinary memory
    host_allocation("to allocate {CPU|CUDA_Host|ROCm_Host|Vulkan_Host}{...} buffer"),
    host_allocation("ggml_aligned_malloc: insufficient memory"),
    host_allocation("cpu_buffer_type_alloc_buffer: failed to allocate"),
    host_allocation("model requires more system memory"),
    allocation("ggml{_|_backend_}metal{...}: error: failed to allocate buffer, size ={...}{oom_requested}"),
    allocation("allocating {oom_requested} on device {}: {cuda|hip|aclrt}Malloc failed"),
    allocation(f"failed to allocate {_BACKENDS}{{...}} buffer of size {{oom_requested:bytes}}"),
    allocation(f"unable to allocate {_BACKENDS}{{...}} buffer"),
    allocation("Device memory allocation of size {oom_requested:bytes} failed"),
    allocation("can't allocate {oom_requested:bytes} Bytes of memory on device"),  # SYCL
    allocation("ErrorOutOfDeviceMemory", role=Role.RETRIED, only_if=_is_of_pinned_memory),
    allocation("ErrorOutOfDeviceMemory"),
    allocation(
        "failed to allocate {buffer for kv cache|compute buffers|compute pp buffers}", role=Role.PRESUMED
    ),
)
