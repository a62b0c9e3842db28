"""A candidate as a model reads it: under its title and section, and a table row by row with its headers.

    Wimbledon - Finals : <Table> <Tr> Year : 1985 ; Winner : Becker <Tr> Year : 1986 ; Winner : Becker

A long table or list is cut between rows into pieces. Each piece repeats the headings and starts a window of its own.
The candidate scores as its best window, so evidence in any row counts for the whole table.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data.examples import AnswerType, Example, PageInput, QuestionSet, digest
from ..files import file_hash
from ..numerics import Ints
from .cache import PageSet
from .page import Answer, Headings, Page, Place, tag_of, training_answer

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
ADDED = -1  # In place of a token's number, for a word that is only there to be read. No answer starts or ends on one.
WORDS_A_PIECE = 120
LONGEST_HEADER = 8  # Words.
MOST_COLUMNS = 100

Words = list[tuple[str, int]]
"""Words, each with its token in the page or ADDED."""

WHOLE_PAGE = -1  # In place of a candidate's index.


class Layout(NamedTuple):
    """What a model reads: `words`, each one's token in the page, and the words at which later pieces start."""

    words: list[str]
    numbers: list[int]
    pieces: tuple[int, ...] = ()


def bare_words(tokens: Sequence[str], start: int, end: int) -> Words:
    """A range's own words. Tags other than MARKUP are dropped."""
    tagged = ((tag_of(token), token, number) for number, token in enumerate(tokens[start:end], start))
    return [(f"<{tag}>" if tag else token, number) for tag, token, number in tagged if not tag or f"<{tag}>" in MARKUP]


def as_layout(pieces: Sequence[Words]) -> Layout:
    """The pieces end to end."""
    words = [pair for piece in pieces for pair in piece]
    starts = tuple(itertools.accumulate(map(len, pieces)))[:-1]
    return Layout([word for word, _ in words], [number for _, number in words], starts)


class PageLayout:
    """Lays out the candidates of one page. A table is read once for all its rows, and not again for each."""

    def __init__(self, tokens: Sequence[str], headings: Headings) -> None:
        self.tokens, self.headings = tokens, headings
        self._above_row: dict[int, _Columns] = {}

    def in_place(self, start: int, end: int) -> Layout:
        """The candidate with these tokens."""
        titles = self.headings.above(start)
        lead_in = [word for title in titles for word in (*title, ":" if title is titles[-1] else "-")]
        kind = tag_of(self.tokens[start])
        if kind == "Table":
            lead_in, parts = [*lead_in, "<Table>"], _rows(self.tokens, start, end, _Columns())
        elif kind == "Tr":
            parts = _rows(self.tokens, start, end, self._columns_above(start))[-1:]
        else:
            parts = _items(bare_words(self.tokens, start, end))
        pieces: list[Words] = [[]]
        for part in parts:
            if pieces[-1] and len(pieces[-1]) + len(part) > WORDS_A_PIECE and len(pieces[-1]) > 1:
                pieces.append([])
            pieces[-1] += part
        return as_layout([_added(lead_in) + piece for piece in pieces])

    def _columns_above(self, row: int) -> "_Columns":
        """What the rows above this one have set. Nothing, if it is in no table."""
        if row in self._tables and row not in self._above_row:
            columns, table = _Columns(), self._tables[row]
            for number, cells in _cells(self.tokens, table[0], table[-1] + 1):
                self._above_row[number] = columns
                columns = _row(number, cells, columns)[1]
        return self._above_row.get(row, _Columns())

    @cached_property
    def _tables(self) -> dict[int, list[int]]:
        """For the first token of each row: that of its table, and then those of all the table's rows."""
        tables: dict[int, list[int]] = {}
        still_open: list[list[int]] = []
        for number, tag in enumerate(map(tag_of, self.tokens)):
            if tag == "Table":
                still_open.append([number])
            elif tag == "/Table" and still_open:
                still_open.pop()
            elif tag == "Tr" and still_open:
                tables[number] = still_open[-1]
                tables[number].append(number)
        return tables


def _added(words: Sequence[str]) -> Words:
    return [(word, ADDED) for word in words]


def _items(words: Words) -> list[Words]:
    """A list's words, cut before each item. A paragraph stays whole."""
    starts = [0, *(number for number, (word, _) in enumerate(words) if word in ("<Li>", "<Dt>")), len(words)]
    return [words[first:last] for first, last in itertools.pairwise(starts)]


@dataclass
class _Cell:
    is_header: bool
    columns: int
    rows: int
    words: Words = field(default_factory=list)


@dataclass(frozen=True)
class _Columns:
    """What a table's rows hand down to the next one."""

    headers: dict[int, list[str]] = field(default_factory=dict)
    taken_for: dict[int, int] = field(default_factory=dict)  # How many more rows a cell from above covers.


def _rows(tokens: Sequence[str], start: int, end: int, columns: _Columns) -> list[Words]:
    """The words of each row among these tokens."""
    rows = []
    for number, cells in _cells(tokens, start, end):
        words, columns = _row(number, cells, columns)
        rows.append(words)
    return rows


def _row(number: int, cells: Sequence[_Cell], above: _Columns) -> tuple[Words, _Columns]:
    """A row's words, with its column's header before each cell. A row of only headers sets those."""
    sets_headers = len(cells) > 1 and all(cell.is_header or not cell.words for cell in cells)
    headers, taken_for = dict(above.headers) if sets_headers else above.headers, dict(above.taken_for)
    words, column, after_header = [("<Tr>", number)], 0, False
    for cell in cells:
        while column in taken_for:
            column += 1
        covered = range(column, column + cell.columns)
        taken_for |= dict.fromkeys(covered, cell.rows)
        if sets_headers:
            headers |= {key: [word for word, _ in cell.words[:LONGEST_HEADER]] for key in covered}
        if cell.words:
            header = [] if sets_headers or len(cells) == 1 else headers.get(column, [])
            gap = [] if len(words) == 1 else [":" if after_header and not header else ";"]
            words += _added(gap + ([*header, ":"] if header else [])) + cell.words
            after_header = cell.is_header and not sets_headers
        column += cell.columns
    return words, _Columns(headers, {key: rows - 1 for key, rows in taken_for.items() if rows > 1})


def _cells(tokens: Sequence[str], start: int, end: int) -> list[tuple[int, list[_Cell]]]:
    """Each row's first token and its cells. A table within a cell is only that cell's words."""
    rows: list[tuple[int, list[_Cell]]] = []
    depth = int(tag_of(tokens[start]) != "Table")
    for number, token in enumerate(tokens[start:end], start):
        tag = tag_of(token)
        depth += (tag == "Table") - (tag == "/Table")
        if tag == "Tr" and depth <= 1:
            rows.append((number, []))
        elif tag in ("Td", "Th") and depth <= 1 and rows:
            rows[-1][1].append(_Cell(tag == "Th", _span("colspan", token), _span("rowspan", token)))
        elif not tag or tag == "Li":
            rows = rows or [(ADDED, [])]  # A caption comes before any row.
            cells = rows[-1][1]
            cells += [] if cells else [_Cell(False, 1, 1)]
            cells[-1].words += [(token, number)] if not tag else _added([","] if cells[-1].words else [])
    return rows


def _span(attribute: str, token: str) -> int:
    found = re.search(attribute + r"\W*(\d{1,4})", token)
    return min(max(int(found[1]), 1), MOST_COLUMNS) if found else 1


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
        code = [file_hash(Path(__file__).with_name(name)) for name in ("layout.py", "page.py")]
        return digest([self.examples.pages.fingerprint, self.examples.pairs.tolist(), self.examples.page_input, code])
