"""The built-in `vllm-engine` probe: a real engine start, which ends once its graphs are captured."""

import importlib
import os
import sys

from memsheriff_probes.probes.inside import vllm_api
from memsheriff_probes.probes.places import Project
from memsheriff_probes.probes.request import Probe
from memsheriff_probes.probes.result import Knobs
from memsheriff_probes.probes.vllm import ENGINE_KNOBS


class Engine:
    def __init__(self, probe: Probe, share: float) -> None:
        """`share` is the part of the real card that the imitated one has."""
        self._probe, self._share = probe, share
        self.project = Project(str(probe.project_root), package="vllm")
        self.defaults: Knobs = dict.fromkeys(ENGINE_KNOBS)

    def load(self) -> None:
        os.environ.update(vllm_api.QUIET)
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # so that this process's allocator is the engine's
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # CUDA has started here
        sys.path.append(str(self._probe.project_root))  # last, as a built vLLM must win over a bare checkout
        vllm_api.require_vllm()

    def call(self, knobs: Knobs) -> dict[str, int]:
        arguments = vllm_api.engine_arguments(self._probe.model or "", knobs)
        if self._share < 1:  # vLLM budgets from the whole card, and knows nothing of the allocator's cap
            arguments.gpu_memory_utilization *= self._share
        engine_class = importlib.import_module("vllm").LLMEngine
        self._engine = engine_class.from_engine_args(arguments, usage_context=vllm_api.usage(knobs))
        return vllm_api.readings(self._engine.vllm_config)
