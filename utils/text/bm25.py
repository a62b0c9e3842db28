"""BM25, which scores a passage by the terms that it shares with a question. Rare terms count most."""

import functools
import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..numerics import Floats, Ints
from .index_terms import index_terms, question_terms

SATURATION, LENGTH_WEIGHT = 1.5, 0.75  # The formula's k1 and b.


class TermCounts(NamedTuple):
    """The terms of P passages, with T entries in all. Those of several documents are joined without counting again."""

    sizes: Ints  # (P,) how many distinct terms each passage has
    terms: Ints  # (T,) a hash of each, passage after passage
    counts: Ints  # (T,) how often it stands in its passage

    @classmethod
    def of(cls, passages: Iterable[str]) -> "TermCounts":
        counters = [Counter(index_terms(text) or [""]) for text in passages]
        return cls(
            np.array([len(counter) for counter in counters], dtype=np.int32),
            np.array([_hash(term) for counter in counters for term in counter], dtype=np.int64),
            np.array([count for counter in counters for count in counter.values()], dtype=np.int32),
        )


class BM25:
    """Ranks the passages of one or more `TermCounts`, which are numbered in their order."""

    def __init__(self, parts: Sequence[TermCounts]) -> None:
        sizes, self._terms, self._counts = map(np.concatenate, zip(TermCounts.of([]), *parts, strict=True))
        self._firsts = sizes.cumsum() - sizes
        self._lengths = np.add.reduceat(self._counts, self._firsts)

    def has(self, term: str) -> bool:
        """Whether any passage has this term."""
        return bool((self._terms == _hash(term)).any())

    def best(self, question: str, count: int) -> tuple[Ints, Floats]:
        """The numbers and scores of the `count` best passages, best first. Of equal ones the earlier wins."""
        scores = np.zeros(len(self._lengths))
        relative_lengths = self._lengths * len(scores) / max(self._lengths.sum(), 1)
        damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * relative_lengths)
        for term, repeats in Counter(question_terms(question)).items():
            entries = np.flatnonzero(self._terms == _hash(term))
            passages, counts = np.searchsorted(self._firsts, entries, side="right") - 1, self._counts[entries]
            rarity = np.log(1 + (len(scores) - len(entries) + 0.5) / (len(entries) + 0.5))
            scores[passages] += repeats * rarity * counts / (counts + damping[passages])
        best = np.argsort(-scores, kind="stable")[:count]
        return best, scores[best]


@functools.lru_cache(maxsize=2**17)
def _hash(term: str) -> int:
    return int.from_bytes(hashlib.blake2b(term.encode(errors="replace"), digest_size=8).digest(), signed=True)
