"""A candidate as a model reads it: under its title and section, and a table row by row with its headers.

    Wimbledon - Finals : <Table> <Tr> Year : 1985 ; Winner : Becker <Tr> Year : 1986 ; Winner : Becker

A long table or list is cut between rows into pieces. Each piece repeats the headings and starts a window of its own.
The candidate scores as its best window, so evidence in any row counts for the whole table.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .examples import Headings, tag_of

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


def in_place(
    tokens: Sequence[str],
    headings: Headings,
    start: int,
    end: int,
) -> Layout:
    """The candidate with these tokens."""
    titles = headings.above(start)
    lead_in = [word for title in titles for word in (*title, ":" if title is titles[-1] else "-")]
    kind = tag_of(tokens[start])
    if kind == "Table":
        lead_in, parts = [*lead_in, "<Table>"], list(_rows(tokens, start, end))
    elif kind == "Tr":
        parts = list(_rows(tokens, _table_of(tokens, start), end))[-1:]
    else:
        parts = _items(bare_words(tokens, start, end))
    pieces: list[Words] = [[]]
    for part in parts:
        if pieces[-1] and len(pieces[-1]) + len(part) > WORDS_A_PIECE and len(pieces[-1]) > 1:
            pieces.append([])
        pieces[-1] += part
    return as_layout([_added(lead_in) + piece for piece in pieces])


def _added(words: Sequence[str]) -> Words:
    return [(word, ADDED) for word in words]


def _items(words: Words) -> list[Words]:
    """A list's words, cut before each item. A paragraph stays whole."""
    starts = [0, *(number for number, (word, _) in enumerate(words) if word in ("<Li>", "<Dt>")), len(words)]
    return [words[first:last] for first, last in itertools.pairwise(starts)]


def _table_of(tokens: Sequence[str], row: int) -> int:
    """The first token of the table that a row is in, since its headers are there. The row's own if it is in none."""
    depth = 0
    for number in reversed(range(row)):
        tag = tag_of(tokens[number])
        if (depth := depth + (tag == "Table") - (tag == "/Table")) > 0:
            return number
    return row


@dataclass
class _Cell:
    is_header: bool
    columns: int
    rows: int
    words: Words = field(default_factory=list)


def _rows(tokens: Sequence[str], start: int, end: int) -> Iterator[Words]:
    """Each row's words, with its column's header before each cell. A row of only headers sets those."""
    headers: dict[int, list[str]] = {}
    taken_until: dict[int, int] = {}  # For a column, the first row that a cell from above no longer covers.
    for row, (number, cells) in enumerate(_cells(tokens, start, end)):
        sets_headers = len(cells) > 1 and all(cell.is_header or not cell.words for cell in cells)
        words, column, after_header = [("<Tr>", number)], 0, False
        for cell in cells:
            while taken_until.get(column, 0) > row:
                column += 1
            covered = range(column, column + cell.columns)
            taken_until |= dict.fromkeys(covered, row + cell.rows)
            if sets_headers:
                headers |= {key: [word for word, _ in cell.words[:LONGEST_HEADER]] for key in covered}
            if cell.words:
                header = [] if sets_headers or len(cells) == 1 else headers.get(column, [])
                gap = [] if len(words) == 1 else [":" if after_header and not header else ";"]
                words += _added(gap + ([*header, ":"] if header else [])) + cell.words
                after_header = cell.is_header and not sets_headers
            column += cell.columns
        yield words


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
