"""Which rows of a table, or of a list of values, a question is about.

A reader that was trained on prose cannot tell where a row ends, and mostly answers from the row above the right one. So
it skips a row if another has the same words of the question, and more. The passage is still shown whole.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..data.examples import Span
from ..text.bm25 import index_terms, question_terms
from .sections import CELL_WALL, Passage, tables

NUMBER = re.compile(r"\d+(?:[.,:/-]\d+)*")

Table = Mapping[Span, set[str]]
"""The question's terms that each row has. A row is a range of the passage's text, with its line end."""


class Excerpt:
    """What a reader gets of a passage: its `context`, without the rows that the question is not about."""

    def __init__(self, question: str, passage: Passage) -> None:
        text = passage.text
        self._unread = [
            row
            for table in _tables(question, passage)
            if not _may_be_form(table, text)
            for row, terms in table.items()
            if any(terms < others for others in table.values())
        ]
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


def _may_be_form(table: Table, text: str) -> bool:
    """Whether the question names a field's value. With "Event: Summer party", the answer may be in any other row."""
    for (start, end), terms in table.items():
        cells = CELL_WALL.split(text[start:end])
        parts = cells if len(cells) > 1 else text[start:end].split(": ")
        own = terms.difference(*(others for row, others in table.items() if row != (start, end)))
        if len(parts) == 2 and own.intersection(index_terms(parts[1])):
            return True
    return False


def is_row_in_doubt(question: str, passage: Passage, offset: int) -> bool:
    """Whether a place in the passage's text lies in a row that the question does not single out.

    A row with several numbers and no labels is in doubt too, since the reader would guess the column. So is a
    table's title or header, which is what stands above it without a stop.
    """
    for table in _tables(question, passage):
        top = min(table)[0]
        if offset < top and not re.search(r"[.:!?|]", passage.text[offset:top]):
            return True
        for (start, end), terms in table.items():
            if start <= offset < end:
                text = passage.text[start:end]
                has_rival = not all(others < terms for row, others in table.items() if row != (start, end))
                numbers = [number for number in NUMBER.findall(text) if number not in NUMBER.findall(question)]
                return has_rival or (len(numbers) > 1 and ": " not in text)
    return False


def _tables(question: str, passage: Passage) -> Iterator[Table]:
    """The words of the headings are left out, since they hold for every row."""
    terms, text = set(question_terms(question)) - set(index_terms(passage.lead_in)), passage.text
    for rows in tables(text):
        yield {(start, end): terms.intersection(index_terms(text[start:end])) for start, end in rows}
