"""The paper's baseline, which reads a whole page in windows, and finds both answers from one span."""

import numpy as np

from ..numerics import sigmoid
from ..postprocess.decoding import best_spans
from ..storage.logits import QuestionLogits
from .candidates import word_offsets
from .layout import MARKUP
from .page import Answer, Place
from .page_logits import ReadCandidate, ReadPage
from .probabilities import RankedAnswers

SPANS_AN_ANSWER = 20  # How deep the search goes for each further candidate.
MARGIN_SCALE = 4  # Keeps the sigmoid of a large margin apart from 1. Being monotone, it changes no ranking.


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
