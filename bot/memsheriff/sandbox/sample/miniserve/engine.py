"""Starts an engine, and logs each step in vLLM's words."""

import os
import time
import traceback
from typing import Any

from miniserve.catalogue import CARDS, GIB, MODELS
from miniserve.config import Config
from miniserve.memory import Plan, plan


class OutOfMemoryError(RuntimeError):
    __module__ = "torch"


def log(message: str, level: str = "INFO") -> None:
    prefix = f"\x1b[0;36m(EngineCore pid={os.getpid()})\x1b[0;0m {level} {time.strftime('%m-%d %H:%M:%S')}"
    for line in message.splitlines():
        print(f"{prefix} [engine.py:1] {line}")


def gib(size: float) -> str:
    return f"{size / GIB:.2f}"


class Engine:
    def __init__(self, **arguments: Any) -> None:
        self.config = Config(**arguments)
        self.card = CARDS[os.environ["CARD"]]
        log(f"non-default args: {arguments}")
        try:
            self.start()
        except (ValueError, RuntimeError):
            log(traceback.format_exc(), "ERROR")
            raise RuntimeError("Engine core initialization failed. See root cause above.") from None

    def start(self) -> None:
        config = self.config
        log(
            f"Initializing a V1 LLM engine (v0.0.1) with config: model={config.model!r}, "
            f"speculative_config=SpeculativeConfig(num_spec_tokens={config.num_spec_tokens}), "
            f"max_seq_len={config.max_model_len}, "
            f"compilation_config={{'max_cudagraph_capture_size': {config.max_cudagraph_capture_size}}}"
        )
        memory = plan(config, self.card)
        log(f"Model loading took {gib(memory.weights)} GiB memory and 0.01 seconds")
        log(f"Estimated CUDA graph memory: {gib(memory.graphs)} GiB total")
        log(
            "Memory profiling takes 0.01 seconds. Total non KV cache memory: "
            f"{gib(memory.weights + memory.non_torch + memory.activation)}GiB; "
            f"torch peak memory increase: {gib(memory.activation)}GiB; "
            f"non-torch forward increase memory: {gib(memory.non_torch)}GiB; "
            f"weights memory: {gib(memory.weights)}GiB.",
            "DEBUG",
        )
        log(f"Available KV cache memory: {gib(memory.kv_available)} GiB")
        self.check_kv_cache(memory)
        self.capture_model(memory)

    def check_kv_cache(self, memory: Plan) -> None:
        if memory.kv_needed > memory.kv_available:
            raise ValueError(
                f"To serve at least one request with the model's max seq len ({self.config.max_model_len}), "
                f"({gib(memory.kv_needed)} GiB KV cache is needed, which is larger than the available "
                f"KV cache memory ({gib(memory.kv_available)} GiB)."
            )
        tokens = int(memory.kv_available // MODELS[self.config.model].kv_per_token)
        log(f"GPU KV cache size: {tokens:,} tokens")

    def capture_model(self, memory: Plan) -> None:
        if memory.capture_scratch > memory.unreserved:
            raise OutOfMemoryError(
                f"CUDA out of memory. Tried to allocate {gib(memory.capture_scratch)} GiB. GPU 0 has a total "
                f"capacity of {gib(self.card)} GiB of which {gib(memory.unreserved)} GiB is free."
            )
        log(f"Graph capturing finished in 1 secs, took {gib(memory.graphs)} GiB")

    def generate(self, prompt: str) -> str:
        return prompt.upper()
