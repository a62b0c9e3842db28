"""Merge the answers that were found in several passages into one list, with scores that compare across them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.answer_spans import cuts_word
from ..numerics import log_sum_exp
from ..postprocess.decoding import Prediction
from ..search.document_index import Passage
from ..search.documents import Document

PASSAGES_READ = 5
RERANKED_FOR_EACH = 4  # A cross-encoder is shown this many times the passages that are then read.


class Found(NamedTuple):
    """A span of a document's text. `margin` is its score less that of "no answer" in its passage."""

    document: Document
    start: int
    end: int
    margin: float

    def overlaps(self, other: "Found") -> bool:
        """Whether the two share a character."""
        return self.document is other.document and self.start < other.end and other.start < self.end


def merge_answers(
    passages: Sequence[Passage],
    predictions: Sequence[Prediction],
    threshold: float | None,
    listed: int,
    temperature: float,
) -> list[dict[str, Any]]:
    """All passages' spans, best first, less those that overlap a better one or lose to "no answer" by `threshold`.

    A score is a share of one softmax over "no answer" and the `listed` best margins of all the passages. So a passage
    that has no answer gets no score, however sure the model is of which of its spans is the least bad.
    """
    spans = [
        Found(passage.document, passage.start + start, passage.start + end, score - prediction.null_score)
        for passage, prediction in zip(passages, predictions, strict=True)
        for start, end, score in prediction.spans
    ]
    distinct: dict[tuple[str, int, int], Found] = {}  # Passages overlap, so a span may be found twice.
    for found in sorted(spans, key=lambda found: -found.margin):
        distinct.setdefault((found.document.name, found.start, found.end), found)
    margins = [found.margin for found in distinct.values()]
    (total,) = log_sum_exp(np.array([-(threshold or 0), *margins[:listed]]) / temperature, axis=0)
    kept: list[Found] = []
    for found in distinct.values():
        if threshold is not None and -found.margin > threshold:
            break
        is_fragment = bool(kept) and cuts_word(found.document.text, (found.start, found.end))
        if not is_fragment and not any(map(found.overlaps, kept)):
            kept.append(found)
    return [
        located(document, {"answer": document.text[start:end], "score": float(np.exp(margin / temperature - total))})
        | _offsets(document, start, end)
        for document, start, end, margin in kept
    ]


def located(document: Document, result: Mapping[str, Any]) -> dict[str, Any]:
    """The result with its document's name."""
    return {**result, "document": document.name}


def _offsets(document: Document, start: int, end: int) -> dict[str, int]:
    offsets = dict(zip(("start", "end"), document.in_source(start, end), strict=True))
    return offsets | ({"page": document.page_of(start)} if document.page_starts else {})


def merge_page_answers(passages: Sequence[Passage], results: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The same for QuesBELM's answer to each passage. Its scores are probabilities, and compare as they are."""
    merged: dict[tuple[Any, ...], dict[str, Any]] = {}
    pairs = sorted(zip(passages, results, strict=True), key=lambda pair: (-pair[1]["score"], -pair[1]["long_score"]))
    for (document, shift, _, _), result in pairs:
        if not (result["answer"] or result["long_answer"]):
            continue
        found = located(document, result)
        for start, end in (("long_start", "long_end"), ("start", "end")):
            if result[start] < result[end]:
                offsets = _offsets(document, result[start] + shift, result[end] + shift)
                found |= {start: offsets.pop("start"), end: offsets.pop("end"), **offsets}
        place = (found["start"], found["end"]) if found["end"] else (found["long_start"], found["long_end"])
        merged.setdefault((document.name, *place), found)
    return list(merged.values())
