"""Judges a run on the simulated card, or one test in it: did it fit, and was all of it really measured?"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from memsheriff_probes.probes.inside.function import CannotTestError, failed, stack_of
from memsheriff_probes.probes.inside.simulation.card import SimulatedCard
from memsheriff_probes.probes.inside.simulation.memory import Span
from memsheriff_probes.probes.inside.simulation.refusals import Refusal
from memsheriff_probes.probes.inside.workload import unless_idle
from memsheriff_probes.probes.places import Frame, Project, is_plumbing
from memsheriff_probes.probes.result import Figure, Fit, Measurement, Outcome, OutOfMemory, Place, Shortage
from memsheriff_probes.probes.wording import listed, quoted, size, where

_NO_CARD = re.compile(
    r"\b[mM]eta\b|CUDA|_cuda_|[Cc]uda.* dummy base class|NVIDIA driver|accelerator|NCCL"
    r"|set_data|INTERNAL ASSERT|[Ss]parse"  # which the meta device refuses
    r"|\bIdle\b|\b_Properties\b|UnknownResult|_Absent"  # a gap in our stand-ins
)
_NEEDS_A_CARD = re.compile(
    r"/(?:torch/(?:cuda|accelerator|distributed|_inductor)|triton|flash_attn|flashinfer)/"
)
_LINES_NAMED = 5
_ALWAYS_APPROXIMATED = "The CUDA context is an estimate, and most kernels' own scratch memory is not counted."


def needs_a_card(error: BaseException) -> bool:
    stack = stack_of(error)
    return bool(_NO_CARD.search(str(error))) or any(_NEEDS_A_CARD.search(frame.file) for frame in stack)


@dataclass(frozen=True)
class _Start:
    """How many of each had happened when a stretch of the run began."""

    refusals: int = 0
    gaps: int = 0
    guesses: int = 0
    questions: int = 0


class Verdicts:
    def __init__(self, card: SimulatedCard, project: Project) -> None:
        self._card, self._memory, self._project = card, card.memory, project
        self._test = _Start()
        self._excused_at: dict[Frame | None, None] = {}  # in order

    def explain(self, error: BaseException) -> Measurement:
        found = failed(error, self._project, needs_a_card)
        values = self._card.values
        asserts_memory = isinstance(error, AssertionError) and self._has_read_memory
        if found.outcome is Outcome.FAILED and self._has_guessed and not asserts_memory:
            at = "".join(f" at {where(place)}" for place in self._places([values.latest_guess]))
            reason = f"a value that was made up{at} may have caused {found.reason}"
            return replace(found, outcome=Outcome.CANNOT_TEST, reason=reason)
        return found

    def excuses_an_assertion(self) -> bool:
        """Never in a test that has read the card's figures, since it may be the test's own budget."""
        if is_excused := self._has_guessed and not self._has_read_memory:
            self._excused_at[self._memory.site()] = None
        return is_excused

    @property
    def _has_guessed(self) -> bool:
        return self._card.values.guesses > self._test.guesses

    @property
    def _has_read_memory(self) -> bool:
        return self._memory.questions > self._test.questions

    def holds_memory(self) -> bool:
        return self._memory.ledger.live > 0

    def begin_test(self) -> None:
        memory, values = self._memory, self._card.values
        self._test = _Start(
            len(memory.refusals), len(CannotTestError.raised), values.guesses, memory.questions
        )
        self._memory.begin_span()

    def end_test(self, ending: Measurement) -> Measurement:
        found = self._with_memory(self._judged(ending, self._test), self._memory.end_span(), self._test)
        self._test = _Start()
        return found

    def of_run(self, ending: Measurement) -> Measurement:
        found, whole = replace(self._judged(ending, _Start()), tests=ending.tests), self._memory.whole
        if found.outcome is Outcome.PASSED and self._memory.is_used_elsewhere:
            return Measurement(Outcome.CANNOT_TEST, "a forked process used the card, and is not measured")
        if found.outcome is Outcome.PASSED and not whole.ledger.allocations:
            return unless_idle(found)
        found = self._with_memory(found, whole, _Start())
        if found.peak_bytes is None:
            return found
        sizes = {"peak_allocated": whole.allocated, "peak_reserved": whole.reserved}
        if found.fit and not found.oom:
            sizes["headroom"] = max(0, found.fit.headroom)
        sizes["device_total"] = self._memory.capacity
        own = {figure.metric for figure in found.figures}
        ours = (Figure(metric, value, True) for metric, value in sizes.items() if metric not in own)
        return replace(
            found,
            figures=(*ours, *found.figures),
            notes=(*found.notes, *self._approximations()),
            estimates=("headroom",) if "headroom" in sizes else (),
        )

    def _judged(self, ending: Measurement, start: _Start) -> Measurement:
        """An ending that looks harmless is not, if the code swallowed what went wrong."""
        if ending.outcome in (Outcome.OUT_OF_MEMORY, Outcome.CANNOT_TEST):
            return ending
        refusals = self._memory.refusals[start.refusals :]
        if lost := next((refusal for refusal in refusals if not refusal.was_overcome), None):
            oom = OutOfMemory(Shortage.DEVICE)
            return Measurement(Outcome.OUT_OF_MEMORY, lost.message, self._frames(lost.stack), oom)
        if gaps := CannotTestError.raised[start.gaps :]:
            reason = f"{gaps[0].reason}; the code caught that error, which a real card would not raise"
            return Measurement(Outcome.CANNOT_TEST, reason, self._frames(gaps[0].stack))
        return replace(ending, notes=(*ending.notes, *self._recovered(refusals)))

    def _recovered(self, refusals: list[Refusal]) -> list[str]:
        if not refusals:
            return []
        at = "".join(f" at {quoted(where(place))}" for place in self._places([refusals[0].frame]))
        more = f", and {len(refusals) - 1:,} more requests" if len(refusals) > 1 else ""
        return [f"The card refused {size(refusals[0].size)}{at}{more}. The code recovered."]

    def _with_memory(self, found: Measurement, span: Span, start: _Start) -> Measurement:
        if found.outcome is Outcome.CANNOT_TEST:
            return found  # a peak up to here would pass for a reading
        memory = self._memory
        fit = Fit(span.occupied, span.outside, memory.capacity)
        refusals = memory.refusals[start.refusals :]
        if found.oom and refusals:
            refusal = next((each for each in refusals[::-1] if not each.was_overcome), refusals[-1])
            free = max(0, memory.capacity - refusal.in_use)
            found = replace(
                found, oom=replace(found.oom, requested=refusal.size, free=free, total=memory.capacity)
            )
            span.allocate(refusal.frame, refusal.size, memory.clock)
            fit = replace(fit, segments=max(fit.segments, refusal.in_use - fit.outside + refusal.size))
        is_measured = found.outcome is not Outcome.FAILED
        return replace(
            found,
            peak_bytes=span.ledger.peak if is_measured else None,
            sites=span.ledger.sites(self._project),
            allocations=span.ledger.allocations,
            fit=fit if is_measured and (fit.headroom < 0 or not found.oom) else None,
            split=memory.split(span) if is_measured else {},
        )

    def _approximations(self) -> list[str]:
        notes = list(self._card.approximations)
        if guessed_at := self._card.values.guessed_at:
            notes.append(
                f"Values were made up at {self._lines(guessed_at)}. Masks and routing are taken at their "
                "largest. Any other number counts as 1, so a size or branch that rests on one may need more."
            )
        if self._excused_at:
            notes.append(
                f"Assertions failed after that, and were passed over, at {self._lines(self._excused_at)}."
            )
        if self._memory.history and self._memory.history.is_full:
            notes.append("The history was too long, so the picture and the snapshot show only its start.")
        return [*notes, _ALWAYS_APPROXIMATED]

    def _lines(self, frames: Iterable[Frame | None]) -> str:
        lines = [quoted(where(place)) for place in self._places(list(frames))]
        rest = [f"{len(lines) - _LINES_NAMED:,} more"] if len(lines) > _LINES_NAMED else []
        return listed([*lines[:_LINES_NAMED], *rest]) or "an unknown line"

    def _frames(self, stack: list[Frame]) -> tuple[Place, ...]:
        return tuple(self._project.place(frame) for frame in stack if not is_plumbing(frame.file))[-40:]

    def _places(self, frames: list[Frame | None]) -> list[Place]:
        return [self._project.place(frame) for frame in frames if frame]
