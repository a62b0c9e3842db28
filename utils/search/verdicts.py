"""Whether an answer is right, as the owner of the documents would judge it.

F1 cannot say that. It gives 50 to "Monday mornings" for "Thursday mornings", and 0 to "£48" for "48".
"""

import re
import unicodedata

from ..text.index_terms import index_terms
from .marking import NEEDS_EXPLAINING

RIGHT, PARTLY_RIGHT, WRONG = VERDICTS = ("right", "partly right", "wrong")
LONG_ANSWER = 4  # An answer with this many terms may be reworded.
NUMBER_WORDS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty""".split()  # noqa: SIM905
SCALES = {
    *index_terms("thirty forty fifty sixty seventy eighty ninety hundred thousand million billion half once twice")
}
FILLERS = {*index_terms("a an the of in on at by to for from with is are it its you your and every each per")}
NEGATIONS = {"no", "not", "never", "t", "cannot", "without"}  # The "t" is that of "don't".
NUMBER = re.compile(r"((?<![\w.])[-−])?(\d+(?:[.:]\d+)*)")
UNIT_SIGN = re.compile(r"[%$£€¥₹°]")


def verdict_of(question: str, given: str, expected: str) -> str:
    """One of VERDICTS. An answer is right if it has all that was expected, and nothing that changes the sense."""
    own, wanted = _terms(given), _terms(expected)
    wanted = wanted - _terms(question) or wanted  # "27" will do for "27 days", if days are asked for.
    lacking, added = wanted - own, own - _terms(expected) - (_terms(question) - {"or"})
    signs = [set(UNIT_SIGN.findall(text)) for text in (given, expected)]
    if not own & wanted or (all(signs) and signs[0].isdisjoint(signs[1])):
        return WRONG
    if _has_number(lacking) and _has_number(added):
        return WRONG
    if not lacking:
        if NEEDS_EXPLAINING.search(question):
            return RIGHT
        says_more = len(added) >= LONG_ANSWER or "or" in added or (_has_number(added) and _has_number(wanted))
        return WRONG if added & NEGATIONS and len(added) < LONG_ANSWER else PARTLY_RIGHT if says_more else RIGHT
    if lacking & NEGATIONS:
        return WRONG
    is_reworded = len(wanted) >= LONG_ANSWER and 2 * len(lacking) <= len(wanted)
    return PARTLY_RIGHT if not added or is_reworded else WRONG


def _terms(text: str) -> set[str]:
    """Stems and numbers. 84,000 is 84000, 4.50 is 4.5, and "two" is 2."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", unicodedata.normalize("NFKC", text))
    text = re.sub(r"\w+", lambda word: _as_digits(word[0]), text)
    numbers = {
        "-" * bool(sign) + (digits.rstrip("0").rstrip(".") if digits.count(".") == 1 else digits)
        for sign, digits in NUMBER.findall(text)
    }
    words = set(index_terms(NUMBER.sub(" ", text)))
    return numbers | (words - FILLERS) or words


def _as_digits(word: str) -> str:
    return str(NUMBER_WORDS.index(word.lower())) if word.lower() in NUMBER_WORDS else word


def _has_number(terms: set[str]) -> bool:
    return any(term[-1:].isdigit() or term in SCALES for term in terms)
