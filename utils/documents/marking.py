"""What a search shows of each passage: its best sentences, whether its short answer stands out, and any doubt.

A *near miss* answers a question that differs from the one asked in a word or two.
"""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..data.examples import Span, trim
from ..text.bm25 import STOP_WORDS, index_terms
from .cascade import YES_NO_QUESTION, Hit, Ranker, sentences_around
from .sections import Passage, sentences
from .table_rows import is_row_in_doubt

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

# The log-odds by which an answer must beat "no answer" to stand out: as a rule, and if a word seems to be swapped.
SURE, SURE_DESPITE_A_SWAP = 3.0, 12.0
LEAST_RELEVANCE = -3.0  # The ranker's log-odds for a passage whose short answer stands out.
WORTH_A_LOOK = 0.02  # The least `long_score` of a passage that comes first for having the names that were asked for.
NEEDS_EXPLAINING = re.compile(r"\b(why|how(?! (many|much|long|often|old|far|big|large)\b))\b", re.IGNORECASE)
# However sure a reader is, a few words do not tell how to do something.
ASKS_FOR_STEPS = re.compile(r"\bhow (to|(do|can|could|should|would|may) (I|we|you|one))\b", re.IGNORECASE)
ENGLISH = re.compile(r"\b(what|who|whose|when|where|which|why|how|does|the|and|is|are)\b", re.IGNORECASE)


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


def mark(
    question: str, hits: Sequence[Hit], ranker: Ranker, has_word: Callable[[str], bool], reads_only_english: bool
) -> Iterator[Hit]:
    """The hits with their last fields filled in, one by one. Only the first one's short answer can stand out."""
    wording = Wording(question)
    unknown = [word for word in wording.telling if not has_word(word)]
    for number, found in enumerate(_named_first(wording, hits)):
        hit = found._replace(unknown_words=unknown, shared_words=wording.shared_with(found.passage.text))
        if hit.is_relevant:
            is_understood = not reads_only_english or bool(ENGLISH.search(f"{question} {hit.passage.text}"))
            may_stand_out = number == 0 and is_understood and not _has_rival(wording, hit, hits)
            yield _judged(wording, _with_sentences(wording, hit, ranker), may_stand_out)
        else:
            yield hit._replace(missing_words=wording.missing_from(hit.passage))


def _named_first(wording: Wording, hits: Sequence[Hit]) -> Sequence[Hit]:
    """Asked about 2030, the ranker may prefer the policy of 2029 for its wording. Then that of 2030 comes first."""
    named = [hit for hit in hits if hit.long_score >= WORTH_A_LOOK and not wording.missing_numbers(hit.passage)]
    if not named or not hits[0].is_relevant or not wording.missing_numbers(hits[0].passage):
        return hits
    return [named[0], *(hit for hit in hits if hit is not named[0])]


def _has_rival(wording: Wording, hit: Hit, hits: Sequence[Hit]) -> bool:
    """Whether another document, which names the same things, gives an answer that differs in one word.

    Of "Monday mornings" and "Thursday mornings", one may be out of date.
    """
    own = set(index_terms(hit.shorts[0].text)) if hit.shorts else set()
    for other in hits:
        if other.shorts and other.passage.document.name != hit.passage.document.name:
            theirs = set(index_terms(other.shorts[0].text))
            is_alike = len(wording.missing_from(other.passage)) <= 1 and not wording.missing_names(other.passage)
            if is_alike and own & theirs and len(own - theirs) == len(theirs - own) == 1:
                return True
    return False


def _judged(wording: Wording, hit: Hit, may_stand_out: bool) -> Hit:
    """A hit that has its sentences, with its verdict. An answer that stands out has no doubt and no missing words."""
    question, passage, sentence = wording.question, hit.passage, hit.sentence or (0, 0)
    margin = hit.shorts[0].margin if hit.shorts else -np.inf
    missing, names = wording.missing_from(passage, sentence), wording.missing_names(passage)
    is_swap = wording.is_swap(missing)
    is_sure = margin >= (SURE_DESPITE_A_SWAP if is_swap else SURE)
    # An explanation, a yes or a no is seldom in the question's words, and the reader is no judge of it.
    wants_a_fact = not NEEDS_EXPLAINING.search(question) and not YES_NO_QUESTION.match(question)
    if names or (missing and wants_a_fact and not is_sure and (is_swap or not hit.shorts)):
        either = " or ".join(dict.fromkeys(f"“{wording.as_written(word)}”" for word in names or missing))
        return hit._replace(missing_words=names or missing, doubt=f"It does not say {either}.")
    if wants_a_fact and (qualifier := wording.qualifier_in(passage.text[slice(*sentence)])):
        return hit._replace(doubt=f"It says “{qualifier}”, and the question does not.")
    if not (may_stand_out and is_sure) or hit.relevance < LEAST_RELEVANCE or ASKS_FOR_STEPS.search(question):
        return hit
    return hit._replace(stands_out=not is_row_in_doubt(question, passage, hit.shorts[0].start - passage.start))


def _with_sentences(wording: Wording, hit: Hit, ranker: Ranker) -> Hit:
    """The sentence with the short answer, or else the ranker's choice. How or why gets the next one too."""
    question, passage, spans = wording.question, hit.passage, sentences(hit.passage)
    explains = NEEDS_EXPLAINING.search(question)
    chosen = None
    if hit.shorts and hit.shorts[0].start < hit.shorts[0].end:
        chosen = sentences_around(passage, hit.shorts[0].start - passage.start, hit.shorts[0].end - passage.start)
    if chosen and ASKS_FOR_STEPS.search(question) and _is_off_the_subject(wording, passage, chosen):
        hit, chosen = hit._replace(shorts=[]), None
    if not chosen:
        texts = [passage.lead_in + " ".join(passage.text[first:last].split()) for first, last in spans]
        chosen = spans[int(np.argmax(ranker(question, texts))) if len(spans) > 1 else 0]
    start, end = chosen
    following = [last for first, last in spans if first >= end]
    if following and (explains or passage.text[end - 1] == ":"):
        end = following[0]
    has_steps = explains or passage.text[start:end].count(":\n")
    return hit._replace(sentence=_with_steps(passage, start, end) if has_steps else (start, end))


def _is_off_the_subject(wording: Wording, passage: Passage, sentence: Span) -> bool:
    """Whether a sentence has none of the question's words, while another has one that the headings lack."""
    own = {term for word in wording.telling for term in index_terms(word)} - set(index_terms(passage.lead_in))
    return own.isdisjoint(index_terms(passage.text[slice(*sentence)])) and not own.isdisjoint(index_terms(passage.text))


def _with_steps(passage: Passage, start: int, end: int) -> Span:
    """A range that reaches into a numbered list gets all of that list which is in the passage."""
    for first, last in ((first - passage.start, last - passage.start) for first, last in passage.document.steps):
        if first < end and start < last:
            start, end = max(min(start, first), 0), min(max(end, last), len(passage.text))
    return trim(passage.text, start, end)
