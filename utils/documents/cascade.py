"""QuesBELM's cascade over documents: BM25 gives the candidates, a ranker cuts them, and a reader reads the rest.

All scores here are log-odds until they are shown.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.examples import Span, cuts_word, trim
from ..numerics import Floats, log_sum_exp, sigmoid
from ..postprocess.decoding import Prediction
from ..serving.requests import Result
from ..text.bm25 import index_terms, question_terms
from .sections import CELL_WALL, Passage, line_ends, sentences
from .table_rows import Excerpt

BM25_WEIGHT = 0.5
HIGH_RELEVANCE = 8.0  # Log-odds that a ranker seldom gives to a passage far down BM25's list.
ALL_TERMS = 2.0  # Log-odds in favour of a sentence that has all of the question's terms.
READER_WEIGHT = 0.5  # A span's score is the sum of two logits.
RELEVANT = 0.5  # The least `long_score` of a passage that is not merely the nearest, unless it has a short answer.
PLAUSIBLE = 0.25  # The least at which it may have one.
MARGIN_OF_EVEN_ODDS = 3.0  # A reader that always answers has no margin. A score of one half counts as this one.
YES_NO_QUESTION = re.compile(
    r"(is|are|was|were|do|does|did|can|could|may|must|will|would|should|has|have)\b(?!.* or )", re.IGNORECASE
)

Ranker = Callable[[str, Sequence[str]], Floats]
"""From a question and some texts to the log-odds that each is relevant."""


class RankedPassage(NamedTuple):
    """A passage that has passed the cut. Its `rank` is its `relevance`, less what it trails BM25's best by."""

    passage: Passage
    relevance: float
    rank: float


class Short(NamedTuple):
    """A short answer, as a range of its document's text. A stack's has `more` keys, and may be YES or NO."""

    text: str
    start: int
    end: int
    score: float
    margin: float = 0.0  # The log-odds by which the reader prefers it to "no answer".
    more: Mapping[str, Any] = {}


class Hit(NamedTuple):
    """A passage that was read, with its good short answers, best first. marking.py fills in the other fields."""

    passage: Passage
    long_score: float
    shorts: Sequence[Short]
    relevance: float  # By the ranker alone.
    sentence: Span | None = None  # A range of the passage's text.
    stands_out: bool = False
    doubt: str = ""  # Why it seems to be a near miss.
    missing_words: Sequence[str] = ()
    unknown_words: Sequence[str] = ()
    shared_words: Sequence[Span] = ()

    @property
    def is_relevant(self) -> bool:
        """Whether it is more than just the nearest passage."""
        return self.long_score >= (PLAUSIBLE if self.shorts else RELEVANT)


def shared_terms(question: str, texts: Sequence[str]) -> Floats:
    """The `Ranker` for want of a model. A text that has half of the question's terms is just relevant."""
    terms = set(question_terms(question))
    shares = np.array([len(terms & set(index_terms(text))) for text in texts]) / max(len(terms), 1)
    return np.log((shares + 0.1) / (1.1 - shares))


def cut(question: str, passages: Sequence[Passage], ranker: Ranker, count: int) -> list[RankedPassage]:
    """The `count` best of BM25's passages, best first.

    The ranker reads a few at a time, and stops once the next would need more than HIGH_RELEVANCE to come first.
    """
    lags = BM25_WEIGHT * np.array([passage.score - passages[0].score for passage in passages])
    relevance, ranks, step = np.zeros(0), np.zeros(0), count + 2
    for start in range(0, len(passages), step):
        if start and ranks.max() >= HIGH_RELEVANCE + lags[start]:
            break
        texts = [passage.context for passage in passages[start : start + step]]
        relevance = np.concatenate([relevance, ranker(question, texts)])
        ranks = relevance + lags[: len(relevance)]
    # A long passage on many things may hide from the ranker the one sentence that has all of the question's terms.
    if passages and ranks.max() < 0 and (sentence := _sentence_with(set(question_terms(question)), passages[0])):
        relevance[0] = ranks[0] = max(relevance[0], *ranker(question, [passages[0].lead_in + sentence]) + ALL_TERMS)
    return [
        RankedPassage(passages[i], float(relevance[i]), float(ranks[i]))
        for i in np.argsort(-ranks, kind="stable")[:count]
    ]


def _sentence_with(terms: set[str], passage: Passage) -> str:
    texts = (passage.text[start:end] for start, end in sentences(passage))
    return next((text for text in texts if terms < set(index_terms(text))), "")


def hits_of_spans(
    question: str,
    ranked: Sequence[RankedPassage],
    predictions: Sequence[Prediction],
    threshold: float | None,
    listed: int,
    temperature: float,
    knows_no_answer: bool,
) -> list[Hit]:
    """The passages with a reader's spans, best first. A span's margin is its score less that of "no answer".

    With a `threshold`, a span is good only if it loses to "no answer" by less, and its passage is plausible. Its score
    is a share of one softmax over "no answer" and the `listed` best spans of all passages, each held back by its rank.
    Only a reader that `knows_no_answer` can raise a passage, since one that does not finds an answer in any.
    """
    spans = [_margins(question, each.passage, prediction) for each, prediction in zip(ranked, predictions, strict=True)]
    lags = [(each.rank - ranked[0].rank) / READER_WEIGHT for each in ranked]
    values = sorted((margin + lag for own, lag in zip(spans, lags, strict=True) for *_, margin in own), reverse=True)
    (total,) = log_sum_exp(np.array([-(threshold or 0), *values[:listed]]) / temperature, axis=0)
    hits = []
    for (passage, relevance, rank), own, lag in zip(ranked, spans, lags, strict=True):
        long_score = _long_score(rank, own[0][2] + (threshold or 0) if own and knows_no_answer else -np.inf)
        shorts: list[Short] = []
        walls = sorted([*line_ends(passage), *(match.start() for match in CELL_WALL.finditer(passage.text))])
        for start, end, margin in own:
            if threshold is not None and (-margin > threshold or long_score < PLAUSIBLE):
                break
            start, end = trim(passage.text, start, min([end, *(wall for wall in walls if wall > start)]))
            if YES_NO_QUESTION.match(question):  # No few words answer it, and the sentence does.
                start, end = sentences_around(passage, start, end)
            is_fragment = shorts and cuts_word(passage.text, (start, end))
            start, end = passage.start + start, passage.start + end
            if not is_fragment and not any(start < short.end and short.start < end for short in shorts):
                score = float(np.exp((margin + lag) / temperature - total))
                own_margin = margin + (threshold or 0) if knows_no_answer else MARGIN_OF_EVEN_ODDS + _log_odds(score)
                shorts.append(Short(passage.document.text[start:end], start, end, score, own_margin))
        hits.append(Hit(passage, long_score, shorts, relevance))
    return sorted(hits, key=lambda hit: -hit.long_score)


def sentences_around(passage: Passage, start: int, end: int) -> Span:
    """A range of a passage's text, widened to whole sentences."""
    touched = [(first, last) for first, last in sentences(passage) if first < end and start < last] or [(start, end)]
    return touched[0][0], touched[-1][1]


def _margins(question: str, passage: Passage, prediction: Prediction) -> list[tuple[int, int, float]]:
    """The spans as ranges of the passage's text. Those that start in its lead-in are left out."""
    read = Excerpt(question, passage)
    spans = [span for span in prediction.spans if span.start >= len(passage.lead_in)]
    return [(read.in_text(start), read.in_text(end), score - prediction.null_score) for start, end, score in spans]


def _long_score(rank: float, margin: float) -> float:
    """A reader that finds an answer raises a passage. One that abstains does not lower it, since it often errs so."""
    return float(sigmoid(rank + READER_WEIGHT * max(margin, 0)))


def _log_odds(share: float) -> float:
    return float(np.log((share + 1e-9) / (1 + 1e-9 - share)))


def hits_of_stack(ranked: Sequence[RankedPassage], results: Sequence[Result]) -> list[Hit]:
    """The passages with the answers of a QuesBELM stack, best first. It has its own scores and thresholds."""
    hits = []
    for (passage, relevance, rank), result in zip(ranked, results, strict=True):
        start, end, first, last = (passage.start + result[key] for key in ("start", "end", "long_start", "long_end"))
        more = {key: result[key] for key in ("long_answer", "long_score")}
        more |= dict(zip(("long_start", "long_end"), _in_source(passage, first, last), strict=True))
        margin = MARGIN_OF_EVEN_ODDS + _log_odds(result["score"])
        short = Short(result["answer"], start, end, result["score"], margin, more)
        long_score = _long_score(rank, _log_odds(result["long_score"]) / READER_WEIGHT)
        hits.append(Hit(passage, long_score, [short] if result["answer"] or first < last else [], relevance))
    return sorted(hits, key=lambda hit: -hit.long_score)


def as_passages(hits: Sequence[Hit]) -> list[Result]:
    """What `ask` gives. `answer_at` and `sentence_at` are where those two start in `long_answer`, or -1."""
    results = []
    for hit in hits:
        passage, short = hit.passage, hit.shorts[0] if hit.shorts else Short("", 0, 0, 0.0)
        long_start, long_end = _in_source(passage, passage.start, passage.end)
        first, last = hit.sentence or (-1, -1)
        results.append(
            _located(passage, short, _first_place(hit))
            | {"headings": list(passage.headings), "long_answer": passage.text, "long_score": hit.long_score}
            | {"long_start": long_start, "long_end": long_end}
            | {"answer_at": short.start - passage.start if short.start < short.end else -1}
            | {"sentence": passage.text[first:last], "sentence_at": first, "stands_out": hit.stands_out}
            | {"doubt": hit.doubt, "shared_words_at": [list(span) for span in hit.shared_words]}
            | {"missing_words": list(hit.missing_words), "unknown_words": list(hit.unknown_words)}
        )
    return results


def _first_place(hit: Hit) -> int:
    """The start of a passage's marked sentences, or else of the one that has most of the question's words."""
    if hit.sentence:
        return hit.sentence[0]
    counts = {first: sum(first <= at < last for at, _ in hit.shared_words) for first, last in sentences(hit.passage)}
    return max(counts, key=counts.__getitem__, default=0)


def as_short_answers(hits: Sequence[Hit]) -> list[Result]:
    """What `search` gives: the short answers alone. The first is that of the best passage that has one."""
    results: dict[object, Result] = {}  # Passages that overlap may find the same.
    for passage, short in ((hit.passage, short) for hit in hits for short in hit.shorts):
        result = _located(passage, short) | dict(short.more)
        results.setdefault((result["document"], short.start, short.end, result.get("long_start")), result)
    first, *others = list(results.values()) or [{}]
    return [first, *sorted(others, key=lambda result: -result["score"])] if results else []


def _located(passage: Passage, short: Short, place: int = 0) -> Result:
    """Its page is that of the short answer, or else of this `place` in the passage."""
    document, (start, end) = passage.document, _in_source(passage, short.start, short.end)
    page = {"page": document.page_of(short.start if end else passage.start + place)} if document.page_starts else {}
    return {"answer": short.text, "score": short.score, "document": document.name, "start": start, "end": end} | page


def _in_source(passage: Passage, start: int, end: int) -> tuple[int, int]:
    return passage.document.in_source(start, end) if start < end else (0, 0)
