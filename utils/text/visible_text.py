"""The text that a person sees of a marked-up page, built element by element, with each character's place in the source.

html_text.py feeds it from HTML, and text/markdown_text.py from Markdown.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .. import limits
from ..data.examples import Span
from ..errors import InputError
from ..numerics import Ints

Attributes = Mapping[str, str | None]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


STRUCTURE = _names("p table tr td th ul ol dl li dd dt h1 h2 h3 h4 h5 h6")
BLOCKS = STRUCTURE | _names(
    """address article aside blockquote caption center details dialog dir div fieldset figcaption figure footer form
    header hgroup hr legend listing main menu nav pre search section summary xmp"""
)
SPACED = _names("td th br button label textarea mtd mtr")  # Words end at their edges.
VOID = _names("area base br col embed hr img input link meta source track wbr")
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
SKIPPED_TAGS = _names("title script style noscript template iframe svg nav select rp annotation annotation-xml")
SKIPPED_ROLES = _names("navigation banner contentinfo search dialog")
# Classes and ids. The first are common for a box of navigation; the others are MediaWiki's, and count only there.
NAVIGATION = _names("nav navbar navheader navfooter breadcrumb breadcrumbs footer toc")
WIKI_NAMES = _names("mw-editsection mw-jump mw-jump-link reference navbox mw-navigation catlinks printfooter siteSub")
# Sphinx's ¶ after a heading, the copy of a formula that KaTeX draws, and a footnote's mark.
SKIPPED_PAIRS = {("a", "headerlink"), ("span", "katex-html"), ("sup", "reference")}
FORMULA_SIGNS = {"msup": "^", "msub": "_", "mfrac": "/"}  # Between the two parts of such an element of MathML.
WORDS_OR_SPACE = re.compile(r"([^\s\ufeff\xad]+(?: [^\s\ufeff\xad]+)*+)|\s+")
EXPONENT = re.compile(r"(?!(?:st|nd|rd|th|er|e)\b)[-+−(]?\w")
LONGEST_HEADER, MOST_COLUMNS = 60, 100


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
        """The reverse, for a start or an end."""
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
    children: int = 0


@dataclass
class _Table:
    headers: dict[int, str] = field(default_factory=dict)
    taken_for: dict[int, int] = field(default_factory=dict)  # How many more rows a cell covers in each column.
    row: list[tuple[range, str | None]] = field(default_factory=list)  # Cells' columns, and a header's text.
    cell: tuple[range, int] = (range(0), 0)  # The open cell's columns, and its first piece of the text.


class TextBuilder:
    """Takes a page's tags and text in order. `at`, `start` and `end` are places in the source.

    `for_search` keeps the lines of code, and writes each cell of a table after its column's header, as in
    "Year: 1985 | Winner: Becker". QuesBELM's pages get their own layout, from the tags.
    """

    def __init__(self, for_search: bool = False, is_wiki: bool = False) -> None:
        self._for_search, self._is_wiki = for_search, is_wiki
        self._pieces: list[str] = []
        self._runs: list[list[int]] = []
        self._tags: list[Tag] = []
        self._open: list[_Element] = []
        self._tables: list[_Table] = []
        self._count = Counter[str]()  # Of the open elements, by name.
        self._length = self._depth = 0
        self._title: list[str] = []
        self._lead_in = ""  # What goes before the next word, if one comes.

    def finish(self, at: int) -> VisibleText:
        """Close what is still open."""
        self._close_down_to(0, at)
        runs = np.array([*self._runs, [self._length, at, at]], dtype=np.int32)
        title = " ".join("".join(self._title).split())
        return VisibleText("".join(self._pieces), SourceMap(runs), self._tags, title, self._is_wiki)

    def open(self, name: str, attributes: Attributes, at: int) -> None:
        """A start tag. It first ends the elements that it implies the end of, looking through inline ones."""
        for depth in reversed(range(max(len(self._open) - 20, 0), len(self._open))):
            if name in ENDED_BY.get(self._open[depth].name, ()):
                self._close_down_to(depth, at)
            elif self._open[depth].name in BLOCKS:
                break
        parent = self._open[-1] if self._open else _Element("", False)
        parent.children += 1
        skipped = parent.skipped or self._is_skipped(name, attributes)
        if not skipped:
            if parent.children == 2 and parent.name in FORMULA_SIGNS:
                self._append(FORMULA_SIGNS[parent.name], at, at)
            self._mark(name, attributes, at)
        if name not in VOID:
            self._open.append(_Element(name, skipped))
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

    def add(self, text: str, start: int, end: int) -> None:
        """Some text. It is that range of the source itself, or what a reference or an escape there stands for."""
        if self._open and self._open[-1].skipped:
            self._title += [text] if self._open[-1].name == "title" and not self._count["svg"] else []
            return
        is_verbatim = len(text) == end - start
        for match in WORDS_OR_SPACE.finditer(text):
            first, last = (start + match.start(), start + match.end()) if is_verbatim else (start, end)
            if not match[1]:
                self._gap("\n" if self._for_search and self._count["pre"] and "\n" in match[0] else " ", first, last)
                continue
            if self._lead_in and (self._lead_in != "^" or EXPONENT.match(match[1])):
                self._append(self._lead_in, first, first)
            self._lead_in = ""
            self._append(match[1], first, last)

    def _is_skipped(self, name: str, attributes: Attributes) -> bool:
        if name == "footer" and not any(self._count[above] for above in ("article", "section", "main", "blockquote")):
            return True
        if name in SKIPPED_TAGS or not attributes:
            return name in SKIPPED_TAGS
        names = {attributes.get("id"), *(attributes.get("class") or "").split()}
        is_navigation = name in ("div", "ul", "ol", "table") and names & NAVIGATION and "section" not in names
        is_named = is_navigation or (self._is_wiki and name not in ("html", "body", "main") and names & WIKI_NAMES)
        is_hidden = attributes.get("hidden", "until-found") != "until-found" or re.search(
            r"display:\s*none", attributes.get("style") or ""
        )
        has_role = attributes.get("role") in SKIPPED_ROLES
        return bool(is_named or is_hidden or has_role or any((name, each) in SKIPPED_PAIRS for each in names))

    def _close_down_to(self, depth: int, at: int) -> None:
        while len(self._open) > depth:
            element = self._open.pop()
            self._count[element.name] -= 1
            self._depth -= element.name in STRUCTURE
            if not element.skipped:
                self._mark(f"/{element.name}", {}, at)

    def _mark(self, tag: str, attributes: Attributes, at: int) -> None:
        name = tag.removeprefix("/")
        if name in BLOCKS or name in SPACED:
            in_row = self._tables and self._tables[-1].headers and name not in ("tr", "table")
            self._gap(" " if name in SPACED or in_row else "\n", at, at)
        if name in STRUCTURE:
            self._tags.append(Tag(tag, self._length, attributes))
        if tag == "sup" and self._pieces and self._pieces[-1][-1] not in " \n":
            self._lead_in = self._lead_in or "^"  # 10⁶ must not become 106.
        elif tag == "/sup" and self._lead_in == "^":
            self._lead_in = ""
        elif self._for_search and name in ("table", "tr", "td", "th"):
            self._mark_in_table(tag, attributes)

    def _mark_in_table(self, tag: str, attributes: Attributes) -> None:
        if tag == "table":
            self._tables.append(_Table())
        if not self._tables:
            return
        table = self._tables.pop() if tag == "/table" else self._tables[-1]
        if tag in ("td", "th"):
            column = table.cell[0].stop
            while column in table.taken_for:
                column += 1
            table.cell = range(column, column + _span(attributes, "colspan")), len(self._pieces)
            table.taken_for |= dict.fromkeys(
                table.cell[0] if column < MOST_COLUMNS else (), _span(attributes, "rowspan")
            )
            header = table.headers.get(column) if tag == "td" else None
            goes_on = table.row and self._pieces and self._pieces[-1] != "\n"
            self._lead_in = ("| " if goes_on else "") + (f"{header}: " if header else "")
        elif tag in ("/td", "/th"):
            columns, first = table.cell
            text = "".join(self._pieces[first : first + LONGEST_HEADER]).removeprefix("| ").strip()
            table.row.append((columns, text[:LONGEST_HEADER] if tag == "/th" or not text else None))
            self._lead_in = ""
        elif tag == "/tr":
            if len(table.row) > 1 and all(text is not None for _, text in table.row):
                table.headers |= {column: text for columns, text in table.row for column in columns if text}
            table.taken_for = {column: rows - 1 for column, rows in table.taken_for.items() if rows > 1}
            table.row, table.cell = [], (range(0), len(self._pieces))

    def _gap(self, gap: str, start: int, end: int) -> None:
        """Words are one space or one line end apart, however much lies between them in the source."""
        if self._pieces and self._pieces[-1] not in (" ", "\n"):
            self._append(gap, start, end)
        elif self._pieces and gap == "\n":
            self._pieces[-1] = gap

    def _append(self, text: str, start: int, end: int) -> None:
        last = self._runs[-1] if self._runs else None
        if last and last[2] == start and len(text) == end - start and self._length - last[0] == last[2] - last[1]:
            last[2] = end
        else:
            self._runs.append([self._length, start, end])
        self._pieces.append(text)
        self._length += len(text)


def _span(attributes: Attributes, name: str) -> int:
    digits = re.match(r"\s*([0-9]{1,4})", attributes.get(name) or "")
    return min(max(int(digits[1]), 1), MOST_COLUMNS) if digits else 1
