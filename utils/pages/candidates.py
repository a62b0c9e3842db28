"""A page's candidates as examples like any other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..data.examples import AnswerType, Example, QuestionSet, digest
from ..files import file_hash
from ..numerics import Ints
from .cache import PageSet
from .layout import MARKUP, PageLayout, as_layout, bare_words
from .page import Answer, Headings, Page, Place, training_answer

PageInput = Literal["candidates", "whole", "bare"]
"""What a model reads: each candidate in its place, the whole page, or as in version 0.1 only a candidate's words."""
WHOLE_PAGE = -1  # In place of a candidate's index.


def candidate_words(tokens: Sequence[str], start: int, end: int) -> tuple[list[str], list[int]]:
    """A range's own words, and each one's token in the page. Tags other than MARKUP are dropped."""
    words, numbers, _ = as_layout([bare_words(tokens, start, end)])
    return words, numbers


class OpenPage:
    """A page that is split into tokens, from which examples are made."""

    def __init__(self, page: Page, page_input: PageInput) -> None:
        self.page, self.page_input, self.tokens = page, page_input, page.text.split(" ")
        self.headings = Headings(self.tokens)
        self.layout = PageLayout(self.tokens, self.headings)

    def place(self, candidate: int) -> Place:
        """The range of a candidate, or of the WHOLE_PAGE."""
        return Place(0, len(self.tokens)) if candidate == WHOLE_PAGE else self.page.place(candidate)

    def example(self, candidate: int, gold: Answer) -> tuple[Example, list[int]]:
        """A candidate or the WHOLE_PAGE as an example, and the token in the page of each of its words."""
        start, end = self.place(candidate)[:2]
        if self.page_input == "candidates":
            words, numbers, pieces = self.layout.in_place(start, end)
            starts = tuple(word_offsets(words)[list(pieces), 0].tolist())
            return replace(candidate_example(self.page, candidate, words, numbers, gold), pieces=starts), numbers
        words, numbers = candidate_words(self.tokens, start, end)
        if candidate == WHOLE_PAGE:
            return _page_example(self.page, words, numbers, gold), numbers
        return candidate_example(self.page, candidate, words, numbers, gold), numbers


def _page_example(page: Page, words: list[str], numbers: list[int], gold: Answer) -> Example:
    """The whole page as an example. Its span is the short answer's, or else that of the long answer."""
    example = Example(f"{page.id}:whole", page.question, " ".join(words), answer_type=gold.answer_type, whole_page=True)
    inside = [i for i, number in enumerate(numbers) if gold.long.start_token <= number < gold.long.end_token]
    if not (found := gold_words(words, numbers, gold) or inside):
        return example
    offsets = word_offsets(words)
    start, end = int(offsets[found[0], 0]), int(offsets[found[-1], 1])
    return replace(example, answers=(example.context[start:end],), spans=((start, end),))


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

    def __init__(self, pages: PageSet, pairs: Ints, page_input: PageInput) -> None:
        self.pages, self.pairs, self.page_input = pages, pairs, page_input
        self._open: tuple[int, OpenPage] | None = None

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: Any) -> Any:
        number, candidate = self.pairs[index].tolist()
        if self._open is None or self._open[0] != number:
            self._open = number, OpenPage(self.pages[number], self.page_input)
        opened = self._open[1]
        return opened.example(candidate, training_answer(opened.page.annotations))[0]


@dataclass(frozen=True)
class DrawnSet(QuestionSet):
    """The candidates drawn for training."""

    examples: DrawnCandidates

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the draw, so that cached windows are found without reading a page."""
        code = [file_hash(Path(__file__).with_name(name)) for name in ("candidates.py", "layout.py", "page.py")]
        return digest([self.examples.pages.fingerprint, self.examples.pairs.tolist(), self.examples.page_input, code])
