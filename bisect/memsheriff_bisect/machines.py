"""Makes runs on different machines comparable, where CI names them or they changed at one time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from memsheriff_bisect.arrays import Floats, Integers
from memsheriff_bisect.question import Observation, Outcome

# Offsets are taken out only where they leave this little of the variance between runs of one commit.
_MOSTLY_EXPLAINED = 0.1
_LEAST_FREEDOM = 2  # readings beyond those that the offsets fit by construction
_CLEAR_CHANGE = 6  # standard deviations
_SHOWS_A_CHANGE = 1.6  # about two runs on either side of it. One could be an outlier


def comparable(observations: Sequence[Observation], positions: Sequence[int]) -> list[Observation]:
    """The runs as if they had all been made on one machine, as far as their names allow."""
    runs = _without_passes_elsewhere(observations)
    if len(read := [index for index, o in enumerate(runs) if o.value is not None]) < 2:
        return runs
    _, commits = np.unique([positions[index] for index in read], return_inverse=True)
    values = seen = np.array([runs[index].value for index in read], float)
    values = _without_offsets(values, commits, [runs[index].hardware for index in read])
    values = _without_offsets(values, commits, [runs[index].agent for index in read])
    values = _without_a_change(values, commits, sum(not runs[index].fresh for index in read))
    if values is not seen:
        for index, value in zip(read, values.tolist(), strict=True):
            runs[index] = replace(runs[index], value=None if np.isnan(value) else value)
    return runs


def _without_passes_elsewhere(observations: Sequence[Observation]) -> list[Observation]:
    """A pass on hardware where the failure has never been seen may only mean that this card is larger."""
    failing = {o.hardware for o in observations if o.outcome is Outcome.BAD}
    if not failing or None in failing:
        return list(observations)
    return [replace(o, outcome=None) if o.hardware and o.hardware not in failing else o for o in observations]


def _without_offsets(values: Floats, commits: Integers, names: Sequence[str | None]) -> Floats:
    """Fits each machine's offset from the commonest one."""
    machines = [name for name, _ in Counter(names).most_common()[1:]]
    if not 0 < len(machines) < len(names) - _LEAST_FREEDOM:
        return values
    ran_on = np.array([[name == machine for machine in machines] for name in names], float)
    scatter, freedom = _within_commits(values, commits), len(values) - commits.max() - 1
    offsets, _, rank, _ = np.linalg.lstsq(_within_commits(ran_on, commits), scatter, rcond=1e-9)
    adjusted: Floats = values - ran_on @ offsets
    left = _within_commits(adjusted, commits)
    if freedom - rank < _LEAST_FREEDOM:
        return values
    is_explained = left @ left / (freedom - rank) < _MOSTLY_EXPLAINED * (scatter @ scatter) / freedom
    return adjusted if is_explained else values


def _without_a_change(values: Floats, commits: Integers, stale: int) -> Floats:
    """Finds a moment of the search from which every reading is off by the same amount.

    A reading that may be from either side of that moment becomes NaN.
    """
    moments, freedom = np.arange(stale + 1, len(values) - 1), len(values) - commits.max() - 2
    if not len(moments) or freedom < _LEAST_FREEDOM:
        return values
    scatter = _within_commits(values, commits)
    is_later = _within_commits((np.arange(len(values))[:, None] >= moments).astype(float), commits)
    support = (is_later**2).sum(axis=0)
    offsets = scatter @ is_later / np.maximum(support, 1e-9)
    explained = offsets**2 * support
    best = int(explained.argmax())
    variance = (scatter @ scatter - explained[best]) / freedom
    if support[best] < _SHOWS_A_CHANGE or offsets[best] ** 2 <= _CLEAR_CHANGE**2 * max(variance, 0):
        return values
    first, last = moments[np.isclose(explained, explained[best])][[0, -1]]
    return np.concatenate([values[:first], np.full(last - first, np.nan), values[last:] - offsets[best]])


def _within_commits(table: Floats, commits: Integers) -> Floats:
    """Each row less the mean of its commit's rows. Only runs of one commit can show what a machine does."""
    sums = np.zeros((commits.max() + 1, *table.shape[1:]))
    np.add.at(sums, commits, table)
    result: Floats = table - (sums.T / np.bincount(commits)).T[commits]
    return result
