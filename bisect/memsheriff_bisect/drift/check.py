"""Judges one reading from outside a series, such as a pull request's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from memsheriff_bisect.drift.levels import fit_levels
from memsheriff_bisect.drift.noise import sample
from memsheriff_bisect.drift.values import Point, Sensitivity

_SIGNIFICANT = 4.2  # a pull request has hundreds of series, but each is judged only once


class Movement(StrEnum):
    MOVED = "moved"
    SAME = "same"
    UNKNOWN = "unknown"  # too little history, or the merge base's level is not known


@dataclass(frozen=True)
class Check:
    movement: Movement
    before: float | None = None  # the merge base's reading, or else the last one before it


def check_reading(points: Sequence[Point], sensitivity: Sensitivity, base: int, value: float) -> Check:
    """Whether `value` differs from the series at the commit at `base` by more than its noise."""
    samples = sample(points, sensitivity)
    if not samples or base < samples.positions[0] or not math.isfinite(value):
        return Check(Movement.UNKNOWN)
    fit = fit_levels(samples)
    index = int(samples.positions.searchsorted(base, side="right")) - 1
    level = next(level for level in reversed(fit.levels) if level.start <= index)
    is_newest, before = level is fit.levels[-1], float(samples.raw[index])
    if samples.positions[index] != base and index == level.stop - 1 and not is_newest:
        return Check(Movement.UNKNOWN)  # the series moved between two readings, and the base lies there too
    seen = samples.raw[level.start : None if is_newest else level.stop]
    error = fit.noise_of(level) * math.sqrt(1 + 1 / level.count)
    # A base that is an outlier may be the start of a shift, which the pull request only inherits.
    is_inherited = abs(value - before) <= 3 * error
    is_familiar = (abs(seen - value) <= max(sensitivity.flicker, abs(value - level.mean) / 10)).any()
    has_moved = (
        sensitivity.counts(before, value)
        and sensitivity.counts(level.mean, value)
        and fit.score(value - level.mean, error) >= _SIGNIFICANT
        and not (is_inherited or is_familiar)
    )
    return Check(Movement.MOVED if has_moved else Movement.SAME, before)
