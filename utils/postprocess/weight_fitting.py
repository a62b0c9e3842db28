"""Fit the weights of a product, and a gate, so that the validation answers are as likely as they can be.

Likelihood uses every question's whole distribution. F1 would be a step function of the weights, and too noisy on a
few hundred questions.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..data.examples import context_folds, passage_key, sample_by_hash
from ..errors import InputError
from ..numerics import Floats, softmax
from ..storage.logits import DatasetLogits
from .alignment import align
from .combining import GATE_FEATURES, Combination, chosen_rows, gate_features
from .decoding import DecodingArguments, Prediction
from .selection import Validation, fit_router, select_members
from .thresholds import FOLDS

MOST_QUESTIONS = 2000  # Plenty for a few numbers.
PRIOR_SPREAD = 1.0  # Of a Gaussian prior on log-weights and gate coefficients, centred on the plain product.


class FittingQuestion(NamedTuple):
    """An answerable validation question, as fitting needs it."""

    context: str
    log_probabilities: Floats  # (experts, positions, 2)
    gold: np.ndarray  # (positions, 2): where a gold answer starts, and where one ends
    features: Floats  # (experts, GATE_FEATURES)


def fit_and_cross_validate(
    method: str, datasets: Sequence[Sequence[DatasetLogits]], decoding: DecodingArguments
) -> tuple[Combination, list[list[Prediction]]]:
    """`weighted` or `gate` fitted on all of `datasets[d][expert]`, and their predictions by fits on other contexts."""
    whole, by_context = fit_folds(method, datasets, decoding)
    return whole, [
        [
            by_context[example.context].predict([expert.rows[number] for expert in experts], decoding)
            for number, example in enumerate(experts[0].questions.examples)
        ]
        for experts in datasets
    ]


def fit_folds(
    method: str,
    datasets: Sequence[Sequence[DatasetLogits]],
    decoding: DecodingArguments,
    trained_on: Sequence[Collection[str]] = (),
) -> tuple[Combination, dict[str, Combination]]:
    """The combination fitted on all of `datasets[d][expert]`, and for each context one that was fitted without it.

    `trained_on` names each expert's own training data, which the router matches with the datasets' names.
    """
    if method == "best":
        return select_members(Validation(datasets, decoding))
    if method == "route":
        return fit_router(Validation(datasets, decoding), trained_on or [()] * len(datasets[0]))
    questions = list(_fitting_questions(datasets, decoding))
    known = {question.context for question in questions}
    if len(set(map(passage_key, known))) < 2:
        raise InputError(
            f"--method {method} is fitted on the validation files, and needs answers in two or more of their contexts. "
            "Save the experts' logits with --validation_file and --do_eval, or use --method product."
        )
    contexts = (example.context for experts in datasets for example in experts[0].questions.examples)
    folds = context_folds(contexts, FOLDS, first=known)
    fits = [
        fit(method, [question for question in questions if folds[question.context] != fold]) for fold in range(FOLDS)
    ]
    return fit(method, questions), {context: fits[fold] for context, fold in folds.items()}


def predict_by_context(
    experts: Sequence[DatasetLogits], decoding: DecodingArguments, fits: Mapping[str, Combination]
) -> list[Prediction]:
    """A prediction for each question, by the combination that `fits` has for its context."""
    return [
        fits[example.context].predict(chosen_rows(experts, number, fits[example.context]), decoding)
        for number, example in enumerate(experts[0].questions.examples)
    ]


def _fitting_questions(
    datasets: Sequence[Sequence[DatasetLogits]], decoding: DecodingArguments
) -> Iterable[FittingQuestion]:
    answerable = {
        f"{experts[0].questions.name}/{example.id}": (experts, number, example)
        for experts in datasets
        for number, example in enumerate(experts[0].questions.examples)
        if example.spans
    }
    for key in sorted(sample_by_hash(answerable, MOST_QUESTIONS, seed=0)):
        experts, number, example = answerable[key]
        alignment = align([expert.rows[number] for expert in experts], decoding)
        ranges = alignment.offsets[alignment.real]
        ends = np.array(example.spans) - [0, 1]  # The first and the last character of each.
        gold = ((ranges[:, :1, None] <= ends) & (ends < ranges[:, 1:, None])).any(axis=1)
        if gold.any(axis=0).all():
            log_probabilities = alignment.log_probabilities()
            yield FittingQuestion(example.context, log_probabilities, gold, gate_features(log_probabilities))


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
