"""All of a card's memory: torch's segments, and what lies outside them."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

import torch

from memsheriff_probes.probes.caching_allocator import CachingAllocator
from memsheriff_probes.probes.inside.allocator import Allocator, Holding
from memsheriff_probes.probes.ledger import Ledger
from memsheriff_probes.probes.places import Frame, Project

_HOOK = "__torch_function__"  # of a tensor subclass, through which all its operations pass


class Memory(Allocator):
    def __init__(self, capacity: int, project: Project) -> None:
        super().__init__(capacity, project)
        self.segments = CachingAllocator()
        self.outside = 0
        self.part = ""  # of the program's run; each has a ledger of what was allocated during it
        self.parts: defaultdict[str, Ledger] = defaultdict(Ledger)
        self.is_fusing = False
        self._is_own = cache(project.is_own)
        self._unwritten: dict[int, tuple[Holding, Frame | None, int]] = {}
        self._read_by_fused: list[torch.UntypedStorage] = []

    @property
    def allocated(self) -> int:
        return self.segments.allocated

    @property
    def reserved(self) -> int:
        return self.segments.reserved

    @property
    def in_use(self) -> int:
        return self.segments.reserved + self.outside

    def empty_cache(self) -> None:
        self.segments.empty_cache()

    @contextmanager
    def during(self, part: str) -> Iterator[None]:
        outer, self.part = self.part, part
        yield
        self.part = outer  # not after an error, which belongs to this part

    def take_outside(self, size: int) -> None:
        if self.in_use + size > self.capacity:
            self._refuse(self.site(), size)
        self.outside += size

    def site(self) -> Frame | None:
        """The project's innermost line. A whole program allocates too often to list each stack."""
        frame: FrameType | None = sys._getframe()
        while frame and (not self._is_own(frame.f_code.co_filename) or frame.f_code.co_name == _HOOK):
            frame = frame.f_back
        return frame and Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

    def fuse(self, inputs: Iterable[torch.UntypedStorage]) -> None:
        """Adds an operation to the fused kernel, which needs its inputs until it has run."""
        self._read_by_fused += inputs

    def run_fused(self) -> bool:
        """A fused kernel writes only the results that the code still holds. False if there was none."""
        if not (self._unwritten or self._read_by_fused):
            return False
        ran = bool(self._read_by_fused)
        # Its own temporaries are read by it too, and must go first.
        needed = [s for s in self._read_by_fused if id(self._holdings.get(s._cdata)) not in self._unwritten]
        self._read_by_fused.clear()
        unwritten, self._unwritten = self._unwritten, {}
        for holding, frame, size in unwritten.values():
            super()._resize(holding, frame, size)
        del needed
        return ran

    def count_refused(self) -> None:
        super().count_refused()
        if self.refused:
            self.parts[self.part].allocate(self.refused.frame, self.refused.size)

    def _resize(self, holding: Holding, frame: Frame | None, size: int) -> None:
        if self.is_fusing and not holding.size:
            self._unwritten.setdefault(id(holding), (holding, frame, size))
        else:
            super()._resize(holding, frame, size)

    def _take(self, frame: Frame | None, size: int) -> Any:
        block = self.segments.allocate(size, min(self.limit, self.capacity - self.outside))
        if block is None:
            self._refuse(frame, size)
        part = self.parts[self.part]
        self.ledger.allocate(frame, size)
        part.allocate(frame, size)
        return block, part

    def _give_back(self, holding: Holding) -> None:
        block, part = holding.receipt
        self.segments.free(block)
        self.ledger.free(holding.frame, holding.size)
        part.free(holding.frame, holding.size)

    def _forget(self, key: Any) -> None:
        self._unwritten.pop(id(self._holdings[key]), None)
        super()._forget(key)

    @property
    def _total(self) -> int:
        return self.capacity
