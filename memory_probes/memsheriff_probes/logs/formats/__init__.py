"""The catalogue of messages. A new format is one module here with its `MESSAGES`, and one line below."""

from importlib import import_module

from memsheriff_probes.logs.messages import Message

# Where one line holds several errors, the first one listed names it. So a program comes before those
# whose errors it passes on.
_FORMATS = (
    "sglang",
    "llama_cpp",
    "rmm",
    "cupy",
    "onnx_runtime",
    "tensorflow",
    "rocm",
    "pytorch",
    "inductor",
    "ascend",
    "apple",
    "gaudi",
    "paddle",
    "vllm",
    "xla",
    "tensorrt_llm",
    "tgi",
    "host",
    "infrastructure",
    "crashes",
)

CATALOGUE: tuple[Message, ...] = tuple(
    message for name in _FORMATS for message in import_module(f"{__name__}.{name}").MESSAGES
)
