"""Make an answer's probability say how often such an answer is exactly right."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..numerics import Floats, Ints, cross_validate, softmax
from .answered import AnsweredQuestions

BINS = 10
WIDEST_TEMPERATURE = 100
CUT_OFFS = (0.0, 0.2, 0.4, 0.6, 0.8)

Temperature = float | Sequence[float]  # One for all questions, or one for each.


def reliability_bins(probabilities: Floats, right: np.ndarray) -> tuple[Floats, Floats, Ints]:
    """For each of BINS equal bins that has answers: their mean probability, the share that is right, and how many."""
    bins = np.clip((probabilities * BINS).astype(int), 0, BINS - 1)
    counts = np.bincount(bins)
    means, shares = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (probabilities, right))
    return means, shares, counts[counts > 0]


class Confidences(NamedTuple):
    """For each question, the scores of its n-best list less that of the answer given, padded with -inf."""

    differences: Floats
    right: np.ndarray

    def at(self, temperature: Temperature) -> Floats:
        """The probability of each answer given."""
        return softmax(self.differences / np.reshape(temperature, (-1, 1)))[:, 0]

    def error(self, temperature: Temperature) -> float:
        """Expected calibration error from 0 to 100: the mean gap between probability and EM, in ten equal bins."""
        means, shares, counts = reliability_bins(self.at(temperature), self.right)
        return float(100 * np.abs(means - shares) @ counts / counts.sum())

    def fit_temperature(self) -> float:
        """The temperature with the least log-loss of "exactly right", under a standard normal prior on its log."""
        from scipy.optimize import minimize_scalar  # Slow to import, and --help does without it.

        def loss(log_temperature: float) -> float:
            probabilities = self.at(math.exp(log_temperature))
            likelihoods = np.where(self.right, probabilities, 1 - probabilities)
            return log_temperature**2 / 2 - np.log(likelihoods + 1e-9).sum()

        widest = math.log(WIDEST_TEMPERATURE)
        return math.exp(minimize_scalar(loss, bounds=(-widest, widest), method="bounded").x)

    def cross_validated(self, folds: Sequence[int]) -> tuple[float, list[float]]:
        """The temperature of all the questions, and for each the one that is fitted without its fold."""
        return cross_validate(
            lambda mask: Confidences(self.differences[mask], self.right[mask]).fit_temperature(), folds
        )

    def above(self, cut_off: float, temperature: Temperature) -> tuple[float, float]:
        """The percentage of questions whose answer reaches the cut-off, and the EM of those; NaN if there are none."""
        kept = self.at(temperature) >= cut_off
        return 100 * kept.mean(), 100 * self.right[kept].mean() if kept.any() else math.nan


def confidences(datasets: Sequence[AnsweredQuestions], threshold: float) -> Confidences:
    """The n-best scores of all the datasets' questions, and which answers are exactly right."""
    width = 1 + max(len(prediction.spans) for dataset in datasets for prediction in dataset.predictions)
    differences = np.full((sum(len(dataset.questions) for dataset in datasets), width), -np.inf)
    predictions = (
        (dataset.questions.may_abstain, prediction) for dataset in datasets for prediction in dataset.predictions
    )
    for row, (may_abstain, prediction) in zip(differences, predictions, strict=True):
        ranked = prediction.ranked(threshold if may_abstain else None)
        row[: len(ranked)] = [span.score - ranked[0].score for span in ranked]
    return Confidences(differences, np.concatenate([dataset.scores(threshold)[:, 0] == 1 for dataset in datasets]))
