"""Find and read a user's documents: text, Markdown, HTML, and PDF with a text layer."""

import bisect
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .. import limits
from ..data.fields import whole_characters
from ..data.html_text import is_html, parse_html
from ..data.text_files import check_whole_size, open_bytes, read_text
from ..errors import InputError, first_line
from ..numerics import Ints

HTML_SUFFIXES = (".html", ".htm", ".xhtml")
SUFFIXES = ("", ".txt", ".text", ".md", ".markdown", ".rst", *HTML_SUFFIXES, ".pdf")


@dataclass(frozen=True)
class Document:
    """A document's readable text.

    A PDF has the character at which each page starts, and HTML the range in the source of each character.
    """

    name: str
    text: str = field(repr=False)
    page_starts: Sequence[int] = ()
    places: Ints | None = field(default=None, repr=False, compare=False)

    def in_source(self, start: int, end: int) -> tuple[int, int]:
        """The range in the file of a range of the text. They differ only for HTML."""
        if self.places is None or start == end:
            return start, end
        return int(self.places[start, 0]), int(self.places[end - 1, 1])

    def in_text(self, offset: int) -> int:
        """The reverse of `in_source`, for a start or an end."""
        return offset if self.places is None else int(np.searchsorted(self.places[:, 0], offset))

    def page_of(self, offset: int) -> int:
        """The page of a character, from 1; 0 if the document has no pages."""
        return bisect.bisect_right(self.page_starts, offset)


def document_of(name: str, text: str, is_markup: bool = False) -> Document:
    """A text as a document. It is parsed as HTML if it `is_markup`, or starts as an HTML document does."""
    if len(text) > limits.CONTEXT_CHARACTERS:
        raise InputError(f"{name} has {len(text):,} characters, and the limit is {limits.CONTEXT_CHARACTERS:,}.")
    text = whole_characters(text)
    if not (is_markup or is_html(text)):
        return Document(name, text)
    parsed = parse_html(text)
    return Document(name, parsed.text, places=np.array(parsed.places, dtype=np.int32).reshape(-1, 2))


def read_document(path: Path, encoding: str | None = None) -> Document:
    """A file's text. One that has none, or cannot be read, is an InputError that says why."""
    with open_bytes(path) as stream:
        is_pdf = stream.peek(5).startswith(b"%PDF-") or _suffix(path) == ".pdf"
    if is_pdf:
        return _read_pdf(path)
    text = read_text(path, encoding)
    if "\0" in text:
        raise InputError(f"{path} is not text. Save it as text, HTML or PDF.")
    document = document_of(str(path), text, _suffix(path) in HTML_SUFFIXES)
    if not document.text.strip():
        raise InputError(f"{path} has no text.")
    return document


def _read_pdf(path: Path) -> Document:
    import pypdfium2

    check_whole_size(path)
    try:
        with open_bytes(path) as stream, pypdfium2.PdfDocument(stream.read()) as pdf:
            pages = [page.get_textpage().get_text_range() for page in pdf]
    except pypdfium2.PdfiumError as error:
        raise InputError(f"{path} cannot be read as a PDF: {first_line(error)}") from None
    # A PDF's lines are only layout. PDFium puts U+FFFE where it has joined a word that was hyphenated.
    pages = [" ".join(page.replace("\ufffe", "").split()) + "\n" for page in pages]
    if not "".join(pages).strip():
        raise InputError(f"{path} has no text layer. If it is a scan, run OCR on it first.")
    starts = list(itertools.accumulate(map(len, pages[:-1]), initial=0))
    return Document(str(path), whole_characters("".join(pages)), starts)


def find_documents(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """(the files to read, the folders' other files and what cannot be opened). Hidden files are in neither.

    A file that is named itself is read whatever its suffix is. One that is reached twice is listed once.
    """
    wanted: dict[str, Path] = {}
    others: list[Path] = []
    for path in paths:
        for file in _files_under(path, others) if path.is_dir() else [path]:
            if file.is_file() and (file == path or _suffix(file) in SUFFIXES):
                wanted.setdefault(os.path.abspath(file), file)  # noqa: PTH100  (Resolving links is ten times slower.)
            else:
                others.append(file)
    return list(wanted.values()), others


def _files_under(folder: Path, unopened: list[Path]) -> Iterator[Path]:
    tree = os.walk(folder, onerror=lambda error: unopened.append(Path(error.filename)))
    for parent, folders, files in tree:
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        unopened.extend(Path(parent, name) for name in folders if Path(parent, name).is_symlink())
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith((".", "~$")))


def check_documents_exist(paths: Sequence[Path]) -> None:
    """Refuse a path that names nothing."""
    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a text that is too long for a name.)
            raise InputError(f"{str(path)[:200]}: no such file or folder of documents.")


def _suffix(path: Path) -> str:
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]  # noqa: PTH122
