"""What a search shows of each passage: its best sentences, whether its short answer stands out, and its doubts."""

import itertools
import re
from collections.abc import Callable, Sequence

import numpy as np

from ..data.answer_spans import trim
from ..data.examples import Span
from ..text.index_terms import STOP_WORDS, index_terms
from ..text.sections import Passage, sentences
from .cascade import Hit, Ranker, sentences_around
from .table_rows import is_row_in_doubt

LEAST_RELEVANCE = -3.0  # The ranker's log-odds for a passage whose short answer stands out.
NEEDS_EXPLAINING = re.compile(r"\b(why|how(?! (many|much|long|often|old|far|big|large)\b))\b", re.IGNORECASE)
# However sure a reader is, a few words do not tell how to do something.
ASKS_FOR_STEPS = re.compile(r"\bhow (to|(do|can|could|should|would|may) (I|we|you|one))\b", re.IGNORECASE)
# Words that make a question, and do not say what it is about.
ASKING_WORDS = STOP_WORDS | frozenset(
    """whose many much long often old far big large could may might must shall would need get take make use find tell
    know want please name named called kind type sort way mean happen happens possible one also another say""".split()  # noqa: SIM905
)
ENGLISH = re.compile(r"\b(what|who|whose|when|where|which|why|how|does|the|and|is|are)\b", re.IGNORECASE)


def mark(
    question: str, hits: Sequence[Hit], ranker: Ranker, has_word: Callable[[str], bool], reads_only_english: bool
) -> list[Hit]:
    """The hits with their last fields filled in. Only the first one's short answer can stand out."""
    words = re.findall(r"\w+", question)
    telling = list(dict.fromkeys(word for word in words if len(word) > 1 and word.lower() not in ASKING_WORDS))
    names = [word for word in words[1:] if not word.islower()]  # And numbers.
    unknown, marked = [word for word in telling if not has_word(word)], list[Hit]()
    for hit in hits:
        held = set(index_terms(" ".join([hit.passage.file_words, *hit.passage.headings, hit.passage.text])))
        missing = [word for word in telling if held.isdisjoint(index_terms(word))]
        # With "paternity leave" asked and only "maternity leave" found, the answer is to another question.
        swapped = {
            one for one, other in itertools.pairwise(words) if one in missing and other in {*telling} - {*missing}
        }
        is_understood = not reads_only_english or bool(ENGLISH.search(f"{question} {hit.passage.text}"))
        is_sure = bool(hit.shorts) and hit.shorts[0].is_sure and hit.relevance >= LEAST_RELEVANCE
        is_sure = is_sure and not is_row_in_doubt(question, hit.passage, hit.shorts[0].start - hit.passage.start)
        is_answer = is_sure and is_understood and swapped.isdisjoint(unknown) and not ASKS_FOR_STEPS.search(question)
        stands_out = not marked and hit.is_relevant and is_answer
        sentence = _best_sentences(question, hit, ranker) if hit.is_relevant else None
        # Any other missing word may have a synonym in the passage.
        named = [word for word in missing if word in {*unknown, *swapped, *names}]
        marked.append(
            hit._replace(sentence=sentence, stands_out=stands_out, missing_words=named, unknown_words=unknown)
        )
    return marked


def _best_sentences(question: str, hit: Hit, ranker: Ranker) -> Span | None:
    """The sentence with the short answer, or else the ranker's choice. How or why gets the next one too."""
    passage, spans = hit.passage, sentences(hit.passage)
    if hit.shorts and hit.shorts[0].start < hit.shorts[0].end:
        start, end = sentences_around(passage, hit.shorts[0].start - passage.start, hit.shorts[0].end - passage.start)
    else:
        texts = [passage.lead_in + " ".join(passage.text[first:last].split()) for first, last in spans]
        start, end = spans[int(np.argmax(ranker(question, texts))) if len(spans) > 1 else 0]
    following = [last for first, last in spans if first >= end]
    explains = NEEDS_EXPLAINING.search(question)
    if following and (explains or passage.text[end - 1] == ":"):
        end = following[0]
    return _with_steps(passage, start, end) if explains or passage.text[start:end].count(":\n") else (start, end)


def _with_steps(passage: Passage, start: int, end: int) -> Span:
    """A range that reaches into a numbered list gets all of that list which is in the passage."""
    for first, last in ((first - passage.start, last - passage.start) for first, last in passage.document.steps):
        if first < end and start < last:
            start, end = max(min(start, first), 0), min(max(end, last), len(passage.text))
    return trim(passage.text, start, end)
