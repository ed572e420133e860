"""The built-in `vllm-engine` probe: a real engine start, which ends once its graphs are captured."""

import importlib
import os
import sys

import torch

from memsheriff_probes.engines.vllm.inside import versions
from memsheriff_probes.engines.vllm.inside.watching import KvCacheNeeded
from memsheriff_probes.engines.vllm.knobs import ENGINE_KNOBS
from memsheriff_probes.probes.inside.forks import in_fork
from memsheriff_probes.probes.inside.gpu import measure
from memsheriff_probes.probes.inside.imports import Imports
from memsheriff_probes.probes.places import Project
from memsheriff_probes.probes.request import Probe, Reply
from memsheriff_probes.probes.result import Knobs


class EngineOnGpu:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self.project = Project(str(probe.project_root), package="vllm")
        self.defaults: Knobs = dict.fromkeys(ENGINE_KNOBS)

    def answer(self, knobs: Knobs) -> Reply:
        return in_fork(lambda: measure(self._probe, self, knobs, has_workers=True))

    def load(self) -> None:
        os.environ.update(versions.QUIET)
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # so that this process's allocator is the engine's
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # CUDA has started here
        sys.path.append(str(self._probe.project_root))  # last, as a built vLLM must win over a bare checkout
        versions.require_vllm()
        self._needed = KvCacheNeeded(Imports("vllm"))

    def call(self, knobs: Knobs) -> dict[str, int]:
        arguments = versions.engine_arguments(self._probe.model or "", knobs)
        if card := self._probe.card:
            # vLLM budgets from the whole card, and knows nothing of the allocator's cap.
            share = min(1.0, card.memory / torch.cuda.mem_get_info()[1])
            # Where it is unset, vLLM takes all that it finds.
            arguments.gpu_memory_utilization = (arguments.gpu_memory_utilization or 1.0) * share
        engine_class = importlib.import_module("vllm").LLMEngine
        self._engine = engine_class.from_engine_args(arguments, usage_context=versions.usage(knobs))
        config = self._engine.vllm_config
        return versions.settings(config) | self._needed.reading(config)
