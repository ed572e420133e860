"""All of the card's memory: which storages are on it, torch's segments, and what lies outside them."""

import mmap
import os
import sys
import threading
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import NamedTuple, NoReturn

import torch

from memsheriff_probes.probes.caching_allocator import Block, CachingAllocator
from memsheriff_probes.probes.history import History
from memsheriff_probes.probes.inside.function import running_stack
from memsheriff_probes.probes.inside.simulation.refusals import Progress, Refusal
from memsheriff_probes.probes.ledger import Ledger
from memsheriff_probes.probes.places import Frame, Project, is_plumbing
from memsheriff_probes.probes.result import Use

_HOOK = "__torch_function__"  # of a tensor subclass, through which all its operations pass


class Allocation(NamedTuple):
    frame: Frame | None
    size: int
    block: Block
    part: Ledger
    time: int


@dataclass(slots=True, eq=False)
class Holding:
    """What one storage holds."""

    watcher: object
    on_card: bool  # or the code itself asked for the meta device, which holds nothing
    is_counted: bool  # or its memory is the host's, the driver's or another storage's
    use: Use
    allocation: Allocation | None = None


@dataclass
class Span:
    """The peaks of a stretch of the run: all of it, or one test."""

    ledger: Ledger = field(default_factory=Ledger)
    allocated: int = 0
    reserved: int = 0
    occupied: int = 0  # this and the next are of the moment at which their sum was highest
    outside: int = 0
    peak_time: int = 0
    freed_since_peak: list[tuple[Holding, int]] = field(default_factory=list)

    def allocate(self, frame: Frame | None, size: int, time: int) -> None:
        if self.ledger.live + size > self.ledger.peak:
            self.peak_time = time
            self.freed_since_peak.clear()
        self.ledger.allocate(frame, size)

    def free(self, holding: Holding, allocation: Allocation) -> None:
        self.ledger.free(allocation.frame, allocation.size)
        if allocation.time <= self.peak_time:
            self.freed_since_peak.append((holding, allocation.size))

    def observe(self, segments: CachingAllocator, outside: int) -> None:
        self.allocated = max(self.allocated, segments.allocated)
        self.reserved = max(self.reserved, segments.reserved)
        if segments.occupied + outside > self.occupied + self.outside:
            self.occupied, self.outside = segments.occupied, outside


class Memory:
    def __init__(self, capacity: int, project: Project) -> None:
        self.capacity = capacity
        self.fraction = 1.0  # of it, to which the code has limited torch
        self.segments = CachingAllocator()
        self.outside = 0
        self.whole = Span()
        self.ledger = self.whole.ledger
        self.recent_peak = self.recent_peak_reserved = 0  # which the code may reset
        self.refusals: list[Refusal] = []
        self.history: History | None = None
        self.questions = 0  # how often the project's own code has read the figures
        self.clock = 0  # counts allocations
        self.use = Use.ACTIVATIONS  # of what is allocated now, until more is known
        self.part = ""  # of an engine's start; each has a ledger of what was allocated during it
        self.parts: defaultdict[str, Ledger] = defaultdict(Ledger)
        self.is_fusing = False
        self._project, self._is_own = project, cache(project.is_own)
        self._overdraft, self._progress = 1, Progress()
        self._spans = [self.whole]
        self._holdings: dict[int, Holding] = {}
        self._unwritten: dict[Holding, tuple[Frame | None, int]] = {}
        self._read_by_fused: list[torch.UntypedStorage] = []
        # A storage can die in any thread, and also in the middle of an allocation.
        self._lock, self._dropped = threading.Lock(), deque[Holding]()
        self._is_fork, self._forks_flag = False, mmap.mmap(-1, 1)
        os.register_at_fork(after_in_child=self._after_fork)

    @property
    def in_use(self) -> int:
        """As the driver sees it."""
        return self.segments.reserved + self.outside

    @property
    def refused(self) -> Refusal | None:
        return self.refusals[-1] if self.refusals else None

    @property
    def is_used_elsewhere(self) -> bool:
        """By a fork of the process that called `begin_run`."""
        return bool(self._forks_flag[0])

    def begin_run(self, overdraft: int) -> None:
        """From now on the card grants `overdraft` times its memory, and does not admit it."""
        self._overdraft, self._is_fork, self._forks_flag[0] = overdraft, False, 0

    def begin_span(self) -> None:
        self._spans.append(Span(self.ledger.from_now(), peak_time=self.clock))

    def end_span(self) -> Span:
        return self._spans.pop()

    def record(self) -> None:
        self.history = History()
        self.segments.on_change = self.history.reserve

    def empty_cache(self) -> None:
        with self._lock:
            self.segments.empty_cache()

    def reset_peak(self) -> None:
        self.recent_peak, self.recent_peak_reserved = self.segments.allocated, self.segments.reserved

    @contextmanager
    def during(self, part: str) -> Iterator[None]:
        outer, self.part = self.part, part
        yield
        self.part = outer  # not after an error, which belongs to this part

    def is_on_card(self, storage: torch.UntypedStorage) -> bool:
        holding = self._holdings.get(storage._cdata)
        return holding is None or holding.on_card

    def see(self, storage: torch.UntypedStorage, on_card: bool = True, *, is_counted: bool = True) -> None:
        """Views and in-place results share a storage that is already known, and so cost nothing."""
        key = storage._cdata
        holding = self._holdings.get(key)
        if holding is None:
            watcher = weakref.ref(storage, lambda _: self._forget(key))
            holding = self._holdings[key] = Holding(watcher, on_card, is_counted, self.use)
        held = holding.allocation.size if holding.allocation else 0
        if holding.on_card and holding.is_counted and (size := storage.nbytes()) != held:
            if self.is_fusing and not held:
                self._unwritten.setdefault(holding, (self.site(), size))
            else:
                self._resize(holding, self.site(), size)

    def mark(self, storage: torch.UntypedStorage, use: Use) -> None:
        if holding := self._holdings.get(storage._cdata):
            holding.use = use

    def split(self, span: Span) -> dict[str, int]:
        """The span's peak by what its tensors were for."""
        held: Counter[Use] = Counter()
        for holding in list(self._holdings.values()):
            if holding.allocation and holding.allocation.time <= span.peak_time:
                held[holding.use] += holding.allocation.size
        for holding, size in span.freed_since_peak:
            held[holding.use] += size
        held[Use.ACTIVATIONS] += span.ledger.peak - held.total()  # a request that was refused
        return {use.value: held[use] for use in Use}

    def take_outside(self, size: int) -> None:
        if self.in_use + size > self.capacity * self._overdraft:
            self.empty_cache()
        if self.in_use + size > self.capacity * self._overdraft:
            self._refuse(self.site(), size)
        self.outside += size

    def take_workspace(self, size: int) -> None:
        """From torch's allocator, for good. It is no tensor, so no peak of tensors has it."""
        with self._lock:
            self._block(self.site(), size)

    def site(self) -> Frame | None:
        """The line that is running."""
        stack: list[Frame] = []
        frame: FrameType | None = sys._getframe()
        while frame:
            code = frame.f_code
            if not is_plumbing(code.co_filename) and code.co_name != _HOOK:
                stack.append(Frame(code.co_filename, frame.f_lineno, code.co_name))
                if len(stack) == 1 and self._is_own(code.co_filename):
                    break
            frame = frame.f_back
        return self._project.site(stack)

    def fuse(self, inputs: Iterable[torch.UntypedStorage]) -> None:
        """Adds an operation to the fused kernel, which needs its inputs until it has run."""
        self._read_by_fused += inputs

    def run_fused(self) -> bool:
        """A fused kernel writes only the results that the code still holds. False if there was none."""
        if not (self._unwritten or self._read_by_fused):
            return False
        ran = bool(self._read_by_fused)
        # Its own temporaries are read by it too, and must go first.
        needed = [s for s in self._read_by_fused if self._holdings.get(s._cdata) not in self._unwritten]
        self._read_by_fused.clear()
        while self._unwritten:
            holding = next(iter(self._unwritten))
            self._resize(holding, *self._unwritten.pop(holding))
        del needed
        return ran

    def count_refused(self) -> None:
        if refused := self.refused:
            self.whole.allocate(refused.frame, refused.size, self.clock)
            self.parts[self.part].allocate(refused.frame, refused.size)

    def _resize(self, holding: Holding, frame: Frame | None, size: int) -> None:
        with self._lock:
            # A resized storage is copied, so for a moment the old and the new one are both live.
            allocation = self._take(holding, frame, size) if size else None
            self._give_back(holding)
            holding.allocation = allocation
        self._sweep()

    def _take(self, holding: Holding, frame: Frame | None, size: int) -> Allocation:
        block, part = self._block(frame, size), self.parts[self.part]
        self.clock += 1
        part.allocate(frame, size)
        for span in self._spans:
            span.allocate(frame, size, self.clock)
        if self.history and not self.history.is_full:
            stack = tuple(each for each in running_stack()[::-1] if not is_plumbing(each.file))
            self.history.allocate(block.address, size, block.size, stack, holding)
        if self._is_fork:
            self._forks_flag[0] = 1
        self._progress.grant((frame, size))
        return Allocation(frame, size, block, part, self.clock)

    def _block(self, frame: Frame | None, size: int) -> Block:
        segments = self.segments
        limit = min(round(self.capacity * self.fraction), self.capacity - self.outside)
        block = segments.allocate(size, limit)
        if block is None and self._overdraft > 1:  # only now, so that the cache was emptied as on the card
            block = segments.allocate(size, self.capacity * self._overdraft)
        if block is None:
            self._refuse(frame, size)
        self.recent_peak = max(self.recent_peak, segments.allocated)
        self.recent_peak_reserved = max(self.recent_peak_reserved, segments.reserved)
        for span in self._spans:
            span.observe(segments, self.outside)
        return block

    def _refuse(self, frame: Frame | None, size: int) -> NoReturn:
        self.refusals.append(Refusal(frame, running_stack(), size, self.in_use, self.capacity))
        self._progress.refuse(self.refusals[-1])
        raise self.refusals[-1].error()

    def _give_back(self, holding: Holding) -> None:
        if allocation := holding.allocation:
            if self.history:
                self.history.free(allocation.block.address, allocation.size)
            self.segments.free(allocation.block)
            allocation.part.free(allocation.frame, allocation.size)
            for span in self._spans:
                span.free(holding, allocation)
            holding.allocation = None

    def _forget(self, key: int) -> None:
        holding = self._holdings.pop(key)
        self._unwritten.pop(holding, None)
        self._dropped.append(holding)
        self._sweep()

    def _sweep(self) -> None:
        if self._dropped and self._lock.acquire(blocking=False):
            while self._dropped:
                self._give_back(self._dropped.popleft())
            self._lock.release()

    def _after_fork(self) -> None:
        self._is_fork, self._lock = True, threading.Lock()
