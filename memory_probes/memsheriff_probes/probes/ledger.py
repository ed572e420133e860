"""Follows allocations and frees, and remembers who held what at the peak."""

from collections import Counter

from memsheriff_probes.probes.places import Frame, Project
from memsheriff_probes.probes.result import Site

_MOST_SITES = 400
_MOST_SITES_OFF_PEAK = 50


class Ledger:
    def __init__(self) -> None:
        self.live = self.peak = self.allocations = 0
        self._held: Counter[Frame | None] = Counter()
        self._most: Counter[Frame | None] = Counter()
        self._at_peak: Counter[Frame | None] | None = None  # None while the peak is now

    def allocate(self, frame: Frame | None, size: int) -> None:
        self.allocations += 1
        self.live += size
        self._held[frame] += size
        self._most[frame] = max(self._most[frame], self._held[frame])
        if self.live > self.peak:
            self.peak, self._at_peak = self.live, None

    def free(self, frame: Frame | None, size: int) -> None:
        if self._at_peak is None:
            self._at_peak = self._held.copy()
        self.live -= size
        self._held[frame] -= size

    def from_now(self) -> "Ledger":
        """Another ledger, which starts with what is live."""
        ledger = Ledger()
        ledger.live, ledger._held = self.live, +self._held
        ledger.settle()
        return ledger

    def settle(self) -> None:
        """Forgets what has come and gone, so that the sites are those of this moment."""
        self.peak, self._most, self._at_peak = self.live, self._held.copy(), self._held.copy()

    def sites(self, project: Project, most: int = _MOST_SITES) -> tuple[Site, ...]:
        at_peak = self._held if self._at_peak is None else self._at_peak
        frames = sorted(
            (frame for frame, most in self._most.items() if frame and most),
            key=lambda frame: (-at_peak[frame], -self._most[frame], frame),
        )
        count = min(most, sum(at_peak[frame] > 0 for frame in frames) + _MOST_SITES_OFF_PEAK)
        return tuple(Site(project.place(f), at_peak[f], self._most[f]) for f in frames[:count])
