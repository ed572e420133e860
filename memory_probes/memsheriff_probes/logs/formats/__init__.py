"""The catalogue of messages, one module for each program. A new format is one more entry here."""

from memsheriff_probes.logs.formats import pytorch, vllm

# Where one line holds several errors, the first one listed names it.
CATALOGUE = (*pytorch.MESSAGES, *vllm.MESSAGES)
