"""A PDF's running text: with its lines joined as they are read."""

import itertools
import re
import threading
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pypdfium2

from .. import limits
from ..data.fields import whole_characters
from ..data.normalization import UNSPACED
from ..errors import InputError, first_line, some_of
from .document import Document, Heading, outline_of_headings
from .page_edges import tidy_page_edges

HYPHEN_AT_LINE_END = "\ufffe"  # PDFium puts it where it has joined two lines.
# TeX draws an accent and then its letter. Grave and acute also serve as quotes, so they count only in a word.
ACCENTS = dict(zip("¨´`ˆ˜ˇ˘˚˝¯˙", "\u0308\u0301\u0300\u0302\u0303\u030c\u0306\u030a\u030b\u0304\u0307", strict=True))
ACCENTED = re.compile(r"([¨ˆ˜ˇ˘˚˝¯˙]|(?<=[^\W\d])´|(?<=[^\W\d])`(?=[aeiou])|´(?=[AEIOUaeiou])) ?([^\W\d_])")
MAYBE_RAISED = re.compile(r"(?<=[\w.,;)])(?:\r\n)?([-−]?\d)")
BETWEEN_UNSPACED = re.compile(rf"(?<=[{UNSPACED}，。、；：])\n(?=[{UNSPACED}])")
COMMENTS = [getattr(pypdfium2.raw, f"FPDF_ANNOT_{kind}") for kind in ("TEXT", "FREETEXT", "POPUP", "FILEATTACHMENT")]
PDFIUM = threading.Lock()  # It is not safe for threads, not even on different documents.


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
