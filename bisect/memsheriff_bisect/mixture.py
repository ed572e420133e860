"""The likelihood of readings whose noise has no one shape: several kinds of machine, or outliers.

Each reading is expected near one of the readings before it, moved by the shift if one lies between the
two, or now and then anywhere. So the kinds of machine are learnt from the readings, and need no names.
Sizes are in units of the series' total shift.
"""

import numpy as np

from memsheriff_bisect.arrays import Floats, Integers, log_sum_exp

_WIDTHS = np.array([0.01, 0.03, 0.09, 0.27])  # how far two runs of one commit on one machine differ
_MEMORY = 64  # readings from which the next is predicted, which keeps the work linear
_LEAST_SURPRISE = 0.06  # the chance of a reading like none before it, however many there were
_SCALE = 0.7  # of the Cauchy priors on such a reading, and on the shift
_ANY_SHIFT = np.linspace(-1.4, 1.4, 6)
_ONE_KIND = 0.06
_MOST_TRIED = 16
_FROM_THE_ENDS = 8  # readings at either end whose differences are tried as the shift


def log_likelihoods(positions: Integers, values: Floats) -> tuple[float, Floats]:
    """Without a shift, and with one in each gap between two positions that have a reading.

    As in the Gaussian model, each reading's density lacks the factor 1 / sqrt(2 pi).
    """
    order = np.argsort(positions, kind="stable")
    positions, values = positions[order], values[order]
    shifts, weights = _shifts(positions, values)
    index, lag = np.arange(len(values))[:, None], np.arange(1, min(len(values), _MEMORY + 1))
    differences = np.where(index >= lag, values[:, None] - values[index - lag], np.inf)
    known = np.minimum(index, _MEMORY)
    surprise = np.maximum(1 / (1 + known), _LEAST_SURPRISE)
    anywhere = surprise * _cauchy(values[:, None]) * np.sqrt(2 * np.pi)
    share = (1 - surprise) / np.maximum(known, 1) / _WIDTHS[:, None, None]

    # By width, reading and lag: what the earlier reading at that lag adds to this one's density.
    flat = share * _bell(differences / _WIDTHS[:, None, None])
    density = anywhere + flat.sum(axis=-1, keepdims=True)
    without = np.log(density).sum(axis=(1, 2))
    # The same by shift as well. A cut at some lag moves all that lie further back.
    moved = _bell(
        (differences - shifts[:, None, None, None]).astype("f4") / _WIDTHS[:, None, None].astype("f4")
    )
    beyond = (moved @ np.tri(len(lag), dtype="f4")) * (share / density).astype("f4")
    gains = np.log(beyond + ((anywhere + flat.cumsum(axis=-1) - flat) / density).astype("f4"))

    cuts = np.flatnonzero(np.diff(positions))[:, None] + 1
    after = cuts + lag - 1
    by_cut = np.einsum(
        "swcl,cl->swc", gains[..., np.minimum(after, len(values) - 1), lag - 1], after < len(values)
    )
    with_shift = log_sum_exp((by_cut + (weights + without)[..., None]).reshape(-1, len(cuts)), axis=0)
    return float(log_sum_exp(without)) - np.log(len(_WIDTHS)), with_shift - np.log(len(_WIDTHS))


def _shifts(positions: Integers, values: Floats) -> tuple[Floats, Floats]:
    """Sizes to try for the shift, and the log of the prior mass that each stands for, by width.

    A grid fine enough for quiet machines would be large. But the true shift is near the difference of
    two readings on one kind of machine, so those are tried, and weighed as in importance sampling.
    """
    alike = _bell((values[:, None] - values) / _ONE_KIND)
    levels = alike @ values / alike.sum(axis=1)  # each reading's kind of machine, with less noise
    early = levels[positions < positions[-1]][:_FROM_THE_ENDS]
    late = levels[positions > positions[0]][-_FROM_THE_ENDS:]
    distinct, times = np.unique(np.round((late[:, None] - early) / _WIDTHS[0]), return_counts=True)
    seen = distinct[np.argsort(-times, kind="stable")[:_MOST_TRIED]] * _WIDTHS[0]
    shifts = np.concatenate([seen, _ANY_SHIFT])
    near = (
        _bell((shifts[:, None, None] - seen) / _WIDTHS[:, None]).sum(axis=-1) / _WIDTHS / np.sqrt(2 * np.pi)
    )
    tried = near + 1 / (_ANY_SHIFT[1] - _ANY_SHIFT[0])
    # A shift that drowns in the noise of one machine is none.
    counts = np.abs(shifts[:, None]) > np.maximum(1.5 * _WIDTHS, 0.05)
    return shifts, np.where(counts, np.log(_cauchy(shifts)[:, None] / tried), -1e3)


def _bell(distances: Floats) -> Floats:
    result: Floats = np.exp(np.maximum(-0.5 * distances * distances, -50))  # smaller numbers are slow
    return result


def _cauchy(values: Floats) -> Floats:
    return _SCALE / np.pi / (_SCALE**2 + values**2)
