"""Array types and the numerics that several packages share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Fit = TypeVar("Fit")
FOLDS = 5


def log_sum_exp(values: Floats, axis: int) -> Floats:
    """Log of the summed exponentials along an axis, which is kept with length 1. One value there must be finite."""
    top = values.max(axis=axis, keepdims=True)
    return top + np.log(np.exp(values - top).sum(axis=axis, keepdims=True))


def softmax(values: Floats, axis: int = -1) -> Floats:
    """Scores as probabilities that sum to 1 along an axis. Importing scipy's would slow every script's start."""
    return np.exp(values - log_sum_exp(values, axis))


def sigmoid(values: Any) -> Any:
    """1 / (1 + exp(-values)), without overflow."""
    return np.exp(-np.logaddexp(0, -np.asarray(values, dtype=np.float64)))


def log_odds(probabilities: Any, least: float = 1e-6) -> Any:
    """The reverse of `sigmoid`, with probabilities kept `least` away from 0 and 1."""
    kept = np.clip(np.asarray(probabilities, dtype=np.float64), least, 1 - least)
    return np.log(kept / (1 - kept))


def cross_validate(fit: Callable[[np.ndarray], Fit], folds: Sequence[int]) -> tuple[Fit, list[Fit]]:
    """What `fit` makes of all the items, and for each item what it makes of those in the other folds.

    `folds` has each item's fold, and `fit` takes a mask of the items. With one fold there is only the fit on all.
    """
    numbers, whole = np.array(folds), fit(np.ones(len(folds), dtype=bool))
    fits = {fold: fit(numbers != fold) if (numbers != fold).any() else whole for fold in set(folds)}
    return whole, [fits[fold] for fold in folds]
