"""The ways to combine experts: a small function for each, and METHODS, the table that --method chooses from.

A method takes E experts' aligned scores for one question. It returns an (N, 2) start and end score for each position,
and the score of giving no answer. The answer is the span (i <= j) with the highest start[i] + end[j].
One model is a product of one, so every stage decodes through here.

The router of --method route is a logistic regression on the words of a question and its context. They are hashed into
buckets, so it is only numbers and holds none of the user's text.
"""

import inspect
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import yaml

from ..data.examples import Example
from ..data.normalization import search_terms
from ..errors import InputError
from ..numerics import Floats, Ints, log_sum_exp, softmax
from ..storage.logits import DatasetLogits, QuestionLogits
from .alignment import Alignment, align
from .decoding import DecodingArguments, Prediction, best_spans

BUCKETS = 1024  # For the question, and as many for the context.
PRIOR_SPREAD = 3.0  # Of a Gaussian prior on the coefficients.
CHARACTERS_READ = 5000  # The start of a context shows its domain.

SETTINGS_HELP = "NAME=VALUE for the settings of a --method of your own. They are saved with it."

CombinedScores = tuple[Floats, float]


@dataclass(frozen=True)
class Router:
    """For each of D domains, its name, its expert and 2 * BUCKETS coefficients."""

    domains: Sequence[str]
    experts: Sequence[int]
    coefficients: Sequence[Sequence[float]]
    least_probability: float = 0.0  # Below this it is unsure.

    @cached_property
    def _matrix(self) -> Floats:
        return np.array(self.coefficients)

    def probabilities(self, example: Example) -> Floats:
        """(D,) how likely each domain is."""
        return softmax(self._matrix @ text_features(example))

    def expert_for(self, example: Example) -> int | None:
        """The expert of the likeliest domain, or None if the router is unsure."""
        probabilities = self.probabilities(example)
        return self.experts[int(probabilities.argmax())] if probabilities.max() >= self.least_probability else None


def text_features(example: Example) -> Floats:
    """(2 * BUCKETS,): which words the question has, then the context, each as a vector of length 1."""
    return np.concatenate([_bag_of_words(example.question), _bag_of_words(example.context[:CHARACTERS_READ])])


@lru_cache(maxsize=4096)
def _bag_of_words(text: str) -> Floats:
    buckets = list({zlib.crc32(term.encode()) % BUCKETS for term in search_terms(text)})
    bag = np.zeros(BUCKETS, dtype=np.float32)
    bag[buckets] = 1 / np.sqrt(max(len(buckets), 1))
    return bag


def fit_coefficients(features: Floats, domains: Ints, count: int) -> Floats:
    """(count, features) coefficients that make each row's domain likeliest. Every domain weighs the same in all."""
    from scipy.optimize import minimize  # Slow to import, and answering does without it.

    wanted = np.eye(count)[domains]
    shares = (len(domains) / count / np.bincount(domains)[domains])[:, None]

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        logits = features @ flat.reshape(count, -1).T
        log_probabilities = logits - log_sum_exp(logits, axis=1)
        gradient = (shares * (np.exp(log_probabilities) - wanted)).T @ features
        prior = flat / PRIOR_SPREAD**2
        return -(shares * wanted * log_probabilities).sum() + float(flat @ prior) / 2, gradient.ravel() + prior

    return minimize(loss_and_gradient, np.zeros(count * features.shape[1]), jac=True, method="L-BFGS-B").x.reshape(
        count, -1
    )


def settings_of(method: Callable[..., Any], given: Iterable[str]) -> dict[str, Any]:
    """All of a method's settings, from words of NAME=VALUE. Defaults too, so a saved run outlives their edit."""
    parameters = inspect.signature(method).parameters.values()
    settings = {each.name: each.default for each in parameters if each.default is not each.empty}
    for name, _, value in (word.partition("=") for word in given):
        if name not in settings:
            raise InputError(f"The method has no setting {name}. It has: {', '.join(settings) or 'none'}.")
        try:
            is_plain = type(settings[name]) in (int, float, str)
            settings[name] = type(settings[name])(value) if is_plain else yaml.safe_load(value)
        except (ValueError, yaml.YAMLError):
            raise InputError(f"--method_settings {name}={value}: give a value like {settings[name]!r}.") from None
    return settings


def product_of_experts(experts: Alignment, combination: "Combination") -> CombinedScores:
    """The paper's method: score(i, j) = sum over experts e of log p_start_e(i) + log p_end_e(j).

    A window's log-probabilities are its logits less a constant, so within a window summed logits pick the same span.
    """
    scores = experts.scores.sum(axis=0)
    # A question has no answer only if none of its windows has one, so its null score is that of the lowest.
    return scores, experts.nulls.sum(axis=0).min()


def mixture_of_experts(experts: Alignment, combination: "Combination") -> CombinedScores:
    """score(i, j) = log mean_e p_start_e(i) + log mean_e p_end_e(j).

    Each p is a softmax over the question's positions and "no answer", whose one score is halved for start and end.
    """
    halves = np.repeat(experts.nulls.min(axis=1)[:, None, None] / 2, 2, axis=2)
    totals = log_sum_exp(np.concatenate([experts.scores[:, experts.real], halves], axis=1), axis=1)
    mean = log_sum_exp(np.concatenate([experts.scores, halves], axis=1) - totals, axis=0)[0] - np.log(len(totals))
    return mean[:-1], mean[-1].sum()


def weighted_product(experts: Alignment, combination: "Combination") -> CombinedScores:
    """score(i, j) = sum over experts e of w_e * (log p_start_e(i) + log p_end_e(j)).

    With a gate, w_e is also multiplied by exp(gate . features_e), which differs from question to question.
    """
    weights = combination.weights_for(experts)
    return np.einsum("e,enk->nk", weights, experts.scores), (weights @ experts.nulls).min()


def mean_of_chosen(experts: Alignment, combination: "Combination") -> CombinedScores:
    """The product of only those experts that were chosen, as a mean, so that one and several have the same scale."""
    return experts.scores.mean(axis=0), experts.nulls.mean(axis=0).min()


METHODS: dict[str, Callable[..., CombinedScores]] = {
    "product": product_of_experts,
    "mixture": mixture_of_experts,
    "weighted": weighted_product,
    "gate": weighted_product,
    "route": mean_of_chosen,
    "best": mean_of_chosen,
}
CHOOSING_METHODS = ("route", "best")
FITTED_METHODS = ("weighted", "gate", *CHOOSING_METHODS)  # See fitting.py.
SUMMING_METHODS = ("product", "weighted", "gate")  # Their scores grow with the number of experts.
GATE_FEATURES = ("confidence", "entropy", "agreement")


@dataclass(frozen=True)
class Combination:
    """A method with its fitted numbers.

    `weights` average 1, and are equal if empty; for `best` they are 1 or 0. `gate` has a coefficient for each of
    GATE_FEATURES.
    """

    method: str = "product"
    weights: tuple[float, ...] = ()
    gate: tuple[float, ...] = ()
    router: Router | None = None
    method_settings: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"{self.method} is not a way to combine experts. Choose from {', '.join(METHODS)}.")

    def chosen(self, example: Example, count: int) -> list[int]:
        """Which of the `count` experts answer this question."""
        if self.router and (expert := self.router.expert_for(example)) is not None:
            return [expert]
        return [expert for expert in range(count) if self.method != "best" or not self.weights or self.weights[expert]]

    def combine(self, rows: Sequence[QuestionLogits], decoding: DecodingArguments) -> tuple[Alignment, Floats, float]:
        """The `chosen` experts' logits for one question on one axis, and their combined scores."""
        experts = align(rows, decoding)
        if not experts.real.any():  # There is no softmax over no tokens.
            return experts, *product_of_experts(experts, self)
        return experts, *METHODS[self.method](experts, self, **self.method_settings)

    def definition(self) -> dict[str, Any]:
        """The method and its numbers, as ensemble.json has them."""
        return {name: value for name, value in asdict(self).items() if value or name != "method_settings"}

    def predict(self, rows: Sequence[QuestionLogits], decoding: DecodingArguments) -> Prediction:
        """The best spans of one question, given each `chosen` expert's logits for it."""
        experts, scores, null = self.combine(rows, decoding)
        return Prediction(best_spans(experts.offsets, scores, experts.limits, decoding.n_best_size), float(null))

    def weights_for(self, alignment: Alignment) -> Floats:
        """(E,) the experts' weights for one question."""
        weights = np.array(self.weights or [1.0] * len(alignment.scores))
        if self.gate:
            weights *= softmax(gate_features(alignment.log_probabilities()) @ self.gate)
        return weights / weights.mean()


PRODUCT = Combination()


def predict_dataset(
    experts: Sequence[DatasetLogits], decoding: DecodingArguments, combination: Combination = PRODUCT
) -> list[Prediction]:
    """A prediction for each question. The experts must hold the same questions in the same order."""
    return predict_each(experts, decoding, itertools.repeat(combination))


def predict_each(
    experts: Sequence[DatasetLogits], decoding: DecodingArguments, fits: Iterator[Combination]
) -> list[Prediction]:
    """A prediction for each question, which takes its own combination from `fits`."""
    return [
        fit.predict([experts[expert].rows[number] for expert in fit.chosen(example, len(experts))], decoding)
        for (number, example), fit in zip(enumerate(experts[0].questions.examples), fits, strict=False)
    ]


def gate_features(log_probabilities: Floats) -> Floats:
    """What the gate knows of each expert: (experts, 3) from (experts, positions, 2), as means over start and end.

    Confidence is the log of an expert's highest probability. Agreement is the log of its Bhattacharyya
    coefficient with the experts' mean distribution.
    """
    probabilities = np.exp(log_probabilities)
    confidence = log_probabilities.max(axis=1)
    entropy = -(probabilities * log_probabilities).sum(axis=1)
    agreement = np.log(np.sqrt(probabilities * probabilities.mean(axis=0)).sum(axis=1))
    return np.stack([confidence, entropy, agreement], axis=1).mean(axis=2)
