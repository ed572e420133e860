"""The one place that tells the time and waits, so that a test can put a clock of its own in."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


_clocks = [Clock()]


def now() -> datetime:
    return _clocks[-1].now()


def sleep(seconds: float) -> None:
    _clocks[-1].sleep(seconds)


@contextmanager
def using(clock: Clock) -> Iterator[None]:
    """For every thread of the process, the stand-ins' included."""
    _clocks.append(clock)
    try:
        yield
    finally:
        _clocks.remove(clock)
