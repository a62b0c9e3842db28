"""A page of a PDF as a picture, with some of its text marked. Only that page is read from the file."""

import io
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pypdfium2
from PIL import Image, ImageChops, ImageDraw

from ..data.examples import Span
from ..data.text_files import open_bytes
from .pdf_text import ACCENTS, HYPHEN_AT_LINE_END, PDFIUM, shown_page

LONGEST_SIDE = 1800  # Pixels.
COLOURS = ("#cfe8ff", "#ffe066")  # Of a sentence, and of the answer in it.
MENDED = {*ACCENTS, HYPHEN_AT_LINE_END, "-", "^", "\x02"}  # Signs that the tidied text may have gained or lost.


def page_picture(path: Path, number: int, text: str, marks: Sequence[Span]) -> tuple[bytes, int]:
    """A PNG of the page with this `number` and `text`, and how far down the `marks` are, in percent.

    Pages count from 1. The second of the marks lies inside the first.
    """
    with open_bytes(path) as stream, PDFIUM, pypdfium2.PdfDocument(stream) as pdf:
        pdf.init_forms()
        page = shown_page(pdf, number - 1)
        bitmap, layer = page.render(scale=LONGEST_SIDE / max(page.get_size())), page.get_textpage()
        picture, to_pixel = bitmap.to_pil().convert("RGB"), bitmap.get_posconv(page).to_bitmap
        ink, tops = Image.new("RGB", picture.size, "white"), []
        for (first, last), colour in zip(_on_the_page(layer, text, marks), COLOURS, strict=False):
            for box in range(layer.count_rects(first, last - first + 1)):
                left, bottom, right, top = layer.get_rect(box)
                xs, ys = (sorted(pair) for pair in zip(to_pixel(left, top), to_pixel(right, bottom), strict=True))
                ImageDraw.Draw(ink).rectangle((xs[0] - 4, ys[0] - 4, xs[1] + 4, ys[1] + 4), fill=colour)
                tops.append(ys[0])
    ImageChops.multiply(picture, ink).save(png := io.BytesIO(), "PNG")
    return png.getvalue(), 100 * min(tops, default=0) // picture.height


def _on_the_page(layer: Any, text: str, marks: Sequence[Span]) -> Iterator[Span]:
    """The page's first and last character for each mark. The text was tidied, so the two are matched by their signs."""
    characters = (chr(pypdfium2.raw.FPDFText_GetUnicode(layer, index)) for index in range(layer.count_chars()))
    drawn = [(sign, index) for index, character in enumerate(characters) for sign in _signs(character)]
    signs, found = "".join(sign for sign, _ in drawn), -1
    for start, end in marks[:1]:
        wanted = _signs(text[start:end])
        for _ in range(_signs(text[:start]).count(wanted) + 1):  # The same sentence may stand on the page twice.
            found = signs.find(wanted, found + len(wanted) if found >= 0 else 0)
    for start, end in marks if found >= 0 else ():
        first, stop = (found + len(_signs(text[marks[0][0] : edge])) for edge in (start, end))
        if first < stop:
            yield drawn[first][1], drawn[stop - 1][1]


def _signs(text: str) -> str:
    """Without spaces, hyphens and accents."""
    plain = unicodedata.normalize("NFKD", "".join(sign for sign in text if sign not in MENDED).replace("ı", "i"))
    return "".join(sign for sign in plain if not sign.isspace() and not unicodedata.combining(sign))
