"""The built-in `vllm-engine` probe on a simulated card."""

import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from memsheriff_probes.engines.vllm.inside import model_files, versions
from memsheriff_probes.engines.vllm.inside.engine import Engine
from memsheriff_probes.engines.vllm.inside.ranks import Stage
from memsheriff_probes.engines.vllm.inside.unbuilt import find_vllm
from memsheriff_probes.engines.vllm.knobs import ENGINE_KNOBS
from memsheriff_probes.engines.vllm.stages import of_pipeline
from memsheriff_probes.probes import cache
from memsheriff_probes.probes.bundle import bundle
from memsheriff_probes.probes.cards import CARDS, DEFAULT_CARD
from memsheriff_probes.probes.codec import decode, encode
from memsheriff_probes.probes.inside.forks import in_fork
from memsheriff_probes.probes.inside.function import CannotTestError, failed
from memsheriff_probes.probes.overhead import FITTED_ON
from memsheriff_probes.probes.places import Project
from memsheriff_probes.probes.request import BadProbeError, Probe, Reply
from memsheriff_probes.probes.result import Knobs, Measurement, Outcome

_ESTIMATES = ("non_torch", "cudagraph_memory", "kv_cache_available", "kv_cache_tokens")
_VARIABLES = ("VLLM_", "PYTORCH_")


class SimulatedEngine:
    def __init__(self, probe: Probe) -> None:
        self._model, self._card = probe.model or "", probe.card or DEFAULT_CARD
        self._project = Project(str(probe.project_root), package="vllm")
        self._package = find_vllm(probe)
        self._surroundings = self._digest_of_surroundings()  # before anything is pretended

    def answer(self, knobs: Knobs) -> Reply:
        try:
            found = self._cached(knobs)
        except Exception as error:  # noqa: BLE001  a checkout or a model that does not load cannot be tested
            found = failed(error, self._project, lambda _: True)
        return Reply(knobs=dict.fromkeys(ENGINE_KNOBS), measurement=found)

    @cached_property
    def _engine(self) -> Engine | Measurement:
        """vLLM is imported once for all starts, and not at all if their results are known."""
        try:
            return Engine(self._card, self._project)
        except BaseException as error:  # noqa: BLE001
            return failed(error, self._project, lambda _: True)

    def _cached(self, knobs: Knobs) -> Measurement:
        if self._card.is_rocm:
            raise CannotTestError("vLLM's engine is simulated on NVIDIA cards only")
        model = model_files.folder_of(self._model)
        configs = [model / model_files.CONFIG]
        asked = json.dumps(knobs, sort_keys=True).encode()
        speculation = versions.structured(knobs.get("speculative_config"))
        if isinstance(speculation, dict) and speculation.get("model") not in (None, "ngram", "suffix"):
            draft = model_files.folder_of(speculation["model"])
            knobs = {**knobs, "speculative_config": json.dumps(speculation | {"model": str(draft)})}
            configs.append(draft / model_files.CONFIG)
        beside = sorted(file for config in configs for file in config.parent.glob("*config.json"))
        key = _digest([self._surroundings.encode(), asked, *(f.read_bytes() for f in (*configs, *beside))])
        # Whoever asks for vLLM's own lines wants to see it run.
        if "VLLM_LOGGING_LEVEL" not in os.environ and (stored := cache.read("starts", key)):
            return decode(Measurement, stored)
        found = self._start(str(model), knobs)
        if found.outcome is not Outcome.CANNOT_TEST:
            cache.write("starts", key, encode(found))
        return found

    def _start(self, model: str, knobs: Knobs) -> Measurement:
        engine = self._engine
        if isinstance(engine, Measurement):
            return engine

        def start(stage: Stage) -> Measurement:
            reply = in_fork(lambda: Reply(measurement=engine.start(model, knobs, stage)))
            if reply.measurement is None:
                raise BadProbeError(reply.mistake)
            return reply.measurement

        numbers = range(int(str(knobs.get("pipeline_parallel_size") or 1)))
        answers = Path(tempfile.mkdtemp())  # inside the folder that the parent removes
        for number in numbers if len(numbers) > 1 else ():
            start(Stage(number, answers, is_rehearsal=True))
        stages = []
        for number in numbers:
            stages.append(start(Stage(number, answers)))
            if stages[-1].outcome is Outcome.CANNOT_TEST:
                return stages[-1]
        found = of_pipeline(stages)
        estimates = tuple(metric for metric in _ESTIMATES if found.value_of(metric) is not None)
        return replace(found, estimates=estimates, notes=(self._about_estimates(), *found.notes))

    def _about_estimates(self) -> str:
        other = (
            ""
            if self._card.product == CARDS[FITTED_ON].product
            else f", and not on this card ({self._card.name})"
        )
        return (
            "Non-torch memory and the driver's share of graph memory are estimates, and so in part is the KV "
            f"cache. They were fitted on {FITTED_ON} cards{other}."
        )

    def _digest_of_surroundings(self) -> str:
        """Of all that a start depends on, besides its model and its knobs."""
        sources = sorted(file for kind in ("*.py", "*.json") for file in self._package.rglob(kind))
        installed = sorted(each.name for folder in sys.path for each in Path(folder).glob("*.dist-info"))
        variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
        names = [str(file.relative_to(self._package)) for file in sources]
        facts = repr((sys.version, self._card, installed, variables, names)).encode()
        return _digest([facts, bundle(), *(file.read_bytes() for file in sources if file.is_file())])


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()
