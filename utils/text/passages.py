"""Cut texts into passages of about a window each, and rank them for a question with BM25.

No tokenizer takes part, so the members of an ensemble are all given the same passages.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..data.examples import Example, Span, trim
from ..data.normalization import UNSPACED
from .bm25 import BM25, TermCounts

# Roughly what a subword tokenizer makes one token of.
ROUGH_TOKEN = re.compile(rf"[{UNSPACED}]|[A-Za-z]{{1,8}}|(?:(?![{UNSPACED}])\w){{1,3}}|\S")
SHARE_OF_WINDOW = 0.75  # The rest is for the question, and for tokenizers that cut more finely.
LONGEST_WORD = 6  # Rough tokens. An edge moves back by fewer than this to reach a space.


class PassageSize(NamedTuple):
    """The length of a passage and its overlap with the next, in rough tokens."""

    length: int
    overlap: int

    @classmethod
    def for_window(cls, max_seq_length: int, doc_stride: int) -> "PassageSize":
        """The size of a passage that nearly always fits into one window, beside its question."""
        length = max(min(int(SHARE_OF_WINDOW * max_seq_length), max_seq_length - 32), max_seq_length // 3, 1)
        return cls(length, min(length * doc_stride // max_seq_length, length - 1))


def cut_passages(text: str, size: PassageSize) -> list[Span]:
    """Overlapping ranges that cover the text, cut at spaces where there are any."""
    starts = np.fromiter((match.start() for match in ROUGH_TOKEN.finditer(text)), dtype=np.int64)

    def edge(token: int) -> int:
        if token >= len(starts):
            return len(text)
        nearby = starts[max(token - LONGEST_WORD + 1, 0) : token + 1].tolist()
        return next((at for at in reversed(nearby) if at == 0 or text[at - 1].isspace()), nearby[-1])

    firsts = range(0, max(len(starts) - size.overlap, 1), size.length - size.overlap)
    spans = (trim(text, edge(first), edge(first + size.length)) for first in firsts)
    return [(start, end) for start, end in dict.fromkeys(spans) if start < end]


def with_best_passages(examples: Sequence[Example], count: int, size: PassageSize) -> list[Example]:
    """The examples, each to be read only in its `count` best passages. A context that has no more is read whole."""
    by_context: dict[str, list[int]] = defaultdict(list)
    for number, example in enumerate(examples):
        by_context[example.context].append(number)
    cut = list(examples)
    for context, numbers in by_context.items():
        if len(spans := _passages_of(context, size)) > count:
            ranker = _ranker_of(context, size)
            for number in numbers:
                best, _ = ranker.best(cut[number].question, count)
                cut[number] = replace(cut[number], passages=tuple(spans[index] for index in sorted(best)))
    return cut


# A few are kept, for a program that asks one question after another about the same context.
_passages_of = lru_cache(maxsize=4)(cut_passages)


@lru_cache(maxsize=4)
def _ranker_of(context: str, size: PassageSize) -> BM25:
    return BM25([TermCounts.of(context[start:end] for start, end in _passages_of(context, size))])
