"""Tune the no-answer threshold on the validation files, and score those files as the tuned system would answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data.examples import context_folds
from .decoding import DecodingArguments
from .metrics import best_threshold
from .scoring import Answered, Scorer, null_threshold, score_directly, score_split

FOLDS = 5


class Scored(NamedTuple):
    """A split's answers, the threshold that is applied to them, and their figures."""

    answered: list[Answered]
    threshold: float
    results: dict[str, float]


def score_at_threshold(
    datasets: Sequence[Answered],
    split: str,
    decoding: DecodingArguments,
    earlier_results: Mapping[str, float],
    scorer: Scorer = score_directly,
) -> Scored:
    """Score a split at the user's threshold, or else at the one with the best F1 on the validation files.

    There, each question is answered at the threshold tuned on other contexts, so the scores are not flattered.
    """
    threshold = null_threshold(decoding, dict(earlier_results))
    results = score_split(datasets, split, threshold, scorer)
    if split != "eval" or decoding.null_score_diff_threshold is not None or "eval_best_f1_thresh" not in results:
        return Scored(list(datasets), threshold, results)
    threshold = results["eval_best_f1_thresh"]
    answered = _cross_validated(datasets, threshold)
    best = {key: value for key, value in results.items() if "_best_f1" in key or "_best_exact" in key}
    return Scored(answered, threshold, score_split(answered, split, threshold, scorer) | best)


def flattered_splits(
    validation: Sequence[Answered], decoding: DecodingArguments, results: Mapping[str, float]
) -> list[str]:
    """The splits that are scored at a threshold from all the validation files. One passage allows no folds."""
    if decoding.null_score_diff_threshold is not None or "eval_best_f1_thresh" not in results:
        return []
    return ["predict"] + ["eval"] * (len({key for dataset in validation for key in dataset.passage_keys}) < 2)


def _cross_validated(datasets: Sequence[Answered], threshold: float) -> list[Answered]:
    """Shift each null score, so that `threshold` decides as the threshold of the question's fold would."""
    examples = [example for dataset in datasets for example in dataset.questions.examples]
    folds = context_folds((example.context for example in examples), FOLDS)
    if len(set(folds.values())) < 2:
        return list(datasets)
    margins = np.array([prediction.null_margin for dataset in datasets for prediction in dataset.predictions])
    spoken = np.concatenate([dataset.scores(np.inf)[:, 1] for dataset in datasets])
    silent = np.array([float(not example.answers) for example in examples])
    fold_of = np.array([folds[example.context] for example in examples])
    shifts = [
        threshold - best_threshold(*(part[fold_of != fold].tolist() for part in (margins, spoken, silent)))[1]
        for fold in range(FOLDS)
    ]

    def shifted(dataset: Answered) -> Answered:
        pairs = zip(dataset.questions.examples, dataset.predictions, strict=True)
        moved = [replace(old, null_score=old.null_score + shifts[folds[example.context]]) for example, old in pairs]
        return replace(dataset, predictions=moved)

    return list(map(shifted, datasets))
