"""What passes and failures say about where a failure began.

Three explanations compete. The failure has an *onset*: commits before it fail at a flake rate and the
rest at a higher rate. Or there is *none*, and every commit fails at the flake rate. Or the
*machines* changed, so that every fresh run fails at the higher rate whatever its commit. Both rates
are unknown, and are summed over a grid.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from memsheriff_bisect.arrays import Floats, log_sum_exp
from memsheriff_bisect.evidence import Evidence
from memsheriff_bisect.question import Outcome

# Rate and prior weight. Most tests are clean, but a search that counts on it is overconfident on the
# rest, so a third of the weight is on failures that come only sometimes.
_FLAKE_RATES = {0.001: 0.58, 0.03: 0.06, 0.1: 0.26, 0.25: 0.06, 0.45: 0.04}
_FAILURE_RATES = {0.9998: 0.69, 0.8: 0.02, 0.5: 0.275, 0.3: 0.015}
_BOTH_UNSTEADY = 0.45  # discounts a test that flakes before the onset and fails only sometimes after it
# The chance that a build is broken in itself, say by a bad image, and fails however often it is retried.
_BROKEN_BUILD = 0.0005

_RATES = np.array([*_FLAKE_RATES, *_FAILURE_RATES])
_FLAKE_WEIGHTS = np.array(list(_FLAKE_RATES.values()))
# An onset that less than trebles the rate cannot be told from none at any bearable cost.
_PAIRS = [(f, r) for f in _FLAKE_RATES for r in _FAILURE_RATES if r >= min(3 * f, 0.9)]
_BEFORE = np.array([list(_FLAKE_RATES).index(f) for f, _ in _PAIRS])
_AFTER = np.array([len(_FLAKE_RATES) + list(_FAILURE_RATES).index(r) for _, r in _PAIRS])
_PAIR_WEIGHTS = np.log(
    [_FLAKE_RATES[f] * _FAILURE_RATES[r] * (_BOTH_UNSTEADY if f > 0.01 and r < 0.9 else 1) for f, r in _PAIRS]
)
_PAIR_WEIGHTS -= log_sum_exp(_PAIR_WEIGHTS)


@dataclass(frozen=True)
class Onsets:
    """Each explanation's likelihood, on one scale, and the failure rates that it then expects."""

    at: Floats
    none: float
    machines: float
    rate_before: Floats
    rate_after: Floats
    rate_if_none: float
    rate_if_machines: float


def onsets(evidence: Evidence) -> Onsets:
    stale, fresh = _log_likelihoods(evidence)
    everything = stale + fresh
    onset = _with_onset(everything)
    machines = log_sum_exp(_with_onset(stale), axis=0) - np.log(evidence.size) + fresh.sum(axis=0)[_AFTER]
    none = everything.sum(axis=0)[: len(_FLAKE_RATES)] + np.log(_FLAKE_WEIGHTS)
    if not any(observation.outcome is Outcome.BAD for _, observation in evidence.placed):
        onset, machines = onset - np.inf, machines - np.inf  # there is no failure to explain

    top = max(onset.max(), machines.max(), none.max())
    onset, machines, none = (
        np.exp(np.maximum(explanation - top, -300)) for explanation in (onset, machines, none)
    )
    at = onset.sum(axis=1)
    return Onsets(
        at=at,
        none=none.sum(),
        machines=machines.sum(),
        rate_before=onset @ _RATES[_BEFORE] / at,
        rate_after=onset @ _RATES[_AFTER] / at,
        rate_if_none=none @ _RATES[: len(_FLAKE_RATES)] / none.sum(),
        rate_if_machines=machines @ _RATES[_AFTER] / machines.sum(),
    )


def _with_onset(by_position: Floats) -> Floats:
    """For each onset and pair of rates."""
    up_to = by_position.cumsum(axis=0)
    result: Floats = up_to[:-1, _BEFORE] + (up_to[-1] - up_to[:-1])[:, _AFTER] + _PAIR_WEIGHTS
    return result


def _log_likelihoods(evidence: Evidence) -> Floats:
    """By freshness, position and rate."""
    results = [(position, o) for position, o in evidence.placed if o.outcome]
    sound_builds = {o.build for _, o in results if o.outcome is Outcome.GOOD}
    counts = np.zeros((2, evidence.size + 1, 2))
    in_one_build: Counter[tuple[int, str]] = Counter()
    for position, o in results:
        if o.outcome is Outcome.BAD and o.build and o.build not in sound_builds:
            in_one_build[position, o.build] += 1
        else:
            counts[int(o.fresh), position, int(o.outcome is Outcome.BAD)] += 1
    table: Floats = counts @ np.log([1 - _RATES, _RATES])
    rerun = {o.build for _, o in results if o.fresh}
    for (position, build), failures in in_one_build.items():
        table[int(build in rerun), position] += np.log(_BROKEN_BUILD + (1 - _BROKEN_BUILD) * _RATES**failures)
    return table
