"""An HTML page's readable text and structure, with each character's place in the source."""

import html
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import NamedTuple

from .examples import Span

STARTS_AS_HTML = re.compile(
    r"\ufeff?\s*(?:<\?xml[^>]*>\s*)?(?:<!--(?:(?!-->).)*-->\s*)*<(?:!doctype\s+html|html)\b", re.I | re.S
)
REFERENCE = re.compile(r"&#?\w+;?")
STRUCTURE = {"p", "table", "tr", "td", "th", "ul", "ol", "dl", "li", "dd", "dt", "h1", "h2", "h3", "h4", "h5", "h6"}
BLOCKS = STRUCTURE | {
    "div",
    "section",
    "article",
    "main",
    "header",
    "blockquote",
    "pre",
    "figure",
    "figcaption",
    "caption",
    "hr",
}
VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
# An element whose end tag may be left out, with the start tags that end it.
ENDED_BY = {
    "p": BLOCKS,
    "li": {"li"},
    "dd": {"dd", "dt"},
    "dt": {"dd", "dt"},
    "td": {"td", "th", "tr"},
    "th": {"td", "th", "tr"},
    "tr": {"tr"},
    "head": BLOCKS | {"body"},
}
SKIPPED_TAGS = {
    "head",
    "title",
    "script",
    "style",
    "noscript",
    "template",
    "svg",
    "math",
    "nav",
    "footer",
    "aside",
    "button",
    "select",
}
SKIPPED_ROLES = {"navigation", "banner", "contentinfo", "search", "complementary", "dialog"}
# Classes and ids: common names for navigation, then MediaWiki's.
SKIPPED_NAMES = {
    "nav",
    "navbar",
    "breadcrumb",
    "breadcrumbs",
    "footer",
    "toc",
    "mw-editsection",
    "mw-jump",
    "mw-jump-link",
    "reference",
    "navbox",
    "mw-navigation",
    "catlinks",
    "printfooter",
    "siteSub",
}


class Tag(NamedTuple):
    """A start or end tag of STRUCTURE, such as `td` or `/td`, at a character of the text."""

    name: str
    at: int
    attributes: dict[str, str | None]


@dataclass
class HtmlText:
    """`text` has a line for each block. `places` has the range in the source of each of its characters."""

    text: str = ""
    places: list[Span] = field(default_factory=list)
    tags: list[Tag] = field(default_factory=list)
    is_wiki: bool = False  # Whether MediaWiki made the page.

    def in_source(self, start: int, end: int) -> Span:
        """The range in the source of a range of the text. An empty one is (0, 0)."""
        return (self.places[start][0], self.places[end - 1][1]) if start < end else (0, 0)


def is_html(text: str) -> bool:
    """Whether a text is a whole HTML document. Text that only has some tags in it is not."""
    return bool(STARTS_AS_HTML.match(text[:10_000]))


def parse_html(source: str) -> HtmlText:
    """What a reader of the page sees, without its styles, scripts and navigation."""
    parser = _Parser(source)
    parser.feed(source)
    parser.close()
    parser.close_down_to(0)
    parser.page.text = "".join(parser.characters)
    return parser.page


class _Parser(HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.page, self.characters = HtmlText(), list[str]()
        self._source, self._line_starts = source, [0, *(match.end() for match in re.finditer("\n", source))]
        self._open: list[tuple[str, bool]] = []  # Each open element, and whether its content is skipped.

    @property
    def _skipping(self) -> bool:
        return bool(self._open) and self._open[-1][1]

    def _position(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._end_implied(tag)
        attributes = dict(attrs)
        self.page.is_wiki |= attributes.get("id") == "mw-content-text"
        skipped = self._skipping or _is_skipped(tag, attributes)
        if not skipped:
            self._mark(tag, attributes)
        if tag not in VOID:
            self._open.append((tag, skipped))

    def _end_implied(self, tag: str) -> None:
        """End the elements that this start tag ends, looking through inline ones such as <b>."""
        for depth in reversed(range(max(len(self._open) - 20, 0), len(self._open))):
            name = self._open[depth][0]
            if tag in ENDED_BY.get(name, ()):
                self.close_down_to(depth)
            elif name in BLOCKS:
                break

    def handle_endtag(self, tag: str) -> None:
        depth = next((depth for depth in reversed(range(len(self._open))) if self._open[depth][0] == tag), None)
        if depth is not None:
            self.close_down_to(depth)

    def close_down_to(self, depth: int) -> None:
        while len(self._open) > depth:
            tag, skipped = self._open.pop()
            if not skipped:
                self._mark(f"/{tag}", {})

    def _mark(self, tag: str, attributes: dict[str, str | None]) -> None:
        name = tag.removeprefix("/")
        if name in BLOCKS or name == "br":
            self._add_gap(" " if name in ("td", "th", "br") else "\n", (self._position(),) * 2)
        if name in STRUCTURE:
            self.page.tags.append(Tag(tag, len(self.characters), attributes))

    def _add_gap(self, gap: str, place: Span) -> None:
        if self.characters and self.characters[-1] not in " \n":
            self.characters.append(gap)
            self.page.places.append(place)
        elif self.characters and gap == "\n":
            self.characters[-1] = gap

    def handle_data(self, data: str) -> None:
        if self._skipping:
            return
        # `data` has its references, such as &amp;, replaced. So the source is followed alongside, to find each place.
        position, done = self._position(), 0
        while done < len(data) and position < len(self._source):
            reference = REFERENCE.match(self._source, position)
            text = html.unescape(reference[0]) if reference else self._source[position]
            end = reference.end() if reference else position + 1
            if not data.startswith(text, done):  # Raw text, as in <textarea>.
                text, end = data[done], position + 1
            for character in text:
                if character.isspace():
                    self._add_gap(" ", (position, end))
                elif character != "\ufeff":
                    self.characters.append(character)
                    self.page.places.append((position, end))
            position, done = end, done + len(text)


def _is_skipped(tag: str, attributes: dict[str, str | None]) -> bool:
    names = {attributes.get("id"), *(attributes.get("class") or "").split()}
    hidden = "hidden" in attributes or re.search(r"display:\s*none", attributes.get("style") or "")
    by_name = tag not in ("html", "body", "main") and bool(names & SKIPPED_NAMES)
    return tag in SKIPPED_TAGS or attributes.get("role") in SKIPPED_ROLES or by_name or bool(hidden)
