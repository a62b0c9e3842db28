"""Fit the two methods that choose among the experts: `best` for all questions at once, and `route` for each.

Like weight_fitting.py, each gives the fit on all validation questions, and for every context a fit without it.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from ..data.examples import QuestionSet, context_folds, passage_key, sample_by_hash
from ..errors import InputError
from ..numerics import Floats, softmax
from ..storage.logits import DatasetLogits
from .combining import Combination, predict_dataset
from .decoding import DecodingArguments
from .routing import Router, fit_coefficients, text_features
from .scoring import Answered
from .thresholds import FOLDS, score_at_threshold

UNSURE_SHARE = 0.05  # Of the validation questions, which the router then leaves to all experts.
MOST_QUESTIONS_A_DOMAIN = 500

Fits = tuple[Combination, dict[str, Combination]]


class Validation:
    """The validation questions of `datasets[d][expert]` end to end, each with its dataset and its fold."""

    def __init__(self, datasets: Sequence[Sequence[DatasetLogits]], decoding: DecodingArguments) -> None:
        self.questions = [experts[0].questions for experts in datasets]
        self.examples = [example for questions in self.questions for example in questions.examples]
        self.domains = np.repeat(np.arange(len(datasets)), list(map(len, self.questions)))
        self.expert_count = len(datasets[0])
        by_key: dict[str, int] = {}
        for questions in self.questions:  # Each is dealt out on its own, so that no fold holds all of one.
            new = questions.take(key not in by_key for key in questions.passage_keys)
            dealt = context_folds((example.context for example in new.examples), FOLDS)
            by_key |= {passage_key(context): (fold + len(by_key)) % FOLDS for context, fold in dealt.items()}
        self.fold_of = {example.context: by_key[passage_key(example.context)] for example in self.examples}
        self.folds = np.array([self.fold_of[example.context] for example in self.examples])
        self._datasets, self._decoding = datasets, replace(decoding, n_best_size=1)
        self.f1: Callable[[tuple[int, ...]], Floats] = functools.cache(self._f1)

    def _f1(self, members: tuple[int, ...]) -> Floats:
        """Each question's F1 under the product of these experts."""
        answered = [
            Answered(
                experts[0].questions,
                predict_dataset([experts[member] for member in members], self._decoding, Combination("best")),
            )
            for experts in self._datasets
        ]
        answered, threshold, _ = score_at_threshold(answered, "eval", self._decoding, {})
        return np.concatenate([dataset.scores(threshold)[:, 1] for dataset in answered])


def select_members(validation: Validation) -> Fits:
    """Start with the expert that has the best F1, and add the one that raises it most, until none does."""
    if len(set(validation.fold_of.values())) < 2:
        raise InputError("--method best is cross-validated, and needs two or more contexts in the validation files.")

    def greedy(mask: np.ndarray) -> Combination:
        kept, best = tuple[int, ...](), -1.0
        while larger := [tuple(sorted([*kept, new])) for new in range(validation.expert_count) if new not in kept]:
            scores = [validation.f1(members)[mask].mean() for members in larger]
            if max(scores) <= best:
                break
            kept, best = larger[int(np.argmax(scores))], max(scores)
        return Combination("best", tuple(float(expert in kept) for expert in range(validation.expert_count)))

    fits = [greedy(validation.folds != fold) for fold in range(FOLDS)]
    return greedy(validation.folds >= 0), {context: fits[fold] for context, fold in validation.fold_of.items()}


def can_route(datasets: Sequence[QuestionSet]) -> bool:
    """Whether there are domains to tell apart, each with enough contexts to cross-validate on."""
    return len(datasets) > 1 and all(len(set(questions.passage_keys)) > 1 for questions in datasets)


def fit_router(validation: Validation, trained_on: Sequence[Collection[str]]) -> Fits:
    """Each validation file is a domain. `trained_on` names each expert's own training data."""
    if not can_route(validation.questions):
        raise InputError(
            "--method route tells domains apart. It needs two or more validation files, one for each domain, "
            "with two or more contexts in each."
        )
    names = [questions.name for questions in validation.questions]
    features = np.array([text_features(example) for example in validation.examples], dtype=np.float64)
    drawn = np.zeros(len(features), dtype=bool)
    for domain in range(len(names)):
        numbers = map(str, np.flatnonzero(validation.domains == domain))
        drawn[list(map(int, sample_by_hash(numbers, MOST_QUESTIONS_A_DOMAIN, seed=0)))] = True

    def expert_of(domain: int, mask: np.ndarray) -> int:
        """The one that was trained on a file of this name; among several or none, the one with the best F1 there."""
        everyone, here = range(validation.expert_count), mask & (validation.domains == domain)
        own = [expert for expert in everyone if names[domain].casefold() in map(str.casefold, trained_on[expert])]
        return (
            own[0] if len(own) == 1 else max(own or everyone, key=lambda expert: validation.f1((expert,))[here].sum())
        )

    masks = [validation.folds != fold for fold in range(FOLDS)] + [validation.folds >= 0]
    fitted = [fit_coefficients(features[mask & drawn], validation.domains[mask & drawn], len(names)) for mask in masks]
    held_out = [softmax(features[~mask] @ matrix.T).max(axis=1) for mask, matrix in zip(masks, fitted, strict=True)]
    least = float(np.quantile(np.concatenate(held_out), UNSURE_SHARE))
    *fits, whole = (
        Combination(
            "route",
            (1.0,) * validation.expert_count,
            router=Router(
                names, [expert_of(domain, mask) for domain in range(len(names))], matrix.round(4).tolist(), least
            ),
        )
        for mask, matrix in zip(masks, fitted, strict=True)
    )
    return whole, {context: fits[fold] for context, fold in validation.fold_of.items()}
