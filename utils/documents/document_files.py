"""Read a document's file by its kind, within the limits on size."""

import re
import zipfile
from pathlib import Path
from typing import BinaryIO

from .. import limits
from ..data.fields import whole_characters
from ..data.text_files import open_bytes
from ..errors import InputError, first_line
from ..text.file_kinds import (
    HTML_SUFFIXES,
    KINDS,
    MAIL_SUFFIXES,
    MARKDOWN_SUFFIXES,
    OFFICE_SUFFIXES,
    SAVE_AS,
    SHEET_SUFFIXES,
    WORD_SUFFIXES,
    bytes_of,
    check_size,
    read_document_text,
    suffix_of,
)
from ..text.html_text import is_html, parse_html
from .document import Document, document_of_markup, document_of_text
from .document_builder import DocumentBuilder
from .mail_text import is_mail, read_mail

SAVE_AS |= {".xls": ".xlsx", ".ods": ".xlsx", ".msg": ".eml", ".epub": "HTML or PDF"}


def is_pdf(document: Document) -> bool:
    """Whatever its name is."""
    return bool(document.page_starts) and suffix_of(document.name) not in OFFICE_SUFFIXES


def document_of(name: str, text: str, is_markup: bool = False, folder: Path | None = None) -> Document:
    """A text as a document. Its name's suffix tells Markdown. It is HTML also if it `is_markup`, or starts so."""
    if len(text) > limits.CONTEXT_CHARACTERS:
        raise InputError(f"{name} has {len(text):,} characters, and the limit is {limits.CONTEXT_CHARACTERS:,}.")
    text, suffix = whole_characters(text), suffix_of(name)
    if is_markup or is_html(text):
        return document_of_markup(name, parse_html(text, name, DocumentBuilder, folder))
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

        return read_pdf(name, bytes_of(path, limits.BINARY_DOCUMENT_BYTES))
    if suffix in SAVE_AS:
        raise InputError(f"{path} is of a kind that cannot be read. Save it as {SAVE_AS[suffix]}.")
    if suffix in OFFICE_SUFFIXES or suffix in MAIL_SUFFIXES or is_mail(start):
        check_size(path, limits.BINARY_DOCUMENT_BYTES)
        try:
            with open_bytes(path) as stream:
                document = (_read_office_file if suffix in OFFICE_SUFFIXES else read_mail)(name, stream)
        except InputError as error:
            raise InputError(f"{name}: {str(error).removeprefix(f'{name} ')}") from None
        except Exception as error:  # Each library has errors of its own.
            raise InputError(f"{name} is damaged, or is no {suffix} file ({first_line(error)}).") from None
    else:
        text = read_document_text(path, encoding, suffix in HTML_SUFFIXES)
        if "\0" in text:
            raise InputError(f"{path} is not text. Save it as {KINDS}.")
        document = document_of(name, text, suffix in HTML_SUFFIXES, path.parent)
    if not document.text.strip():
        raise InputError(f"{path} has no text." + (f" It {document.warning}" if document.warning else ""))
    return document


def _read_office_file(name: str, stream: BinaryIO) -> Document:
    """Word files, slides and spreadsheets are ZIP archives of XML. Their size is checked before any of it is parsed."""
    from .office_text import read_slides, read_word
    from .sheet_text import read_sheets

    if stream.read(4) == b"\xd0\xcf\x11\xe0":
        raise InputError("It is protected by a password, or has the format of Office 2003. Save it anew without one.")
    with zipfile.ZipFile(stream) as archive:
        markup = [entry for entry in archive.infolist() if not re.search("/(media|embeddings|fonts)/", entry.filename)]
        for entries, limit in ((markup, limits.DOCUMENT_BYTES), (archive.infolist(), limits.BINARY_DOCUMENT_BYTES)):
            if sum(entry.file_size for entry in entries) > limit:
                raise InputError(f"It unpacks to more than {limit / 1e6:g} MB, the limit. Split it.")
        if suffix_of(name) in SHEET_SUFFIXES:
            return read_sheets(name, archive)
        return (read_word if suffix_of(name) in WORD_SUFFIXES else read_slides)(name, archive)
