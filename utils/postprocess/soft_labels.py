"""A teacher's start and end distributions, placed on characters so that a student with any tokenizer can learn them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..numerics import Floats, Ints, log_sum_exp, sigmoid, softmax
from ..storage.logits import QuestionLogits
from .combining import SUMMING_METHODS, Combination
from .decoding import DecodingArguments


class SoftLabel(NamedTuple):
    """One question's distributions over N positions. What a column lacks to 1 is the chance of no answer."""

    characters: Ints  # (N, 2) each position's first and last character
    probabilities: Floats  # (N, 2) that the answer starts there, and that it ends there


def soft_label(
    rows: Sequence[QuestionLogits],
    combination: Combination,
    decoding: DecodingArguments,
    temperature: float,
    threshold: float | None,
) -> SoftLabel:
    """The softmax over the whole context of the teacher's scores. With a no-answer `threshold`, it may abstain."""
    experts, scores, null = combination.combine(rows, decoding)
    # A product of E experts is E times as sure as one of them. Its geometric mean has the same answer.
    temperature *= len(rows) if combination.method in SUMMING_METHODS else 1
    # A token that two windows share counts once, with its better score.
    ranges, position = np.unique(experts.offsets[experts.real], axis=0, return_inverse=True)
    if not len(ranges):
        return SoftLabel(ranges, np.zeros((0, 2)))
    best = np.full((len(ranges), 2), -np.inf)
    np.maximum.at(best, position.ravel(), scores[experts.real] / temperature)
    # A span's score is the sum of two logits, so the margin is halved.
    has_answer = (
        1.0 if threshold is None else sigmoid((log_sum_exp(best, 0).sum() - (null - threshold) / temperature) / 2)
    )
    return SoftLabel(ranges - [0, 1], has_answer * softmax(best, axis=0))


def on_window(label: SoftLabel, offsets: Ints) -> Floats:
    """(tokens, 2): the probabilities that fall on a window's context tokens, whose ranges are `offsets`."""
    real, target = np.flatnonzero(offsets[:, 0] < offsets[:, 1]), np.zeros((len(offsets), 2))
    if not len(real):
        return target
    (starts, ends), (firsts, lasts) = offsets[real].T, label.characters.T
    tokens = np.searchsorted(ends, firsts, side="right"), np.searchsorted(starts, lasts, side="right") - 1
    for side, character in enumerate((firsts, lasts)):
        inside = (starts[0] <= character) & (character < ends[-1])
        np.add.at(target[:, side], real[tokens[side][inside]], label.probabilities[inside, side])
    return target
