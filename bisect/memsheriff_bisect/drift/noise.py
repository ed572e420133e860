"""Turns raw readings into one value for each commit, and tells their noise from their jumps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from memsheriff_bisect.arrays import Floats, Integers
from memsheriff_bisect.drift.values import Point, Sensitivity

_FAR = 5.0  # standard deviations, from which a reading or a jump is not ordinary noise
_COMMITS_PER_JUMP = 10  # jumps that come more often than this are the series' noise


@dataclass(frozen=True)
class Samples:
    positions: Integers
    raw: Floats
    clean: Floats  # with outliers replaced; one shorter if the newest reading awaits a second
    noise: float  # from the differences between neighbours, which a shift hardly changes
    floor: float  # the least noise that the resolution allows
    is_noiseless: bool
    trusts_one_reading: bool  # it has been noiseless for too long to be hiding a rare second level


def sample(points: Sequence[Point], sensitivity: Sensitivity) -> Samples | None:
    """None if the series is too short to know its noise."""
    positions, raw = _by_commit(points)
    if len(raw) < sensitivity.min_history:
        return None
    # The second term is far above the error of sums of floats, and far below any change that matters.
    floor = max(sensitivity.resolution / math.sqrt(12), 1e-13 * float(np.abs(raw).max()), 1e-100)
    jumps = np.sort(np.abs(raw[1:] - raw[:-1]))
    ordinary, noise = _ordinary(jumps, floor)
    is_noiseless = bool(jumps[ordinary - 1] <= sensitivity.flicker)
    trusts_one_reading = is_noiseless and len(raw) > sensitivity.history_for_one_reading
    clean, far = raw, max(_FAR * noise, sensitivity.flicker)
    if jumps[-1] > far:
        clean = _without_outliers(raw, far)
        if not trusts_one_reading:
            clean = _without_lone_newest(clean, far)
    return Samples(positions, raw, clean, noise, floor, is_noiseless, trusts_one_reading)


def _by_commit(points: Sequence[Point]) -> tuple[Integers, Floats]:
    """Runs of one commit are not independent, so they count once, by their median."""
    table = np.fromiter(chain.from_iterable(points), np.float64, 2 * len(points)).reshape(-1, 2)
    if not np.isfinite(table).all():
        table = table[np.isfinite(table[:, 1])]
    positions, values = table[:, 0].astype(np.int64), table[:, 1]
    if (positions[1:] > positions[:-1]).all():
        return positions, values
    values = values[np.lexsort((values, positions))]
    positions, starts, counts = np.unique(np.sort(positions), return_index=True, return_counts=True)
    low, high = values[starts + (counts - 1) // 2], values[starts + counts // 2]
    # Where runs are split evenly, the commit gets the benefit of the doubt.
    for i in np.flatnonzero(low != high):
        if i and abs(high[i] - low[i - 1]) < abs(low[i] - low[i - 1]):
            low[i] = high[i]
    return positions, low


def _ordinary(jumps: Floats, floor: float) -> tuple[int, float]:
    """How many of the sorted jumps are noise, and that noise.

    A median would call a test noiseless that picks the same budget two times in three.
    """
    total = len(jumps)
    fewest = total - max(1, total // _COMMITS_PER_JUMP)
    spreads = np.sqrt((jumps * jumps).cumsum()[fewest - 1 :] / np.arange(fewest, total + 1))
    stands_out = jumps[fewest:] > _FAR * np.maximum(spreads[:-1], floor)
    more = int(stands_out.argmax()) if stands_out.any() else total - fewest
    return fewest + more, max(float(spreads[more]) / math.sqrt(2), floor)


def _without_outliers(values: Floats, far: float) -> Floats:
    """A running median of five keeps every shift, and removes one or two readings that come back."""
    padded = np.concatenate((values[3:1:-1], values, values[-1:], values[-1:]))
    medians = np.sort([padded[i : i + len(values)] for i in range(5)], axis=0)[2]
    return np.where(np.abs(values - medians) > far, medians, values)


def _without_lone_newest(values: Floats, far: float) -> Floats:
    """Until the next reading, nothing tells an outlier from the start of a shift."""
    earlier, last = values[-2] - values[-3], values[-1] - values[-2]
    if abs(last) <= far:
        return values
    if abs(earlier) > far and (earlier + last) * math.copysign(1, earlier) > far:
        return np.append(values[:-1], values[-2])  # it does confirm that the old level is gone
    return values[:-1]
