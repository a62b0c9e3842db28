"""Questions with their gold answers, and the seeded draws made from them."""

import functools
import hashlib
import itertools
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

from ..errors import InputError
from ..numerics import FOLDS
from .near_copies import sketch
from .normalization import search_terms

Span = tuple[int, int]
"""A half-open range of characters in the untouched context."""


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
