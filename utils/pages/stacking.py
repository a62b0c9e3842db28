"""QuesBELM's stack: readers' probabilities are mapped from tokens to words, then averaged with weights.

One reader is a stack of one, so every stage answers pages through here.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..data.examples import AnswerType
from ..numerics import Floats, softmax
from ..postprocess.decoding import best_spans
from ..storage.logits import QuestionLogits
from .candidates import gold_words, word_offsets
from .examples import Answer, training_answer
from .logits import PageLogits, ReadCandidate, ReadPage
from .word_spans import rank_whole_page, word_spans

ShortScore = Literal["max", "sum"]
SHORT_TYPES = [AnswerType.SHORT, AnswerType.YES, AnswerType.NO]
TINY = 1e-30
MOST_FITTING_ROUNDS = 5000


class Weights(NamedTuple):
    """Each reader's share of the two averages. One that picks candidates well may place short answers badly."""

    types: Floats
    words: Floats


ONE_READER = Weights(np.ones(1), np.ones(1))


def _window_types(row: QuestionLogits) -> Floats:
    """(windows, 5) probabilities."""
    return softmax(np.asarray(row.type_logits, dtype=np.float64))


def type_probabilities(row: QuestionLogits) -> Floats:
    """A candidate's five probabilities. It scores as its best window, as a long answer and as a short one.

    The two may be different windows, since a gold window without the short span is trained as LONG.
    """
    windows = _window_types(row)
    merged = windows[windows[:, SHORT_TYPES].sum(axis=1).argmax()].copy()
    lowest_none = windows[:, AnswerType.NONE].min()
    merged[AnswerType.LONG] += merged[AnswerType.NONE] - lowest_none
    merged[AnswerType.NONE] = lowest_none
    return merged


def word_probabilities(row: QuestionLogits, words: Sequence[str]) -> Floats:
    """(words, 2) probabilities of starting and ending the short answer: the sums over each word's tokens.

    Spans are trained only where there is one, so a window counts in proportion to its P(short).
    """
    shares = _window_types(row)[:, AnswerType.SHORT] + TINY
    tokens = np.exp(row.logits.astype(np.float64) - np.repeat(row.log_normalizers, row.sizes, axis=0))
    tokens *= np.repeat(shares / shares.sum(), row.sizes)[:, None]
    real = row.offsets[:, 0] < row.offsets[:, 1]
    word = np.searchsorted(word_offsets(words)[:, 0], row.offsets[real, 0], side="right") - 1
    summed = np.zeros((len(words), 2))
    np.add.at(summed, word, tokens[real])
    return summed


@dataclass(frozen=True)
class StackedPage:
    """A page with the candidates that every reader has read. `logits[c][r]` is reader r's for candidate c."""

    page: ReadPage
    logits: Sequence[Sequence[QuestionLogits]]
    types: Floats  # (candidates, readers, 5)


def stack_pages(readers: Sequence[PageLogits]) -> list[StackedPage]:
    """Set the readers' logits side by side for each page, in the first's order. They must hold the same pages."""
    read = [
        {
            page.id: dict(zip((candidate.index for candidate in page.candidates), rows, strict=True))
            for page, rows in reader.by_page()
        }
        for reader in readers
    ]
    stacked = []
    for page in readers[0].pages:
        shared = [
            candidate for candidate in page.candidates if all(candidate.index in by_page[page.id] for by_page in read)
        ]
        logits = [[by_page[page.id][candidate.index] for by_page in read] for candidate in shared]
        types = np.array([[type_probabilities(row) for row in rows] for rows in logits])
        shape = (len(shared), len(readers), len(AnswerType))
        stacked.append(StackedPage(replace(page, candidates=shared), logits, types.reshape(shape)))
    return stacked


def rank_answers(
    stacked: StackedPage, weights: Weights, short_score: ShortScore, max_words: int, count: int
) -> list[tuple[ReadCandidate, Answer, str]]:
    """The `count` best long answers, best first, each with its best short answer and that answer's text."""
    if stacked.page.is_whole:
        return rank_whole_page(stacked.page, stacked.logits[0][0], max_words, count)
    types = np.einsum("crt,r->ct", stacked.types, weights.types)
    long_scores = np.minimum(types[:, : AnswerType.NONE].sum(axis=1), 1.0)  # 1 - P(none)
    ranked = []
    for number in np.argsort(-long_scores, kind="stable")[:count].tolist():
        shorts = types[number, SHORT_TYPES]
        # "sum" is the authors' 1 - P(none) - P(long).
        score = float(shorts.max() if short_score == "max" else shorts.sum())
        answer, text, _ = short_answer(stacked, number, weights, max_words)
        answer = answer._replace(long_score=float(long_scores[number]), short_score=score if text else 0.0)
        ranked.append((stacked.page.candidates[number], answer, text))
    return ranked


def short_answer(stacked: StackedPage, number: int, weights: Weights, max_words: int) -> tuple[Answer, str, float]:
    """A candidate as an answer without scores, its short answer's text, and that one's probability within it."""
    candidate, shorts = stacked.page.candidates[number], weights.types @ stacked.types[number][:, SHORT_TYPES]
    kind, words = SHORT_TYPES[int(shorts.argmax())], candidate.context.split(" ")
    if kind != AnswerType.SHORT:
        return Answer(candidate.place, yes_no=kind.name), kind.name, float(shorts.max() / (shorts.sum() + TINY))
    pairs = [(row, weight) for row, weight in zip(stacked.logits[number], weights.words, strict=True) if weight]
    if not any(row.logits.any() for row, _ in pairs):  # A cross-encoder only ranks, and has no logits for spans.
        return Answer(candidate.place), "", 0.0
    mean = sum(weight * word_probabilities(row, words) for row, weight in pairs)
    spans = best_spans(*word_spans(candidate, np.log(np.maximum(mean, TINY)), max_words), 1)
    if not spans:
        return Answer(candidate.place), "", 0.0
    start, end, score = spans[0]
    return Answer(candidate.place, (candidate.place_of(start, end - 1),)), " ".join(words[start:end]), math.exp(score)


def gold_likelihoods(pages: Iterable[StackedPage]) -> tuple[Floats, Floats]:
    """What each reader gave to every candidate's gold type, and to each end of a short span, as (facts, readers)."""
    of_types: list[Floats] = []
    of_words: list[Floats] = []
    for stacked in pages:
        gold = training_answer(stacked.page.annotations)
        if stacked.page.is_whole:
            of_types.append(stacked.types[0, :, gold.answer_type])
            continue
        for candidate, rows, types in zip(stacked.page.candidates, stacked.logits, stacked.types, strict=True):
            if gold.long.matches(candidate.place):
                of_types.append(types[:, gold.answer_type])
                words = candidate.context.split(" ")
                if ends := gold_words(words, candidate.word_places[:, 0].tolist(), gold):
                    of_words += list(np.array([word_probabilities(row, words)[ends, (0, 1)] for row in rows]).T)
            elif not any(annotation.long.matches(candidate.place) for annotation in stacked.page.annotations):
                of_types.append(types[:, AnswerType.NONE])
    return np.array(of_types), np.array(of_words)


def fit_weights(likelihoods: Floats) -> Floats:
    """The weights, summing to 1, that make (facts, readers) likelihoods most probable as a mixture.

    The log-likelihood is concave in them, so expectation-maximisation finds the best. F1 would be a step
    function of the weights, and too noisy on a few hundred pages.
    """
    likelihoods = np.maximum(likelihoods, TINY)
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(MOST_FITTING_ROUNDS):
        earlier, weights = weights, weights * (likelihoods / (likelihoods @ weights)[:, None]).mean(axis=0)
        if np.abs(weights - earlier).max() < 1e-9:
            break
    return weights / weights.sum()


def choose_weights(given: Sequence[float], likelihoods: Floats, taking_part: np.ndarray) -> Floats:
    """Shares for the readers in the mask `taking_part`: the user's, or else fitted, or else equal."""
    weights = np.zeros(len(taking_part))
    if given:
        weights[taking_part] = np.array(given)[taking_part]
    elif len(likelihoods):  # The validation pages may have no short spans.
        weights[taking_part] = fit_weights(likelihoods[:, taking_part])
    return weights / weights.sum() if weights.any() else taking_part / taking_part.sum()
