"""Paired intervals, by the jackknife. It leaves out whole contexts or pages, whose questions stand or fall together.

These *units* differ in size, and a large one weighs as much as many small ones. So Student's t gets its degrees of
freedom from their *effective* number: that of equal units which would give a mean as exact.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..numerics import Floats
from ..postprocess.held_out import marks_if_held_out

POOLED = "pooled over datasets"
# With fewer units no interval can be trusted, and the tables show none.
FEWEST_UNITS, FEWEST_EFFECTIVE = 10, 5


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
