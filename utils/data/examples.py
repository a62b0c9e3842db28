"""Questions with their gold answers, and the seeded draws made from them."""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

from ..errors import InputError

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


@dataclass(frozen=True)
class QuestionSet:
    """A named dataset.

    If it is `labelled`, a question without answers is unanswerable; otherwise the labels are hidden.
    If it `may_abstain`, the empty answer is allowed, and it is scored by the rules of SQuAD 2.0.
    A `language` replaces SQuAD's way of comparing texts.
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
    def passage_keys(self) -> list[str]:
        """For each question, a hash of its context that ignores case and spacing."""
        keys = {text: digest([text.casefold().split()])[:16] for text in {example.context for example in self.examples}}
        return [keys[example.context] for example in self.examples]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the questions, contexts and answers, in their order."""
        return digest(
            (example.id, example.question, example.context, example.answers, example.spans) for example in self.examples
        )


def digest(values: Iterable[object]) -> str:
    """A fingerprint of JSON values. Stored logits hold it, so its recipe must never change."""
    state = hashlib.sha256()
    for value in values:
        state.update(json.dumps(value, sort_keys=True).encode() + b"\n")
    return state.hexdigest()[:32]


def sample_by_hash(keys: Iterable[str], count: int, seed: int) -> set[str]:
    """Draw `count` of the keys. The draw is by hash, so neither their order nor a library's version matters."""
    return set(sorted(set(keys), key=lambda key: digest([seed, key]))[:count])


def draw_questions(questions: QuestionSet, count: int | None, seed: int) -> QuestionSet:
    """A seeded draw of `count` questions in their old order, or all of them if `count` is None."""
    if count is None or count >= len(questions):
        return questions
    drawn = sample_by_hash(questions.ids, count, seed)
    return replace(questions, examples=[example for example in questions.examples if example.id in drawn])


def held_out_keys(keys: Collection[str], share: float, seed: int, unit: str, name: str) -> set[str]:
    """Draw a share of a dataset's distinct contexts or pages, leaving at least one on each side."""
    if len(keys) < 2:
        raise InputError(f"--validation_split needs two or more {unit}, and {name} has one.")
    return sample_by_hash(keys, min(max(round(share * len(keys)), 1), len(keys) - 1), seed)


def hold_out(questions: QuestionSet, share: float, seed: int) -> tuple[QuestionSet, QuestionSet]:
    """Split into (kept, held out) by whole contexts, so that no passage is on both sides."""
    held = held_out_keys({example.context for example in questions.examples}, share, seed, "contexts", questions.name)
    return partition_by_context(questions, held)


def partition_by_context(questions: QuestionSet, held: Collection[str]) -> tuple[QuestionSet, QuestionSet]:
    """(the questions on other contexts, those on the `held` ones)."""
    return (
        replace(questions, examples=[example for example in questions.examples if example.context not in held]),
        replace(questions, examples=[example for example in questions.examples if example.context in held]),
    )


def context_folds(contexts: Iterable[str], count: int, first: Collection[str] = ()) -> dict[str, int]:
    """Deal contexts out to `count` folds. Those in `first` are dealt first, so that no fold holds all of them."""
    order = sorted(set(contexts), key=lambda context: (context not in first, digest([context])))
    return {context: number % count for number, context in enumerate(order)}
