"""Fit an ensemble: choose among the experts or weigh them, and calibrate its answers' probabilities.

A method is fitted on all validation questions, and for each question also without its fold. Weights make the validation
answers as likely as they can be: F1 would be a step function of them, and too noisy on a few hundred questions.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data.examples import QuestionSet, context_folds, passage_key, sample_by_hash
from ..errors import InputError
from ..numerics import FOLDS, Floats, Ints, cross_validate, softmax
from ..storage.logits import DatasetLogits
from .alignment import align
from .answered import AnsweredQuestions, choose_threshold
from .combining import (
    GATE_FEATURES,
    Combination,
    Router,
    fit_coefficients,
    gate_features,
    predict_dataset,
    text_features,
)
from .decoding import DecodingArguments

UNSURE_SHARE = 0.05  # Of the validation questions, which the router then leaves to all experts.
MOST_QUESTIONS_A_DOMAIN = 500

Fits = tuple[Combination, list[Combination]]

BINS = 10
WIDEST_TEMPERATURE = 100
CUT_OFFS = (0.0, 0.2, 0.4, 0.6, 0.8)

Temperature = float | Sequence[float]  # One for all questions, or one for each.


class Validation:
    """The validation questions of `datasets[d][expert]` end to end, each with its dataset and its fold."""

    def __init__(self, datasets: Sequence[Sequence[DatasetLogits]], decoding: DecodingArguments) -> None:
        self.questions = [experts[0].questions for experts in datasets]
        self.examples = [example for questions in self.questions for example in questions.examples]
        self.domains = np.repeat(np.arange(len(datasets)), list(map(len, self.questions)))
        self.rows = [rows for experts in datasets for rows in zip(*(expert.rows for expert in experts), strict=True)]
        self.expert_count = len(datasets[0])
        fold_of: dict[str, int] = {}
        for questions in self.questions:  # Each is dealt out on its own, so that no fold holds all of one.
            new = questions.take(key not in fold_of for key in questions.passage_keys)
            dealt = context_folds([example.context for example in new.examples])
            fold_of |= {key: (fold + len(fold_of)) % FOLDS for key, fold in zip(new.passage_keys, dealt, strict=True)}
        self.folds = [fold_of[key] for questions in self.questions for key in questions.passage_keys]
        self._datasets, self.decoding = datasets, replace(decoding, n_best_size=1)
        self.f1: Callable[[tuple[int, ...]], Floats] = functools.cache(self._f1)

    def _f1(self, members: tuple[int, ...]) -> Floats:
        """Each question's F1 under the product of these experts."""
        answered = [
            AnsweredQuestions(
                experts[0].questions,
                predict_dataset([experts[member] for member in members], self.decoding, Combination("best")),
            )
            for experts in self._datasets
        ]
        threshold, shifted = choose_threshold(answered, self.decoding)
        return np.concatenate([dataset.scores(threshold)[:, 1] for dataset in shifted])


def select_members(validation: Validation) -> Fits:
    """Start with the expert that has the best F1, and add the one that raises it most, until none does."""
    if len({key for questions in validation.questions for key in questions.passage_keys}) < 2:
        raise InputError("--method best is cross-validated, and needs two or more contexts in the validation files.")

    def greedy(mask: np.ndarray) -> Combination:
        kept, best = tuple[int, ...](), -1.0
        while larger := [tuple(sorted([*kept, new])) for new in range(validation.expert_count) if new not in kept]:
            scores = [validation.f1(members)[mask].mean() for members in larger]
            if max(scores) <= best:
                break
            kept, best = larger[int(np.argmax(scores))], max(scores)
        return Combination("best", tuple(float(expert in kept) for expert in range(validation.expert_count)))

    return cross_validate(greedy, validation.folds)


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

    def fit(mask: np.ndarray) -> Router:
        matrix = fit_coefficients(features[mask & drawn], validation.domains[mask & drawn], len(names))
        sureness.extend(softmax(features[~mask] @ matrix.T).max(axis=1))
        return Router(names, [expert_of(domain, mask) for domain in range(len(names))], matrix.round(4).tolist())

    sureness: list[float] = []  # Of each question's likeliest domain, by the router that has not seen it.
    whole, by_question = cross_validate(fit, validation.folds)
    least, weights = float(np.quantile(sureness, UNSURE_SHARE)), (1.0,) * validation.expert_count
    distinct = {id(router): router for router in [whole, *by_question]}
    fits = {
        key: Combination("route", weights, router=replace(distinct[key], least_probability=least)) for key in distinct
    }
    return fits[id(whole)], [fits[id(router)] for router in by_question]


MOST_QUESTIONS = 2000  # Plenty for a few numbers.
PRIOR_SPREAD = 1.0  # Of a Gaussian prior on log-weights and gate coefficients, centred on the plain product.


class FittingQuestion(NamedTuple):
    """An answerable validation question, as fitting needs it."""

    number: int  # Among all the validation questions.
    log_probabilities: Floats  # (experts, positions, 2)
    gold: np.ndarray  # (positions, 2): where a gold answer starts, and where one ends
    features: Floats  # (experts, GATE_FEATURES)


def fit_weights(method: str, validation: Validation) -> Fits:
    """`weighted` or `gate`, fitted on all the validation questions, and for each of them without its fold."""
    questions, contexts = list(_fitting_questions(validation)), [example.context for example in validation.examples]
    known = {contexts[question.number] for question in questions}
    if len(set(map(passage_key, known))) < 2:
        raise InputError(
            f"--method {method} is fitted on the validation files, and needs answers in two or more of their contexts. "
            "Save the experts' logits with --validation_file and --do_eval, or use --method product."
        )
    return cross_validate(
        lambda mask: fit(method, [question for question in questions if mask[question.number]]),
        context_folds(contexts, first=known),
    )


def _fitting_questions(validation: Validation) -> Iterable[FittingQuestion]:
    answerable = {
        f"{validation.questions[domain].name}/{example.id}": number
        for number, (domain, example) in enumerate(zip(validation.domains, validation.examples, strict=True))
        if example.spans
    }
    for key in sorted(sample_by_hash(answerable, MOST_QUESTIONS, seed=0)):
        number, example = answerable[key], validation.examples[answerable[key]]
        alignment = align(validation.rows[number], validation.decoding)
        ranges = alignment.offsets[alignment.real]
        ends = np.array(example.spans) - [0, 1]  # The first and the last character of each.
        gold = ((ranges[:, :1, None] <= ends) & (ends < ranges[:, 1:, None])).any(axis=1)
        if gold.any(axis=0).all():
            log_probabilities = alignment.log_probabilities()
            yield FittingQuestion(number, log_probabilities, gold, gate_features(log_probabilities))


def fit(method: str, evidence: Sequence[FittingQuestion]) -> Combination:
    """Fit a method's weights and gate. A question's weights are scale * softmax(bias + features @ gate).

    The scale changes no answer. It is fitted so that the others need not make up for experts that are too sure.
    """
    from scipy.optimize import minimize  # Slow to import, and the paper's method does without it.

    scores = np.concatenate([question.log_probabilities for question in evidence], axis=1)
    gold = np.concatenate([question.gold for question in evidence])
    features = np.stack([question.features for question in evidence])[
        ..., : len(GATE_FEATURES) if method == "gate" else 0
    ]
    sizes = np.array([len(question.gold) for question in evidence])
    firsts, experts = sizes.cumsum() - sizes, len(scores)

    def softmax_by_question(values: Floats) -> tuple[float, Floats]:
        """The sum of the questions' logsumexps, and its gradient."""
        top = np.maximum.reduceat(values, firsts)
        powers = np.exp(values - top.repeat(sizes, axis=0))
        totals = np.add.reduceat(powers, firsts)
        return (top + np.log(totals)).sum(), powers / totals.repeat(sizes, axis=0)

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        gate_logits = parameters[1 : experts + 1] + features @ parameters[experts + 1 :]
        shares = softmax(gate_logits)
        weights = np.exp(parameters[0]) * shares  # (questions, experts)
        combined = np.einsum("ne,enk->nk", weights.repeat(sizes, axis=0), scores)
        everywhere, given = softmax_by_question(combined)
        at_gold, wanted = softmax_by_question(np.where(gold, combined, -np.inf))
        by_log_weight = weights * np.add.reduceat(np.einsum("nk,enk->ne", given - wanted, scores), firsts)
        by_gate_logit = by_log_weight - shares * by_log_weight.sum(axis=1, keepdims=True)
        gradient = [[by_log_weight.sum()], by_gate_logit.sum(axis=0), np.einsum("qe,qef->f", by_gate_logit, features)]
        prior = parameters / PRIOR_SPREAD**2
        return everywhere - at_gold + float(parameters @ prior) / 2, np.concatenate(gradient) + prior

    start = np.zeros(1 + experts + features.shape[2])
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=[(-10, 10)] * len(start)).x
    weights = np.exp(best[1 : experts + 1])
    return Combination(method, tuple((weights / weights.mean()).tolist()), tuple(best[experts + 1 :].tolist()))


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
