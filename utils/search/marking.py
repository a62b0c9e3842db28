"""What a search shows of each passage: its best sentences, whether its short answer stands out, and any doubt."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..data.answer_spans import trim
from ..data.examples import Span
from ..text.index_terms import index_terms
from ..text.sections import Passage, sentences
from .cascade import YES_NO_QUESTION, Hit, Ranker, sentences_around
from .near_misses import Wording
from .table_rows import is_row_in_doubt

# The log-odds by which an answer must beat "no answer" to stand out: as a rule, and if a word seems to be swapped.
SURE, SURE_DESPITE_A_SWAP = 4.0, 12.0
LEAST_RELEVANCE = -3.0  # The ranker's log-odds for a passage whose short answer stands out.
WORTH_A_LOOK = 0.02  # The least `long_score` of a passage that comes first for having the names that were asked for.
NEEDS_EXPLAINING = re.compile(r"\b(why|how(?! (many|much|long|often|old|far|big|large)\b))\b", re.IGNORECASE)
# However sure a reader is, a few words do not tell how to do something.
ASKS_FOR_STEPS = re.compile(r"\bhow (to|(do|can|could|should|would|may) (I|we|you|one))\b", re.IGNORECASE)
ENGLISH = re.compile(r"\b(what|who|whose|when|where|which|why|how|does|the|and|is|are)\b", re.IGNORECASE)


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
    """Whether another document, which names the same things, gives another answer of the same form.

    Of "Monday mornings" and "Thursday mornings", one may be out of date.
    """
    own = set(index_terms(hit.shorts[0].text)) if hit.shorts else set()
    for other in hits:
        if other.shorts and other.passage.document.name != hit.passage.document.name:
            theirs = set(index_terms(other.shorts[0].text))
            is_alike = len(wording.missing_from(other.passage)) <= 1 and not wording.missing_names(other.passage)
            if is_alike and own & theirs and own - theirs and theirs - own:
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
