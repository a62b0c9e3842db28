"""Cut a document into passages of about 150 words under their headings, and a passage into sentences and rows."""

import bisect
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from ..data.examples import Span, trim
from ..text.passages import ROUGH_TOKEN, PassageSize
from .document import TERM_LEVEL, Document, Heading

LONGEST = 200  # Rough tokens.
SPARE = 1.2  # A section that is only this much too long stays whole.
MOST_HEADINGS, LONGEST_LEAD_IN = 4, 200
LINE_BREAK = re.compile(r"\n[ \t]*")
SENTENCE_END = re.compile(r"""(?<!^\d)(?<!\n\d)[.!?][)"'”’]*\s+(?![a-z])|[。！？।]""")
ABBREVIATION = re.compile(r"(?<![\w°])([A-Z]|Mrs?|Ms|Dr|Prof|St|Figs?|vs|cf|e\.g|i\.e|approx|No(?=\. \d))\.")

CELL_WALL = re.compile(r" \| ")
# Such as "Holm 11 crowns", which is how a PDF gives a table's row, or "Finance: Ann Lee".
VALUE_LINE = re.compile(r"[^a-z].{0,100}\d\S{0,4}(?: \S{1,12})?|[^:]{1,40}: .{1,60}")
# Wrapped prose may look like that, but its lines end with a comma, go on after a stop, or break inside brackets.
SIGN_OF_PROSE = re.compile(r"[,;]$|[a-z)]\. [A-Z]|^[^(]*\)|\([^()]*$")
LONE_CELL = re.compile(r".{0,60}[^.:!?]")
FEWEST_ROWS = {"cells": 2, "value": 3}


class Passage(NamedTuple):
    """A range of a document's text, the headings above it, and its BM25 score for a question."""

    document: Document
    start: int
    end: int
    headings: tuple[str, ...] = ()
    score: float = 0.0

    @property
    def text(self) -> str:
        return self.document.text[self.start : self.end]

    @property
    def file_words(self) -> str:
        """The words of its file's name."""
        return " ".join(re.findall(r"[^\W_]+", PurePath(self.document.name).name.rsplit(".", 1)[0]))

    @property
    def lead_in(self) -> str:
        """What a model reads before the text: the headings, or for want of any the file's name."""
        is_named = PurePath(self.document.name).suffix and re.search(r"[^\W\d]{3}", self.file_words)
        words = " - ".join(self.headings) or (self.file_words if is_named else "")
        return f"{words[-LONGEST_LEAD_IN:]}: " if words else ""

    @property
    def context(self) -> str:
        """All that a model reads. An answer never lies in the lead-in."""
        return self.lead_in + LINE_BREAK.sub(" ", self.text)

    def in_text(self, offset: int) -> int:
        """The offset in `text` of one in `context`, which has a single space for a line's end and its indentation."""
        offset -= len(self.lead_in)
        for match in LINE_BREAK.finditer(self.text):
            offset += len(match[0]) - 1 if match.start() < offset else 0
        return offset


def cut_sections(document: Document, size: PassageSize) -> list[Passage]:
    """The document's passages, in order. None reaches across a heading, and none is longer than `size`."""
    terms = [heading.start for heading in document.headings if heading.level == TERM_LEVEL]
    # Without headings nothing says where a subject ends, so passages are longer, and overlap.
    is_plain = not any(heading.text for heading in document.headings) and not document.page_starts
    longest, overlap = max(int(size.length / SPARE), 1), size.overlap if is_plain else 0
    longest = longest if is_plain else min(LONGEST, longest)
    return [
        Passage(document, *span, headings)
        for start, end, headings in _sections(document)
        for span in _pieces(document, start, end, terms, longest, overlap)
    ]


def _sections(document: Document) -> Iterator[tuple[int, int, tuple[str, ...]]]:
    """Each stretch between headings. A heading with nothing under it is a stretch itself, or it could not be found."""
    headings = [heading for heading in document.headings if heading.level != TERM_LEVEL]
    is_repeated = headings and (headings[0].text in document.title or document.title in headings[0].text)
    title = "" if is_repeated else document.title
    above = [Heading(0, 0, 0, title[:LONGEST_LEAD_IN])]
    for following in [*headings, Heading(len(document.text), len(document.text), 1, "")]:
        start, end = trim(document.text, above[-1].end, max(following.start, above[-1].end))
        names = tuple(dict.fromkeys(heading.text for heading in above if heading.text))
        if start < end:
            yield start, end, names if len(names) <= MOST_HEADINGS else (names[0], *names[1 - MOST_HEADINGS :])
        elif following.level <= above[-1].level:
            yield above[-1].start, above[-1].end, names[:-1][-MOST_HEADINGS:]
        above = [heading for heading in above if heading.level < following.level] + [following]


def _pieces(
    document: Document, start: int, end: int, terms: Sequence[int], longest: int, overlap: int
) -> Iterator[Span]:
    text = document.text
    tokens = np.fromiter((match.start() for match in ROUGH_TOKEN.finditer(text, start, end)), dtype=np.int64)
    first = 0
    while first < len(tokens):
        start = int(tokens[first])
        earliest, middle, latest = (
            int(tokens[at]) if (at := first + max(int(share * longest), 1)) < len(tokens) else end
            for share in (0.3, 0.5, 1)
        )
        # Short definitions share a passage, but none is joined to the end of a long one or of other text.
        is_term = bisect.bisect_left(terms, start) < bisect.bisect_right(terms, start)
        term = terms[at] if (at := bisect.bisect_right(terms, earliest if is_term else start)) < len(terms) else end
        if term < latest:
            cut = term
        elif len(tokens) - first <= SPARE * longest:
            cut = end
        else:
            cut = _last_break(document, earliest, middle, latest)
        yield trim(text, start, cut)
        following = int(np.searchsorted(tokens, cut))
        if overlap and following < len(tokens):  # Go back by whole sentences, but over no more than half the passage.
            back = SENTENCE_END.search(text, int(tokens[max(following - overlap, (first + following) // 2)]), cut)
            following = int(np.searchsorted(tokens, back.end())) if back else following
        first = following


def _last_break(document: Document, earliest: int, middle: int, latest: int) -> int:
    """The end of a paragraph if there is one late enough; else that of a sentence, a line or a word."""
    text = document.text
    sentences = [match.end() for match in SENTENCE_END.finditer(text, earliest, latest + 1) if match.end() <= latest]
    lines, words = (text.rfind(gap, earliest, latest) for gap in "\n ")
    breaks = [text.rfind(document.block_end, middle, latest), *sentences[-1:], lines, words, latest]
    return next(at for at in breaks if at >= 0)


def line_ends(passage: Passage) -> list[int]:
    """Where the lines of a passage's text end. Plain text is taken for wrapped, but for lists and rows."""
    ends = r"\n" if passage.document.block_end == "\n" else r"\n(?=\s*\n| *(?:[-*•]|\d\d?[.)]) |[\w ]{1,30}: )"
    edges = {edge for rows in tables(passage.text) for row in rows for edge in row}
    around_rows = {match.start() for match in re.finditer("\n", passage.text) if match.end() in edges}
    return sorted(around_rows.union(match.start() for match in re.finditer(ends, passage.text)))


def sentences(passage: Passage) -> list[Span]:
    """The sentences, as ranges of the passage's text. None reaches beyond its line."""
    not_stops = {match.end() - 1 for match in ABBREVIATION.finditer(passage.text)}
    stops = (match.end() for match in SENTENCE_END.finditer(passage.text) if match.start() not in not_stops)
    edges = sorted({0, *stops, *line_ends(passage), len(passage.text)})
    spans = (trim(passage.text, *pair) for pair in itertools.pairwise(edges))
    return [(start, end) for start, end in spans if start < end]


def tables(text: str) -> list[list[Span]]:
    """Each run of rows. A row is a range of the text, with its line end."""
    lines, found = list(re.finditer(r".+\n?|\n", text)), []
    kinds = [_kind_of(line[0].strip()) for line in lines]
    for at in range(1, len(lines) - 1):  # A row with only its first cell filled has no wall.
        if kinds[at - 1] == kinds[at + 1] == "cells" and LONE_CELL.fullmatch(lines[at][0].strip()):
            kinds[at] = "cells"
    for kind, run in itertools.groupby(zip(kinds, lines, strict=True), key=lambda pair: pair[0]):
        rows = [line.span() for _, line in run]
        if kind != "prose" and len(rows) >= FEWEST_ROWS[kind]:
            found.append(rows)
    return found


def _kind_of(line: str) -> str:
    if CELL_WALL.search(line):
        return "cells"
    return "value" if VALUE_LINE.fullmatch(line) and not SIGN_OF_PROSE.search(line) else "prose"
