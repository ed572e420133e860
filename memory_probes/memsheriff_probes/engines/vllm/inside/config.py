"""The built-in `vllm-config` probe: an unbuilt checkout's own configuration code, on a pretend card."""

import importlib
import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from memsheriff_probes.engines.vllm.inside import versions
from memsheriff_probes.engines.vllm.inside.unbuilt import stand_in_for_build
from memsheriff_probes.engines.vllm.knobs import ENGINE_KNOBS
from memsheriff_probes.probes.cards import DEFAULT_CARD
from memsheriff_probes.probes.inside.forks import in_fork
from memsheriff_probes.probes.inside.function import failed, reported
from memsheriff_probes.probes.places import Project
from memsheriff_probes.probes.request import BadProbeError, Probe, Reply
from memsheriff_probes.probes.result import Knobs, Measurement, Outcome

# The shape of an 8B Llama, so that defaults can be probed without a model hub.
_STAND_IN_MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "vocab_size": 128256,
    "torch_dtype": "bfloat16",
}


class ConfigProbe:
    def __init__(self, probe: Probe) -> None:
        card = probe.card or DEFAULT_CARD
        if card.is_rocm:
            raise BadProbeError("vllm-config can pretend NVIDIA cards only; choose another --card")
        scratch = Path(tempfile.mkdtemp())  # inside the folder that the parent removes
        self._model = probe.model or str(scratch / "model")
        self._notes = (
            () if probe.model else ("No --model was given, so the model has the shape of an 8B Llama.",)
        )
        self._project = Project(str(probe.project_root), package="vllm")
        self._broken: Measurement | None = None
        self._is_first = True
        (scratch / "model").mkdir()
        (scratch / "model" / "config.json").write_text(json.dumps(_STAND_IN_MODEL))
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # vLLM maps its pretend cards through this
        os.environ.update(versions.QUIET, VLLM_CACHE_ROOT=str(scratch), VLLM_PLUGINS="")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")  # its lines would be read as a real engine's
        sys.path.insert(0, str(probe.project_root))
        versions.require_vllm()
        try:
            stand_in_for_build(card, scratch)
            importlib.import_module("vllm.engine.arg_utils")
        except BaseException as error:  # noqa: BLE001  a checkout that does not load cannot be tested
            self._broken = failed(error, self._project, lambda _: True)

    def answer(self, knobs: Knobs) -> Reply:
        if self._broken:
            return Reply(measurement=self._broken)
        # The first call loads the model's code, which later ones should find done.
        if self._is_first:
            self._is_first = False
            return self._measure(knobs)
        return in_fork(lambda: self._measure(knobs))

    def _measure(self, knobs: Knobs) -> Reply:
        try:
            config = versions.engine_arguments(self._model, knobs).create_engine_config(versions.usage(knobs))
            found = Measurement(Outcome.PASSED, figures=reported(versions.readings(config)), ran_to_end=True)
        except BaseException as error:  # noqa: BLE001
            found = failed(error, self._project, _is_the_pretences_fault)
        return Reply(knobs=dict.fromkeys(ENGINE_KNOBS), measurement=replace(found, notes=self._notes))


def _is_the_pretences_fault(error: BaseException) -> bool:
    """vLLM refuses a configuration with one of two errors, but also wraps a failed import in the first."""
    return not isinstance(error, ValueError | AssertionError) or "failed to be inspected" in str(error)
