"""A request that the card refused, and what the code did about it."""

import weakref
from dataclasses import dataclass

import torch

from memsheriff_probes.probes.places import Frame, is_plumbing
from memsheriff_probes.probes.wording import size as in_units

_MOST_RETRIES = 1

Request = tuple[Frame | None, int]  # a line and a size


@dataclass
class Refusal:
    frame: Frame | None
    stack: list[Frame]  # outermost first
    size: int
    in_use: int
    capacity: int
    went_on: bool = False  # the code was granted memory afterwards
    repeats: int = 0  # how often in a row it had run into this very refusal, and tried nothing else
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
        is_moved_past = self._catcher and self._catcher != "<string>" and is_plumbing(self._catcher)
        return self.went_on and self.repeats <= _MOST_RETRIES and not is_moved_past

    def error(self) -> "OutOfMemoryError":
        error = OutOfMemoryError(self.message)
        error.refusal, self._error = self, weakref.ref(error)
        return error

    def note_catcher(self, error: BaseException) -> None:
        if error.__traceback__:  # which begins where the error has got to
            self._catcher = error.__traceback__.tb_frame.f_code.co_filename


class Progress:
    """Tells code that finds another way after a refusal from code that only skips to the same work again."""

    def __init__(self) -> None:
        self._granted: dict[Request, int] = {}  # each with its place in the order of first requests
        self._known_by_then: dict[Request, int] = {}  # how many of those came before its first refusal
        self._stuck: dict[Request, Refusal] = {}  # since which nothing new was granted
        self._latest: list[Refusal] = []  # since which nothing at all was

    def refuse(self, refusal: Refusal) -> None:
        request = refusal.frame, refusal.size
        self._known_by_then.setdefault(request, len(self._granted))
        if earlier := self._stuck.get(request):
            refusal.repeats = earlier.repeats + 1
        self._stuck[request] = refusal
        self._latest.append(refusal)

    def grant(self, request: Request) -> None:
        place = self._granted.setdefault(request, len(self._granted))
        while self._latest:
            self._latest.pop().went_on = True
        for refused in [each for each in self._stuck if place >= self._known_by_then[each]]:
            del self._stuck[refused]


class OutOfMemoryError(torch.cuda.OutOfMemoryError):
    __module__ = "torch"
    refusal: Refusal | None = None

    def __del__(self) -> None:
        if self.refusal:
            self.refusal.note_catcher(self)
