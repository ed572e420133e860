"""The rest of a busy nightly: jobs that are red for reasons of their own, and the nights before it."""

from datetime import timedelta
from typing import NamedTuple

from memsheriff.sandbox.history import engine_log, plant
from memsheriff.sandbox.steps import Step
from memsheriff.sandbox.world import World

_NIGHTS = 3  # before tonight
_NO_IMAGE = "Error response from daemon: toomanyrequests: You have reached your pull rate limit.\n"
_CAPTURE_OOM = """
Traceback (most recent call last):
  File "miniserve/engine.py", line 61, in capture_model
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of \
139.80 GiB of which 1.12 GiB is free.
"""


class _Job(NamedTuple):
    label: str
    nights: str  # oldest first, and tonight last: it passed (.), failed (F), or did not exist (-)
    error: str
    starts_an_engine: bool = False

    @property
    def key(self) -> str:
        return self.label.lower().replace(" ", "-")

    def log(self, night: int) -> str:
        test = f"tests/test_{self.key.replace('-', '_')}.py::test_{self.key.split('-')[0]}"
        passing = f"===== test session starts =====\n{test} PASSED\n"
        if self.starts_an_engine:
            passing = engine_log(test, "sample/moe-30b", "NVIDIA H200", 103, needed=2)
        if self.nights[night] == ".":
            return passing
        if self.error is _NO_IMAGE:
            return self.error
        summary = f"===== short test summary info =====\nFAILED {test} - {self.error.splitlines()[-1]}\n"
        return passing.replace("PASSED\n", f"\n{self.error}\nFAILED\n") + summary


_JOBS = (
    _Job("Wide Experts", "-FFF", _CAPTURE_OOM, starts_an_engine=True),
    _Job("Tool Calls", "...F", "KeyError: 'tool_choice'"),
    _Job("Quantized Accuracy", "--FF", "AssertionError: accuracy 0.71 is below 0.74"),
    _Job("Streaming Server", ".F.F", "TimeoutError: no reply from the server"),
    _Job("Distributed 2 GPUs", "...F", _NO_IMAGE),
    _Job("Distributed 4 GPUs", "...F", _NO_IMAGE),
    _Job("Pipeline Parallel", "...F", _NO_IMAGE),
)


def _step(job: _Job) -> Step:
    return Step(job.key, job.label, ("-c", f"print({job.log(_NIGHTS)!r}); raise SystemExit(1)"))


TONIGHT = tuple(map(_step, _JOBS))


def plant_nights(world: World) -> None:
    for night in range(_NIGHTS):
        sha = world.github.merge(f"[Misc] Tidy the notes, part {night + 1}", {"NOTES": f"night {night}\n"})
        jobs = [job for job in _JOBS if job.nights[night] != "-"]
        plant(
            world.pipeline,
            sha,
            list(map(_step, jobs)),
            {job.key: job.log(night) for job in jobs},
            failed=[job.key for job in jobs if job.nights[night] == "F"],
            age=timedelta(days=_NIGHTS - night, hours=1),
            source="schedule",
        )
