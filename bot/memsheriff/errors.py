"""Errors that a person can act on. Each message is one line that names the cause.

MemsheriffError
├── BadInputError       the user's argument, file or configuration; exit status 2
├── StoreError          the database is away or full, or a lock in it was lost; exit status 3
└── OutsideError        Buildkite, GitHub or git did not do it; exit status 3
    └── RejectedError   and said so, which a retry will not change
"""


class MemsheriffError(Exception):
    pass


class BadInputError(MemsheriffError):
    pass


class StoreError(MemsheriffError):
    pass


class OutsideError(MemsheriffError):
    pass


class RejectedError(OutsideError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status
