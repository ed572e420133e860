"""What readings say about where a series shifted.

A series is flat between shifts, with Gaussian noise. Each hypothesis has up to three shifts. Its levels
are integrated out in closed form, and its noise is summed over a grid. Readings cannot tell apart
the commits between two that were read, so a hypothesis puts each shift in such a *cell*.

The hypotheses come from three worlds. In one, all readings are comparable. In another the machines
have changed, so that stale readings have levels of their own and say only how large the noise is.
In the third the noise is not Gaussian: see `mixture`.
"""

from dataclasses import dataclass
from math import factorial
from typing import Self

import numpy as np

from memsheriff_bisect import mixture
from memsheriff_bisect.arrays import Floats, Integers, log_sum_exp
from memsheriff_bisect.evidence import Evidence
from memsheriff_bisect.question import Outcome

MOST_SHIFTS = 3
# All sizes are in units of the series' total shift. The least noise stands for the small, harmless
# changes that other commits make.
_NOISES = np.geomspace(0.01, 1.5, 16)
_LEVEL_SPREAD = 0.6
# One of several shifts counts as a culprit from this share of the total on.
_LEAST_SHARE = 0.07
_AGAINST_THE_TOTAL = 0.1  # the prior odds of a shift that gives some of the total back
# By number of shifts. A reading is followed because it moved, so some shift is likely.
_PRIOR = (0.2, 0.68, 0.09, 0.03)
_PRIOR_ON_CHANGED_MACHINES = (0.02, 0.002)
_PRIOR_ON_MIXED_MACHINES = (0.2, 0.68)
_BEAM = 5  # hypotheses that get one more shift


@dataclass(frozen=True)
class ChangePoints:
    """One row for each hypothesis. Its shift j is at a position from `low[j] + 1` to `high[j]`."""

    log_weight: Floats
    count: Integers
    low: Integers
    high: Integers
    levels: Floats
    spreads: Floats  # of a new reading about each level
    machines: Integers  # 1 in the world where they changed

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def rows(self, chosen: Integers) -> Self:
        return type(self)(*(column[chosen] for column in vars(self).values()))


class _Series:
    def __init__(self, positions: Integers, values: Floats) -> None:
        self.positions, cell = np.unique(positions, return_inverse=True)
        self._sums = np.cumsum([np.bincount(cell + 1, values**power) for power in (0, 1, 2)], axis=1)

    def fit(self, cuts: Integers) -> tuple[Floats, Floats, Floats]:
        """The log likelihood by hypothesis and noise, and each level with its number of readings.

        Cut c falls between the c-th position that has a reading and the one before.
        """
        edges = np.zeros((len(cuts), cuts.shape[1] + 2), np.int64)
        edges[:, 1:-1], edges[:, -1] = cuts, len(self.positions)
        ends = self._sums[:, edges]
        count, total, squares = ends[..., 1:] - ends[..., :-1]
        mean = total / np.maximum(count, 1)
        scatter = (squares - total * mean).sum(axis=1)[:, None]
        free = (count - 1).sum(axis=1)[:, None]
        spread = _NOISES**2 + count[..., None] * _LEVEL_SPREAD**2
        of_levels = (np.log(spread) + (total * mean)[..., None] / spread).sum(axis=1)
        return -free * np.log(_NOISES) - (scatter / _NOISES**2 + of_levels) / 2, mean, count


def change_points(evidence: Evidence, prior: Floats) -> ChangePoints | None:
    """The hypotheses. None if the readings say nothing."""
    read = [
        (p, o.value, o.fresh or o.outcome is Outcome.BAD) for p, o in evidence.placed if o.value is not None
    ]
    if len({position for position, _, _ in read}) < 2:
        return None
    positions, values, is_new = (np.array(column) for column in zip(*read, strict=True))
    first, last = (_median(values[positions == end]) for end in (positions.min(), positions.max()))
    unit = max(abs(last - first), float(values.std()))
    if unit <= 1e-12 * abs(first):
        return None
    values = (values - (first + last) / 2) / (unit if last >= first else -unit)
    mass = np.concatenate([[0], prior.cumsum()])
    worlds = _hypotheses(_Series(positions, values), mass, np.zeros(len(_NOISES)), _PRIOR, machines=0)
    if is_new.any() and not is_new.all():
        stale = _whatever_its_shifts(_Series(positions[~is_new], values[~is_new]))
        fresh = _Series(positions[is_new], values[is_new])
        worlds += _hypotheses(fresh, mass, stale, _PRIOR_ON_CHANGED_MACHINES, machines=1)
    if not evidence.is_exact:
        worlds.append(_on_mixed_machines(positions, values, mass))
    return ChangePoints.join(worlds)


def _on_mixed_machines(positions: Integers, values: Floats, mass: Floats) -> ChangePoints:
    """No shift, or one. Their levels only steer the next run, so those of the likeliest shift do."""
    read, size = np.unique(positions), len(mass) - 1
    without, with_shift = mixture.log_likelihoods(positions, values)
    count = np.minimum(np.arange(len(read)), 1)
    log_weight = np.concatenate([[without], with_shift + np.log(np.diff(mass[read]))])
    log_weight += np.log(_PRIOR_ON_MIXED_MACHINES)[count] + np.log(len(_NOISES))
    low, high = np.full((2, len(read), MOST_SHIFTS), size)
    low[1:, 0], high[1:, 0] = read[:-1], read[1:]
    is_after = positions >= read[1 + log_weight[1:].argmax()]
    after = values[is_after].mean()
    seen = after - values[~is_after].mean()
    before = after - np.copysign(max(abs(seen), _LEVEL_SPREAD), seen)  # the mix may hide the shift so far
    levels = np.tile([before, *[after] * MOST_SHIFTS], (len(read), 1))
    # Whether there is a shift at all is best learnt on the side of it that has fewer readings.
    levels[0] = before + (after - before) * is_after.mean()
    return ChangePoints(log_weight, count, low, high, levels, np.full_like(levels, 0.3), 0 * count)


def _median(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2])


def _whatever_its_shifts(series: _Series) -> Floats:
    """The log likelihood by noise of stale readings, which may have seen the machines change once."""
    flat = series.fit(np.zeros((1, 0), np.int64))[0][0]
    if len(series.positions) == 1:
        return np.asarray(flat)
    cuts = np.arange(1, len(series.positions))[:, None]
    result: Floats = np.logaddexp(
        flat, log_sum_exp(series.fit(cuts)[0], axis=0) - np.log(len(cuts))
    ) - np.log(2)
    return result


def _hypotheses(
    series: _Series, mass: Floats, others: Floats, priors: tuple[float, ...], machines: int
) -> list[ChangePoints]:
    parts, cuts, size = [], np.zeros((1, 0), np.int64), len(mass) - 1
    for count in range(min(len(priors), len(series.positions))):
        by_noise, levels, readings = series.fit(cuts)
        by_noise = by_noise + others + _log_chance_that_shifts_count(levels, readings)
        low, high = series.positions[cuts - 1], series.positions[cuts]
        cells = np.log(mass[high] - mass[low])
        in_cells = np.log(factorial(count) * priors[count]) + cells.sum(axis=1)
        likelihood = log_sum_exp(by_noise, axis=1)
        spreads = (np.exp(by_noise - likelihood[:, None]) @ _NOISES)[:, None] * np.sqrt(1 + 1 / readings)
        log_weight = likelihood + in_cells
        # Missing shifts lie beyond the range's end, so that every row has one shape.
        bounds = np.full((2, len(cuts), MOST_SHIFTS), size)
        bounds[:, :, :count] = low, high
        last = np.minimum(np.arange(MOST_SHIFTS + 1), count)
        each = np.ones(len(cuts), np.int64)
        parts.append(
            ChangePoints(
                log_weight,
                count * each,
                bounds[0],
                bounds[1],
                levels[:, last],
                spreads[:, last],
                machines * each,
            )
        )
        if count > 1 and log_weight.max() < parts[-2].log_weight.max():
            break  # this shift did not pay for itself, and one more would not
        if count + 1 < len(priors):
            cuts = _with_one_more(cuts[np.argsort(-log_weight)[:_BEAM]], len(series.positions))
    return parts


def _with_one_more(cuts: Integers, cells: int) -> Integers:
    wider = {
        tuple(sorted((*known, new))) for known in cuts.tolist() for new in range(1, cells) if new not in known
    }
    return np.array(sorted(wider), np.int64).reshape(len(wider), cuts.shape[1] + 1)


def _log_chance_that_shifts_count(levels: Floats, readings: Floats) -> Floats | float:
    """Truncates the prior: a shift that drowns in the noise, or is a sliver of the total, is none."""
    if levels.shape[1] == 1:
        return 0.0
    sizes = (levels[:, 1:] - levels[:, :-1])[..., None]
    errors = np.sqrt(1 / readings[:, 1:] + 1 / readings[:, :-1])[..., None] * _NOISES
    least = 1.2 * _NOISES if levels.shape[1] == 2 else np.maximum(3 * _NOISES, _LEAST_SHARE)
    # The logistic curve stands in for the normal one, within 1%.
    chance = -np.logaddexp(0, -1.7 * (np.abs(sizes) - least) / errors)
    result: Floats = (chance + (sizes < 0) * np.log(_AGAINST_THE_TOTAL)).sum(axis=1)
    return result
