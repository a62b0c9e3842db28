"""Paired bootstrap intervals. Whole contexts or pages are resampled, since their questions stand or fall together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..numerics import Floats
from ..postprocess.held_out import marks_if_held_out

RESAMPLES = 2000
DRAWS_AT_ONCE = 1_000_000
POOLED = "pooled over datasets"
FEWEST_UNITS = 10  # With fewer, a bootstrap interval is far too narrow, and the tables show none.


class Estimate(NamedTuple):
    """A score and its gain over the reference, each with a 95% interval. The bounds are NaN for a single unit."""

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
    estimates: dict[str, dict[str, Estimate]]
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
        """Whether enough contexts or pages were resampled."""
        return self.units[dataset] >= FEWEST_UNITS and not np.isnan(self.estimates[dataset][self.reference].low)


def compare(
    split: str, measures: Sequence[str], models: Sequence[str], reference: str, tallies: Mapping[str, Floats]
) -> list[Comparison]:
    """Each model's score and gain, with intervals, for each measure.

    `tallies[dataset]` is (units, measures, models, 2): what each unit earned, and out of how much. A mean over
    questions and an F1 over pages are both a ratio of such sums. Every model gets the same resamples, and each
    dataset is resampled on its own.
    """
    sums = {name: _resampled_sums(tally, seed) for seed, (name, tally) in enumerate(tallies.items())}
    units = {name: len(tally) for name, tally in tallies.items()}
    if len(tallies) > 1:
        sums[POOLED], units[POOLED] = np.sum(list(sums.values()), axis=0), sum(units.values())
    comparisons = [Comparison(split, measure, reference, units, {}) for measure in measures]
    for name, resampled in sums.items():
        scores = 100 * resampled[..., 0] / np.maximum(resampled[..., 1], 1)
        varies = units[name] > (len(tallies) if name == POOLED else 1)
        for comparison, drawn in zip(comparisons, scores.transpose(1, 0, 2), strict=True):
            comparison.estimates[name] = _estimates(models, drawn, drawn - drawn[:, [models.index(reference)]], varies)
            comparison.leads[name] = _estimates(models, drawn, drawn[:, -1:] - drawn, varies)
    return comparisons


def _estimates(models: Sequence[str], scores: Floats, gains: Floats, varies: bool) -> dict[str, Estimate]:
    """From (1 + resamples, models) scores and gains, whose first row is that of the data as it is."""
    both = np.stack([scores, gains], axis=-1)
    bounds = np.percentile(both[1:], [2.5, 97.5], axis=0) if varies else np.full_like(both[:2], np.nan)
    rows = np.stack([both[0], *bounds], axis=-1).reshape(len(models), -1).tolist()
    return dict(zip(models, map(Estimate._make, rows), strict=True))


def _resampled_sums(tally: Floats, seed: int) -> Floats:
    """The sums over units: first of the data as it is, then of each resample."""
    random, count = np.random.default_rng(seed), len(tally)
    flat = tally.reshape(count, -1)
    sums, size = [flat.sum(axis=0, keepdims=True)], max(DRAWS_AT_ONCE // count, 1)
    for done in range(0, RESAMPLES, size):
        rows = min(size, RESAMPLES - done)
        drawn = random.integers(count, size=(rows, count)) + count * np.arange(rows)[:, None]
        sums.append(np.bincount(drawn.ravel(), minlength=rows * count).reshape(rows, count) @ flat)
    return np.concatenate(sums).reshape(-1, *tally.shape[1:])
