"""A request that the card refused, and what the code did about it."""

import weakref
from dataclasses import dataclass

import torch

from memsheriff_probes.probes.places import Frame, is_plumbing
from memsheriff_probes.probes.wording import size as in_units


@dataclass
class Refusal:
    frame: Frame | None
    stack: list[Frame]  # outermost first
    size: int
    in_use: int
    capacity: int
    went_on: bool = False  # the code was granted memory afterwards
    _catcher: str | None = None  # the file in which the error was caught last
    _error: "weakref.ref[OutOfMemoryError] | None" = None  # which holds the tensors of all its frames

    @property
    def message(self) -> str:
        sizes = (self.size, self.capacity, max(0, self.capacity - self.in_use))
        asked, total, free = (in_units(n).replace(",", "") for n in sizes)
        return (
            f"CUDA out of memory. Tried to allocate {asked}. GPU 0 has a total capacity of {total} "
            f"of which {free} is free."
        )

    @property
    def was_overcome(self) -> bool:
        """By the code itself. A test runner or a pool of threads catches anything, and only moves on."""
        if error := self._error and self._error():
            self.note_catcher(error)
        return self.went_on and not (
            self._catcher and self._catcher != "<string>" and is_plumbing(self._catcher)
        )

    def error(self) -> "OutOfMemoryError":
        error = OutOfMemoryError(self.message)
        error.refusal, self._error = self, weakref.ref(error)
        return error

    def note_catcher(self, error: BaseException) -> None:
        if error.__traceback__:  # which begins where the error has got to
            self._catcher = error.__traceback__.tb_frame.f_code.co_filename


class OutOfMemoryError(torch.cuda.OutOfMemoryError):
    __module__ = "torch"
    refusal: Refusal | None = None

    def __del__(self) -> None:
        if self.refusal:
            self.refusal.note_catcher(self)
