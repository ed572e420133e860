"""Three weeks of green builds before the demo's day, so that its pages have series to show."""

import random
from datetime import timedelta
from typing import NamedTuple

from memsheriff.sandbox.history import engine_log, plant
from memsheriff.sandbox.steps import Step
from memsheriff.sandbox.world import World

DAYS = 21
_BUILDS = 40
_DROP, _GAIN = 27, 33
_TITLES = {
    _DROP: "[Kernel] Keep a scratch buffer for each layer",
    _GAIN: "[LoRA] Free adapters after profiling",
}


class _Job(NamedTuple):
    key: str
    model: str
    card: str
    available: float
    needed: float
    lost: float = 0  # at the drop
    gained: float = 0


_JOBS = (
    _Job("serving", "sample/chat-8b", "NVIDIA L4", 2.9, 2, lost=0.6),
    _Job("long-prompts", "sample/chat-8b", "NVIDIA H100", 41, 16, lost=0.6),
    _Job("lora", "sample/tiny-1b", "NVIDIA L4", 3.2, 1, gained=0.8),
    _Job("multimodal", "sample/vision-12b", "NVIDIA A100", 9.4, 6.5),
)


def plant_past(world: World) -> None:
    luck = random.Random(0)
    steps = [
        Step(job.key, job.key.replace("-", " ").title(), ("-c", ""), queue=job.card.split()[-1].lower())
        for job in _JOBS
    ]
    for index in range(_BUILDS):
        sha = world.github.merge(_TITLES.get(index, f"[Misc] Tidy module {index}"), {"NOTES": f"{index}\n"})
        logs = {}
        for job in _JOBS:
            taken = job.lost * (index >= _DROP) - job.gained * (index >= _GAIN)
            available = job.available - taken + luck.gauss(0, 0.012)
            test = f"tests/test_{job.key.replace('-', '_')}.py::test_generates"
            logs[job.key] = engine_log(
                test, job.model, job.card, available, needed=job.needed, graphs=1.5 + taken
            )
        plant(world.pipeline, sha, steps, logs, age=timedelta(days=DAYS - 1 - 0.4 * index))
