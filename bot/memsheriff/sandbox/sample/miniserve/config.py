"""An engine's settings, and their defaults."""

from dataclasses import dataclass

DEFAULT_CAPTURE_SIZE = 512


@dataclass(frozen=True)
class Config:
    model: str
    max_model_len: int = 4096
    max_num_seqs: int = 256
    max_num_batched_tokens: int = 8192
    gpu_memory_utilization: float = 0.9
    num_spec_tokens: int = 0

    @property
    def max_cudagraph_capture_size(self) -> int:
        return DEFAULT_CAPTURE_SIZE
