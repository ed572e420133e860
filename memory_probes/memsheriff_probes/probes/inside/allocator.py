"""The simulated card's memory: which storages are on it, since when, and whether another fits."""

import sys
import weakref
from dataclasses import dataclass
from types import FrameType
from typing import NamedTuple

import torch

from memsheriff_probes.probes.ledger import Ledger
from memsheriff_probes.probes.places import Frame, Project
from memsheriff_probes.probes.wording import size as in_units


@dataclass
class _Block:
    watcher: object
    on_card: bool  # or the code itself asked for the meta device, which holds nothing
    frame: Frame | None = None
    size: int = 0


class Refusal(NamedTuple):
    frame: Frame | None
    size: int
    in_use: int


class Allocator:
    def __init__(self, capacity: int, project: Project) -> None:
        self.capacity = self.limit = capacity
        self.ledger = Ledger()
        self.recent_peak = 0  # which the code may reset
        self.refused: Refusal | None = None
        self.unsimulated: str | None = None
        self._project = project
        self._blocks: dict[int, _Block] = {}

    def is_on_card(self, storage: torch.UntypedStorage) -> bool:
        block = self._blocks.get(storage._cdata)
        return block is None or block.on_card

    def see(self, storage: torch.UntypedStorage, on_card: bool = True) -> None:
        """Views and in-place results share a storage that is already known, and so cost nothing."""
        key = storage._cdata
        block = self._blocks.get(key)
        if block is None:
            block = self._blocks[key] = _Block(weakref.ref(storage, lambda _: self._free(key)), on_card)
        size = storage.nbytes()
        if not block.on_card or size == block.size:
            return
        frame = self._project.site(_stack())
        if self.ledger.live + size > self.limit:
            self._refuse(frame, size)
        # A resized storage is copied, so for a moment the old and the new one are both live.
        self.ledger.allocate(frame, size)
        self.recent_peak = max(self.recent_peak, self.ledger.live)
        if block.size:
            self.ledger.free(block.frame, block.size)
        block.frame, block.size = frame, size

    def count_refused(self) -> None:
        if self.refused:
            self.ledger.allocate(self.refused.frame, self.refused.size)

    def _refuse(self, frame: Frame | None, size: int) -> None:
        self.refused = Refusal(frame, size, self.ledger.live)
        asked, total, free = (
            in_units(n).replace(",", "") for n in (size, self.limit, self.limit - self.ledger.live)
        )
        raise torch.cuda.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {asked}. GPU 0 has a total capacity of {total} "
            f"of which {free} is free."
        )

    def _free(self, key: int) -> None:
        block = self._blocks.pop(key)
        if block.size:
            self.ledger.free(block.frame, block.size)


def _stack() -> list[Frame]:
    stack = []
    frame: FrameType | None = sys._getframe()
    while frame:
        stack.append(Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return stack
