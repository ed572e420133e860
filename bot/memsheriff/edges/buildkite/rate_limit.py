"""Keeps all workers' requests inside Buildkite's two limits, the user's and the organisation's."""

import logging
import threading
from collections.abc import Mapping
from typing import NamedTuple

from memsheriff.edges.shared import InMemory, Shared
from memsheriff.model.errors import OutsideError

log = logging.getLogger(__name__)

_WINDOW_SECONDS = 60
_ROUNDING_SECONDS = 3  # by which two answers can differ on when one window ends
# The organisation's limit is shared with everyone else in it, so its last tenth is left to them.
_SHARE_LEFT = {"RateLimit-": 0.1, "RateLimit-User-": 0.0}


class _Allowance(NamedTuple):
    limit: int
    left: int
    renews_at: float


class RateLimit:
    def __init__(self, stopping: threading.Event, shared: Shared | None = None) -> None:
        self._stopping, self._shared = stopping, shared or InMemory()

    def take(self) -> None:
        """Waits until one more request fits."""
        while (seconds := self._try_to_take()) > 0:
            log.info("Waiting %.0f s for Buildkite's rate limit", seconds)
            self.pause(seconds)

    @property
    def has_spare(self) -> bool:
        """Whether half of each limit would be left after one more request."""
        stored, now = self._shared.read()
        allowances = map(_Allowance._make, stored.values())
        return all(a.renews_at <= now or a.left - 1 >= a.limit // 2 for a in allowances)

    def pause(self, seconds: float) -> None:
        if self._stopping.wait(min(seconds, 2 * _WINDOW_SECONDS)):
            raise OutsideError("stopped while waiting for Buildkite")

    def note(self, headers: Mapping[str, str]) -> None:
        with self._shared.edit() as (stored, now):
            for prefix, share in _SHARE_LEFT.items():
                try:
                    limit, left, reset = (int(headers[prefix + n]) for n in ("Limit", "Remaining", "Reset"))
                except (KeyError, ValueError):
                    continue
                spared = int(limit * share)
                left -= spared
                renews_at = now + min(reset, _WINDOW_SECONDS) + 1  # whole seconds, rounded either way
                known = _Allowance(*stored[prefix]) if prefix in stored else None
                # Other requests may be on their way in this window, and only our own count knows of them.
                if known and known.renews_at > max(now, renews_at - _ROUNDING_SECONDS):
                    left = min(left, known.left)
                stored[prefix] = _Allowance(limit - spared, left, renews_at)

    def _try_to_take(self) -> float:
        with self._shared.edit() as (stored, now):
            allowances = {name: _current(_Allowance(*fields), now) for name, fields in stored.items()}
            if waits := [a.renews_at - now for a in allowances.values() if a.left <= 0]:
                return max(waits)
            stored.update({name: a._replace(left=a.left - 1) for name, a in allowances.items()})
            return 0


def _current(allowance: _Allowance, now: float) -> _Allowance:
    if allowance.renews_at > now:
        return allowance
    return _Allowance(allowance.limit, max(1, allowance.limit), now + _WINDOW_SECONDS)
