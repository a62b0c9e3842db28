"""Verdicts on changes that were tried with several seeds. An interval covers the luck of seeds and of questions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..numerics import Floats
from .intervals import effective_number, t_quantile, why_no_interval

POWER = 0.8  # The chance that another such test finds a true gain of the `detectable` size.


class Gain(NamedTuple):
    """A mean gain in F1, the half width of its 95% interval, and the true gain that would probably be found.

    The last two are NaN if there is a `doubt`, which says why no honest interval can be given.
    """

    mean: float
    margin: float = math.nan
    detectable: float = math.nan
    doubt: str = ""

    @property
    def verdict(self) -> str:
        """In a word or two."""
        if self.doubt:
            return "no verdict"
        return "not shown" if abs(self.mean) <= self.margin else "gain" if self.mean > 0 else "loss"


def gains_over_seeds(gains: Floats, passages: Sequence[str]) -> list[Gain]:
    """From the (changes, seeds, questions) gains over one plain side, and each question's passage.

    The intervals of all the changes hold together, 95 times in 100. A mean's variance has a part from the seeds and a
    part from the passages, and each is widened by its own t quantile.
    """
    from scipy.special import fdtri, ndtri

    changes, seeds, _ = gains.shape
    numbers, sizes = np.unique(passages, return_inverse=True, return_counts=True)[1:]
    by_seed, effective = gains.mean(axis=2), effective_number(sizes)
    if doubt := "it needs two seeds" if seeds < 2 else why_no_interval(len(sizes), effective, "contexts"):
        return [Gain(float(mean), doubt=doubt) for mean in by_seed.mean(axis=1)]
    pooled, degrees = _luck_of_seeds(by_seed)
    both_degrees = np.array([degrees, effective - 1])
    edges = np.array([t_quantile(each, changes) for each in both_degrees])
    # The next test estimates its variances anew, and its interval may come out wider than this one.
    reaches = edges * np.sqrt(fdtri(both_degrees, both_degrees, POWER)) + ndtri(POWER)
    found = []
    for own, means in zip(gains, by_seed, strict=True):
        if not own.any():
            found.append(Gain(0.0, doubt="both sides have the same score on every question"))
            continue
        variances = [max(means.var(ddof=1), pooled) / seeds, _luck_of_passages(own, numbers, sizes)]
        found.append(Gain(float(means.mean()), math.sqrt(edges**2 @ variances), math.sqrt(reaches**2 @ variances)))
    return found


def _luck_of_seeds(by_seed: Floats) -> tuple[float, float]:
    """The variance of a gain between seeds, pooled over all sides, and its degrees of freedom.

    Three seeds tell little of one side's variance. All sides together tell more, as far as they vary alike: by
    Satterthwaite's rule, a side that varies far more than the others takes the degrees back down to those of one.
    """
    sides = np.vstack([np.zeros_like(by_seed[:1]), by_seed])  # The plain side comes first.
    count, seeds = sides.shape
    variances = (sides - sides.mean(axis=0)).var(axis=1, ddof=1)  # Without what a seed does to all sides.
    alike = effective_number(variances / variances.max()) * (count - 1) / count if variances.any() else 1
    return 2 * variances.sum() / (count - 1), (seeds - 1) * max(alike, 1)


def _luck_of_passages(gains: Floats, numbers: np.ndarray, sizes: np.ndarray) -> float:
    """The variance that the choice of passages gives the mean of (seeds, questions) gains, by the jackknife.

    The noise of each seed on each passage is in the variance between seeds already, and is taken out here.
    """
    centred = gains - gains.mean(axis=1, keepdims=True)
    pulls = np.array([np.bincount(numbers, own) for own in centred]) / (sizes.sum() - sizes)  # (seeds, passages)
    in_both = pulls.var(axis=0, ddof=1).sum() / len(gains)
    return max((pulls.mean(axis=0) ** 2).sum() - in_both, 0) * (len(sizes) - 1) / len(sizes)
