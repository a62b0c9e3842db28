"""BM25, which scores a passage by the terms that it shares with a question. Rare terms count most."""

import functools
import hashlib
import itertools
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import Stemmer

from ..data.normalization import TERM, UNSPACED
from ..numerics import Floats, Ints

# Snowball's stemmer for each script, as Unicode names it. Words of other scripts stay whole.
LANGUAGES = {"LATIN": "english", "CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi"}
INVISIBLE = dict.fromkeys(map(ord, "\xad\u200c\u200d\u2060\ufeff"))  # A soft hyphen, and joiners.
ACCENTS = re.compile("(?!(?<=и)\u0306)[\u0300-\u036f]")  # Russian's й is a letter of its own.
PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "ı": "i"})
BETWEEN_PARTS = re.compile(r"_+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# English function words, and the parts that contractions such as "won't" are cut into.
STOP_WORDS = frozenset(
    """a an the this that these those all any both each few more most other some such no own same
    i me my myself we our ours ourselves you your yours yourself yourselves he him his himself she her hers herself
    it its itself they them their theirs themselves what which who whom when where why how
    am is are was were be been being have has had having do does did doing can will should
    about above after against at before below between by down during for from in into of off on out over through to
    under until up with and as because but if nor or so than while again further here there just not now once only then
    too very d ll m ma o re s t ve y ain aren couldn didn doesn don hadn hasn haven isn mightn mustn needn shan shouldn
    wasn weren won wouldn""".split()  # noqa: SIM905
)
_stemming = threading.Lock()

SATURATION, LENGTH_WEIGHT = 1.5, 0.75  # The formula's k1 and b.


def index_terms(text: str) -> list[str]:
    """The stems of a text's words. In a script without spaces, each character and each pair is a term."""
    words = TERM.findall(text if text.isascii() else unicodedata.normalize("NFKC", text.translate(INVISIBLE)))
    terms = [term for word in words for term in _terms_of(word)]
    if text.isascii() or not re.search(f"[{UNSPACED}]", text):
        return terms
    return terms + [one + other for one, other in itertools.pairwise(words) if len(one) == len(other) == 1]


def question_terms(question: str) -> list[str]:
    """The terms that say what a question is about. BM25 would take "what" and "my" for its most telling words."""
    kept = re.sub(
        r"\w+",
        lambda word: "" if word[0].lower() in STOP_WORDS and not _is_short_name(word[0]) else word[0],
        question,
    )
    return index_terms(kept) or index_terms(question)


def _is_short_name(word: str) -> bool:
    """Such as WHO or IT."""
    return len(word) > 1 and word.isupper()


@functools.lru_cache(maxsize=2**17)
def _terms_of(word: str) -> tuple[str, ...]:
    """A name such as `max_upload_limit` or `connectTimeout` counts as a whole, and by its parts."""
    parts = [part for part in BETWEEN_PARTS.split(word) if part]
    return tuple(map(_stem, ["".join(parts), *parts] if len(parts) > 1 else parts))


def _stem(word: str) -> str:
    word = word.casefold()
    language = LANGUAGES.get(unicodedata.name(word[0], "").partition(" ")[0]) if word else None
    word = unicodedata.normalize("NFC", ACCENTS.sub("", unicodedata.normalize("NFD", word))).translate(PLAIN_LETTERS)
    with _stemming:  # A stemmer is not safe for threads.
        return _stemmer(language).stemWord(word) if language else word


@functools.cache
def _stemmer(language: str) -> "Stemmer.Stemmer":
    return Stemmer.Stemmer(language)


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
