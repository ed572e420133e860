"""Slows down guesses at the access token."""

import threading

from fastapi import HTTPException

from memsheriff.edges import clock

_FREE = 10  # wrong guesses, for a person who mistypes or a script with an old token
_SECONDS_EACH = 1
_LONGEST_WAIT = 5


class Guesses:
    """One count for all callers, since a proxy hides their addresses and a guesser can change theirs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._owed, self._at = 0.0, clock.now()  # seconds, as of then

    def delay(self, *, is_right: bool) -> float:
        """Seconds to wait before answering. A right token waits too, or a quick answer would betray it."""
        with self._lock:
            now = clock.now()
            self._owed, self._at = max(0, self._owed - max(0, (now - self._at).total_seconds())), now
            wait = max(0, self._owed - _FREE * _SECONDS_EACH)
            if wait > _LONGEST_WAIT:
                raise HTTPException(
                    429,
                    "Too many wrong access tokens were tried. Try again in a few seconds.",
                    {"Retry-After": str(_LONGEST_WAIT)},
                )
            if not is_right:
                self._owed += _SECONDS_EACH
            return wait
