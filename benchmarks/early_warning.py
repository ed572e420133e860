"""What a day of vLLM's size costs the early warning: Buildkite requests, CPU time and database size.

python benchmarks/early_warning.py
"""

import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

from memsheriff.config import Config, Project, Settings
from memsheriff.context import Installation
from memsheriff.drift.backfill import backfill
from memsheriff.sandbox.history import engine_log, plant
from memsheriff.sandbox.steps import Step
from memsheriff.sandbox.world import PIPELINE, REPOSITORY, World, new_world
from memsheriff.store.series import Filter, SeriesStore

COMMITS, JOBS, EVERY_COMMIT, TESTS = 40, 300, 30, 10
REQUESTS_A_DAY = 50 * 60 * 24


def plant_a_day(world: World) -> None:
    """The worst case, in which every job prints readings."""
    draw, steps = random.Random(1), [Step(f"step-{n}", f"Step {n}", ()) for n in range(JOBS)]

    def log() -> str:
        tests = (f"tests/test_a.py::test_{n}" for n in range(TESTS))
        return "".join(engine_log(test, "org/model", "NVIDIA L4", draw.gauss(6, 0.02)) for test in tests)

    for index in range(COMMITS):
        ran = steps if index in (10, 30) else steps[:EVERY_COMMIT]
        plant(world.pipeline, world.github.merge("A change"), steps, {str(step.key): log() for step in ran})


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, new_world(Path(folder) / "world") as world:
        for limit in world.buildkite.limits.values():
            limit.requests = REQUESTS_A_DAY
        plant_a_day(world)
        settings = Settings.model_validate(world.settings | {"data_dir": f"{folder}/data"})
        config = Config(project=(Project(pipeline=PIPELINE, repository=REPOSITORY),))
        with closing(Installation(settings, config)) as installation:
            began = time.thread_time()  # the stand-ins answer on other threads
            loaded = backfill(installation.contexts[PIPELINE], 1)
            seconds, store = time.thread_time() - began, SeriesStore(installation.database)
            series, findings = store.count(Filter()), len(store.investigations(PIPELINE))
        requests = len(world.buildkite.traffic.seen)
        size = sum(file.stat().st_size for file in Path(folder, "data").glob("memsheriff.db*"))
    print(f"{loaded.jobs:,} jobs, {series:,} series, {findings} findings")
    print(f"{requests:,} requests, {requests / REQUESTS_A_DAY:.1%} of a day's limit")
    print(f"{seconds:.0f} s of CPU, {size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
