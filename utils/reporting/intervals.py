"""Paired intervals, by the jackknife. It leaves out whole contexts or pages, whose questions stand or fall together.

These *units* differ in size, and a large one weighs as much as many small ones. So Student's t gets its degrees of
freedom from their *effective* number: that of equal units which would give a mean as exact.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..numerics import Floats
from ..postprocess.base import marks_if_held_out

POOLED = "pooled over datasets"
# With fewer units no interval can be trusted, and the tables show none.
FEWEST_UNITS, FEWEST_EFFECTIVE = 10, 5

POWER = 0.8  # The chance that another such test finds a true gain of the `detectable` size.


def effective_number(sizes: np.ndarray) -> float:
    """Kish's: it is the number of units if they are equal, and near 1 if one is most of the data."""
    return float(sizes.sum() ** 2 / max((sizes**2).sum(), 1e-9))


def why_no_interval(units: int, effective: float, plural: str) -> str:
    """The reason for which these units give no honest interval. Empty if they give one."""
    if units < FEWEST_UNITS:
        return f"an interval needs {FEWEST_UNITS} {plural}"
    return "" if effective >= FEWEST_EFFECTIVE else f"a few {plural} hold most of the questions"


def t_quantile(degrees: float, comparisons: int = 1) -> float:
    """Standard errors in half of a 95% interval. With several `comparisons`, all hold together (Bonferroni)."""
    from scipy.special import stdtrit  # It takes half a second to import.

    return float(stdtrit(degrees, 1 - 0.025 / comparisons))


class Estimate(NamedTuple):
    """A score and its gain over the reference, each with a 95% interval. The bounds are NaN for under two units."""

    score: float
    low: float
    high: float
    gain: float
    gain_low: float
    gain_high: float


@dataclass(frozen=True)
class Comparison:
    """One measure on one split. `estimates[dataset][model]`, with POOLED last if there are several datasets."""

    split: str
    measure: str
    reference: str
    units: dict[str, int]
    effective: dict[str, float]  # Their effective numbers.
    estimates: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    leads: dict[str, dict[str, Estimate]] = field(default_factory=dict)  # Likewise the last model's, over each other.
    questions: int = 0  # How many were kept, if some were left out.
    is_held_out: bool = False  # Whether questions that some model has met were left out.

    def marks(self, marks: Mapping[str, Mapping[str, str]]) -> Mapping[str, Mapping[str, str]]:
        """The models' marks, as far as they hold for these questions."""
        if not self.is_held_out:
            return marks
        return {model: {key: marks_if_held_out(own[key]) for key in own} for model, own in marks.items()}

    @property
    def overall(self) -> str:
        """The key of all the data together: POOLED, or the only dataset."""
        return list(self.estimates)[-1]

    def has_interval(self, dataset: str) -> bool:
        """Whether there are enough contexts or pages."""
        return not why_no_interval(self.units[dataset], self.effective[dataset], "units")

    def among(self, comparisons: int, dataset: str, estimate: Estimate) -> Estimate:
        """An estimate whose gain is one of many that are looked at, with the wider interval that this needs."""
        degrees = self.effective[dataset] - 1
        margin = (estimate.gain_high - estimate.gain) * t_quantile(degrees, comparisons) / t_quantile(degrees)
        return estimate._replace(gain_low=estimate.gain - margin, gain_high=estimate.gain + margin)


def compare(
    split: str, measures: Sequence[str], models: Sequence[str], reference: str, tallies: Mapping[str, Floats]
) -> list[Comparison]:
    """Each model's score and gain, with intervals, for each measure.

    `tallies[dataset]` is (units, measures, models, 2): what each unit earned, and out of how much. A mean over
    questions and an F1 over pages are both a ratio of such sums.
    """
    if len(tallies) > 1:
        tallies = {**tallies, POOLED: np.concatenate(list(tallies.values()))}
    units = {name: len(tally) for name, tally in tallies.items()}
    comparisons = [Comparison(split, measure, reference, units, {}) for measure in measures]
    for name, tally in tallies.items():
        sums = tally.sum(axis=0) - np.concatenate([np.zeros_like(tally[:1]), tally])  # All, then without each unit.
        scores = 100 * sums[..., 0] / np.maximum(sums[..., 1], 1)
        for number, comparison in enumerate(comparisons):
            own = scores[:, number]
            effective = comparison.effective[name] = effective_number(tally[:, number, :, 1].mean(axis=1))
            comparison.estimates[name] = _estimates(models, own, own - own[:, [models.index(reference)]], effective)
            comparison.leads[name] = _estimates(models, own, own[:, -1:] - own, effective)
    return comparisons


def _estimates(models: Sequence[str], scores: Floats, gains: Floats, effective: float) -> dict[str, Estimate]:
    """From (1 + units, models) scores and gains: first those of all the data, then those without each unit."""
    both, units = np.stack([scores, gains], axis=-1), len(scores) - 1
    margin = np.sqrt((units - 1) * both[1:].var(axis=0)) * (t_quantile(effective - 1) if effective >= 2 else np.nan)
    figures = np.stack([both[0], both[0] - margin, both[0] + margin], axis=-1)
    figures[:, 0] = figures[:, 0].clip(0, 100)
    return dict(zip(models, map(Estimate._make, figures.reshape(len(models), -1).tolist()), strict=True))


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
    part from the passages, and each is widened by its own t quantile. A few seeds' means may agree by chance, so their
    part is at least the noise that the single passages show.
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
        variances = (max(means.var(ddof=1), pooled) / seeds, *_luck_of_passages(own, numbers, sizes))
        found.append(Gain(float(means.mean()), _half_width(edges, *variances), _half_width(reaches, *variances)))
    return found


def _half_width(quantiles: Floats, of_seeds: float, of_passages: float, noise: float) -> float:
    """From the seeds' quantile and the passages'. The noise is measured on all the passages, so it takes theirs."""
    for_seeds, for_passages = quantiles**2
    return math.sqrt(max(for_seeds * of_seeds, for_passages * noise) + for_passages * of_passages)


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


def _luck_of_passages(gains: Floats, numbers: np.ndarray, sizes: np.ndarray) -> tuple[float, float]:
    """The variance that the passages give the mean of (seeds, questions) gains, by the jackknife, in two parts.

    The first is from the choice of passages. The second is the noise of each seed on each passage, which is in the
    variance between seeds too, and must count only once.
    """
    centred = gains - gains.mean(axis=1, keepdims=True)
    pulls = np.array([np.bincount(numbers, own) for own in centred]) / (sizes.sum() - sizes)  # (seeds, passages)
    both, noise = (pulls.mean(axis=0) ** 2).sum(), pulls.var(axis=0, ddof=1).sum() / len(gains)
    scale = (len(sizes) - 1) / len(sizes)
    return scale * max(both - noise, 0), scale * noise
