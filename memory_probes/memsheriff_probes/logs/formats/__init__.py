"""The catalogue of messages, one module for each program. A new format is one more entry here."""

from memsheriff_probes.logs.formats import host, infrastructure, pytorch, sglang, tensorrt_llm, vllm, xla

# Where one line holds several errors, the first one listed names it.
CATALOGUE = tuple(
    message
    for program in (sglang, pytorch, vllm, xla, tensorrt_llm, host, infrastructure)
    for message in program.MESSAGES
)
