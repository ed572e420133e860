"""Errors that a person can act on. Each message is one line that names the cause.

MemsheriffError
├── BadInputError       the user's argument, file or configuration; exit status 2
├── StoreError          the database is away or full, or a lock in it was lost; exit status 3
└── OutsideError        Buildkite, GitHub or git did not do it; exit status 3
    ├── DeniedError     for want of a better credential, so the work is tried again
    └── RejectedError   and said so, which a retry will not change
        └── NotFoundError
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class MemsheriffError(Exception):
    pass


class BadInputError(MemsheriffError):
    pass


class StoreError(MemsheriffError):
    pass


class OutsideError(MemsheriffError):
    pass


class _AnswerError(OutsideError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class DeniedError(_AnswerError):
    pass


class RejectedError(_AnswerError):
    pass


class NotFoundError(RejectedError):
    pass


class Problems:
    """For work on many items, in which one that fails must not hold up the rest."""

    def __init__(self) -> None:
        self._first: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not kind:
            self.raise_first()

    def raise_first(self) -> None:
        if self._first:
            raise self._first

    @contextmanager
    def put_off(self) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise  # every other item would meet it too
        except Exception as error:  # noqa: BLE001 (raised at the end)
            self._first = self._first or error
