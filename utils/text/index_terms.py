"""The terms by which BM25 matches a question with a passage."""

import functools
import itertools
import re
import threading
import unicodedata

import Stemmer

from ..data.normalization import TERM, UNSPACED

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
