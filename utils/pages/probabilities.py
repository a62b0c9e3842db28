"""What every way of stacking starts from: the readers' probabilities of types and of words, and weights for them.

The paper's baseline is here too. It reads a whole page in windows, and finds both answers from one span.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..data.examples import AnswerType
from ..numerics import Floats, Ints, sigmoid, softmax
from ..postprocess.decoding import best_spans
from ..storage.logits import QuestionLogits
from .layout import ADDED, MARKUP, gold_words, word_offsets
from .page import Answer, Place, training_answer
from .page_logits import PageLogits, ReadCandidate, ReadPage

RankedAnswers = list[tuple[ReadCandidate, Answer, str]]
"""A page's best long answers, each with its best short answer and that answer's text."""

SPANS_AN_ANSWER = 20  # How deep the search goes for each further candidate.
MARGIN_SCALE = 4  # Keeps the sigmoid of a large margin apart from 1. Being monotone, it changes no ranking.


def word_spans(candidate: ReadCandidate, scores: Floats, max_words: int) -> tuple[Ints, Floats, Ints]:
    """What `best_spans` takes to search words. A span has no markup at its ends, and no added word anywhere."""
    words, is_added = candidate.context.split(" "), candidate.word_places[:, 0] == ADDED
    numbers = np.arange(len(words))
    is_added = is_added if len(is_added) else np.ones(1, dtype=bool)  # A candidate without words.
    real = np.array([bool(word) and word not in MARKUP for word in words]) & ~is_added
    stops = np.append(np.flatnonzero(is_added), len(words))
    limits = np.minimum(numbers + max_words, stops[np.searchsorted(stops, numbers, side="right")])
    return np.stack([numbers, numbers + real], axis=1), scores, limits


SHORT_TYPES = [AnswerType.SHORT, AnswerType.YES, AnswerType.NO]
TINY = 1e-30
MOST_FITTING_ROUNDS = 5000


class Weights(NamedTuple):
    """Each reader's share of the two averages. One that picks candidates well may place short answers badly."""

    types: Floats
    words: Floats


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
    answered: RankedAnswers | None = (
        None  # One reader's best answers, where only those are kept of its text and logits.
    )


def without_logits(stacked: StackedPage, answered: RankedAnswers) -> StackedPage:
    """A page with only what scoring and reporting need of it, once these are its answers."""
    no_words = np.zeros((0, 3), np.int32)
    kept = [  # A report marks the short answer in the best candidate. A view would hold on to the whole page's places.
        (replace(candidate, word_places=no_words if rank else candidate.word_places.copy()), answer, text)
        for rank, (candidate, answer, text) in enumerate(answered)
    ]
    emptied = [replace(candidate, context="", word_places=no_words) for candidate in stacked.page.candidates]
    return StackedPage(replace(stacked.page, candidates=emptied), [], stacked.types, kept)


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
    likelihoods = np.maximum(likelihoods, TINY, order="F")  # Each round sums down the columns.
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(MOST_FITTING_ROUNDS):
        earlier, weights = weights, weights * (likelihoods / (likelihoods @ weights)[:, None]).mean(axis=0)
        if np.abs(weights - earlier).max() < 1e-9:
            break
    return weights / weights.sum()


def choose_weights(given: Sequence[float], likelihoods: Floats, count: int) -> Floats:
    """Shares for `count` readers: the user's, or else fitted, or else equal. The pages may have no short spans."""
    weights = (
        np.array(given, dtype=float) if given else fit_weights(likelihoods) if len(likelihoods) else np.zeros(count)
    )
    return weights / weights.sum() if weights.any() else np.full(count, 1 / count)


def rank_whole_page(page: ReadPage, row: QuestionLogits, max_words: int, count: int) -> RankedAnswers:
    """The paper's baseline. A span scores as its start and end logits less those of its window's [CLS].

    The best span is the short answer, and the top-level candidate that holds it the long answer.
    """
    (whole,) = page.candidates
    if page.outline is None or not len(page.outline.top_level) or not len(row.offsets):
        return []
    words, top_level = whole.context.split(" "), page.outline.top_level
    word = np.searchsorted(word_offsets(words)[:, 0], row.offsets[:, 0], side="right") - 1
    token = whole.word_places[word, 0]
    holder = np.searchsorted(top_level[:, 1], token, side="right") - 1
    real = (holder >= 0) & (token < top_level[holder, 2]) & (row.offsets[:, 0] < row.offsets[:, 1])
    real &= np.array([text not in MARKUP for text in words])[word]
    # A span ends with its window, with its candidate, or after max_words words.
    window = np.repeat(np.arange(len(row.sizes)), row.sizes)
    order = window * (len(words) + max_words) + word
    part = window * (len(top_level) + 1) + holder
    limits = np.minimum(np.searchsorted(order, order + max_words), np.searchsorted(part, part, side="right"))
    margins = row.logits.astype(np.float64) - row.null_logits[window]
    depth = 1 + SPANS_AN_ANSWER * (count - 1)
    ranked: dict[int, tuple[ReadCandidate, Answer, str]] = {}
    for start, end, margin in best_spans(np.stack([word, word + real], axis=1), margins, limits, depth):
        index, *place = top_level[holder[np.argmax(word == start)]].tolist()
        first, last = np.searchsorted(whole.word_places[:, 0], place[:2]).tolist()
        candidate = ReadCandidate(index, Place(*place), " ".join(words[first:last]), whole.word_places[first:last])
        score = float(sigmoid(margin / MARGIN_SCALE))
        answer = Answer(candidate.place, (whole.place_of(start, end - 1),), long_score=score, short_score=score)
        ranked.setdefault(index, (candidate, answer, " ".join(words[start:end])))
    return list(ranked.values())[:count]
