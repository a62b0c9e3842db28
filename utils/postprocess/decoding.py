"""The span search: the (i <= j) with the highest start[i] + end[j], over all of a question's windows."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ..errors import InputError, check_range
from ..numerics import Floats, Ints, softmax
from ..storage.logits import QuestionLogits

WindowScores = Literal["logits", "log_probabilities"]

STARTS_A_BLOCK = 8192  # Bounds the search's memory on a long document.
ThresholdSearch = Literal["exact", "golden", "calibrated"]
ShortScore = Literal["max", "sum"]


@dataclass(frozen=True)
class DecodingArguments:
    """The flags that say how logits become answers."""

    max_answer_length: int = field(default=30, metadata={"main": True, "help": "Longest answer, in tokens."})
    n_best_size: int = field(default=20, metadata={"help": "Answers listed in nbest_predictions.json."})
    window_scores: WindowScores = field(
        default="logits",
        metadata={"help": "What is compared across a question's windows. Within one, both pick the same span."},
    )
    null_score_diff_threshold: float | None = field(
        default=None,
        metadata={
            "help": "Abstain where the null score beats the best span's by more than this. If not given, it is "
            "tuned on the validation files, or is 0 without any."
        },
    )

    def __post_init__(self) -> None:
        check_range(self, "max_answer_length", "n_best_size", least=1)
        if not math.isfinite(self.null_score_diff_threshold or 0):
            raise InputError("--null_score_diff_threshold must be a finite number.")


class ScoredSpan(NamedTuple):
    """A half-open range of characters, with its start score plus its end score."""

    start: int
    end: int
    score: float


@dataclass(frozen=True, slots=True)
class Prediction:
    """A question's best spans, best first, and the score of giving no answer."""

    spans: list[ScoredSpan]
    null_score: float

    def text(self, context: str) -> str:
        """The best span's text; empty if the context has no span."""
        return context[self.spans[0].start : self.spans[0].end] if self.spans else ""

    @property
    def null_margin(self) -> float:
        """By how much "no answer" beats the best span."""
        return self.null_score - self.spans[0].score if self.spans else math.inf

    def ranked(self, threshold: float | None) -> list[ScoredSpan]:
        """The n-best list, best first. With a `threshold` it has the empty span, whose score is lowered by that."""
        if threshold is None and self.spans:
            return self.spans
        null = ScoredSpan(0, 0, self.null_score - (threshold or 0))
        if threshold is None or self.null_margin > threshold:
            return [null, *self.spans]
        return [self.spans[0], *sorted([*self.spans[1:], null], key=lambda span: -span.score)]


def probabilities(ranked: Sequence[ScoredSpan], temperature: float) -> list[float]:
    """The softmax over an n-best list."""
    return softmax(np.array([span.score for span in ranked]) / temperature).tolist()


def token_scores(row: QuestionLogits, window_scores: WindowScores) -> tuple[Floats, Floats]:
    """The (T, 2) scores of the tokens, and the (W,) score of "no answer" in each window."""
    scores, nulls = row.logits.astype(np.float64), row.null_logits.astype(np.float64)
    if window_scores == "log_probabilities":
        scores -= np.repeat(row.log_normalizers, row.sizes, axis=0)
        nulls -= row.log_normalizers
    return scores, nulls.sum(axis=1)


def span_limits(sizes: Ints, max_length: int) -> Ints:
    """For each token, where the spans that start there must stop: after `max_length` tokens, or with its window."""
    window_ends = sizes.cumsum().repeat(sizes)
    return np.minimum(np.arange(max_length, len(window_ends) + max_length), window_ends)


def best_spans(offsets: Ints, scores: Floats, limits: Ints, count: int) -> list[ScoredSpan]:
    """The `count` best distinct character spans over positions i <= j < limits[i]. The search is exact.

    Of equal scores the earlier start wins, then the earlier end.
    """
    if not len(scores):
        return []
    scores = np.where(offsets[:, :1] < offsets[:, 1:], scores, -np.inf)
    if count == 1:  # Mostly the one best start and the one best end make a span.
        i, j = scores.argmax(axis=0).tolist()
        best = scores[i, 0], scores[j, 1]
        if i <= j < limits[i] and best[0] > -np.inf and np.count_nonzero(scores == best) == 2:
            return [ScoredSpan(int(offsets[i, 0]), int(offsets[j, 1]), float(best[0] + best[1]))]
    blocks = [_search_block(offsets, scores, limits, count, first) for first in range(0, len(scores), STARTS_A_BLOCK)]
    if len(blocks) == 1:
        return blocks[0]
    distinct: dict[tuple[int, int], ScoredSpan] = {}
    for span in sorted(itertools.chain(*blocks), key=lambda span: (-span.score, span.start, span.end)):
        distinct.setdefault((span.start, span.end), span)
    return list(distinct.values())[:count]


def _search_block(offsets: Ints, scores: Floats, limits: Ints, count: int, first_start: int) -> list[ScoredSpan]:
    positions = np.arange(first_start, min(first_start + STARTS_A_BLOCK, len(scores)))
    width = int((limits[positions] - positions).max())
    ends = positions[:, None] + np.arange(width)
    # totals[i * width + d] is the score of the span from the block's i-th position to d further on.
    totals = scores[positions, :1] + scores[first_start : positions[-1] + width, 1].take(
        ends - first_start, mode="clip"
    )
    totals = np.where(ends < limits[positions, None], totals, -np.inf).ravel()
    # Overlapping windows repeat spans, so look further down the ranking until enough are distinct.
    depth = 2 * count
    while True:
        floor = np.partition(totals, -depth)[-depth] if depth < len(totals) else -np.inf
        top = np.flatnonzero((totals >= floor) & (totals > -np.inf))
        first, extra = np.divmod(top + first_start * width, width)
        starts, stops = offsets[first, 0], offsets[first + extra, 1]
        order = np.lexsort((stops, starts, -totals[top]))
        found: dict[tuple[int, int], float] = {}
        for start, stop, score in zip(*(part[order].tolist() for part in (starts, stops, totals[top])), strict=True):
            found.setdefault((start, stop), score)
            if len(found) == count:
                break
        if len(found) == count or floor == -np.inf:
            return [ScoredSpan(start, stop, score) for (start, stop), score in found.items()]
        depth *= 4


@dataclass(frozen=True)
class ThresholdArguments:
    """The flags that say when a page is answered."""

    threshold_search: ThresholdSearch = field(
        default="exact",
        metadata={
            "main": True,
            "help": "For pages: how thresholds are fitted. golden is the paper's; calibrated is for learned.",
        },
    )
    short_score: ShortScore = field(
        default="max", metadata={"help": "For pages: the max (the paper's) or the sum of P(short), P(yes) and P(no)."}
    )
    long_threshold: float | None = field(
        default=None, metadata={"help": "For pages: abstain below this. If not given, it is fitted on validation."}
    )
    short_threshold: float | None = field(
        default=None, metadata={"help": "For pages: abstain from a short answer below this."}
    )

    def __post_init__(self) -> None:
        check_range(self, "long_threshold", "short_threshold", least=0, most=1)
