"""A document's text as the search reads it: code keeps its layout, forms show values, and cells get headers.

Every format that has structure is read through here: HTML, Markdown, Word, slides, sheets and mail.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import limits
from ..errors import InputError
from ..text.nesting import STRUCTURE, Attributes
from ..text.visible_text import Element, Tag, TextBuilder, VisibleText
from .table_layout import AROUND_CELLS, LONGEST_REPEAT, Cell, lead_ins


@dataclass
class _Row:
    cells: list[Cell] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)  # The first piece of each cell.
    end: int = 0  # The piece after its last word.


class DocumentBuilder(TextBuilder):
    """Tables are laid out as in table_layout.py."""

    def __init__(self, *words: Any) -> None:
        super().__init__(*words)
        self._tables: list[list[_Row]] = []  # Those that are open.
        self._inserted_length = 0
        self._tails: set[int] = set()  # The pieces before which a row repeats a cell from above, after its own last.
        self._last_plain = -1  # The last piece with words that are not bold.
        self._cell_start = -1  # The first piece of the last cell.
        self._loose_end = -1  # How many tags there were after the last words in no cell.
        self._tabs: list[tuple[str | None, str]] = []  # The id and label of each tab that waits for its panel.

    def table(self, rows: Sequence[Sequence[Cell]]) -> None:
        """A whole table whose cells are plain text. That is many times faster than an element for each cell."""
        with self.element("table"):
            for cells in rows:
                self._tables[-1].append(row := _Row())
                self._tags.append(Tag("tr", len(self._pieces), {}))
                for cell in cells:
                    text, tag = " ".join(cell.text.split()), "th" if cell.is_header else "td"
                    row.cells.append(cell._replace(text=text[:LONGEST_REPEAT]))
                    row.starts.append(len(self._pieces))
                    spans = {"colspan": str(cell.columns), "rowspan": str(cell.rows)} if cell[1:3] != (1, 1) else {}
                    self._tags.append(Tag(tag, len(self._pieces), spans))
                    if text:
                        self._append(text, 0, 0)
                        self._append(" ", 0, 0)
                    self._tags.append(Tag(f"/{tag}", len(self._pieces), {}))
                row.end = len(self._pieces) - 1
                self._gap("\n", 0)
                self._tags.append(Tag("/tr", len(self._pieces), {}))

    def finish(self, at: int = 0) -> VisibleText:
        """What a row repeats at its end is no part of its last cell."""
        self.close_down_to(0, at)
        for number, tag in enumerate(self._tags if self._tails else ()):
            if tag.at - 1 in self._tails and tag.name[0] == "/" and tag.name not in ("/tr", "/table"):
                self._tags[number] = tag._replace(at=tag.at - 1)
        return super().finish(at)

    def gap_around(self, element: Element, parent: Element) -> str:
        return "\n" if element.name == "br" and self._count["pre"] else super().gap_around(element, parent)

    def add_words(self, words: str, start: int, end: int) -> None:
        """Words of a table that are in no cell, such as its caption, get a paragraph to tell them from lead-ins."""
        first = len(self._pieces)
        super().add_words(words, start, end)
        around = (element.name for element in reversed(self._open) if element.name in STRUCTURE)
        if self._tables and next(around, "") in AROUND_CELLS:
            if self._loose_end == len(self._tags):  # No tag has come since the last such words, so they go on.
                self._tags.pop()
            else:
                self._tags.append(Tag("p", first, {}))
            self._tags.append(Tag("/p", len(self._pieces), {}))
            self._loose_end = len(self._tags)
        if not (self._count["b"] or self._count["strong"]):
            self._last_plain = len(self._pieces) - 1

    def add_space(self, space: str, start: int, end: int) -> None:
        if not self._count["pre"]:
            super().add_space(space, start, end)
            return
        _, line_end, indentation = space.rpartition("\n")
        self._gap(line_end, start)
        if indentation := indentation.replace("\r", ""):
            self._append(indentation, max(end - len(indentation), start), end)

    def _gap(self, gap: str, start: int, end: int | None = None) -> None:
        """A row is one line, although its cells may open with a paragraph."""
        super()._gap(gap and (" " if self._cell_start == len(self._pieces) else gap), start, end)

    def begin(self, element: Element, parent: Element, at: int) -> None:
        """Start a table or a row, or add the words that an element shows without having them as its text."""
        super().begin(element, parent, at)
        name, attributes = element.name, element.attributes
        if name == "table":
            self._tables.append([])
        elif self._tables and (name == "tr" or (name in ("td", "th") and not self._tables[-1])):
            self._tables[-1].append(_Row())
        if name in ("td", "th"):
            self._cell_start = element.first_piece
        elif name == "input":
            self.add(f"{_shown_value(attributes)} ", at, at)
        elif name == "tabitem":  # Docusaurus's, in MDX.
            self.add(f"{attributes.get('label') or attributes.get('value') or ''}: ".lstrip(": "), at, at)
        elif attributes.get("role") == "tablist":
            self._tabs = []
        elif attributes.get("role") == "tabpanel" and self._tabs:
            named = attributes.get("aria-labelledby")
            label = dict(self._tabs).get(named) if named else self._tabs.pop(0)[1]
            self.add(f"{label}: " if label else "", at, at)

    def end(self, element: Element, at: int) -> None:
        """Note a tab's label or a cell, or lay out a table that is now whole."""
        if element.attributes.get("role") == "tab" and len(self._tabs) < limits.NESTING:
            self._tabs.append((element.attributes.get("id"), self._text_of(element)))
        if self._tables and element.name in ("td", "th") and self._tables[-1]:
            self._end_cell(element, self._tables[-1][-1])
        elif self._tables and element.name == "table":
            self._lay_out(self._tables.pop())
        super().end(element, at)

    def _end_cell(self, element: Element, row: _Row) -> None:
        text = self._text_of(element)
        columns, rows = (_span(element.attributes, name) for name in ("colspan", "rowspan"))
        is_header = element.name == "th" or self._count["thead"] > 0
        row.cells.append(Cell(text, columns, rows, is_header, bool(text) and self._last_plain < element.first_piece))
        row.starts.append(element.first_piece)
        if text and self._pieces[-1].isspace():
            self._pieces[-1] = " "
        row.end = len(self._pieces) - (bool(self._pieces) and self._pieces[-1].isspace())
        self._cell_start = -1

    def _lay_out(self, rows: list[_Row]) -> None:
        for row, (*leads, tail) in zip(rows, lead_ins([row.cells for row in rows]), strict=True):
            self._tails.update([row.end] if tail else [])
            for piece, words in [*zip(row.starts, leads, strict=True), (row.end, f" {tail}" if tail else "")]:
                if words:
                    self._inserted[piece] = words + self._inserted.get(piece, "")  # A table inside has had its turn.
                    self._inserted_length += len(words)
            if self._inserted_length > limits.DOCUMENT_BYTES:
                raise InputError(f"Its tables' headers come to over {limits.DOCUMENT_BYTES:,} characters, the limit.")

    def _text_of(self, element: Element) -> str:
        """The start of an element's text so far."""
        pieces = self._pieces[element.first_piece : element.first_piece + LONGEST_REPEAT]
        return " ".join("".join(piece[:LONGEST_REPEAT] for piece in pieces).split())[:LONGEST_REPEAT]


def _shown_value(attributes: Attributes) -> str:
    """What a form's field shows."""
    kind = (attributes.get("type") or "text").lower()
    if kind in ("checkbox", "radio"):
        return "☒" if "checked" in attributes else "☐"
    return "" if kind in ("hidden", "password", "submit", "reset", "button") else attributes.get("value") or ""


def _span(attributes: Attributes, name: str) -> int:
    digits = re.match(r"\s*([0-9]{1,6})", attributes.get(name) or "")
    return max(int(digits[1]), 1) if digits else 1
