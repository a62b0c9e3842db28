"""Make a page with candidates from plain text or from HTML. Its `token_bytes` hold characters of the text."""

import itertools
import re

import numpy as np

from .. import limits
from ..data.examples import Span, trim
from ..data.normalization import MARKS
from ..errors import InputError
from ..text.visible_text import Tag, VisibleText
from .layout import MARKUP
from .page import Page

# Readers are trained on pages whose punctuation stands apart from the words, but not within 3.5 or 1,000.
WORD = re.compile(rf"\d+(?:[.,]\d+)+|(?<=\w)['’]s\b|[\w{MARKS}]+|\S")
# Google's candidates end at the first of these sections.
END_OF_ARTICLE = {"see also", "references", "notes", "external links"}


class _Builder:
    """Collects a page's tokens and candidates, in order."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens, self.ranges = text, list[str](), list[Span]()
        self.candidates: list[tuple[int, int, bool]] = []
        self.opened: list[tuple[str, int]] = []

    def add_words(self, start: int, end: int) -> None:
        for match in WORD.finditer(self.text, start, end):
            self.tokens.append(match[0])
            self.ranges.append(match.span())

    def add_paragraph(self, start: int, end: int) -> None:
        if self.text[start:end].strip():
            self.add_tag(Tag("p", start, {}))
            self.add_words(start, end)
            self.add_tag(Tag("/p", end, {}))

    def add_tag(self, tag: Tag) -> None:
        name, closes = tag.name.removeprefix("/").capitalize(), tag.name.startswith("/")
        spans = "".join(
            f'_{key}="{value}"'
            for key, value in tag.attributes.items()
            if key in ("colspan", "rowspan") and str(value).isdecimal() and len(str(value)) < 5
        )
        self.tokens.append(f"</{name}>" if closes else f"<{name}{spans}>")
        self.ranges.append((tag.at, tag.at))
        if not closes:
            self.opened.append((f"<{name}>", len(self.tokens) - 1))
            return
        opening, start = self.opened.pop()
        if opening in MARKUP and self.text[self.ranges[start][0] : tag.at].strip():
            self.ranges[start], self.ranges[-1] = (
                (edge, edge) for edge in trim(self.text, self.ranges[start][0], tag.at)
            )
            self.candidates.append((start, len(self.tokens), not any(above in MARKUP for above, _ in self.opened)))

    def page(self, question: str) -> Page:
        if len(self.candidates) > limits.CANDIDATES:
            raise InputError(
                f"The text has {len(self.candidates):,} paragraphs, and the limit is {limits.CANDIDATES:,}."
            )
        ordered = sorted(self.candidates)
        places = [(start, end, self.ranges[start][0], self.ranges[end - 1][1]) for start, end, _ in ordered]
        top_level = np.array([is_top for _, _, is_top in ordered], dtype=bool)
        characters = np.array(self.ranges, dtype=int).reshape(-1, 2)
        return Page(
            "text",
            question,
            " ".join(self.tokens),
            np.array(places, dtype=int).reshape(-1, 4),
            top_level,
            characters,
            (),
        )


def page_of_text(question: str, text: str) -> Page:
    """Each paragraph is a candidate: those between blank lines, or else the lines."""
    gaps = list(re.finditer(r"\n\s*\n", text.rstrip())) or list(re.finditer("\n", text))
    builder = _Builder(text)
    for start, end in itertools.pairwise([0, *(gap.end() for gap in gaps), len(text)]):
        builder.add_paragraph(start, end)
    return builder.page(question)


def page_of_html(question: str, parsed: VisibleText) -> Page:
    """Paragraphs, tables, lists and their parts are candidates.

    Wikipedia's loose text is notes and captions, as Google has it. On other sites each loose line is a paragraph.
    """
    builder, done, end = _Builder(parsed.text), 0, len(parsed.text)
    for tag, following in itertools.pairwise([*parsed.tags, Tag("", end, {}), Tag("", end, {})]):
        if builder.opened:
            builder.add_words(done, tag.at)
        elif not parsed.is_wiki:
            for line in re.compile(".+").finditer(parsed.text, done, tag.at):
                builder.add_paragraph(*line.span())
        heading = parsed.text[tag.at : following.at].strip().casefold() if tag.name == "h2" else ""
        if not tag.name or (parsed.is_wiki and heading in END_OF_ARTICLE):
            break
        builder.add_tag(tag)
        done = tag.at
    return builder.page(question)
