"""Starts vLLM's own engine core, with one of its GPU workers, on a simulated card."""

import gc
import importlib
import os
from dataclasses import replace
from functools import partial
from typing import Any

from memsheriff_probes.engines.vllm.inside import kernels, versions
from memsheriff_probes.engines.vllm.inside.blame import is_the_simulations_fault
from memsheriff_probes.engines.vllm.inside.budget import SERVING, Budget
from memsheriff_probes.engines.vllm.inside.compiler import Compiler
from memsheriff_probes.engines.vllm.inside.drivers import stand_in_for_drivers
from memsheriff_probes.engines.vllm.inside.ranks import Rehearsed, Stage, executor_for
from memsheriff_probes.engines.vllm.inside.serving import serve
from memsheriff_probes.engines.vllm.inside.unbuilt import stand_in_for_build
from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.function import CannotTestError, failed, reported
from memsheriff_probes.probes.inside.pretend_cuda import always
from memsheriff_probes.probes.inside.simulation.card import SimulatedCard
from memsheriff_probes.probes.inside.simulation.launches import run_python_operations
from memsheriff_probes.probes.places import Project
from memsheriff_probes.probes.result import Knobs, Measurement, Outcome
from memsheriff_probes.probes.wording import quoted, where

_MOST_GUESSES_NAMED = 3
_SPARE_BLOCKS = 2  # vLLM keeps one back, and a request may only just begin its last
_ALWAYS_NEEDED = ("vllm.engine.arg_utils", "vllm.v1.engine.core", "vllm.v1.worker.gpu_worker")
_TEXT_ONLY = "No image or sound was run through the model's encoder."
_HAS_AN_ENCODER = (
    "vLLM would run images or sound through this model's encoder, which needs more than its config.json; "
    "--set skip_mm_profiling=true measures all the rest"
)
_WHILE_SERVING = "The engine started. It failed only while it served the longest prompt or the largest batch."
_WITHOUT_FLASHINFER = "FlashInfer, which vLLM may prefer here, is not simulated. Its next choices ran."


class Engine:
    def __init__(self, card: Card, project: Project) -> None:
        """Imports vLLM. Each `start` then needs a fork of its own."""
        # When cycles are freed must not depend on unrelated code. vLLM collects where it measures.
        gc.set_threshold(0)
        self._project = project
        self._card = SimulatedCard(card, project)
        imports = stand_in_for_build(card)
        os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_USE_FLASHINFER_SAMPLER="0")
        self._compiler = Compiler(self._card, imports)
        self._budget = Budget(self._card, self._compiler, imports)
        self._notes: list[str] = []
        stand_in_for_drivers(self._card, imports)
        kernels.wrap = self._compiler.as_kernel
        run_python_operations(lambda namespace: namespace == "vllm", self._compiler.as_kernel)
        for module, kind, answer in versions.TEXT_ONLY:
            imports.amend(module, partial(_takes_text_only, kind, answer))
        for module in _ALWAYS_NEEDED:
            importlib.import_module(module)
        gc.freeze()
        # vLLM thaws all objects after its start, and each collection would then visit all imports.
        gc.freeze = gc.unfreeze = always(None)

    def start(self, model: str, knobs: Knobs, stage: Stage) -> Measurement:
        """Of the first rank of one pipeline stage."""
        # A `config.json` can name other models, and whatever it names stays where it is.
        os.environ["HF_HUB_OFFLINE"] = "1"
        vars(importlib.import_module("huggingface_hub.constants")).update(HF_HUB_OFFLINE=True)
        config = None
        try:
            config = self._configure(model, knobs)
            self._run(config, stage)
            found = Measurement(Outcome.PASSED, ran_to_end=True)
        except Rehearsed:
            return Measurement(Outcome.PASSED)
        except BaseException as error:  # noqa: BLE001  whatever the engine raises is its result
            found = failed(error, self._project, self._is_the_simulations_fault)
        if found.outcome is Outcome.CANNOT_TEST:
            return found  # the readings up to here would pass for a result
        memory = self._card.memory
        if config and (self._card.card.major >= 10 or versions.attends_after_flashinfer(config)):
            self._notes.append(_WITHOUT_FLASHINFER)
        if found.fails and memory.part == SERVING:
            self._notes.append(_WHILE_SERVING)
        if found.oom and memory.refused:
            free = max(0, memory.capacity - memory.refused.in_use)
            found = replace(
                found, oom=replace(found.oom, requested=memory.refused.size, free=free, total=memory.capacity)
            )
            memory.count_refused()
        self._notes += [
            f"A value was made up at {quoted(where(self._project.place(frame)))}, and sizes may rest on it."
            for frame in self._budget.guessed_at[:_MOST_GUESSES_NAMED]
        ]
        readings = self._budget.all_readings(config) if config else {}
        self._notes += [
            f"vLLM ran with {knob} at {readings[knob]:,}, and not at {value:,}."
            for knob, value in knobs.items()
            if knob in readings and isinstance(value, int) and readings[knob] != value
        ]
        return replace(
            found,
            figures=reported(readings),
            sites=self._budget.sites(self._project),
            allocations=memory.ledger.allocations,
            notes=tuple(self._notes),
        )

    def _configure(self, model: str, knobs: Knobs) -> Any:
        if (loader := knobs.get("load_format")) not in (None, "auto", "dummy"):
            raise CannotTestError(f"no checkpoint is read, so load_format={loader} cannot be simulated")
        config = versions.engine_config(model, {**knobs, "load_format": "dummy", "use_tqdm_on_load": False})
        if config.parallel_config.data_parallel_size > 1 and not versions.has_experts(config):
            # Such replicas share nothing, and vLLM starts each as an engine of its own.
            return self._configure(model, {**knobs, "data_parallel_size": 1})
        if config.model_config.is_multimodal_model:
            if not (knobs.get("skip_mm_profiling") or knobs.get("language_model_only")):
                raise CannotTestError(_HAS_AN_ENCODER)
            self._notes.append(_TEXT_ONLY)
        return config

    def _run(self, config: Any, stage: Stage) -> None:
        cores = importlib.import_module("vllm.v1.engine.core")
        core = cores.EngineCore(config, executor_for(config, stage), False)
        if tokens := versions.kv_cache_tokens(config, core.scheduler.kv_cache_config):
            self._budget.readings["kv_cache_tokens"] = tokens
        longest = config.model_config.max_model_len
        if tokens and config.cache_config.num_gpu_blocks_override:  # some versions do not check that it fits
            longest = min(longest, tokens - _SPARE_BLOCKS * config.cache_config.block_size)
        with self._budget.beside_kv_cache(SERVING):
            serve(core, self._compiler.shortcuts, longest)

    def _is_the_simulations_fault(self, error: BaseException) -> bool:
        return is_the_simulations_fault(error, self._project, self._card.values.guessed_at)


def _takes_text_only(kind: str, answer: object, module: Any) -> None:
    """A model's `config.json` does not say how an image becomes tokens."""
    if hasattr(getattr(module, kind), "supports_multimodal_inputs"):
        getattr(module, kind).supports_multimodal_inputs = answer
