"""The answers and scores of the question-answering pipeline of transformers 4.57, from its windows' logits.

They differ from the stages': a score is p(start) * p(end) within one window, and equal texts add their scores up.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..numerics import Floats, softmax


class ReadWindow(NamedTuple):
    """A window's `tokenizers.Encoding`, which of its sequences is the context, and its (tokens, 2) logits."""

    encoding: Any
    context_sequence: int
    logits: Floats


def pipeline_answers(
    context: str,
    windows: Sequence[ReadWindow],
    classification_id: int | None,
    top_k: int = 1,
    max_answer_len: int = 15,
    handle_impossible_answer: bool = False,
    align_to_words: bool = True,
) -> list[dict[str, Any]]:
    """The `top_k` best of `{score, start, end, answer}`. A text's offsets are those at which it was first found."""
    by_text: dict[str, dict[str, Any]] = {}
    null_scores = []
    count = 2 * top_k + 10 if align_to_words else top_k  # Many spans snap to the same words.
    for window in windows:
        encoding = window.encoding
        allowed = np.array([sequence == window.context_sequence for sequence in encoding.sequence_ids])
        allowed |= np.array(encoding.ids) == classification_id
        probabilities = softmax(np.where(allowed[:, None], window.logits, np.float32(-1e4)), axis=0)
        null_scores.append(float(probabilities[0].prod()))
        probabilities[0] = 0
        for first, last, score in _likeliest_spans(probabilities, max_answer_len, count):
            if allowed[first] and allowed[last]:
                start, end = _characters(window, first, last, align_to_words)
                found = {"score": 0.0, "start": start, "end": end, "answer": context[start:end]}
                by_text.setdefault(context[start:end].lower(), found)["score"] += score
    answers = list(by_text.values())
    if handle_impossible_answer:
        answers.append({"score": min(null_scores), "start": 0, "end": 0, "answer": ""})
    return sorted(answers, key=lambda answer: -answer["score"])[:top_k]


def _likeliest_spans(probabilities: Floats, longest: int, count: int) -> Iterator[tuple[int, int, float]]:
    """(first token, last token, score), best first. In a tiny context the last of them are no spans, and score 0."""
    tokens = np.arange(len(probabilities))
    distance = tokens - tokens[:, None]
    scores = (np.outer(*probabilities.T) * ((distance >= 0) & (distance < longest))).ravel()
    best = np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    for index in best[np.argsort(-scores[best])].tolist():
        first, last = divmod(index, len(tokens))
        yield first, last, float(scores[index])


def _characters(window: ReadWindow, first: int, last: int, align_to_words: bool) -> tuple[int, int]:
    encoding = window.encoding
    words = encoding.token_to_word(first), encoding.token_to_word(last)
    if not align_to_words or None in words:
        return encoding.offsets[first][0], encoding.offsets[last][1]
    first_word, last_word = (encoding.word_to_chars(word, window.context_sequence) for word in words)
    return first_word[0], last_word[1]
