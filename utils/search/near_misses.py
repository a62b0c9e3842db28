"""Compare a question's words with a sentence's. A near miss answers a question that differs in a word or two."""

import re
from collections.abc import Sequence

from ..data.examples import Span
from ..text.index_terms import STOP_WORDS, index_terms
from ..text.sections import Passage, sentences

# Words that make a question, and do not say what it is about.
ASKING_WORDS = STOP_WORDS | frozenset(
    """whose many much long often old far big large could may might must shall would need get take make use find tell
    know want please name named called kind type sort way mean happen happens possible one also another say""".split()  # noqa: SIM905
)
SHORT_QUESTION, SHORT_SENTENCE = 5, 15  # Telling words, and words.
NAMES_A_KIND = re.compile(
    r"\b(?:what|which|how) (\w+)", re.IGNORECASE
)  # An answer to "which year" need not say "year".
REFERS_BACK = re.compile(r"\b(it|its|they|their|them|he|his|she|her|this|these|those|such)\b", re.IGNORECASE)
# Beside a word of the question, these make it another thing: a revenue target is no revenue.
QUALIFIERS = "former|previous|deputy|assistant|vice|target|forecast|planned|proposed|projected"
QUALIFIED = re.compile(rf"(?:(\w+) )?\b({QUALIFIERS})s?\b(?=(?:[ -](\w+))?)", re.IGNORECASE)
NO_LONGER_SO = re.compile(r"(?<!\bis )(?<!\bare )(?<!\bbe )\b(used to|no longer|was(?=.* until ))((?: \w+){1,3})")
ASKS_ABOUT_NOW = re.compile(r"\b(is|are|do|does|has|have|can|must|should)\b(?!.*\b(was|were|did)\b)", re.IGNORECASE)


class Wording:
    """A question's `telling` words, which say what it is about."""

    def __init__(self, question: str) -> None:
        self.question, words = question, re.findall(r"\w+", question)
        self.telling = list(dict.fromkeys(word for word in words if len(word) > 1 and word.lower() not in ASKING_WORDS))
        # A question in capitals, or in the case of a title, marks no names.
        has_case = any(word.islower() for word in words)
        self._names = [word for word in words[1:] if word in self.telling and has_case and not word.islower()]
        self._terms = {term for word in self.telling for term in index_terms(word)}

    def as_written(self, word: str) -> str:
        """A word with any others that hyphens join it to, such as "part-time"."""
        return next(whole for whole in re.findall(r"\w+(?:-\w+)*", self.question) if word in whole.split("-"))

    def shared_with(self, text: str) -> list[Span]:
        """Where a text has the telling words, in any of their forms."""
        return [word.span() for word in re.finditer(r"\w+", text) if not self._terms.isdisjoint(index_terms(word[0]))]

    def missing_from(self, passage: Passage, sentence: Span | None = None) -> list[str]:
        """The telling words that a passage lacks. Its headings and its file's name count.

        A short `sentence` states one fact, and must have them itself. A long one leans on those around it.
        """
        is_short = sentence and len(passage.text[slice(*sentence)].split()) <= SHORT_SENTENCE
        start, end = sentence if sentence and is_short else (0, len(passage.text))
        if REFERS_BACK.search(passage.text, start, end) or passage.text[:start].rstrip().endswith(":"):
            start = max((first for first, _ in sentences(passage) if first < start), default=0)
        held = set(index_terms(" ".join([passage.file_words, *passage.headings, passage.text[start:end]])))
        kinds = NAMES_A_KIND.findall(self.question)
        return [word for word in self.telling if held.isdisjoint(index_terms(word)) and word not in kinds]

    def missing_names(self, passage: Passage) -> list[str]:
        """The names and numbers that a passage lacks. Those have no synonyms."""
        return [word for word in self.missing_from(passage) if word in self._names]

    def missing_numbers(self, passage: Passage) -> list[str]:
        """Those of them that have a digit."""
        return [word for word in self.missing_names(passage) if re.search(r"\d", word)]

    def is_swap(self, missing: Sequence[str]) -> bool:
        """Whether a short question matches but for one word or phrase. One that differs in more was reworded."""
        places = [self.telling.index(word) for word in missing]
        return bool(places) and places[-1] - places[0] < min(len(places), 2) and len(self.telling) <= SHORT_QUESTION

    def qualifier_in(self, sentence: str) -> str:
        """The words, if any, by which a sentence speaks of another thing than the question, or of what is over."""
        beside = [(words, f"{before} {after}") for before, words, after in QUALIFIED.findall(sentence)]
        beside += NO_LONGER_SO.findall(sentence) if ASKS_ABOUT_NOW.search(self.question) else []
        for words, neighbours in beside if len(self.telling) <= SHORT_QUESTION else ():
            if words.lower() not in self.question.lower() and not self._terms.isdisjoint(index_terms(neighbours)):
                return str(words)
        return ""
