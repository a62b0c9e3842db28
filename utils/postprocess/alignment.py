"""Put several experts' scores for one question on one axis: their shared tokens, or else segments of characters."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..numerics import Floats, Ints, log_sum_exp
from ..storage.logits import QuestionLogits, same_windows
from .decoding import DecodingArguments, span_limits, token_scores


class Alignment(NamedTuple):
    """E experts on N positions. A position with an empty range neither starts nor ends an answer."""

    offsets: Ints  # (N, 2) characters
    limits: Ints  # (N,) a span that starts at i ends before limits[i]
    scores: Floats  # (E, N, 2)
    nulls: Floats  # (E, windows); experts that do not share windows have only their lowest

    @property
    def real(self) -> np.ndarray:
        """(N,) whether a position has any characters."""
        return _real(self.offsets)

    def log_probabilities(self) -> Floats:
        """(E, real positions, 2): each expert's softmax over the whole question."""
        scores = self.scores[:, self.real]
        return scores - log_sum_exp(scores, axis=1)


def align(rows: Sequence[QuestionLogits], decoding: DecodingArguments) -> Alignment:
    """The experts' scores on common positions, so that they can be added or averaged."""
    scores, nulls = zip(*(token_scores(row, decoding.window_scores) for row in rows), strict=True)
    first, longest = rows[0], decoding.max_answer_length
    if all(same_windows(first, row) for row in rows[1:]):
        return Alignment(first.offsets, span_limits(first.sizes, longest), np.array(scores), np.array(nulls))
    lowest = np.array([[null.min()] for null in nulls])
    segments, limits, projected = _on_characters([row.offsets for row in rows], scores, longest)
    # A span does not reach across text that was left unread, as between the passages of --max_windows.
    gaps = np.append(np.searchsorted(segments[:, 0], _unread_starts(rows)), len(segments))
    limits = np.minimum(limits, gaps[np.searchsorted(gaps, np.arange(len(segments)), side="right")])
    return Alignment(segments, limits, projected, lowest)


def _unread_starts(rows: Sequence[QuestionLogits]) -> list[int]:
    """The characters at which more than a space is in no expert's window."""
    windows = sorted(
        (int(row.offsets[end - size, 0]), int(row.offsets[end - 1, 1]))
        for row in rows
        for size, end in zip(row.sizes, row.sizes.cumsum(), strict=True)
        if size
    )
    reached = itertools.accumulate((end for _, end in windows), max)
    return [end for end, (following, _) in zip(reached, windows[1:], strict=False) if following > end + 1]


def _on_characters(offsets: Sequence[Ints], scores: Sequence[Floats], longest: int) -> tuple[Ints, Ints, Floats]:
    """The context is cut wherever any expert has a token boundary.

    An expert gives a segment the best score of its tokens, in any window, that cover it. A span may not
    exceed `longest` tokens for any expert.
    """
    cuts = np.unique(np.concatenate([spans.ravel() for spans in offsets]))
    segments = np.stack([cuts[:-1], cuts[1:]], axis=1)
    projected = np.zeros((len(offsets), len(segments), 2))
    covered = np.zeros(len(segments), dtype=bool)
    limits = np.full(len(segments), len(segments))
    for expert, keep in enumerate(map(_real, offsets)):
        if not keep.any():
            continue
        spans, expert_scores = offsets[expert][keep], scores[expert][keep]
        best = _best_over_segments(np.searchsorted(cuts, spans), expert_scores, len(segments))
        seen = best[:, 0] > -np.inf
        covered |= seen
        # A character that this tokenizer drops gets the expert's worst score: unlikely, but not ruled out.
        projected[expert] = np.where(seen[:, None], best, expert_scores.min(axis=0))
        token_number = np.searchsorted(np.unique(spans[:, 0]), segments[:, 0], side="right")
        limits = np.minimum(limits, np.searchsorted(token_number, token_number + longest))
    segments[~covered, 1] = segments[~covered, 0]
    return segments, limits, projected


def _best_over_segments(ranges: Ints, scores: Floats, count: int) -> Floats:
    """For each of `count` segments, the highest score of the tokens whose half-open `ranges` hold it; else -inf."""
    widths = ranges[:, 1] - ranges[:, 0]
    token = np.repeat(np.arange(len(ranges)), widths)
    segment = ranges[token, 0] + np.arange(len(token)) - (np.cumsum(widths) - widths)[token]
    best = np.full((count, 2), -np.inf)
    np.maximum.at(best, segment, scores[token])
    return best


def _real(offsets: Ints) -> np.ndarray:
    return offsets[:, 0] < offsets[:, 1]
