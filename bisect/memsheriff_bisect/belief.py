"""Joins readings and pass/fail results into one posterior.

Given the shifts of the reading, the failure has its onset at one of them, or somewhere else, or has
none, or comes from the machines. That prior is the only link between the two kinds of evidence.
"""

from dataclasses import dataclass

import numpy as np

from memsheriff_bisect.arrays import Floats, Integers
from memsheriff_bisect.change_points import ChangePoints, change_points
from memsheriff_bisect.evidence import Evidence
from memsheriff_bisect.onsets import Onsets

# The failure's onset is: at a shift, elsewhere, nowhere, the machines. These are priors before the first
# failure is seen. It makes "nowhere" much less likely, the more so the more passes came before it.
_EXPLANATIONS = np.array(
    [
        (0.0, 0.12, 0.876, 0.004),  # the reading is flat
        (0.0, 0.01, 0.49, 0.5),  # it moved, but with the machines
        (0.5, 0.01, 0.489, 0.001),  # it shifted
    ]
)
_NEGLIGIBLE = 20  # in log weight


@dataclass(frozen=True)
class Belief:
    shift: Floats  # the chance that the reading shifts at each commit
    onset: Floats  # the chance that the failure begins there
    no_onset: float
    machines: float  # the part of all belief in which they explain the failure or the reading
    nobody: float  # neither a shift nor an onset
    follows_reading: bool
    hypotheses: ChangePoints | None = None  # likeliest first
    weights: Floats | None = None

    @property
    def blame(self) -> Floats:
        return self.shift if self.follows_reading else self.onset


def believe(evidence: Evidence, failures: Onsets, prior: Floats) -> Belief:
    anywhere = prior * failures.at
    if (hypotheses := change_points(evidence, prior)) is None:
        _, elsewhere, none, machines = _EXPLANATIONS[0] * (
            0,
            anywhere.sum(),
            failures.none,
            failures.machines,
        )
        total = elsewhere + none + machines
        onset = anywhere * _EXPLANATIONS[0, 1] / total
        nobody = (none + machines) / total
        return Belief(0 * prior, onset, none / total, machines / total, nobody, follows_reading=False)

    hypotheses = hypotheses.rows(
        np.flatnonzero(hypotheses.log_weight > hypotheses.log_weight.max() - _NEGLIGIBLE)
    )
    low, high, shifted = hypotheses.low, hypotheses.high, hypotheses.count > 0
    priors = _EXPLANATIONS[np.where(shifted, 2, hypotheses.machines)]
    priors *= np.exp(hypotheses.log_weight - hypotheses.log_weight.max())[:, None]
    mass = np.maximum(_within(prior, low, high), 1e-300)
    # The weight of each hypothesis with the onset at its shift j is `at_shift`, once the results are seen.
    per_shift = (priors[:, 0] / np.maximum(hypotheses.count, 1))[:, None]
    at_shift = per_shift * _within(anywhere, low, high) / mass
    explanations = priors * (0, anywhere.sum(), failures.none, failures.machines)
    explanations[:, 0] = at_shift.sum(axis=1)
    weights, total = explanations.sum(axis=1), explanations.sum()

    with_onset = anywhere * _spread(per_shift / mass, low, high, evidence.size)
    without = prior * _spread((weights[:, None] - at_shift) / mass, low, high, evidence.size)
    order = np.argsort(-weights)
    only_onset, nobody = explanations[:, 1].sum(), explanations[~shifted, 2:].sum()
    return Belief(
        shift=(with_onset + without) / total,
        onset=(with_onset + anywhere * priors[:, 1].sum()) / total,
        no_onset=explanations[:, 2].sum() / total,
        machines=(explanations[:, 3].sum() + explanations[~shifted & (hypotheses.machines == 1), 2].sum())
        / total,
        nobody=nobody / total,
        follows_reading=bool(total - only_onset - nobody > only_onset),
        hypotheses=hypotheses.rows(order),
        weights=weights[order] / total,
    )


def _within(values: Floats, low: Integers, high: Integers) -> Floats:
    up_to = np.concatenate([[0], values.cumsum()])
    result: Floats = np.maximum(up_to[high] - up_to[low], 0)
    return result


def _spread(amounts: Floats, low: Integers, high: Integers, size: int) -> Floats:
    """For each commit, the sum of the amounts whose cell holds it."""
    real = high > low
    starts, ends = (np.bincount(edge[real], amounts[real], size + 1) for edge in (low, high))
    result: Floats = np.maximum((starts - ends).cumsum()[:-1], 0)
    return result
