"""Questions with their gold answers: finding an answer's span, and the seeded draws that are made from them."""

import functools
import hashlib
import itertools
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal

from ..errors import InputError
from ..numerics import FOLDS
from .near_copies import sketch
from .normalization import normalize_answer, search_terms

Span = tuple[int, int]
"""A half-open range of characters in the untouched context."""
PageInput = Literal["candidates", "whole", "bare"]
"""What a model reads: each candidate in its place, the whole page, or as in version 0.1 only a candidate's words."""

QUOTES = {quote: f"[{family}]" for family in ("'‘’`´", '"“”„') for quote in family}


class AnswerType(IntEnum):
    """What a Natural Questions candidate holds. Heads and stored scores have this order."""

    SHORT = 0
    LONG = 1
    YES = 2
    NO = 3
    NONE = 4


@dataclass(frozen=True, slots=True)
class Example:
    """One question on one context.

    `answers` are the texts that scoring accepts, and `spans` the characters that training points at.
    Answers without spans mean that the text was not found: the question is scored but not trained on.
    A page's candidate has the id `PAGE:INDEX`, and an `answer_type`. No window reaches across a character in `pieces`.
    A window of a `whole_page` that lacks the answer has the type NONE. If there are `passages`, only those are read.
    """

    id: str
    question: str
    context: str
    answers: tuple[str, ...] = ()
    spans: tuple[Span, ...] = ()
    answer_type: AnswerType | None = None
    pieces: tuple[int, ...] = ()
    whole_page: bool = False
    passages: tuple[Span, ...] = ()


def edit_context(example: Example, edits: Iterable[tuple[int, int, str]]) -> Example:
    """The example with each (start, end, text) put in the place of those characters of its context.

    The spans move along. An edit within a span changes the answer too, and one across a span's edge is an error.
    Text that is inserted right before or after a span stays outside it.
    """
    ordered, context, done = sorted(edits, key=lambda edit: edit[:2]), [], 0
    for start, end, text in ordered:
        if not done <= start <= end <= len(example.context):
            raise InputError(f"{example.id}: the edit of {start} to {end} overlaps another, or is outside the context.")
        if any(start < edge < end for span in example.spans for edge in span):
            raise InputError(f"{example.id}: the edit of {start} to {end} reaches across the edge of an answer.")
        context += [example.context[done:start], text]
        done = end
    edited = "".join(context) + example.context[done:]

    def moved(place: int, is_end: bool = False) -> int:
        before = (edit for edit in ordered if edit[1] <= place and not (is_end and edit[0] == place))
        return place + sum(len(text) - (end - start) for start, end, text in before)

    spans = tuple((moved(start), moved(end, is_end=True)) for start, end in example.spans)
    texts = [edited[start:end] for start, end in spans]
    if not all(map(str.strip, texts)):
        raise InputError(f"{example.id}: an edit removes the answer. To make it unanswerable, clear its spans first.")
    is_same = texts == [example.context[start:end] for start, end in example.spans]
    answers = example.answers if is_same else tuple(dict.fromkeys(texts))
    return replace(example, context=edited, spans=spans, answers=answers, pieces=tuple(map(moved, example.pieces)))


@dataclass(frozen=True)
class QuestionSet:
    """A named dataset.

    If it is `labelled`, a question without answers is unanswerable; otherwise the labels are hidden.
    If it `may_abstain`, the empty answer is allowed. A stage sets that alike for all of its datasets.
    A `language` says how texts are compared. Without one, the script of each question's context decides.
    """

    name: str
    examples: Sequence[Example]
    labelled: bool = True
    may_abstain: bool = False
    language: str = ""

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def ids(self) -> list[str]:
        """The questions' ids, in order."""
        return [example.id for example in self.examples]

    @cached_property
    def has_unanswerable(self) -> bool:
        """Whether some of its questions are labelled as having no answer."""
        return self.labelled and not all(example.answers for example in self.examples)

    @property
    def version_2(self) -> bool:
        """Whether it is scored by the rules of SQuAD 2.0."""
        return self.may_abstain or self.has_unanswerable

    @cached_property
    def passage_keys(self) -> list[str]:
        """The `passage_key` of each question's context."""
        keys = {text: passage_key(text) for text in {example.context for example in self.examples}}
        return [keys[example.context] for example in self.examples]

    @cached_property
    def sketches(self) -> dict[str, bytes]:
        """For each of its `passage_keys`, the sketch by which a near copy of that passage is known."""
        contexts = dict(zip(self.passage_keys, (example.context for example in self.examples), strict=True))
        return {key: sketch(context) for key, context in contexts.items()}

    def take(self, mask: Iterable[bool]) -> "QuestionSet":
        """The questions for which the mask is true."""
        return replace(self, examples=list(itertools.compress(self.examples, mask)))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the questions, contexts and answers, in their order."""
        return fingerprint_of(self.examples)


def mean_lengths(questions: QuestionSet) -> list[float]:
    """The number of questions, and the mean number of words in a question, a context and a first answer."""
    counted = functools.cache(lambda text: len(search_terms(text)))  # Many questions share a context.
    examples = questions.examples
    kinds = [
        [e.question for e in examples],
        [e.context for e in examples],
        [e.answers[0] for e in examples if e.answers],
    ]
    return [len(examples), *(sum(map(counted, texts)) / max(len(texts), 1) for texts in kinds)]


def fingerprint_of(examples: Iterable[Example]) -> str:
    """The fingerprint of a `QuestionSet` of these examples, which need not all be in memory."""
    return digest((each.id, each.question, each.context, each.answers, each.spans) for each in examples)


def digest(values: Iterable[object]) -> str:
    """A fingerprint of JSON values. Stored logits hold it, so its recipe must never change."""
    state = hashlib.sha256()
    for value in values:
        state.update(json.dumps(value, sort_keys=True).encode() + b"\n")
    return state.hexdigest()[:32]


def passage_key(text: str) -> str:
    """A hash that ignores case and spacing. Splits, folds, intervals and marks all take equal keys for one passage."""
    return digest([text.casefold().split()])[:16]


def sample_by_hash(keys: Iterable[str], count: int, seed: int) -> set[str]:
    """Draw `count` of the keys. The draw is by hash, so neither their order nor a library's version matters."""
    return set(sorted(set(keys), key=lambda key: digest([seed, key]))[:count])


def draw_questions(questions: QuestionSet, count: int | None, seed: int) -> QuestionSet:
    """A seeded draw of `count` questions in their old order, or all of them if `count` is None."""
    if count is None or count >= len(questions):
        return questions
    drawn = sample_by_hash(questions.ids, count, seed)
    return questions.take(identifier in drawn for identifier in questions.ids)


def held_out_keys(names: Sequence[str], keys: Sequence[str], share: float, seed: int) -> set[str]:
    """Draw a share of the distinct passage `keys`, each by the first of its names. Both sides get at least one."""
    first_name = {key: name for name, key in sorted(zip(names, keys, strict=True), reverse=True)}
    drawn = sample_by_hash(first_name.values(), min(max(round(share * len(first_name)), 1), len(first_name) - 1), seed)
    return {key for key, name in first_name.items() if name in drawn}


def context_folds(contexts: Sequence[str], first: Collection[str] = ()) -> list[int]:
    """The fold of each context. Equal passages share one, and those in `first` are spread over all folds."""
    order = sorted(set(contexts), key=lambda context: (context not in first, digest([context])))
    numbers: dict[str, int] = {}
    folds = {context: numbers.setdefault(passage_key(context), len(numbers)) % FOLDS for context in order}
    return [folds[context] for context in contexts]


def spans_within(spans: Iterable[Span], passage: Span) -> tuple[Span, ...]:
    """The spans that lie wholly inside the passage."""
    return tuple((start, end) for start, end in spans if passage[0] <= start and end <= passage[1])


def gold_answers_kept(examples: Iterable[Example]) -> tuple[int, int]:
    """(the questions whose gold span is in what is read, the questions that have a gold span)."""
    located = [example for example in examples if example.spans]
    kept = sum(
        not example.passages or any(spans_within(example.spans, passage) for passage in example.passages)
        for example in located
    )
    return kept, len(located)


@dataclass(frozen=True, slots=True)
class StatedAnswer:
    """An answer as a file gives it. Only MRQA states an `end`."""

    text: str
    start: int | None = None
    end: int | None = None


def trim(context: str, start: int, end: int) -> Span:
    """The span without white space at its ends; empty if it holds nothing else."""
    text = context[start:end]
    start += len(text) - len(text.lstrip())
    return start, start + len(text.strip())


def from_utf16(context: str, offset: int) -> int:
    """The character at an offset as JavaScript counts it, where an emoji takes two."""
    return len(context[:offset].encode("utf-16-le", "replace")[: 2 * offset].decode("utf-16-le", "ignore"))


def stated_span(context: str, answer: StatedAnswer) -> Span | None:
    """The span that the offsets give, if the answer is there."""
    if answer.start is None or answer.start < 0:
        return None
    if context.startswith(answer.text, answer.start):
        return trim(context, answer.start, answer.start + len(answer.text))
    # MRQA's spans were matched by tokens, so they may differ from the text in case, articles and punctuation.
    if answer.end is not None:
        covered = _letters(context[answer.start : answer.end])
        if covered and covered == _letters(answer.text):
            return trim(context, answer.start, answer.end)
    return None


def nearest_span(context: str, answer: StatedAnswer) -> Span | None:
    """The occurrence nearest to the stated start, or the first if none is stated.

    The start may count UTF-16 units or UTF-8 bytes. Whole words are preferred, so that "art" is not found in "party".
    Only if there is no exact occurrence are case and the composition of accents ignored, and then spacing and the
    shape of quotes.
    """
    start = answer.start or 0
    from_bytes = len(context[:start].encode(errors="replace")[:start].decode(errors="ignore"))
    for other in (from_utf16(context, start), from_bytes) if start > 0 else ():
        if span := stated_span(context, replace(answer, start=other)):
            return span
    exact = re.escape(answer.text.strip())
    forms = sorted({answer.text, unicodedata.normalize("NFC", answer.text), unicodedata.normalize("NFD", answer.text)})
    loose = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    unspaced = "|".join(r"\s*".join(QUOTES.get(c, re.escape(c)) for c in "".join(form.split())) for form in forms)
    for pattern in (exact, f"(?i:{loose})", rf"(?i:(?<!\w)(?:{unspaced})(?!\w))"):
        spans = [match.span(1) for match in re.finditer(f"(?=({pattern}))", context)]
        if spans:
            return min(spans, key=lambda span: (cuts_word(context, span), abs(span[0] - start)))
    return None


def with_every_occurrence(example: Example) -> Example:
    """The example with a span for each occurrence of a gold text as whole words, in any case."""
    context, spans = example.context, list(example.spans)
    for text in example.answers:
        found = (match.span() for match in re.finditer(re.escape(text.strip()), context, re.IGNORECASE))
        spans += [span for span in found if not cuts_word(context, span)]
    return replace(example, spans=tuple(dict.fromkeys(spans)))


def cuts_word(context: str, span: Span) -> bool:
    """Whether a span starts or ends between two letters or digits."""
    # Scripts from U+0E00 on include those without spaces, where neighbouring letters say nothing.
    pairs = (context[edge - 1 : edge + 1] for edge in span if 0 < edge < len(context))
    return any(pair.isalnum() and max(pair) < "\u0e00" for pair in pairs)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, normalize_answer(text)))
