"""Watches vLLM's worker as it starts, and notes each figure where vLLM itself would print it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from memsheriff_probes.engines.vllm.inside import versions
from memsheriff_probes.engines.vllm.inside.compiler import Compiler
from memsheriff_probes.engines.vllm.inside.watching import KvCacheNeeded, listen, surround
from memsheriff_probes.probes.inside.imports import Imports
from memsheriff_probes.probes.inside.simulation.card import SimulatedCard
from memsheriff_probes.probes.overhead import OVERHEAD, linked
from memsheriff_probes.probes.places import Frame, Project
from memsheriff_probes.probes.result import KV_CACHE_PART, Site

WEIGHTS, BUFFERS, ACTIVATION = "weights", "buffers", "peak_activation"
GRAPH_ESTIMATE, GRAPHS, WARM_UP, SERVING = "graph_estimate", "cudagraph_memory", "warm_up", "serving"
_ALLOCATES_KV_CACHE = re.compile(r"allocate\w*_kv_cache")
_MOST_SITES_OF_A_PART = 30


class Budget:
    def __init__(self, card: SimulatedCard, compiler: Compiler, imports: Imports) -> None:
        self.readings: dict[str, int] = {}
        self.guessed_at: list[Frame] = []  # before the budget was set, which may rest on them
        self._card, self._memory, self._shortcuts = card, card.memory, compiler.shortcuts
        self._startup_peak = 0  # before there is a KV cache
        self._finished: list[str] = []
        self._needed = KvCacheNeeded(imports)
        imports.amend("vllm.v1.worker.gpu_worker", self._watch_worker)

    def all_readings(self, config: Any) -> dict[str, float]:
        # A part that was cut short has no peak, unless that is the allocation which the card refused.
        ran_out = {WARM_UP, SERVING} & {self._memory.part} if self._memory.refused else ()
        peaks = {f"{part}_peak_memory": self._memory.parts[part].peak for part in (*self._finished, *ran_out)}
        peaks["startup_peak_memory"] = self._startup_peak or self._memory.ledger.peak
        # From 0.35 on, the share can be None.
        share = {"gpu_memory_utilization": config.cache_config.gpu_memory_utilization}
        return self.readings | peaks | self._needed.reading(config) | versions.settings(config) | share

    @contextmanager
    def beside_kv_cache(self, part: str) -> Iterator[None]:
        """For a part that vLLM does not budget for. Its peak has to fit into what the utilisation leaves."""
        with self._memory.during(part):
            yield
        self._finished.append(part)

    def sites(self, project: Project) -> tuple[Site, ...]:
        found = []
        for part, ledger in self._memory.parts.items():
            for site in ledger.sites(project, _MOST_SITES_OF_A_PART):
                is_cache = part == BUFFERS and _ALLOCATES_KV_CACHE.search(site.place.function)
                found.append(
                    replace(site, place=replace(site.place, part=KV_CACHE_PART if is_cache else part))
                )
        return tuple(sorted(found, key=lambda site: -site.bytes))

    def _watch_worker(self, module: Any) -> None:
        steps = {
            "init_device": self._starting,
            "load_model": self._loading,
            "determine_available_memory": self._profiling,
            "initialize_from_config": lambda _: self._keeping(BUFFERS),
            "compile_or_warm_up_model": lambda _: self.beside_kv_cache(WARM_UP),
        }
        for name, step in steps.items():
            surround(module.Worker, name, step)
        listen(
            module.Worker,
            "determine_available_memory",
            lambda size, *_: self.readings.update(kv_cache_available=int(size)),
        )
        surround(module.Worker, "extend_kv_cache", self._extending)
        profiling = module.memory_profiling

        @contextmanager
        def memory_profiling(*args: Any, **kwargs: Any) -> Iterator[Any]:
            with profiling(*args, **kwargs) as self._profile:
                yield self._profile

        module.memory_profiling = memory_profiling

    @contextmanager
    def _keeping(self, part: str) -> Iterator[None]:
        """For a part whose lines are those that still hold memory at its end."""
        with self._memory.during(part):
            yield
        self._memory.parts[part].settle()

    @contextmanager
    def _starting(self, worker: Any) -> Iterator[None]:
        self._memory.take_outside(OVERHEAD.at_start(self._cards(worker)))
        with self._keeping(BUFFERS):
            yield
        runner = type(worker.model_runner)
        surround(runner, "profile_cudagraph_memory", lambda _: self._capturing(GRAPH_ESTIMATE))
        surround(runner, "capture_model", lambda _: self._capturing(GRAPHS))

    @contextmanager
    def _loading(self, worker: Any) -> Iterator[None]:
        with self._keeping(WEIGHTS):
            yield
        self.readings["weights"] = int(worker.model_runner.model_memory_usage)
        self._shortcuts.add_to(worker.model_runner.get_model())

    @contextmanager
    def _profiling(self, worker: Any) -> Iterator[None]:
        self._profile = None  # there is none if the cache's size was given
        tensor_parallel = linked(self._card.card, worker.parallel_config.tensor_parallel_size)
        self._memory.take_outside(OVERHEAD.at_first_run(self._cards(worker), tensor_parallel))
        with self._memory.during(ACTIVATION):
            yield
        self._startup_peak = self._memory.ledger.peak
        self.guessed_at = list(filter(None, self._card.values.guessed_at))
        if self._profile:  # later versions count their estimate of graph memory as activation, and so do we
            self.readings["peak_activation"] = getattr(
                worker, "peak_activation_memory", self._profile.torch_peak_increase
            )
            self.readings["non_torch"] = self._profile.non_torch_increase

    @contextmanager
    def _capturing(self, part: str) -> Iterator[None]:
        if self._memory.part == GRAPH_ESTIMATE:  # which may capture as the real thing does
            yield
            return
        self._memory.empty_cache()
        before, launches = self._memory.in_use, replace(self._card.graphs.captured)
        with self._memory.during(part), self._shortcuts.allowed():
            yield
        if part == GRAPHS:
            self.readings["cudagraph_memory"] = self._memory.in_use - before
            self.readings["cudagraph_kernels"] = self._card.graphs.captured.kernels - launches.kernels
            self.readings["cudagraph_pieces"] = self._card.graphs.captured.pieces - launches.pieces

    @contextmanager
    def _extending(self, worker: Any) -> Iterator[None]:
        """The first figure was only an estimate, from before the warm-up."""
        yield
        self.readings["kv_cache_available"] = worker.model_runner.extensible_kv_cache.physical_bytes

    def _cards(self, worker: Any) -> int:
        parallel = worker.parallel_config
        return linked(self._card.card, parallel.world_size * parallel.data_parallel_size)
