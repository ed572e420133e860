"""What the modules that compute share."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def log_sum_exp(values: Floats, axis: int | None = None) -> Floats:
    top = values.max(axis=axis, keepdims=True)
    total: Floats = top.squeeze(axis) + np.log(np.exp(values - top).sum(axis=axis))
    return total
