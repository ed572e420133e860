"""The built-in `vllm-config` probe: an unbuilt checkout's own configuration code, on a pretend card."""

import importlib
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from memsheriff_probes.engines.vllm.inside import versions
from memsheriff_probes.engines.vllm.inside.unbuilt import find_vllm, stand_in_for_build
from memsheriff_probes.engines.vllm.knobs import ENGINE_KNOBS
from memsheriff_probes.probes.cards import DEFAULT_CARD
from memsheriff_probes.probes.inside.forks import in_fork
from memsheriff_probes.probes.inside.function import failed, reported
from memsheriff_probes.probes.inside.pretend_cuda import answer_as, identity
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
_LIMIT = "Only the configuration was read. This does not judge whether the model fits; vllm-engine does."
_ATTENTION = {"full_attention", "sliding_attention"}


class ConfigProbe:
    def __init__(self, probe: Probe) -> None:
        card = probe.card or DEFAULT_CARD
        if card.is_rocm:
            raise BadProbeError("vllm-config can pretend NVIDIA cards only; choose another --card")
        self._model = probe.model or tempfile.mkdtemp()  # inside the folder that the parent removes
        self._notes: tuple[str, ...] = (_LIMIT,)
        if not probe.model:
            Path(self._model, "config.json").write_text(json.dumps(_STAND_IN_MODEL))
            self._notes += ("No --model was given, so the model has the shape of an 8B Llama.",)
        self._project = Project(str(probe.project_root), package="vllm")
        self._broken: Measurement | None = None
        self._is_first = True
        find_vllm(probe)
        try:
            answer_as(identity(card))
            stand_in_for_build(card)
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
        config, notes = None, self._notes
        try:
            config = versions.engine_config(self._model, knobs)
            readings = versions.settings(config)
            if layers := _attention_layers(config):
                readings["kv_cache_needed"] = versions.kv_cache_needed(config, layers)
            else:
                notes += ("KV cache needed is not known: the model has layers other than attention.",)
            found = Measurement(Outcome.PASSED, figures=reported(readings), ran_to_end=True)
        except BaseException as error:  # noqa: BLE001
            # Once vLLM has accepted the configuration, an error comes from the way in which we call it.
            found = failed(error, self._project, lambda cause: bool(config) or _is_the_pretences_fault(cause))
        return Reply(knobs=dict.fromkeys(ENGINE_KNOBS), measurement=replace(found, notes=notes))


def _attention_layers(config: Any) -> dict[str, Any] | None:
    """From the model's configuration, and not from the model itself. None if it has other layers."""
    model, cache, parallel = config.model_config, config.cache_config, config.parallel_config
    count, window = model.get_num_layers(parallel), model.get_sliding_window()
    alike = ["sliding_attention" if window else "full_attention"] * count
    kinds = getattr(model.hf_text_config, "layer_types", None) or alike
    if getattr(model, "is_hybrid", False) or model.is_attention_free or set(kinds) - _ATTENTION:
        return None
    return {
        f"model.layers.{index}.self_attn.attn": versions.kv_cache_layer(
            window if kind == "sliding_attention" else None,
            model.use_mla,
            block_size=cache.block_size,
            num_kv_heads=model.get_num_kv_heads(parallel),
            head_size=model.get_head_size(),
            dtype=torch.uint8 if cache.cache_dtype.startswith("fp8") else model.dtype,
        )
        for index, kind in enumerate(kinds[:count])
    }


def _is_the_pretences_fault(error: BaseException) -> bool:
    """vLLM refuses a configuration with one of two errors, but also wraps a failed import in the first."""
    return not isinstance(error, ValueError | AssertionError) or "failed to be inspected" in str(error)
