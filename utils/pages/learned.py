"""--method learned: the paper's meta-learner, a small linear model over what the ranker and the readers said.

    P(long answer is c)  = softmax over the page's candidates and "none" of  long . features(c),  with "none" at 0
    P(short answer right) = P(long answer is c) * sigmoid(short . span_features(c))

Both are fitted by maximum likelihood under a Gaussian prior, so they are confidences that a threshold can use.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data.examples import AnswerType
from ..errors import InputError
from ..numerics import Floats, log_odds, log_sum_exp, sigmoid, softmax
from .layout import MARKUP
from .metrics import judge_short
from .page import gold_has_long
from .page_logits import ReadCandidate, ReadPage
from .probabilities import SHORT_TYPES, StackedPage, Weights, short_answer

# Each feature's prior mean. Features are scaled so that a weight of 1 is a large one.
CANDIDATE_FEATURES = {
    "bias": -1.0,
    "ranker": 0.0,  # log-odds / 4
    "ranker_behind_best": 1.0,  # the same, less that of the page's best candidate
    "position": 0.0,  # log(1 + top-level candidates before it) / 2
    "first_paragraph": 0.0,
    "in_lead": 0.0,
    "table": 0.0,
    "list": 0.0,
    "length": 0.0,  # log(tokens / 100)
    "shortness": 0.0,  # how far that lies below 0
}
READERS_PRIOR = 1.0  # Shared out among the readers, each of which adds its log-odds / 4.
SPAN_FEATURES = {"bias": 0.0, "span": 1.0, "short_type": 0.0, "table": 0.0}
PRIOR_SPREAD = 1.0
LOG_ODDS_SCALE = 4


def learned_long_scores(stacked: StackedPage, numbers: Mapping[str, Any]) -> Floats:
    """The chance that each candidate is the long answer."""
    weights = [*(numbers["long"][name] for name in CANDIDATE_FEATURES), *numbers["readers"]]
    return softmax(np.append(candidate_features(stacked) @ np.array(weights), 0.0))[:-1]


def learned_short_score(
    stacked: StackedPage, number: int, numbers: Mapping[str, Any], readers: Weights, probability: float
) -> float:
    """The chance that a right candidate's short answer is right too. It has this `probability` within the candidate."""
    weights = np.array([numbers["short"][name] for name in SPAN_FEATURES])
    return float(sigmoid(_span_features(stacked, number, readers, probability) @ weights))


def candidate_features(stacked: StackedPage) -> Floats:
    """(candidates, features): CANDIDATE_FEATURES, then each reader's log-odds of an answer."""
    page = stacked.page
    readers = log_odds(1 - stacked.types[:, :, AnswerType.NONE]) / LOG_ODDS_SCALE
    cut_scores = [candidate.cut_score for candidate in page.candidates]
    ranker = (
        log_odds([score or 0.0 for score in cut_scores]) / LOG_ODDS_SCALE
        if any(cut_scores)
        else np.zeros(len(cut_scores))
    )
    rows = [
        (1.0, score, score - ranker.max(), *_place_features(page, candidate))
        for candidate, score in zip(page.candidates, ranker, strict=True)
    ]
    return np.column_stack([np.array(rows).reshape(-1, len(CANDIDATE_FEATURES)), readers])


def _place_features(page: ReadPage, candidate: ReadCandidate) -> tuple[float, ...]:
    outline, place, tag = page.outline, candidate.place, _tag(candidate)
    length = np.log((place.end_token - place.start_token) / 100)
    return (
        np.log1p(outline.position(place) if outline else candidate.index) / 2,
        bool(outline and candidate.index == outline.first_paragraph),
        bool(outline and place.start_token < outline.lead_end),
        tag in ("<Table>", "<Tr>"),
        tag not in ("<Table>", "<Tr>", "<P>"),
        length,
        max(-length, 0.0),
    )


def _tag(candidate: ReadCandidate) -> str:
    return next((word for word in candidate.context.split(" ") if word in MARKUP), "<P>")


def _span_features(stacked: StackedPage, number: int, weights: Weights, probability: float) -> Floats:
    short_type = log_odds(weights.types @ stacked.types[number][:, SHORT_TYPES].sum(axis=1)) / LOG_ODDS_SCALE
    is_table = _tag(stacked.page.candidates[number]) in ("<Table>", "<Tr>")
    return np.array([1.0, log_odds(probability) / LOG_ODDS_SCALE, short_type, is_table])


def fit_learned(pages: Sequence[StackedPage], weights: Weights, max_words: int) -> dict[str, Any]:
    """Fit both parts on labelled pages. Where the cut has lost the gold candidate, "none" is right."""
    if any(stacked.page.is_whole for stacked in pages):
        raise InputError("--method learned weighs candidates, and this model reads whole pages.")
    choices, spans = [], []
    for stacked in pages:
        gold = stacked.page.annotations
        right = [
            gold_has_long(gold) and any(annotation.long.matches(candidate.place) for annotation in gold)
            for candidate in stacked.page.candidates
        ]
        choices.append((candidate_features(stacked), np.array(right, dtype=bool)))
        for number in np.flatnonzero(right).tolist():
            answer, _, probability = short_answer(stacked, number, weights, max_words)
            features = _span_features(stacked, number, weights, probability)
            spans.append((features[None], np.array([judge_short(answer, gold).correct])))
    readers = len(weights.types)
    long = fit_choices(choices, np.array([*CANDIDATE_FEATURES.values(), *[READERS_PRIOR / readers] * readers])).tolist()
    short = fit_choices(spans, np.array(list(SPAN_FEATURES.values()))).tolist()
    return {
        "long": dict(zip(CANDIDATE_FEATURES, long, strict=False)),
        "readers": long[-readers:],
        "short": dict(zip(SPAN_FEATURES, short, strict=True)),
    }


def fit_choices(choices: Sequence[tuple[Floats, np.ndarray]], prior: Floats) -> Floats:
    """The likeliest weights for choices among (options, features) and "none", each with a mask of its right options.

    With one option to a choice, this is logistic regression.
    """
    from scipy.optimize import minimize  # Slow to import, and the average does without it.

    width = 1 + max((len(right) for _, right in choices), default=0)
    features = np.zeros((len(choices), width, len(prior)))
    offered, wanted = np.zeros((2, len(choices), width), dtype=bool)
    for number, (options, right) in enumerate(choices):  # "none" comes first, with features of 0.
        features[number, 1 : 1 + len(right)] = options
        offered[number, : 1 + len(right)] = True
        wanted[number, : 1 + len(right)] = [not right.any(), *right]

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        among_all, among_right = (np.where(mask, features @ weights, -np.inf) for mask in (offered, wanted))
        loss = (log_sum_exp(among_all, axis=1) - log_sum_exp(among_right, axis=1)).sum()
        gradient = np.einsum("co,cof->f", softmax(among_all) - softmax(among_right), features)
        pull = (weights - prior) / PRIOR_SPREAD**2
        return loss + float(pull @ (weights - prior)) / 2, gradient + pull

    return minimize(loss_and_gradient, prior, jac=True, method="L-BFGS-B").x
