"""Array types and the numerics that several packages share."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]


def log_sum_exp(values: Floats, axis: int) -> Floats:
    """Log of the summed exponentials along an axis, which is kept with length 1. One value there must be finite."""
    top = values.max(axis=axis, keepdims=True)
    return top + np.log(np.exp(values - top).sum(axis=axis, keepdims=True))


def softmax(values: Floats, axis: int = -1) -> Floats:
    """Scores as probabilities that sum to 1 along an axis. Importing scipy's would slow every script's start."""
    return np.exp(values - log_sum_exp(values, axis))
