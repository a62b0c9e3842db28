"""The text that a person sees of a marked-up page, built element by element, with each character's place in the source.

Every format that has structure is read through here: HTML, Markdown, Word, slides, sheets and mail.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .. import limits
from ..data.examples import Span
from ..errors import InputError
from ..numerics import Ints
from .styles import Styles
from .table_layout import LONGEST_REPEAT, Cell, lead_ins
from .unseen_elements import Attributes, is_unseen, names

STRUCTURE = names("p table tr td th ul ol dl li dd dt h1 h2 h3 h4 h5 h6")
BLOCKS = STRUCTURE | names(
    """address article aside blockquote caption center details dialog dir div fieldset figcaption figure footer form
    header hgroup hr legend listing main menu nav pre search section summary xmp"""
)
SPACED = names("td th br button input label textarea mtd mtr ac:parameter")  # Words end at their edges.
VOID = names("area base br col embed hr img input link meta source track wbr")
# An element whose end tag may be left out, with the start tags that end it.
ENDED_BY = {
    "p": BLOCKS,
    "li": {"li"},
    "dd": {"dd", "dt"},
    "dt": {"dd", "dt"},
    "td": {"td", "th", "tr"},
    "th": {"td", "th", "tr"},
    "tr": {"tr"},
}
FORMULA_SIGNS = {"msup": "^", "msub": "_", "mfrac": "/"}  # Between the two parts of such an element of MathML.
WORDS_OR_SPACE = re.compile(r"([^\s\ufeff\xad]+(?: [^\s\ufeff\xad]+)*+)|\s+")
EXPONENT = re.compile(r"(?!(?:st|nd|rd|th|er|e)\b)[-+−(]?\w")
SETS_APART = re.compile(r"display\s*:\s*(?:inline-)?(?:flex|grid)")


class Tag(NamedTuple):
    """A start or end tag of STRUCTURE, such as `td` or `/td`, at a character of the text."""

    name: str
    at: int
    attributes: Attributes


@dataclass(frozen=True)
class SourceMap:
    """Where a text comes from. A row of `runs` is a run's first character, and its start and end in the source.

    A run that is as long as its source follows it character by character. The last row only marks the text's end.
    """

    runs: Ints

    def in_source(self, start: int, end: int) -> Span:
        """The range in the source of a range of the text. An empty one is (0, 0)."""
        if start >= end:
            return 0, 0
        return self._of_character(start)[0], self._of_character(end - 1)[1]

    def _of_character(self, at: int) -> Span:
        run = int(np.searchsorted(self.runs[:, 0], at, side="right")) - 1
        (first, start, end), (following, _, _) = self.runs[run : run + 2].tolist()
        return (start + at - first, start + at - first + 1) if following - first == end - start else (start, end)

    def in_text(self, offset: int) -> int:
        """The offset in the text of a start or an end in the source."""
        run = int(np.searchsorted(self.runs[:-1, 1], offset, side="right")) - 1
        if run < 0:
            return 0
        (first, start, end), (following, _, _) = self.runs[run : run + 2].tolist()
        return following if start < end <= offset else min(first + offset - start, following)


class VisibleText(NamedTuple):
    """`text` has a line for each block."""

    text: str
    places: SourceMap
    tags: list[Tag]
    title: str
    is_wiki: bool  # Whether MediaWiki made the page.


@dataclass
class _Element:
    name: str
    skipped: bool
    attributes: Attributes = field(default_factory=dict)
    first_piece: int = 0
    children: int = 0
    is_spaced: bool = False  # Whether its parent sets it apart from its neighbours.


@dataclass
class _Row:
    cells: list[Cell] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)  # The first piece of each cell.
    end: int = 0  # The piece after its last word.


class TextBuilder:
    """Takes a page's tags and text in order. `at`, `start` and `end` are places in the source, if there is one.

    `for_search` keeps the layout of code, adds the values of forms, and lays tables out as in table_layout.py.
    QuesBELM's pages get their own layout, from the tags. What `styles` hide or strike out is left out.
    """

    def __init__(self, for_search: bool = False, is_wiki: bool = False, styles: Styles | None = None) -> None:
        self._for_search, self._is_wiki, self._styles = for_search, is_wiki, styles or {}
        self._pieces: list[str] = []
        self._places: list[Span] = []  # Of each piece.
        self._inserted: dict[int, str] = {}  # What a table's layout puts before a piece.
        self._tags: list[Tag] = []  # Until the end, `at` counts pieces.
        self._open: list[_Element] = []
        self._tables: list[list[_Row]] = []
        self._count = Counter[str]()  # Of the open elements, by name.
        self._depth = self._inserted_length = 0
        self._last_plain = -1  # The last piece with words that are not bold.
        self._cell_start = -1  # The first piece of the last cell.
        self._title: list[str] = []
        self._tabs: list[tuple[str | None, str]] = []  # The id and label of each tab that waits for its panel.
        self._is_raised = False  # Whether the next word starts a superscript.

    def finish(self, at: int = 0) -> VisibleText:
        """Close what is still open, and join the text."""
        self._close_down_to(0, at)
        parts: list[str] = []
        runs: list[list[int]] = []
        offsets, length = [], 0  # Where each piece starts, after what is inserted before it.
        for number, (piece, (start, end)) in enumerate(
            zip([*self._pieces, ""], [*self._places, (at, at)], strict=True)
        ):
            if inserted := self._inserted.get(number):
                parts.append(inserted)
                runs.append([length, start, start])
                length += len(inserted)
            offsets.append(length)
            first, last_start, last_end = runs[-1] if runs else (0, 0, -1)
            if last_end == start and len(piece) == end - start and length - first == last_end - last_start:
                runs[-1][2] = end
            elif piece:
                runs.append([length, start, end])
            parts.append(piece)
            length += len(piece)
        tags = [
            tag._replace(at=offsets[tag.at] - (len(self._inserted.get(tag.at, "")) if tag.name[0] == "/" else 0))
            for tag in self._tags
        ]
        places = SourceMap(np.array([*runs, [length, at, at]], dtype=np.int32))
        return VisibleText("".join(parts), places, tags, " ".join("".join(self._title).split()), self._is_wiki)

    @contextmanager
    def element(self, name: str, at: int = 0, **attributes: object) -> Iterator[None]:
        """An element around all that the block adds."""
        self.open(name, {key: str(value) for key, value in attributes.items()}, at)
        yield
        self.close(name, at)

    def line(self, text: str, name: str = "p", at: int = 0) -> None:
        """An element with a text that has no place in the source."""
        with self.element(name, at):
            self.add(text, at, at)

    def open(self, name: str, attributes: Attributes, at: int) -> None:
        """A start tag. It first ends the elements that it implies the end of, looking through inline ones."""
        for depth in reversed(range(max(len(self._open) - 20, 0), len(self._open))):
            if name in ENDED_BY.get(self._open[depth].name, ()):
                self._close_down_to(depth, at)
            elif self._open[depth].name in BLOCKS:
                break
        parent = self._open[-1] if self._open else _Element("", False)
        parent.children += 1
        is_page_footer = name == "footer" and not any(
            map(self._count.get, ("article", "section", "main", "blockquote"))
        )
        skipped = parent.skipped or is_page_footer or is_unseen(name, attributes, self._styles, self._is_wiki)
        if skipped and name in ("td", "th") and not parent.skipped:  # The cells after it must keep their columns.
            self.open(name, {key: attributes.get(key) for key in ("colspan", "rowspan")}, at)
            name = "span"
        element = _Element(
            name, skipped, attributes, is_spaced=bool(SETS_APART.search(parent.attributes.get("style") or ""))
        )
        if not skipped:
            if parent.children == 2 and parent.name in FORMULA_SIGNS:
                self._append(FORMULA_SIGNS[parent.name], at, at)
            self._mark(name, element, at)
            element.first_piece = len(self._pieces)
            if self._for_search:
                self._begin(element, at)
        if name not in VOID:
            self._open.append(element)
            self._count[name] += 1
            self._depth += name in STRUCTURE
        if self._depth > limits.NESTING:
            raise InputError(f"Its lists and tables lie more than {limits.NESTING} deep in each other, the limit.")

    def close(self, name: str, at: int) -> None:
        """An end tag. One that closes nothing is passed over."""
        if self._count[name]:
            depth = next(depth for depth in reversed(range(len(self._open))) if self._open[depth].name == name)
            self._close_down_to(depth, at)
        elif name in ("p", "br") and not (self._open and self._open[-1].skipped):  # A browser makes a break of these.
            self._gap(" ", at, at)

    def add(self, text: str, start: int = 0, end: int = 0) -> None:
        """Some text. It is that range of the source itself, or what a reference or an escape there stands for."""
        if self._open and self._open[-1].skipped:
            self._title += [text] if self._open[-1].name == "title" and not self._count["svg"] else []
            return
        is_verbatim, is_code = len(text) == end - start, self._for_search and self._count["pre"]
        for match in WORDS_OR_SPACE.finditer(text):
            first, last = (start + match.start(), start + match.end()) if is_verbatim else (start, end)
            if match[1]:
                if self._is_raised and EXPONENT.match(match[1]):  # 10⁶ must not become 106.
                    self._append("^", first, first)
                self._is_raised = False
                if not (self._count["b"] or self._count["strong"]):
                    self._last_plain = len(self._pieces)
                self._append(match[1], first, last)
            elif is_code:
                self._space_in_code(match[0], first, last)
            else:
                self._gap(" ", first, last)

    def _space_in_code(self, space: str, start: int, end: int) -> None:
        _, line_end, indentation = space.rpartition("\n")
        if line_end:
            self._gap("\n", start, start)
        if indentation := indentation.replace("\r", ""):
            self._append(indentation, max(end - len(indentation), start), end)

    def _close_down_to(self, depth: int, at: int) -> None:
        while len(self._open) > depth:
            element = self._open.pop()
            self._count[element.name] -= 1
            self._depth -= element.name in STRUCTURE
            if not element.skipped:
                if self._for_search:
                    self._end(element)
                self._mark(f"/{element.name}", element, at)

    def _mark(self, tag: str, element: _Element, at: int) -> None:
        """The gap that a start or end tag leaves in the text."""
        is_line_of_code = tag == "br" and self._for_search and self._count["pre"]
        if element.name in SPACED and not is_line_of_code:
            self._gap(" ", at, at)
        elif element.name in BLOCKS or is_line_of_code:
            self._gap("\n", at, at)
        elif element.is_spaced or element.attributes.get("role") in ("tab", "tabpanel"):
            self._gap(" ", at, at)
        if element.name in STRUCTURE:
            self._tags.append(Tag(tag, len(self._pieces), {} if tag[0] == "/" else element.attributes))
        if element.name == "sup":
            self._is_raised = tag == "sup" and bool(self._pieces) and not self._pieces[-1].isspace()

    def _begin(self, element: _Element, at: int) -> None:
        """Start a table or a row, or add the words that an element shows without having them as its text."""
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

    def _end(self, element: _Element) -> None:
        """Note a tab's label or a cell, or lay out a table that is now whole."""
        if element.attributes.get("role") == "tab" and len(self._tabs) < limits.NESTING:
            self._tabs.append((element.attributes.get("id"), self._text_of(element)))
        if not self._tables:
            return
        if element.name in ("td", "th") and self._tables[-1]:
            text, row = self._text_of(element), self._tables[-1][-1]
            spans = (_span(element.attributes, name) for name in ("colspan", "rowspan"))
            is_header, is_bold = (
                element.name == "th" or self._count["thead"] > 0,
                self._last_plain < element.first_piece,
            )
            row.cells.append(Cell(text, next(spans), next(spans), is_header, is_bold and bool(text)))
            row.starts.append(element.first_piece)
            if text and self._pieces[-1].isspace():  # A row is one line, though its cells hold paragraphs.
                self._pieces[-1] = " "
            row.end = len(self._pieces) - (bool(self._pieces) and self._pieces[-1].isspace())
            self._cell_start = -1
        elif element.name == "table":
            self._lay_out(self._tables.pop())

    def _lay_out(self, rows: list[_Row]) -> None:
        for row, (*leads, tail) in zip(rows, lead_ins([row.cells for row in rows]), strict=True):
            for piece, words in [*zip(row.starts, leads, strict=True), (row.end, f" {tail}" if tail else "")]:
                self._inserted[piece] = words + self._inserted.get(piece, "")  # A table inside has had its turn.
                self._inserted_length += len(words)
            if self._inserted_length > limits.CONTEXT_CHARACTERS:
                raise InputError(
                    f"Its tables' headers come to over {limits.CONTEXT_CHARACTERS:,} characters, the limit."
                )

    def _text_of(self, element: _Element) -> str:
        """The start of an element's text so far."""
        pieces = self._pieces[element.first_piece : element.first_piece + LONGEST_REPEAT]
        return " ".join("".join(piece[:LONGEST_REPEAT] for piece in pieces).split())[:LONGEST_REPEAT]

    def _gap(self, gap: str, start: int, end: int) -> None:
        """Words are one space or one line end apart, however much lies between them in the source."""
        if self._pieces and not self._pieces[-1].isspace():
            self._append(gap, start, end)
        elif self._pieces and gap == "\n" and self._cell_start != len(self._pieces):
            self._pieces[-1] = gap

    def _append(self, text: str, start: int, end: int) -> None:
        self._pieces.append(text)
        self._places.append((start, end))


def _shown_value(attributes: Attributes) -> str:
    """What a form's field shows."""
    kind = (attributes.get("type") or "text").lower()
    if kind in ("checkbox", "radio"):
        return "☒" if "checked" in attributes else "☐"
    return "" if kind in ("hidden", "password", "submit", "reset", "button") else attributes.get("value") or ""


def _span(attributes: Attributes, name: str) -> int:
    digits = re.match(r"\s*([0-9]{1,6})", attributes.get(name) or "")
    return max(int(digits[1]), 1) if digits else 1
