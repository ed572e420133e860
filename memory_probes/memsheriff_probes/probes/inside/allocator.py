"""The simulated card's memory: which storages are on it, since when, and whether another fits."""

import sys
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import torch

from memsheriff_probes.probes.ledger import Ledger
from memsheriff_probes.probes.places import Frame, Project
from memsheriff_probes.probes.wording import size as in_units


@dataclass(slots=True)
class Holding:
    """What one storage holds."""

    watcher: object
    on_card: bool  # or the code itself asked for the meta device, which holds nothing
    is_counted: bool = True  # or its memory is the host's, the driver's or another storage's
    frame: Frame | None = None
    size: int = 0
    receipt: Any = None  # from `_take`, for `_give_back`


class Refusal(NamedTuple):
    frame: Frame | None
    size: int
    in_use: int


class Allocator:
    """Counts the bytes that are asked for, and nothing else."""

    def __init__(self, capacity: int, project: Project) -> None:
        self.capacity = self.limit = capacity
        self.ledger = Ledger()
        self.recent_peak = self.recent_peak_reserved = 0  # which the code may reset
        self.refused: Refusal | None = None
        self.unsimulated: str | None = None
        self._project = project
        self._holdings: dict[Hashable, Holding] = {}

    @property
    def allocated(self) -> int:
        return self.ledger.live

    @property
    def reserved(self) -> int:
        return self.ledger.live

    @property
    def in_use(self) -> int:
        """As the driver sees it."""
        return self.ledger.live

    def empty_cache(self) -> None:
        """Nothing is cached here."""

    def reset_peak(self) -> None:
        self.recent_peak, self.recent_peak_reserved = self.allocated, self.reserved

    def is_on_card(self, storage: torch.UntypedStorage) -> bool:
        holding = self._holdings.get(storage._cdata)
        return holding is None or holding.on_card

    def see(self, storage: torch.UntypedStorage, on_card: bool = True, *, is_counted: bool = True) -> None:
        """Views and in-place results share a storage that is already known, and so cost nothing."""
        key = storage._cdata
        holding = self._holdings.get(key)
        if holding is None:
            watcher = weakref.ref(storage, lambda _: self._forget(key))
            holding = self._holdings[key] = Holding(watcher, on_card, is_counted)
        if holding.on_card and holding.is_counted and (size := storage.nbytes()) != holding.size:
            self._resize(holding, self.site(), size)

    def site(self) -> Frame | None:
        """The line that is running."""
        stack = []
        frame: FrameType | None = sys._getframe()
        while frame:
            stack.append(Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
            frame = frame.f_back
        return self._project.site(stack)

    def count_refused(self) -> None:
        if self.refused:
            self.ledger.allocate(self.refused.frame, self.refused.size)

    def _resize(self, holding: Holding, frame: Frame | None, size: int) -> None:
        # A resized storage is copied, so for a moment the old and the new one are both live.
        receipt = self._take(frame, size) if size else None
        self.recent_peak = max(self.recent_peak, self.allocated)
        self.recent_peak_reserved = max(self.recent_peak_reserved, self.reserved)
        if holding.size:
            self._give_back(holding)
        holding.frame, holding.size, holding.receipt = frame, size, receipt

    def _take(self, frame: Frame | None, size: int) -> Any:
        if self.ledger.live + size > self.limit:
            self._refuse(frame, size)
        self.ledger.allocate(frame, size)

    def _give_back(self, holding: Holding) -> None:
        self.ledger.free(holding.frame, holding.size)

    def _refuse(self, frame: Frame | None, size: int) -> NoReturn:
        self.refused = Refusal(frame, size, self.in_use)
        sizes = (size, self._total, max(0, self._total - self.in_use))
        asked, total, free = (in_units(n).replace(",", "") for n in sizes)
        raise torch.cuda.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {asked}. GPU 0 has a total capacity of {total} "
            f"of which {free} is free."
        )

    @property
    def _total(self) -> int:
        return self.limit

    def _forget(self, key: Hashable) -> None:
        holding = self._holdings.pop(key)
        if holding.size:
            self._give_back(holding)
