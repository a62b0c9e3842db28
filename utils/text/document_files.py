"""Read a document's file by its kind, within the limits on size."""

import io
import json
import os
import re
import zipfile
from pathlib import Path

import webencodings

from .. import limits
from ..data.fields import whole_characters
from ..data.text_files import Text, encoding_of, is_larger, open_bytes, read_text
from ..errors import InputError, first_line
from .document import Document, document_of_markup, document_of_text
from .html_text import is_html, parse_html
from .mail_text import is_mail, read_mail

HTML_SUFFIXES = (".html", ".htm", ".xhtml")
MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
MAIL_SUFFIXES = (".eml", ".mbox")
WORD_SUFFIXES, SLIDE_SUFFIXES, SHEET_SUFFIXES = (".docx", ".docm"), (".pptx", ".pptm"), (".xlsx", ".xlsm")
OFFICE_SUFFIXES = (*WORD_SUFFIXES, *SLIDE_SUFFIXES, *SHEET_SUFFIXES)
TEXT_SUFFIXES = ("", ".txt", ".text", ".rst", ".adoc")
SUFFIXES = (*TEXT_SUFFIXES, *MARKDOWN_SUFFIXES, *HTML_SUFFIXES, *MAIL_SUFFIXES, *OFFICE_SUFFIXES, ".pdf")
KINDS = "text, Markdown, HTML, PDF, mail, .docx, .pptx or .xlsx"
SAVE_AS = {".doc": ".docx", ".odt": ".docx", ".rtf": ".docx", ".ppt": ".pptx", ".odp": ".pptx"}
SAVE_AS |= {".xls": ".xlsx", ".ods": ".xlsx", ".msg": ".eml", ".epub": "HTML or PDF"}
DECLARED = re.compile(rb"""<(?:meta[^<>]+charset|\?xml[^<>]+encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
CELL_RANGE = re.compile(rb"""(?:mergeCell|hyperlink) [^<>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def suffix_of(name: str) -> str:
    """A file's kind, such as ".md", also if it is gzipped."""
    return os.path.splitext(name.lower().removesuffix(".gz"))[1]  # noqa: PTH122


def page_name(name: str, number: int) -> str:
    """Such as "page 3", "slide 3" or "sheet 3", by the kind of the document with this name."""
    suffix = suffix_of(name)
    return f"{'slide' if suffix in SLIDE_SUFFIXES else 'sheet' if suffix in SHEET_SUFFIXES else 'page'} {number}"


def document_of(name: str, text: str, is_markup: bool = False) -> Document:
    """A text as a document. Its name's suffix tells Markdown. It is HTML also if it `is_markup`, or starts so."""
    if len(text) > limits.CONTEXT_CHARACTERS:
        raise InputError(f"{name} has {len(text):,} characters, and the limit is {limits.CONTEXT_CHARACTERS:,}.")
    text, suffix = whole_characters(text), suffix_of(name)
    if is_markup or is_html(text):
        return document_of_markup(name, parse_html(text, name, for_search=True))
    if suffix in MARKDOWN_SUFFIXES:
        from .markdown_text import parse_markdown

        return document_of_markup(name, parse_markdown(text, name, is_mdx=suffix == ".mdx"))
    return document_of_text(name, text)


def read_document(path: Path, encoding: str | None = None) -> Document:
    """A file's text. One that has none, or cannot be read, is an InputError that says why."""
    name, suffix = str(path), suffix_of(path.name)
    with open_bytes(path) as stream:
        start = stream.read(2**14)
    if start.startswith(b"%PDF-") or suffix == ".pdf":
        from .pdf_text import read_pdf

        return read_pdf(name, _bytes_of(path, limits.BINARY_DOCUMENT_BYTES))
    if suffix in SAVE_AS:
        raise InputError(f"{path} is of a kind that cannot be read. Save it as {SAVE_AS[suffix]}.")
    if suffix in OFFICE_SUFFIXES or suffix in MAIL_SUFFIXES or is_mail(start):
        data = _bytes_of(path, limits.BINARY_DOCUMENT_BYTES)
        try:
            document = _read_office_file(name, data) if suffix in OFFICE_SUFFIXES else read_mail(name, data)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        except Exception as error:  # Each library has errors of its own.
            raise InputError(f"{name} is damaged, or is no {suffix} file ({first_line(error)}).") from None
    else:
        text = read_document_text(path, encoding, suffix in HTML_SUFFIXES)
        if "\0" in text:
            raise InputError(f"{path} is not text. Save it as {KINDS}.")
        document = document_of(name, text, suffix in HTML_SUFFIXES)
    if not document.text.strip():
        raise InputError(f"{path} has no text.")
    return document


def read_document_text(path: Path, encoding: str | None = None, is_markup: bool = False) -> str:
    """All of a document's text. HTML may declare its encoding, and keeps its line ends, since offsets count them."""
    data = _bytes_of(path, limits.DOCUMENT_BYTES)
    if not (is_markup or is_html(data[:10_000].decode(json.detect_encoding(data[:4]), "ignore"))):
        return read_text(path, encoding)
    if not encoding and len(data) <= limits.DETECTED_BYTES:
        encoding = encoding_of(data)
        if not encoding.lower().startswith("utf") and (declared := DECLARED.search(data, 0, 4096)):
            known = webencodings.lookup(declared[1].decode())  # It knows that "latin1" means cp1252 on the web.
            encoding = known.codec_info.name if known and not known.name.startswith(("utf", "x-", "rep")) else encoding
    return Text(io.BufferedReader(io.BytesIO(data)), path, encoding, keeps_line_ends=True).whole()


def _bytes_of(path: Path, limit: int) -> bytes:
    if is_larger(path, limit):
        raise InputError(f"{path} has more than {limit / 1e6:g} MB, the limit for its kind. Split it.")
    with open_bytes(path) as stream:
        return stream.read()


def _read_office_file(name: str, data: bytes) -> Document:
    """Word files, slides and spreadsheets are ZIP archives of XML. Their size is checked before a library has them."""
    from openpyxl.worksheet.cell_range import CellRange

    from .office_text import HIDDEN_SHAPE, read_slides, read_word, without_hidden_shapes
    from .sheet_text import read_sheets

    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("It is protected by a password, or has the format of Office 2003. Save it anew without one.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        markup = [entry for entry in archive.infolist() if not re.search("/(media|embeddings|fonts)/", entry.filename)]
        for entries, limit in ((markup, limits.DOCUMENT_BYTES), (archive.infolist(), limits.BINARY_DOCUMENT_BYTES)):
            if sum(entry.file_size for entry in entries) > limit:
                raise InputError(f"It unpacks to more than {limit / 1e6:g} MB, the limit. Split it.")
        xml = b"".join(map(archive.read, markup))  # This also finds a damaged part, which a library might pass over.
        if HIDDEN_SHAPE.search(xml):
            data = without_hidden_shapes(archive)
    if suffix_of(name) in WORD_SUFFIXES:
        return read_word(name, data, has_equations=b"<m:oMath" in xml)
    if suffix_of(name) in SLIDE_SUFFIXES:
        return read_slides(name, data)
    sizes = [CellRange(area.decode()).size for area in CELL_RANGE.findall(xml)]
    if sum(size["rows"] * size["columns"] for size in sizes) > limits.MERGED_CELLS:
        raise InputError(f"It merges or links more than {limits.MERGED_CELLS:,} cells, the limit.")
    return read_sheets(name, data)
