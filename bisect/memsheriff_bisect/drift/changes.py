"""Tells the shifts between a series' levels from gradual drift."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from memsheriff_bisect.arrays import Floats
from memsheriff_bisect.drift.levels import Fit, Level, fit_levels, gains
from memsheriff_bisect.drift.noise import sample
from memsheriff_bisect.drift.values import Finding, Point, Sensitivity, Shape

_AS_LIKELY = 2 * math.log(100)  # a shift's range holds every place within 100 to 1 of the best
_CLEARLY_BETTER = 2 * math.log(30)
_VISIBLE = 3  # standard deviations, from which one can see a shift from one reading to the next


def find_changes(
    points: Sequence[Point], sensitivity: Sensitivity, accepted: int | None = None
) -> tuple[Finding, ...]:
    """The series' shifts and gradual drift, oldest first.

    Whatever moved up to the commit at `accepted` is left out, but its readings still teach the noise.
    """
    if not (samples := sample(points, sensitivity)):
        return ()
    fit = fit_levels(samples)
    since = -math.inf if accepted is None else accepted
    found: list[Finding] = []
    gradual = fit.levels[:1]
    for before, after in pairwise(fit.levels):
        if samples.positions[before.stop - 1] < since:
            gradual = [after]
        elif sensitivity.counts(before.mean, after.mean) and _is_sharp(fit, before, after):
            found += [*_gradual_drift(fit, gradual, sensitivity), _shift(fit, before, after)]
            gradual = [after]
        else:
            gradual.append(after)
    found += _gradual_drift(fit, gradual, sensitivity)
    if accepted is not None:
        found = [
            replace(finding, last_good=max(finding.last_good, accepted))
            for finding in found
            if finding.shape is Shape.GRADUAL or finding.last_good >= accepted
        ]
    return _with_recoveries(found, sensitivity)


def _is_sharp(fit: Fit, before: Level, after: Level) -> bool:
    """Whether a shift fits better than a slope that begins or ends here. In doubt, the size decides."""
    values, delta = fit.samples.clean[before.start : after.stop], after.mean - before.mean
    as_shift = delta * delta * before.count * after.count / len(values)
    as_slope = max(_slope(values)[1], _slope(values[::-1])[1])
    margin = _CLEARLY_BETTER if abs(delta) >= _VISIBLE * fit.noise else -_CLEARLY_BETTER
    return as_slope <= as_shift * (1 + 1e-9) + margin * _scatter(fit) ** 2


def _scatter(fit: Fit) -> float:
    """On a slope the readings lie far from their level, which is not noise."""
    return min(fit.noise, fit.samples.noise)


def _slope(values: Floats) -> tuple[int, float]:
    """Fits a flat stretch and then a line: the last flat index, and the squared error saved."""
    rising = np.arange(1.0, len(values))
    products = (values - values.mean())[:0:-1].cumsum().cumsum()
    saved = products * products / ((rising * rising).cumsum() - rising.cumsum() ** 2 / len(values))
    best = int(saved.argmax())
    return len(values) - 2 - best, float(saved[best])


def _shift(fit: Fit, before: Level, after: Level) -> Finding:
    saved = gains(fit.samples.clean[before.start : after.stop])
    likely = np.flatnonzero(saved >= saved[before.count - 1] - _AS_LIKELY * fit.noise**2)
    first, last = before.start + int(likely[0]), before.start + int(likely[-1]) + 1
    return _finding(Shape.SHIFT, fit, before, after, first, last)


def _gradual_drift(fit: Fit, levels: list[Level], sensitivity: Sensitivity) -> Iterator[Finding]:
    values = fit.samples.clean
    for i, j in _legs([level.mean for level in levels], sensitivity):
        before, after = levels[i], levels[j]
        begins = before.start + _slope(values[before.start : levels[i + 1].stop])[0]
        ends = after.stop - 1 - _slope(values[levels[j - 1].start : after.stop][::-1])[0]
        yield _finding(
            Shape.GRADUAL, fit, before, after, min(begins, before.stop - 1), max(ends, after.start)
        )


def _legs(means: list[float], sensitivity: Sensitivity) -> list[tuple[int, int]]:
    """From each turning point to the next. A move back that is too small to count is no turn."""
    legs: list[tuple[int, int]] = []
    low = high = 0
    for i, mean in enumerate(means):
        if legs:
            start, end = legs[-1]
            if (mean - means[end]) * (means[end] - means[start]) > 0:
                legs[-1] = start, i
            elif sensitivity.counts(means[end], mean):
                legs.append((end, i))
        else:
            legs = [(start, i) for start in (high, low) if sensitivity.counts(means[start], mean)][:1]
            low, high = (i if mean <= means[low] else low), (i if mean >= means[high] else high)
    return legs


def _finding(shape: Shape, fit: Fit, before: Level, after: Level, first: int, last: int) -> Finding:
    positions = fit.samples.positions
    by_noise = len(positions) * math.erfc(fit.score_between(before, after) / math.sqrt(2))
    # However quiet a series was, one reading in n + 1 is the most extreme of them all.
    by_order = 1 / math.comb(before.count + after.count, min(before.count, after.count, 20))
    noise = _scatter(fit) if shape is Shape.GRADUAL else fit.noise
    return Finding(
        shape,
        int(positions[first]),
        int(positions[last]),
        before.mean,
        after.mean,
        noise if noise > fit.samples.floor else 0,
        max(0, 1 - max(by_noise, by_order)),
    )


def _with_recoveries(found: list[Finding], sensitivity: Sensitivity) -> tuple[Finding, ...]:
    for j in range(1, len(found)):
        later = found[j]
        for i, earlier in enumerate(found[:j]):
            if earlier.recovered_at is not None or earlier.is_recovery or earlier.delta * later.delta > 0:
                continue
            left = (later.after - earlier.before) / earlier.delta
            is_back = abs(left) < 0.5 and (
                not sensitivity.counts(earlier.before, later.after)
                or abs(later.after - earlier.before) <= 2 * later.noise
            )
            if is_back or left < 0:
                found[i] = replace(earlier, recovered_at=later.first_changed)
            if is_back:
                found[j] = replace(later, is_recovery=True)
    return tuple(found)
