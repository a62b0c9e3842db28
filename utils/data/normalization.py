"""What is ignored when texts are compared: case, punctuation, spacing, and in an answer also articles."""

import functools
import re
import string
import unicodedata

WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
# Thai, Lao, Myanmar, Khmer, Japanese and Chinese have no spaces between words.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# Accents and vowel signs, which are part of their word although \w does not match them.
MARKS = "".join(chr(code) for code in range(0x300, 0x3100) if unicodedata.category(chr(code)).startswith("M"))
TERM = re.compile(rf"[{UNSPACED}]|(?:(?![{UNSPACED}])[\w{MARKS}])+")
ARTICLES = re.compile(r"\b(?:an?|the)\b")


@functools.lru_cache(maxsize=2**16)  # The models of one table mostly give the same answers.
def normalize_answer(text: str) -> str:
    """The text in lower case, without ASCII punctuation, English articles or extra spaces, as SQuAD has it."""
    return " ".join(ARTICLES.sub(" ", text.lower().translate(WITHOUT_PUNCTUATION)).split())


def search_terms(text: str) -> list[str]:
    """A text's words in lower case. In a script without spaces, each character is one."""
    return TERM.findall(unicodedata.normalize("NFKC", text).casefold())
