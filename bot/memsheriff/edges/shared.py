"""Small values that every process must agree on, such as what is left of a rate limit."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from typing import Any, NamedTuple, Protocol


class Snapshot(NamedTuple):
    values: dict[str, Any]  # JSON
    now: float  # in seconds, on the one clock that all who share the values use


class Shared(Protocol):
    def read(self) -> Snapshot:
        """Like `edit`, it fails if this thread has lost a lock, so an edge calls one before each request."""

    def edit(self) -> AbstractContextManager[Snapshot]:
        """Nobody else edits meanwhile, and changes to `values` are kept."""


class InMemory:
    """For one process alone."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: dict[str, Any] = {}

    def read(self) -> Snapshot:
        with self._lock:
            return Snapshot(deepcopy(self._values), time.monotonic())

    @contextmanager
    def edit(self) -> Iterator[Snapshot]:
        with self._lock:
            yield Snapshot(self._values, time.monotonic())
