"""The kinds of file that hold documents, and a file's bytes or text within the limits on size."""

import io
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

import webencodings

from .. import limits
from ..data.text_files import Text, encoding_of, is_larger, open_bytes, read_text
from ..errors import InputError
from .html_text import is_html

HTML_SUFFIXES = (".html", ".htm", ".xhtml")
MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
MAIL_SUFFIXES = (".eml", ".mbox")
WORD_SUFFIXES, SLIDE_SUFFIXES, SHEET_SUFFIXES = (".docx", ".docm"), (".pptx", ".pptm"), (".xlsx", ".xlsm")
OFFICE_SUFFIXES = (*WORD_SUFFIXES, *SLIDE_SUFFIXES, *SHEET_SUFFIXES)
TEXT_SUFFIXES = ("", ".txt", ".text", ".rst", ".adoc")
SUFFIXES = (*TEXT_SUFFIXES, *MARKDOWN_SUFFIXES, *HTML_SUFFIXES, *MAIL_SUFFIXES, *OFFICE_SUFFIXES, ".pdf")
KINDS = "text, Markdown, HTML, PDF, mail, .docx, .pptx or .xlsx"
SAVE_AS = {".doc": ".docx", ".odt": ".docx", ".rtf": ".docx", ".ppt": ".pptx", ".odp": ".pptx"}
DECLARED = re.compile(rb"""<(?:meta[^<>]+charset|\?xml[^<>]+encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)


def suffix_of(name: str) -> str:
    """A file's kind, such as ".md", also if it is gzipped."""
    return os.path.splitext(name.lower().removesuffix(".gz"))[1]  # noqa: PTH122


def page_name(name: str, number: int) -> str:
    """Such as "page 3", "slide 3" or "sheet 3", by the kind of the document with this name."""
    suffix = suffix_of(name)
    return f"{'slide' if suffix in SLIDE_SUFFIXES else 'sheet' if suffix in SHEET_SUFFIXES else 'page'} {number}"


def read_document_text(path: Path, encoding: str | None = None, is_markup: bool = False) -> str:
    """All of a document's text. HTML may declare its encoding, and keeps its line ends, since offsets count them."""
    data = bytes_of(path, limits.DOCUMENT_BYTES)
    if not (is_markup or is_html(data[:10_000].decode(json.detect_encoding(data[:4]), "ignore"))):
        return read_text(path, encoding)
    if not encoding and len(data) <= limits.DETECTED_BYTES:
        encoding = encoding_of(data)
        if not encoding.lower().startswith("utf") and (declared := DECLARED.search(data, 0, 4096)):
            known = webencodings.lookup(declared[1].decode())  # It knows that "latin1" means cp1252 on the web.
            encoding = known.codec_info.name if known and not known.name.startswith(("utf", "x-", "rep")) else encoding
    return Text(io.BufferedReader(io.BytesIO(data)), path, encoding, keeps_line_ends=True).whole()


def check_size(path: Path, limit: int) -> None:
    if is_larger(path, limit):
        raise InputError(f"{path} has more than {limit / 1e6:g} MB, the limit for its kind. Split it.")


def bytes_of(path: Path, limit: int) -> bytes:
    check_size(path, limit)
    with open_bytes(path) as stream:
        return stream.read()


def check_documents_exist(paths: Sequence[Path]) -> None:
    """Refuse a path that names nothing."""
    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a text that is too long for a name.)
            raise InputError(f"{str(path)[:200]}: no such file or folder of documents.")
