"""A document's readable text, its headings, and where that text lies in the file."""

import bisect
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..data.examples import Span
from ..data.fonts import UNKNOWN
from ..errors import some_of
from ..text.visible_text import SourceMap, Tag, VisibleText

Doubts = Mapping[str, Sequence[str]]
"""For each kind of thing that a file does not give as the user sees it, the places that have one."""

LONGEST_HEADING = 200
SHOWN_ATTRIBUTE = re.compile(r"(colspan|rowspan|start|value)=[0-9]{1,6}|type=([aAiI]|none)")
TERM_LEVEL = 0  # That of a term in a list of definitions. It is no heading, but a good place to start a passage.
# reStructuredText and AsciiDoc underline a heading, and a plain text often does. AsciiDoc also has "== Heading".
TEXT_HEADING = re.compile(
    r"^(?<![^\n]\n)(?:(?:[=~^*#-]{3,}\n)?(?P<above>[^\W_][^\n]{0,199})\n(?P<line>[=~^*#-])(?P=line){2,}"
    r"|(?P<marks>={1,6}) (?P<after>\w[^\n]{0,199})) *$",
    re.MULTILINE,
)
TEXT_STEPS = re.compile(r"(?:^ *+\d\d?[.)] .*+\n?(?: +(?!\d\d?[.)] )\S.*+\n?)*+\n?){2,}+", re.MULTILINE)
# AsciiDoc's code lies between two like rules. The second would underline its last line.
LISTING = re.compile(r"^(?:(?<![^\n]\n)|(?<=[\]+]\n))(-{4,}+)\n(?!\n)((?:.*+\n){1,300}?)\1$", re.MULTILINE)


class Heading(NamedTuple):
    """A range of a document's text, and the words that it has. Level 1 is the highest."""

    start: int
    end: int
    level: int
    text: str


@dataclass(frozen=True)
class Document:
    """A document's readable text. Markup has `places`, and `page_starts` are of a PDF's pages, of slides or of sheets.

    A `warning` says what of the file could not be read. `outline` is made by `outline_of`. `headings` and `title` serve
    only to cut the text into passages, and an index from the cache lacks them.
    """

    name: str
    text: str = field(repr=False)
    page_starts: Sequence[int] = ()
    places: SourceMap | None = field(default=None, repr=False, compare=False)
    warning: str = ""
    steps: Sequence[Span] = field(default=(), repr=False, compare=False)  # Its numbered lists.
    block_end: str = field(default="\n", repr=False, compare=False)  # What ends a paragraph.
    outline: str = field(default="", repr=False, compare=False)
    headings: Sequence[Heading] = field(default=(), repr=False, compare=False)
    title: str = field(default="", compare=False)

    def in_source(self, start: int, end: int) -> Span:
        """The range in the file of a range of the text. They differ only for HTML and Markdown."""
        return (start, end) if self.places is None else self.places.in_source(start, end)

    def in_text(self, offset: int) -> int:
        """The offset in the text of a start or an end in the file."""
        return offset if self.places is None else self.places.in_text(offset)

    def page_of(self, offset: int) -> int:
        """The page of a character, from 1; 0 if the document has no pages."""
        return bisect.bisect_right(self.page_starts, offset)


def outline_of(tags: Iterable[Tag]) -> str:
    """The structure to show a text in. A line such as `120 td colspan="2"` is a tag, after its place in the text."""
    lines = []
    for name, at, attributes in tags:
        kept = (f' {key}="{value}"' for key, value in attributes.items() if SHOWN_ATTRIBUTE.fullmatch(f"{key}={value}"))
        lines.append(f"{at} {name}{''.join(kept)}\n" if attributes else f"{at} {name}\n")
    return "".join(lines)


def outline_of_headings(headings: Iterable[Heading]) -> str:
    """The `outline` of a text that has no other structure."""
    return "".join(f"{start} h{min(level, 6)}\n{end} /h{min(level, 6)}\n" for start, end, level, _ in headings)


def document_of_markup(name: str, visible: VisibleText) -> Document:
    """What is seen of HTML or Markdown, as a document."""
    headings, steps = _headings_and_steps(visible)
    outline = outline_of(visible.tags)
    return Document(name, visible.text, (), visible.places, "", steps, "\n", outline, headings, visible.title)


def _headings_and_steps(visible: VisibleText) -> tuple[list[Heading], list[Span]]:
    headings, opened, lists, steps = [], 0, [], []
    for tag in visible.tags:
        if tag.name == "ol":
            lists.append(tag.at)
        elif tag.name == "/ol":
            steps.append((lists.pop(), tag.at))
        elif tag.name == "dt" or tag.name[0] == "h":
            opened = tag.at
        elif (tag.name == "/dt" or tag.name[:2] == "/h") and 0 < tag.at - opened <= LONGEST_HEADING:
            level = TERM_LEVEL if tag.name == "/dt" else int(tag.name[2])
            headings.append(Heading(opened, tag.at, level, " ".join(visible.text[opened : tag.at].split())))
            opened = tag.at
    return sorted(headings), steps


def document_of_parts(
    name: str, parts: Sequence[VisibleText], are_pages: bool = False, doubts: Doubts | None = None
) -> Document:
    """Slides, sheets or messages as one document, whose offsets count its own text. No passage spans two of them."""
    starts = list(itertools.accumulate((len(part.text) for part in parts), initial=0))[:-1]
    headings, steps, outlines = list[Heading](), list[Span](), []
    for start, part in zip(starts, parts, strict=True):
        own_headings, own_steps = _headings_and_steps(part)
        headings.append(Heading(start, start, 1, ""))
        headings += [each._replace(start=start + each.start, end=start + each.end) for each in own_headings]
        steps += [(start + first, start + last) for first, last in own_steps]
        inside = outline_of(Tag(tag.name, start + tag.at, tag.attributes) for tag in part.tags)
        outlines.append(f"{start} section\n{inside}{start + len(part.text)} /section\n" if part.text else "")
    text = "".join(part.text for part in parts)
    lines = [match[0][:80] for match in re.finditer(f"[^\n]{{0,40}}{UNKNOWN}.*", text)] if UNKNOWN in text else []
    doubts = {**(doubts or {}), f"signs that cannot be read, given as {UNKNOWN}": [f'"{line}"' for line in lines]}
    warning = " It ".join(f"has {what}: {some_of(places)}." for what, places in doubts.items() if places)
    return Document(name, text, starts if are_pages else (), None, warning, steps, "\n", "".join(outlines), headings)


def document_of_text(name: str, text: str) -> Document:
    """Plain text as a document. The first kind of underline that it uses marks the highest level."""
    levels: dict[str, int] = {}
    headings = [
        Heading(
            *match.span(),
            len(match["marks"]) if match["marks"] else levels.setdefault(match["line"], len(levels) + 1),
            (match["above"] or match["after"]).strip(),
        )
        for match in TEXT_HEADING.finditer(LISTING.sub(_blanked_unless_title, text))
    ]
    steps = [match.span() for match in TEXT_STEPS.finditer(text)]
    return Document(name, text, steps=steps, block_end="\n\n", outline=outline_of_headings(headings), headings=headings)


def _blanked_unless_title(listing: re.Match[str]) -> str:
    """One line between two rules of its own length is a title of reStructuredText."""
    is_title = listing[2].count("\n") == 1 and abs(len(listing[2]) - len(listing[1])) <= 3
    return listing[0] if is_title else " " * len(listing[0])
