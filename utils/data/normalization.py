"""What scoring ignores in an answer: case, punctuation, articles and spacing."""

import functools
import re
import string

WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
ARTICLES = re.compile(r"\b(?:an?|the)\b")


@functools.lru_cache(maxsize=2**16)  # The models of one table mostly give the same answers.
def normalize_answer(text: str) -> str:
    """The text in lower case, without ASCII punctuation, English articles or extra spaces, as SQuAD has it."""
    return " ".join(ARTICLES.sub(" ", text.lower().translate(WITHOUT_PUNCTUATION)).split())
