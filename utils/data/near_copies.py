"""Know a passage again although some of its words were changed, as data augmentation does.

A passage's *sketch* is a MinHash of its words and pairs of words. The share of bytes in which two sketches agree
estimates the share of those that the two passages have in common. The text cannot be read back from it.
"""

import hashlib
import itertools
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .normalization import search_terms

# Runs store sketches, so their recipe must never change.
SKETCH_BYTES = 256
_FACTORS, _SHIFTS = np.frombuffer(hashlib.shake_128(b"qa-experts").digest(8 * SKETCH_BYTES), "<u4").reshape(2, -1)
FEWEST_WORDS = 7  # In a shorter passage, one other word makes another passage.

LEAST_AGREEMENT = 0.55  # A passage with a fifth of its words changed has about this.
COMPARED_A_BAND = 2


def sketch(text: str) -> bytes:
    """A passage's sketch. That of a very short one is empty."""
    words = search_terms(text)
    if len(words) < FEWEST_WORDS:
        return b""
    features = {*words, *map(" ".join, itertools.pairwise(["", *words, ""]))}
    hashes = np.array([zlib.crc32(feature.encode()) for feature in features], dtype=np.uint32)
    parts = np.split(hashes, range(1024, len(hashes), 1024))  # So that a long text needs little memory.
    least = np.min([(part[:, None] * (_FACTORS | 1) + _SHIFTS).min(axis=0) for part in parts], axis=0)
    return (least % 251).astype(np.uint8).tobytes()


@dataclass(frozen=True)
class SeenPassages:
    """Passages, as the sketch for each `passage_key`. Pages, and the runs of earlier releases, have only keys."""

    sketches: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, datasets: Iterable[Any]) -> "SeenPassages":
        """The passages of datasets of questions or of pages."""
        return cls({key: own for dataset in datasets for key, own in _sketches_of(dataset)})

    def __or__(self, other: "SeenPassages") -> "SeenPassages":
        added = {key: own for key, own in other.sketches.items() if not self.sketches.get(key)}
        return SeenPassages({**self.sketches, **added})

    def holds(self, dataset: Any) -> np.ndarray:
        """For each question or page, whether its passage is one of these, or a near copy of one."""
        asked = {key: own for key, own in _sketches_of(dataset) if own} if len(self._table) else {}
        near = set(itertools.compress(asked, self._has_near_copy(_as_table(asked.values()))))
        return np.array([key in self.sketches or key in near for key in dataset.passage_keys], dtype=bool)

    @cached_property
    def _table(self) -> np.ndarray:
        return _as_table(self.sketches[key] for key in sorted(self.sketches))

    @cached_property
    def _orders(self) -> np.ndarray:
        return np.argsort(self._table.view(np.uint32), axis=0, kind="stable").astype(np.int32)

    def _has_near_copy(self, asked: np.ndarray) -> np.ndarray:
        """Comparing all pairs would take quadratic time. Near copies are sure to agree in some *band* of four bytes,
        so for each band, a sketch is compared only with the first few that have the same one.
        """
        found = np.zeros(len(asked), dtype=bool)
        for band in range(SKETCH_BYTES // 4 if len(asked) else 0):
            order = self._orders[:, band]
            first = np.searchsorted(self._table.view(np.uint32)[order, band], asked.view(np.uint32)[:, band])
            for later in range(COMPARED_A_BAND):
                others = self._table[order.take(first + later, mode="clip")]
                found |= (others == asked).mean(axis=1) >= LEAST_AGREEMENT
        return found


def _sketches_of(dataset: Any) -> Iterable[tuple[str, bytes]]:
    return getattr(dataset, "sketches", dict.fromkeys(dataset.passage_keys, b"")).items()


def _as_table(sketches: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(sketches), np.uint8).reshape(-1, SKETCH_BYTES)
