"""The router of --method route: which domain is a question from? Logistic regression on its words and its context's.

Words are hashed into buckets, so the router is only numbers and holds none of the user's text.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ..data.examples import Example
from ..data.normalization import search_terms
from ..numerics import Floats, Ints, log_sum_exp, softmax

BUCKETS = 1024  # For the question, and as many for the context.
PRIOR_SPREAD = 3.0  # Of a Gaussian prior on the coefficients.
CHARACTERS_READ = 5000  # The start of a context shows its domain.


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
