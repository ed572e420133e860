"""How many bits one more run at each position is expected to tell about who is to blame."""

import numpy as np

from memsheriff_bisect.arrays import Floats
from memsheriff_bisect.belief import Belief
from memsheriff_bisect.change_points import MOST_SHIFTS
from memsheriff_bisect.onsets import Onsets

_HYPOTHESES = 12
_VALUES = np.linspace(-1.5, 1.5, 41)  # what a reading might be, in units of the total shift
_SHARPEST = 0.04  # about half the distance between those values


def information(belief: Belief, failures: Onsets, *, needs_failure: bool) -> Floats:
    if not belief.follows_reading:
        return _of_result(belief, failures)
    return _of_reading(belief) + (_of_result(belief, failures) if needs_failure else 0)


def _of_result(belief: Belief, failures: Onsets) -> Floats:
    """The entropy of the result, less what would remain if the onset were known."""
    machines = max(0.0, 1 - belief.onset.sum() - belief.no_onset)

    def expected(after: Floats, before: Floats, if_none: float, if_machines: float) -> Floats:
        # A run at position p is after the onsets 1 to p, and before the rest.
        gained = np.concatenate([[0], (belief.onset * (after - before)).cumsum()])
        result: Floats = gained + belief.onset @ before + belief.no_onset * if_none + machines * if_machines
        return result

    after, before = failures.rate_after, failures.rate_before
    others = np.array([failures.rate_if_none, failures.rate_if_machines])
    return binary_entropy(expected(after, before, *others)) - expected(
        binary_entropy(after), binary_entropy(before), *binary_entropy(others)
    )


def _of_reading(belief: Belief) -> Floats:
    """The same for the reading, over the likeliest hypotheses."""
    assert belief.hypotheses and belief.weights is not None, "a belief that follows a reading has both"
    weights = belief.weights[:_HYPOTHESES] / belief.weights[:_HYPOTHESES].sum()
    top = belief.hypotheses.rows(np.arange(len(weights)))
    # The chance that each position lies at or after each shift, and so the chance of each level.
    up_to = np.concatenate([[0], (belief.shift + 1e-12).cumsum()])
    start, end = up_to[top.low], up_to[top.high]
    past = np.zeros((len(up_to), len(weights), MOST_SHIFTS + 2))
    past[..., 0] = 1
    past[..., 1:-1] = np.clip((up_to[:, None, None] - start) / np.maximum(end - start, 1e-300), 0, 1)
    at_level = ((past[..., :-1] - past[..., 1:]) * weights[:, None]).reshape(len(up_to), -1)

    levels, spreads = (
        np.clip(top.levels, -1.5, 1.5).reshape(-1, 1),
        np.maximum(top.spreads, _SHARPEST).reshape(-1, 1),
    )
    values = np.exp(-(((_VALUES - levels) / spreads) ** 2) / 2)
    values /= values.sum(axis=1, keepdims=True)
    result: Floats = _entropy(at_level @ values) - at_level @ _entropy(values)
    return result


def binary_entropy(chance: Floats) -> Floats:
    p = np.minimum(np.maximum(chance, 1e-15), 1 - 1e-15)
    result: Floats = -p * np.log2(p) - (1 - p) * np.log2(1 - p)
    return result


def _entropy(rows: Floats) -> Floats:
    result: Floats = -(rows * np.log2(np.maximum(rows, 1e-300))).sum(axis=1)
    return result
