"""A page's candidates as examples like any other."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..data.examples import AnswerType, Example, QuestionSet, digest
from ..numerics import Ints
from .cache import PageSet
from .examples import Answer, Page, training_answer

# The tags that open candidates, each with the word that its embedding starts from.
MARKUP = {
    "<P>": "paragraph",
    "<Table>": "table",
    "<Tr>": "row",
    "<Ul>": "list",
    "<Ol>": "sequence",
    "<Dl>": "glossary",
    "<Li>": "item",
    "<Dd>": "definition",
    "<Dt>": "term",
}
TAG = re.compile(r"<(/?[A-Za-z][A-Za-z0-9]*)(_.*)?>", re.DOTALL)


def candidate_words(tokens: Sequence[str], start: int, end: int) -> tuple[list[str], list[int]]:
    """What a model reads of a candidate, and each word's token in the page. Tags other than MARKUP are dropped."""
    words, numbers = [], []
    for number, word in enumerate(tokens[start:end], start):
        if word.startswith("<") and (tag := TAG.fullmatch(word)):
            word = f"<{tag[1].capitalize()}>"
            if word not in MARKUP:
                continue
        words.append(word)
        numbers.append(number)
    return words, numbers


def word_offsets(words: Sequence[str]) -> Ints:
    """(words, 2) ranges of characters in the words joined by single spaces."""
    lengths = np.array([len(word) for word in words], dtype=np.int64)
    ends = np.cumsum(lengths + 1) - 1
    return np.stack([ends - lengths, ends], axis=1)


def gold_words(words: Sequence[str], numbers: Sequence[int], answer: Answer) -> tuple[int, int] | None:
    """The first and last word of the span that covers the short answer; None if the candidate does not hold it."""
    if answer.answer_type != AnswerType.SHORT:
        return None
    start, end = answer.covering_tokens
    inside = [i for i, number in enumerate(numbers) if start <= number < end and words[i] and words[i] not in MARKUP]
    return (inside[0], inside[-1]) if inside else None


def candidate_example(page: Page, candidate: int, words: list[str], numbers: list[int], gold: Answer) -> Example:
    """A candidate as an example. It has gold's type if it is gold's very candidate, and else NONE."""
    name, context = f"{page.id}:{candidate}", " ".join(words)
    if not gold.long.matches(page.place(candidate)):
        return Example(name, page.question, context, answer_type=AnswerType.NONE)
    if (found := gold_words(words, numbers, gold)) is None:
        return Example(name, page.question, context, answer_type=gold.answer_type)
    offsets = word_offsets(words)
    start, end = int(offsets[found[0], 0]), int(offsets[found[1], 1])
    return Example(name, page.question, context, (context[start:end],), ((start, end),), AnswerType.SHORT)


class DrawnCandidates(Sequence[Example]):
    """Training examples for (page, candidate) pairs, made only when asked for. Ask in order of pages."""

    def __init__(self, pages: PageSet, pairs: Ints) -> None:
        self.pages, self.pairs = pages, pairs
        self._open: tuple[int, Page, list[str]] | None = None

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: Any) -> Any:
        number, candidate = self.pairs[index].tolist()
        if self._open is None or self._open[0] != number:
            page = self.pages[number]
            self._open = number, page, page.text.split(" ")
        _, page, tokens = self._open
        words, numbers = candidate_words(tokens, *page.place(candidate)[:2])
        return candidate_example(page, candidate, words, numbers, training_answer(page.annotations))


@dataclass(frozen=True)
class DrawnSet(QuestionSet):
    """The candidates drawn for training."""

    examples: DrawnCandidates

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the draw, so that cached windows are found without reading a page."""
        return digest([self.examples.pages.fingerprint, self.examples.pairs.tolist()])
