"""Cuts a series into stretches of one level each, such that noise explains none of the cuts."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from memsheriff_bisect.arrays import Floats
from memsheriff_bisect.drift.noise import Samples

_WINDOWS = np.array([2, 4, 8, 24, 2**30])[:, None]  # short ones see a dip that long ones average away
_CANDIDATE = 4.5
# A series is tested at every commit and on every new reading, so one test must err about once in 1e7.
_SIGNIFICANT = 5.3
_BEYOND_ROUNDING = 5  # times the least noise, which is about one and a half times the resolution
_MOST_LINGERING = 0.6  # gradual drift looks like noise that lingers for ever, and must still be found
_MOVES_OF_A_SLOPE = 10
_STREAK = 4  # readings
_RARE = 1e-7
_OWN_NOISE = 8  # readings from which a stretch's own scatter is worth believing


@dataclass(frozen=True)
class Level:
    start: int
    stop: int
    mean: float
    squares: float  # of the readings' distances from the mean

    @property
    def count(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Fit:
    samples: Samples
    levels: list[Level]

    @cached_property
    def freedom(self) -> int:
        return max(1, len(self.samples.clean) - len(self.levels))

    @cached_property
    def noise(self) -> float:
        return max(math.sqrt(sum(level.squares for level in self.levels) / self.freedom), self.samples.floor)

    def noise_of(self, level: Level) -> float:
        """A test can become noisier than its history says."""
        own = math.sqrt(level.squares / level.count) if level.count >= _OWN_NOISE else 0
        return max(own, self.noise)

    def score(self, delta: float, error: float) -> float:
        """Student's t as a normal score (Wallace's approximation), since the noise is only estimated."""
        n = self.freedom
        return math.sqrt(n * math.log1p((delta / error) ** 2 / n)) * (8 * n + 1) / (8 * n + 3)

    def score_between(self, before: Level, after: Level) -> float:
        delta = after.mean - before.mean
        is_exact = self.samples.is_noiseless and before.squares == after.squares == 0
        if is_exact and abs(delta) > _BEYOND_ROUNDING * self.samples.floor:
            return math.inf
        return self.score(delta, math.hypot(self._error(before), self._error(after)))

    @cached_property
    def _lingering(self) -> float:
        """The correlation of neighbours' noise, as when machines come in streaks."""
        means = np.repeat([level.mean for level in self.levels], [level.count for level in self.levels])
        rest = self.samples.clean - means
        return float(rest[1:] @ rest[:-1]) / (self.freedom * self.noise**2)

    @cached_property
    def _only_moves_one_way(self) -> bool:
        """A slope looks like noise that lingers, but noise comes back."""
        moves = np.sign(np.diff(self.samples.clean))
        return bool(abs(moves.sum()) >= max(_MOVES_OF_A_SLOPE, 0.8 * np.count_nonzero(moves)))

    def _error(self, level: Level) -> float:
        """Of its mean. Readings whose noise lingers count for fewer."""
        # Cutting a streak out hides how much the noise lingers. A few readings cannot be such a streak.
        n, doubt = level.count, 0.5 / math.sqrt(self.freedom)
        r = min(max(self._lingering + (doubt if n >= _STREAK else -doubt), 0), _MOST_LINGERING)
        r = 0 if self._only_moves_one_way else r
        return self.noise_of(level) * math.sqrt((1 + 2 * r / (1 - r) * (1 - (1 - r**n) / (n * (1 - r)))) / n)


def fit_levels(samples: Samples) -> Fit:
    fit = _fit(samples, samples.noise)
    if len(fit.levels) > 1 and fit.noise < samples.noise / 2:
        return _fit(samples, fit.noise)  # many large shifts had passed for noise, and may hide small ones
    return fit


def gains(values: Floats) -> Floats:
    """For each cut, from 1 on, the squared error that two levels save over one."""
    left = np.arange(1, len(values))
    sums: Floats = (values - values.mean()).cumsum()[:-1]
    return sums * sums * len(values) / (left * (len(values) - left))


def _fit(samples: Samples, noise: float) -> Fit:
    """Cuts generously, then takes back the weakest cut until all that are left hold."""
    values = samples.clean
    edges = _candidates(values, noise)
    for i in range(1, len(edges) - 1):
        edges[i] = _best_cut(values, edges[i - 1], edges[i + 1])
    levels = [_level(values, start, stop) for start, stop in pairwise(edges)]
    unusual: dict[tuple[Level, Level], bool] = {}
    while len(levels) > 1:
        fit, weak = Fit(samples, levels), []
        for i, pair in enumerate(pairwise(levels)):
            score = fit.score_between(*pair)
            if score >= _SIGNIFICANT and pair not in unusual:
                unusual[pair] = _is_unusual(samples, *pair)
            if score < _SIGNIFICANT or not unusual[pair]:
                weak.append((score, i))
        if not weak:
            break
        levels = _merged(values, levels, min(weak)[1])
    return Fit(samples, levels)


def _candidates(values: Floats, noise: float) -> list[int]:
    sums = np.concatenate(([0], (values - values[0]).cumsum()))
    edges, waiting = [0, len(values)], [(0, len(values))]
    while waiting:
        start, stop = waiting.pop()
        if stop - start < 2:
            continue
        cuts = np.arange(start + 1, stop)
        left, right = np.minimum(_WINDOWS, cuts - start), np.minimum(_WINDOWS, stop - cuts)
        here = sums[start + 1 : stop]
        deltas = (sums[cuts + right] - here) / right - (here - sums[cuts - left]) / left
        scores = deltas * deltas * (left * right) / (left + right)
        best = int(scores.argmax())
        if scores.flat[best] > (_CANDIDATE * noise) ** 2:
            cut = start + 1 + best % len(cuts)
            edges.append(cut)
            waiting += [(start, cut), (cut, stop)]
    return sorted(edges)


def _best_cut(values: Floats, start: int, stop: int) -> int:
    return start + 1 + int(gains(values[start:stop]).argmax())


def _level(values: Floats, start: int, stop: int) -> Level:
    own = values[start:stop] - values[start]  # so that equal readings give exactly their value
    mean = float(own.sum()) / len(own)
    own -= mean
    return Level(start, stop, float(values[start]) + mean, float(own @ own))


def _merged(values: Floats, levels: list[Level], i: int) -> list[Level]:
    """Joins level i with the next. The cuts on either side may then fit better elsewhere."""
    levels = [*levels[:i], _level(values, levels[i].start, levels[i + 1].stop), *levels[i + 2 :]]
    for j in range(max(i, 1), min(i + 2, len(levels))):
        start, stop = levels[j - 1].start, levels[j].stop
        if (cut := _best_cut(values, start, stop)) != levels[j].start:
            levels[j - 1 : j + 1] = _level(values, start, cut), _level(values, cut, stop)
    return levels


def _is_unusual(samples: Samples, before: Level, after: Level) -> bool:
    """Noise need not be normal: a run at a level that the series often visits proves little."""
    if after.count == 1 and after.stop == len(samples.clean) and not samples.trusts_one_reading:
        return False
    usual, other = (before, after) if before.count >= after.count else (after, before)
    delta = other.mean - usual.mean
    reach = (samples.raw - usual.mean) / delta
    visits = int(np.count_nonzero(reach[usual.start : usual.stop] >= 0.9))
    # The running median fills the gaps in a run, and a few visits understate how often one comes.
    run = int(np.count_nonzero(reach[other.start : other.stop] >= 0.5))
    return (not visits and run == other.count) or ((visits + 2) / (usual.count + 2)) ** run < _RARE
