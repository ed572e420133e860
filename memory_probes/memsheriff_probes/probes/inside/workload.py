"""What a probe runs, be it a function or a program, and how that ends, on a real card or a simulated one."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from memsheriff_probes.probes.inside.function import Function, reported
from memsheriff_probes.probes.inside.program import RunningProgram
from memsheriff_probes.probes.places import Project
from memsheriff_probes.probes.request import Probe
from memsheriff_probes.probes.result import Knobs, Measurement, Outcome

Explain = Callable[[BaseException], Measurement]


class Workload(Protocol):
    project: Project
    defaults: Knobs

    def load(self) -> None: ...

    def call(self, knobs: Knobs) -> object: ...


class _EnoughSteps(BaseException):
    """No `except Exception` of the program's may catch it."""


def workload_of(probe: Probe) -> Workload:
    return RunningProgram(probe, probe.program) if probe.program else Function(probe)


def run(call: Callable[[], object], explain: Explain, steps: int | None) -> Measurement:
    """How the call ended. A thread that dies has not done its work, so its error counts too."""
    in_threads: list[Measurement] = []
    report = threading.excepthook

    def note(raised: Any) -> None:
        if not isinstance(raised.exc_value, SystemExit):
            in_threads.append(explain(raised.exc_value))
        report(raised)

    threading.excepthook = note
    if steps:
        _end_after(steps)
    try:
        found = Measurement(Outcome.PASSED, figures=reported(call()), ran_to_end=True)
    except _EnoughSteps:
        notes = (f"It was ended after step {steps:,} of its optimizer. What comes later is not measured.",)
        found = Measurement(Outcome.PASSED, ran_to_end=True, notes=notes)
    except BaseException as error:  # noqa: BLE001  whatever the probe raises is its result
        found = explain(error)
    return worst(found, *in_threads)


def worst(*endings: Measurement) -> Measurement:
    order = (Outcome.OUT_OF_MEMORY, Outcome.CANNOT_TEST, Outcome.FAILED, Outcome.PASSED)
    return min(endings, key=lambda ending: order.index(ending.outcome))


def unless_idle(found: Measurement) -> Measurement:
    """A run that never used the card has measured nothing, except for figures of its own."""
    if found.outcome is not Outcome.PASSED:
        return found
    if found.figures:
        return replace(found, notes=(*found.notes, "Nothing was allocated on `cuda`."))
    reason = "nothing was allocated on the card; tensors on the CPU, and other processes, are not counted"
    return Measurement(Outcome.CANNOT_TEST, reason)


def _end_after(steps: int) -> None:
    def count(optimizer: Any, *_: object) -> None:
        # Each is counted apart, since a program may have several.
        taken[id(optimizer)] = taken.get(id(optimizer), 0) + 1
        if taken[id(optimizer)] >= steps:
            raise _EnoughSteps

    from torch.optim.optimizer import register_optimizer_step_post_hook

    taken: dict[int, int] = {}
    register_optimizer_step_post_hook(count)
