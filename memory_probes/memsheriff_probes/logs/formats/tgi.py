"""Text Generation Inference. Old releases say this of any error in warm-up, so an earlier one comes first."""

from memsheriff_probes.logs.messages import Role, allocation

MESSAGES = (allocation("Not enough memory to handle {} {prefill|total} tokens", role=Role.PRESUMED),)
