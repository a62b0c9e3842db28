"""A PDF's running text: with its lines joined as they are read.

The file does not mark running heads and page numbers, and no word may be lost to a guess. So only a bare page number is
dropped, and a running head after its first copy. Other lines that may be heads stay, and are only moved if they stand
in the middle of a sentence.
"""

import itertools
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pypdfium2

from .. import limits
from ..data.fields import whole_characters
from ..data.normalization import UNSPACED
from ..errors import InputError, first_line, some_of
from .document import Document, Heading, outline_of_headings

HYPHEN_AT_LINE_END = "\ufffe"  # PDFium puts it where it has joined two lines.
# TeX draws an accent and then its letter. Grave and acute also serve as quotes, so they count only in a word.
ACCENTS = dict(zip("¨´`ˆ˜ˇ˘˚˝¯˙", "\u0308\u0301\u0300\u0302\u0303\u030c\u0306\u030a\u030b\u0304\u0307", strict=True))
ACCENTED = re.compile(r"([¨ˆ˜ˇ˘˚˝¯˙]|(?<=[^\W\d])´|(?<=[^\W\d])`(?=[aeiou])|´(?=[AEIOUaeiou])) ?([^\W\d_])")
MAYBE_RAISED = re.compile(r"(?<=[\w.,;)])(?:\r\n)?([-−]?\d)")
BETWEEN_UNSPACED = re.compile(rf"(?<=[{UNSPACED}，。、；：])\n(?=[{UNSPACED}])")
COMMENTS = [getattr(pypdfium2.raw, f"FPDF_ANNOT_{kind}") for kind in ("TEXT", "FREETEXT", "POPUP", "FILEATTACHMENT")]
PDFIUM = threading.Lock()  # It is not safe for threads, not even on different documents.

EDGE_LINES, LEAST_REPEATS = 2, 3
NUMBER_AT_AN_END = re.compile(r"(?:^\W*|\b[Pp]age )(\d{1,5})\b(?![.,]\d)|(?<![\w.,])(\d{1,5})[ )\]-]*$")
PAGE_NUMBER = re.compile(r"(?:[-–—] (?=.* [-–—]$))?(page )?\d+(?: ?(?:of|/) ?\d+)?(?: [-–—])?", re.IGNORECASE)
STATEMENT = re.compile(r": \S|[.!?]$")  # Such as "Warranty: 5 years", which may be true of each page in turn.


def read_pdf(name: str, data: bytes) -> Document:
    """The text of a PDF's bytes. Its bookmarks give the headings."""
    try:
        with PDFIUM, pypdfium2.PdfDocument(data) as pdf:
            pdf.init_forms()
            texts, bookmarks, size = [], _bookmarks(pdf), 0
            for number in range(len(pdf)):
                texts.append(_page_text(pdf, number))
                if (size := size + len(texts[-1])) > limits.CONTEXT_CHARACTERS:
                    raise InputError(f"{name} has more than {limits.CONTEXT_CHARACTERS:,} characters, the limit.")
    except pypdfium2.PdfiumError as error:
        raise InputError(f"{name} cannot be read as a PDF: {first_line(error)}") from None
    blank = [str(number) for number, text in enumerate(texts, 1) if not text.strip()]
    if len(blank) == len(texts):
        raise InputError(f"{name} has no text layer. If it is a scan, run OCR on it first.")
    pages = [[" ".join(line.split()) for line in text.splitlines() if line.strip()] for text in _mended(texts)]
    titles = [[title for _, title in bookmarks.get(number, ())] for number in range(len(pages))]
    warning = f"has no text layer on page {some_of(blank, 10)}. If those are scans, run OCR on them."
    return replace(_joined(name, tidy_page_edges(pages, titles), bookmarks), warning=warning if blank else "")


def _bookmarks(pdf: Any) -> dict[int, list[tuple[int, str]]]:
    """For each page, the level and title of the bookmarks that lead there."""
    found: dict[int, list[tuple[int, str]]] = {}
    for mark in pdf.get_toc():
        if (place := mark.get_dest()) and (title := " ".join(mark.get_title().split())):
            found.setdefault(place.get_index(), []).append((mark.level + 1, title))
    return found


def shown_page(pdf: Any, number: int) -> Any:
    """A page with what is filled into its form, and without its comments. The file is not changed."""
    page = pdf[number]
    for index in reversed(range(pypdfium2.raw.FPDFPage_GetAnnotCount(page))):
        annotation = pypdfium2.raw.FPDFPage_GetAnnot(page, index)
        is_comment = pypdfium2.raw.FPDFAnnot_GetSubtype(annotation) in COMMENTS
        pypdfium2.raw.FPDFPage_CloseAnnot(annotation)
        if is_comment:
            pypdfium2.raw.FPDFPage_RemoveAnnot(page, index)
    if pdf.formenv and page.flatten() == pypdfium2.raw.FLATTEN_SUCCESS:
        page.close()
        page = pdf[number]
    return page


def _page_text(pdf: Any, number: int) -> str:
    """With a ^ before each raised number."""
    page = shown_page(pdf, number)
    layer = page.get_textpage()

    def box(at: int) -> tuple[float, ...]:
        index = pypdfium2.raw.FPDFText_GetCharIndexFromTextIndex(layer, at)
        return layer.get_charbox(index, loose=True) if index >= 0 else (0, 0, 0, 0)

    def mark_if_raised(match: re.Match[str]) -> str:
        (_, bottom, right, top), (left, own_bottom, _, own_top) = box(match.start() - 1), box(match.start(1))
        height = top - bottom
        is_raised = 0.2 * height < own_bottom - bottom < height and own_top - own_bottom < height
        return f"^{match[1]}" if is_raised and abs(left - right) < height / 2 else match[0]

    text = MAYBE_RAISED.sub(mark_if_raised, layer.get_text_range())
    page.close()
    return whole_characters(text)


def _mended(texts: Sequence[str]) -> list[str]:
    """Join accents to their letters, and decide of each hyphen at a line's end whether it belongs to the word."""
    whole = re.sub(rf"\b\w++{HYPHEN_AT_LINE_END}\w+", " ", " ".join(texts)).casefold()
    words = set(re.findall(r"\w+", whole))
    hyphenated = set(re.findall(r"\b(?=(\w++-\w+))", whole))

    def join(match: re.Match[str]) -> str:
        first, second = match[1].casefold(), match[2].casefold()
        is_name = not match[2][:1].islower() and not (match[1].isupper() and match[2].isalpha())
        are_words = {first, second} <= words and min(len(first), len(second)) > 3
        is_real = f"{first}-{second}" in hyphenated or (first + second not in words and (is_name or are_words))
        return f"{match[1]}-" if is_real or first[-1:].isdecimal() else match[1]

    def accent(match: re.Match[str]) -> str:
        return unicodedata.normalize("NFC", match[2].replace("ı", "i") + ACCENTS[match[1]])

    broken = re.compile(rf"(?<!\w)(\w*+){HYPHEN_AT_LINE_END}(?=(\w*))")
    return [broken.sub(join, ACCENTED.sub(accent, text)).replace(HYPHEN_AT_LINE_END, "") for text in texts]


def _joined(name: str, pages: Sequence[list[str]], bookmarks: dict[int, list[tuple[int, str]]]) -> Document:
    """A PDF's lines are only layout, so they are joined, also across pages. A heading keeps a line of its own."""
    texts, headings, size = [], [], 0
    for number, lines in enumerate(pages):
        text, done, parts = BETWEEN_UNSPACED.sub("", "\n".join(lines)), 0, []
        for level, title in bookmarks.get(number, ()):
            words = r"\s+".join(map(re.escape, title.split()))
            if match := re.compile(rf"^(?:[\dA-Z][\d.]* )?{words}$", re.I | re.M).search(text, done):
                parts += [
                    text[done : max(match.start() - 1, done)].replace("\n", " "),
                    "\n" if match.start() > done else "",
                ]
                parts += [match[0].replace("\n", " "), "\n" if match.end() < len(text) else ""]
                headings.append(Heading(size + match.start(), size + match.end(), level, title))
                done = match.end() + 1
        texts.append("".join([*parts, text[done:].replace("\n", " ")]) + (" " if text else ""))
        size += len(texts[-1])
    starts = list(itertools.accumulate(map(len, texts[:-1]), initial=0))
    return Document(name, "".join(texts), starts, outline=outline_of_headings(headings), headings=headings)


def tidy_page_edges(pages: Sequence[list[str]], titles: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each page's lines. `titles` are those of its bookmarks, and a line that has one is no running head."""
    edges = [{*lines[:EDGE_LINES], *lines[-EDGE_LINES:]} for lines in pages]
    repeats, enough = Counter(line for lines in edges for line in lines), max(min(LEAST_REPEATS, len(pages)), 2)
    # A printed page number goes up with the pages. Other numbers at a page's edge do not.
    shifts = Counter(number - page for page, lines in enumerate(edges) for number in set().union(*map(_numbers, lines)))
    shift, count = max(shifts.items(), key=lambda item: item[1], default=(0, 0))

    def has_number(line: str, page: int) -> bool:
        return count >= max(enough, len(pages) / 2) and page + shift in _numbers(line)

    def is_dropped(line: str, page: int) -> bool:
        if bare := PAGE_NUMBER.fullmatch(line):
            return has_number(line, page) and bool(shift == 1 or bare[1] or count > 2 * LEAST_REPEATS)
        is_copy = any(line in earlier for earlier in edges[max(page - 2, 0) : page])  # Left and right pages may differ.
        return is_copy and repeats[line] >= enough and not STATEMENT.search(line)

    def count_heads(lines: Sequence[str], page: int) -> int:
        """How many of these lines, from a page's edge inwards, may be heads."""
        marks = [(repeats[line] >= enough or has_number(line, page)) and line not in titles[page] for line in lines]
        return [*marks, False].index(False)

    tidy: list[list[str]] = []
    foot: list[str] = []  # Of the page before, which is not placed until this one's first words are known.
    for page, lines in enumerate(pages):
        top = count_heads(lines[:EDGE_LINES], page)
        bottom = len(lines) - count_heads(lines[top:][::-1][:EDGE_LINES], page)
        head, body = [line for line in lines[:top] if not is_dropped(line, page)], lines[top:bottom]
        if (
            tidy
            and body
            and (body[0][0].islower() or body[0][0].isdigit())
            and not "".join(tidy[-1][-1:]).endswith(".")
        ):
            after = next((at for at, line in enumerate(body, 1) if line.endswith((".", "!", "?"))), len(body))
            tidy.append(body[:after] + foot + head + body[after:])
        else:
            tidy[-1:] = [previous + foot for previous in tidy[-1:]]
            tidy.append(head + body)
        foot = [line for line in lines[bottom:] if not is_dropped(line, page)]
    tidy[-1] += foot
    return tidy


def _numbers(line: str) -> set[int]:
    """The numbers that could count pages: at either end of the line, or after the word "page"."""
    return {int(match[1] or match[2]) for match in NUMBER_AT_AN_END.finditer(line)}
