"""Which rows of a table a question is about.

A reader that was trained on prose cannot tell where a row ends, and mostly answers from the row above the right one. So
it skips a row if another has the same words of the question, and more. The passage is still shown whole.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..data.examples import Span
from ..text.index_terms import index_terms, question_terms
from ..text.sections import Passage

CELL_WALL = re.compile(r" \| ")

Table = Mapping[Span, set[str]]
"""The question's terms that each row has. A row is a range of the passage's text, with its line end."""


class Excerpt:
    """What a reader gets of a passage: its `context`, without the rows that the question is not about."""

    def __init__(self, question: str, passage: Passage) -> None:
        self._unread = [
            row
            for table in _tables(question, passage)
            for row, terms in table.items()
            if any(terms < others for others in table.values())
        ]
        text = passage.text
        for start, end in reversed(self._unread):
            text = text[:start] + text[end:]
        self._rest = Passage(replace(passage.document, text=text), 0, len(text.rstrip()), passage.headings)
        self.context = self._rest.context

    def in_text(self, offset: int) -> int:
        """The offset in the whole passage's text of one in `context`."""
        offset = self._rest.in_text(offset)
        for start, end in self._unread:
            offset += end - start if start <= offset else 0
        return offset


def is_row_in_doubt(question: str, passage: Passage, offset: int) -> bool:
    """Whether a place in the passage's text lies in a table's row that the question does not single out."""
    for table in _tables(question, passage):
        for row, terms in table.items():
            if row[0] <= offset < row[1]:
                return not all(others < terms for other, others in table.items() if other != row)
    return False


def _tables(question: str, passage: Passage) -> Iterator[Table]:
    """A table is neighbouring lines with cells. The headings' words hold for every row, and tell none apart."""
    terms = set(question_terms(question)) - set(index_terms(passage.lead_in))
    lines = re.finditer(r".+\n?|\n", passage.text)
    for has_cells, rows in itertools.groupby(lines, key=lambda line: bool(CELL_WALL.search(line[0]))):
        if has_cells:
            yield {row.span(): terms.intersection(index_terms(row[0])) for row in rows}
