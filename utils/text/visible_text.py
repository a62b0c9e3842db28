"""The text that a person sees of a marked-up page, with each character's place in the source."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..data.examples import Span
from ..data.fonts import as_drawn, is_symbol_font, raising_sign
from ..numerics import Ints
from .css import Style, inline_style
from .nesting import BLOCKS, STRUCTURE, Attributes, Nesting, names

NEVER_SHOWN = names("title script style noscript template iframe svg nav select datalist rp annotation annotation-xml")
STRUCK = names("del s strike")
SKIPPED_ROLES = names("navigation banner contentinfo search dialog")
# Classes and ids. The first are common for a box of navigation; the others are MediaWiki's, and count only there.
NAVIGATION = names("nav navbar navheader navfooter breadcrumb breadcrumbs footer toc")
WIKI_NAMES = names("mw-editsection mw-jump mw-jump-link reference navbox mw-navigation catlinks printfooter siteSub")
# Sphinx's ¶ after a heading, the copy of a formula that KaTeX draws, and a footnote's mark.
SKIPPED_PAIRS = {("a", "headerlink"), ("span", "katex-html"), ("sup", "reference")}
ZERO = re.compile(r"0*\.?0+[a-z%]*")

SPACED = names("td th br button input label textarea mtd mtr mfrac ac:parameter")  # Words end at their edges.
FORMULA_SIGNS = {"msup": "^", "msub": "_", "mfrac": "/"}  # Between the two parts of such an element of MathML.
RAISING = {"sup": "superscript", "super": "superscript", "sub": "subscript"}  # By tag, or by `vertical-align`.
WORDS_OR_SPACE = re.compile(r"([^\s\ufeff\xad]+(?: [^\s\ufeff\xad]+)*+)|\s+")


class Look(NamedTuple):
    """What an element hands down to its text and its children. A child may undo all but the first."""

    is_skipped: bool = False
    is_visible: bool = True
    has_size: bool = True
    font: str = ""  # Only if it is a font of symbols.


def look_of(name: str, attributes: Attributes, style: Style, parent: Look, may_be_revealed: bool) -> Look:
    """Where a script may show what is hidden, that is read: losing visible text would be the worse mistake."""
    is_struck = "line-through" in style.get("text-decoration", "line-through" * (name in STRUCK))
    if parent.is_skipped or name in NEVER_SHOWN or is_struck:
        return Look(is_skipped=True)
    family = (style.get("font-family") or attributes.get("face") or parent.font).split(",")[0].strip("\"' ")
    font = family if is_symbol_font(family) else ""
    if may_be_revealed or attributes.get("role") == "tabpanel":  # A tab that is not in front is one click away.
        return parent._replace(font=font, is_skipped=name == "dialog" and "open" not in attributes)
    is_closed = attributes.get("hidden", "until-found") != "until-found" or (
        name == "dialog" and "open" not in attributes
    )
    is_gone = style.get("display", "none" * is_closed) == "none" or style.get("content-visibility") == "hidden"
    is_clear = bool(ZERO.fullmatch(style.get("opacity", ""))) and style.get("animation", "none") == "none"
    is_visible = {"visible": True, "initial": True, "hidden": False, "collapse": False}
    size = style.get("font-size", "inherit")
    has_size = not ZERO.fullmatch(size) and (parent.has_size or not re.search(r"inherit|\dem|%|er$", size))
    return Look(is_gone or is_clear, is_visible.get(style.get("visibility", ""), parent.is_visible), has_size, font)


def is_navigation(name: str, attributes: Attributes, is_wiki: bool) -> bool:
    """Whether an element only leads elsewhere, or repeats what stands beside it."""
    own = {attributes.get("id") or "", *(attributes.get("class") or "").split()}
    is_box = name in ("div", "ul", "ol", "table") and own & NAVIGATION and "section" not in own
    is_wikis = is_wiki and name not in ("html", "body", "main") and own & WIKI_NAMES
    is_skipped = attributes.get("role") in SKIPPED_ROLES or any((name, each) in SKIPPED_PAIRS for each in own)
    return bool(is_box or is_wikis or is_skipped)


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


def joined(parts: Sequence[VisibleText]) -> VisibleText:
    """Several texts as one, whose offsets count that text."""
    text, tags = "", list[Tag]()
    for part in parts:
        tags += [Tag(name, len(text) + at, attributes) for name, at, attributes in part.tags]
        text += part.text + "\n" * (part.text[-1:] not in ("", "\n"))
    return VisibleText(text, SourceMap(np.array([[0, 0, len(text)], [len(text)] * 3])), tags, "", False)


@dataclass
class Element:
    """An element that is still open."""

    name: str
    look: Look = field(default_factory=Look)
    attributes: Attributes = field(default_factory=dict)
    style: Style = field(default_factory=dict)
    gap: str = ""  # What stands between its words and those around it.
    after: str = ""  # What it shows after its own text.
    first_piece: int = 0
    children: int = 0


class TextBuilder(Nesting):
    """Collects the text in *pieces*: some words, or one gap. It leaves out what is hidden or struck out.

    `styles` are those of the elements whose tags start at these places. Any other has only its own attribute.
    """

    def __init__(self, is_wiki: bool = False, styles: Mapping[int, Style] | None = None, reveals: bool = False) -> None:
        super().__init__()
        self._is_wiki, self._styles, self._reveals = is_wiki, styles or {}, reveals
        self._pieces: list[str] = []
        self._places: list[Span] = []  # Of each piece.
        self._inserted: dict[int, str] = {}  # What a subclass has put before a piece.
        self._tags: list[Tag] = []  # Until the end, `at` counts pieces.
        self._open = [Element("")]
        self._title: list[str] = []
        self._raising = ""  # Whether the next word starts a superscript or a subscript.

    def finish(self, at: int = 0) -> VisibleText:
        """Close what is still open, and join the text."""
        self.close_down_to(0, at)
        parts: list[str] = []
        runs: list[list[int]] = []
        offsets, length = [], 0  # Where each piece starts, after what is inserted before it.
        pieces = zip([*self._pieces, ""], [*self._places, (at, at)], strict=True)
        for number, (piece, (start, end)) in enumerate(pieces):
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
            Tag(name, offsets[piece] - (len(self._inserted.get(piece, "")) if name[0] == "/" else 0), attributes)
            for name, piece, attributes in self._tags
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

    def opened(self, name: str, attributes: Attributes, at: int) -> None:
        parent = self._open[-1]
        parent.children += 1
        style = self._styles.get(at) or (inline_style(attributes) if attributes else {})
        element = Element(name, look_of(name, attributes, style, parent.look, self._reveals), attributes, style)
        is_page_footer = name == "footer" and not any(
            map(self._count.get, ("article", "section", "main", "blockquote"))
        )
        if is_page_footer or (attributes and is_navigation(name, attributes, self._is_wiki)):
            element.look = Look(is_skipped=True)
        self._open.append(element)
        if not self._is_left_out(element, parent):
            self.begin(element, parent, at)

    def closed(self, name: str, at: int) -> None:
        element = self._open[-1]
        if not self._is_left_out(element, self._open[-2]):
            self.add(element.after, at, at)
            self.end(element, at)
        self._open.pop()

    def _is_left_out(self, element: Element, parent: Element) -> bool:
        """A hidden cell is only empty, since the cells after it must keep their columns."""
        return element.look.is_skipped and (parent.look.is_skipped or element.name not in ("td", "th"))

    def begin(self, element: Element, parent: Element, at: int) -> None:
        """The start of an element that is shown."""
        name, style = element.name, element.style
        before, element.after = style.get("before", ""), style.get("after", "")
        if name == "msqrt" or (name == "mrow" and parent.name in FORMULA_SIGNS):  # Such as (a + b)/2.
            before, element.after = "√(" if name == "msqrt" else "(", ")"
        if parent.children == 2 and parent.name in FORMULA_SIGNS:
            self._append(FORMULA_SIGNS[parent.name], at, at)
        element.gap = self.gap_around(element, parent)
        self._gap(element.gap, at)
        if name in STRUCTURE:
            self._tags.append(Tag(name, len(self._pieces), element.attributes))
        self._raising = RAISING.get(style.get("vertical-align", name), self._raising)
        element.first_piece = len(self._pieces)
        self.add(before, at, at)

    def end(self, element: Element, at: int) -> None:
        """The end of an element that is shown."""
        self._gap(element.gap, at)
        if element.name in STRUCTURE:
            self._tags.append(Tag(f"/{element.name}", len(self._pieces), {}))
        if element.style.get("vertical-align", element.name) in RAISING:
            self._raising = ""

    def gap_around(self, element: Element, parent: Element) -> str:
        """A line end for a block, a space for a box within a line, and nothing for a part of a word."""
        display = element.style.get("display", "")
        if element.name in SPACED:
            return " "
        if element.name in STRUCTURE or (element.name in BLOCKS and display not in ("inline", "contents")):
            return "\n"
        is_box = display.startswith(("block", "flex", "grid", "list", "table", "flow"))
        is_item = parent.style.get("display", "").endswith(("flex", "grid"))
        return " " if is_box or is_item or element.attributes.get("role") in ("tab", "tabpanel") else ""

    def add(self, text: str, start: int = 0, end: int = 0) -> None:
        look = self._open[-1].look
        if look.is_skipped:
            self._title += [text] if self._open[-1].name == "title" and not self._count["svg"] else []
            return
        if not (look.is_visible and look.has_size):
            text = " " if text and not look.is_visible else ""  # What is invisible still takes its room.
        is_verbatim = len(text) == end - start
        for match in WORDS_OR_SPACE.finditer(as_drawn(text, look.font) if look.font else text):
            first, last = (start + match.start(), start + match.end()) if is_verbatim else (start, end)
            if match[1]:
                self.add_words(match[1], first, last)
            else:
                self.add_space(match[0], first, last)

    def add_words(self, words: str, start: int, end: int) -> None:
        """A piece of text that is shown."""
        if self._raising and self._pieces and (sign := raising_sign(self._pieces[-1][-1], words, self._raising)):
            self._append(sign, start, start)
        self._raising = ""
        self._append(words, start, end)

    def add_space(self, space: str, start: int, end: int) -> None:
        """White space of the source."""
        self._gap(" ", start, end)

    def _gap(self, gap: str, start: int, end: int | None = None) -> None:
        """Words are one space or one line end apart, however much lies between them in the source."""
        if gap and self._pieces and not self._pieces[-1].isspace():
            self._append(gap, start, start if end is None else end)
        elif gap == "\n" and self._pieces:
            self._pieces[-1] = gap

    def _append(self, text: str, start: int, end: int) -> None:
        self._pieces.append(text)
        self._places.append((start, end))
