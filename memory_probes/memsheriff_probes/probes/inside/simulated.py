"""The `simulated` source: a probe runs at full size, on tensors that have shapes and no data."""

import contextlib
import gc
import importlib
import os
import re
import sys
import tempfile
from dataclasses import replace
from functools import partial
from typing import IO

from memsheriff_probes.probes.cards import DEFAULT_CARD
from memsheriff_probes.probes.inside.allocator import Allocator
from memsheriff_probes.probes.inside.forks import in_fork
from memsheriff_probes.probes.inside.function import Function, failed, reported, stack_of
from memsheriff_probes.probes.inside.modes import simulate
from memsheriff_probes.probes.inside.pretend_cuda import pretend
from memsheriff_probes.probes.request import Probe, Reply
from memsheriff_probes.probes.result import Figure, Knobs, Measurement, Outcome

_OVERDRAFT = 256  # times the card's memory, so that a loop that allocates without end still ends
_NO_CARD = re.compile(
    r"\b[mM]eta\b|CUDA|_cuda_|[Cc]uda.* dummy base class|NVIDIA driver|accelerator|NCCL"
    r"|set_data|[Ss]parse.*Impl"  # which the meta device refuses
    r"|\bIdle\b|\b_Properties\b"  # a gap in our stand-ins
)
_NEEDS_A_CARD = re.compile(
    r"/(?:torch/(?:cuda|accelerator|distributed|_inductor)|triton|flash_attn|flashinfer)/"
)


class SimulatedProbe:
    def __init__(self, probe: Probe) -> None:
        card = probe.card or DEFAULT_CARD
        os.environ["TORCHDYNAMO_DISABLE"] = "1"  # a compiler would need the card
        self._function = Function(probe)
        self._allocator = Allocator(card.memory, self._function.project)
        self._broken: Measurement | None = None
        self._imported: list[str] = []
        pretend(card, self._allocator)
        simulate(self._allocator)
        try:
            self._function.load()
        except BaseException as error:  # noqa: BLE001  whatever the probe raises is its result
            self._broken = self._with_memory(failed(error, self._function.project, needs_a_card))

    def answer(self, knobs: Knobs) -> Reply:
        if self._broken:
            return Reply(measurement=self._broken)
        reply = self._in_fork(knobs, 1)
        found = reply.measurement
        if not (found and found.oom):
            return reply
        # The refusal was real, so that code that catches it behaves as on a card. Now see what it needed.
        whole = self._in_fork(knobs, _OVERDRAFT).measurement
        if whole and whole.ran_to_end:
            found = replace(
                whole, outcome=found.outcome, reason=found.reason, frames=found.frames, oom=found.oom
            )
        return replace(reply, measurement=found)

    def _in_fork(self, knobs: Knobs, overdraft: int) -> Reply:
        # Libraries that the function imports itself are loaded here once, and not in every fork.
        while self._imported:
            with contextlib.suppress(Exception):
                importlib.import_module(self._imported.pop())
        gc.collect()  # when cycles are freed must not depend on what ran before
        gc.freeze()
        with tempfile.TemporaryFile("w+") as imported:
            reply = in_fork(partial(self._measure, knobs, overdraft, imported))
            imported.seek(0)
            self._imported = imported.read().split()[::-1]
        return reply

    def _measure(self, knobs: Knobs, overdraft: int, imported: IO[str]) -> Reply:
        self._allocator.limit *= overdraft
        if overdraft > 1:
            for stream in (1, 2):  # it has all been printed once
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        known = set(sys.modules)
        try:
            found = Measurement(Outcome.PASSED, figures=reported(self._function.call(knobs)), ran_to_end=True)
        except BaseException as error:  # noqa: BLE001
            found = failed(error, self._function.project, needs_a_card)
        for name, module in list(sys.modules.items()):
            if name not in known and "-packages/" in str(getattr(module, "__dict__", {}).get("__file__")):
                print(name, file=imported, flush=True)
        return Reply(knobs=self._function.defaults, measurement=self._with_memory(found))

    def _with_memory(self, found: Measurement) -> Measurement:
        allocator, ledger = self._allocator, self._allocator.ledger
        if found.outcome is Outcome.CANNOT_TEST:
            return found  # a peak up to here would pass for a reading
        notes = []
        if found.oom and allocator.refused:
            free = max(0, allocator.limit - allocator.refused.in_use)
            found = replace(
                found,
                oom=replace(found.oom, requested=allocator.refused.size, free=free, total=allocator.limit),
            )
            allocator.count_refused()
        elif allocator.unsimulated:
            notes.append(
                f"The code caught an error that a real card would not raise: {allocator.unsimulated}"
            )
        if found.ran_to_end and not ledger.allocations:
            notes.append("Nothing was allocated on `cuda`. Tensors on the CPU are not counted.")
        return replace(
            found,
            peak_bytes=None if found.outcome is Outcome.FAILED else ledger.peak,
            sites=ledger.sites(self._function.project),
            figures=(Figure("device_total", allocator.capacity, True), *found.figures),
            allocations=ledger.allocations,
            notes=tuple(notes),
        )


def needs_a_card(error: BaseException) -> bool:
    stack = stack_of(error)
    return bool(_NO_CARD.search(str(error))) or any(_NEEDS_A_CARD.search(frame.file) for frame in stack)
