"""Keeps requests inside Buildkite's two limits, the user's and the organisation's."""

import logging
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass

from memsheriff.errors import OutsideError

log = logging.getLogger(__name__)

_WINDOW_SECONDS = 60
# The organisation's limit is shared with everyone else in it, so its last tenth is left to them.
_SHARE_LEFT = {"RateLimit-": 0.1, "RateLimit-User-": 0.0}


@dataclass
class _Allowance:
    limit: int
    left: int
    renews_at: float


class RateLimit:
    def __init__(self, stopping: threading.Event) -> None:
        self._stopping = stopping
        self._lock = threading.Lock()
        self._allowances: dict[str, _Allowance] = {}

    def take(self) -> None:
        """Waits until one more request fits."""
        while (seconds := self._try_to_take()) > 0:
            log.info("Waiting %.0f s for Buildkite's rate limit", seconds)
            self.pause(seconds)

    @property
    def has_spare(self) -> bool:
        """Whether half of each limit would be left after one more request."""
        with self._lock:
            now = time.monotonic()
            return all(a.renews_at <= now or a.left - 1 >= a.limit // 2 for a in self._allowances.values())

    def pause(self, seconds: float) -> None:
        if self._stopping.wait(min(seconds, 2 * _WINDOW_SECONDS)):
            raise OutsideError("stopped while waiting for Buildkite")

    def note(self, headers: Mapping[str, str]) -> None:
        now = time.monotonic()
        for prefix, share in _SHARE_LEFT.items():
            try:
                limit, left, reset = (int(headers[prefix + name]) for name in ("Limit", "Remaining", "Reset"))
            except (KeyError, ValueError):
                continue
            spared = int(limit * share)
            with self._lock:
                left -= spared
                # Other threads' requests may be on their way, and only our own count knows of them.
                if (known := self._allowances.get(prefix)) and known.renews_at > now:
                    left = min(left, known.left)
                # The header is in whole seconds, rounded either way.
                self._allowances[prefix] = _Allowance(
                    limit - spared, left, now + min(reset, _WINDOW_SECONDS) + 1
                )

    def _try_to_take(self) -> float:
        with self._lock:
            now = time.monotonic()
            for allowance in self._allowances.values():
                if allowance.renews_at <= now:
                    allowance.left, allowance.renews_at = max(1, allowance.limit), now + _WINDOW_SECONDS
            if waits := [a.renews_at - now for a in self._allowances.values() if a.left <= 0]:
                return max(waits)
            for allowance in self._allowances.values():
                allowance.left -= 1
            return 0
