"""Find a user's documents in folders, and read each by its kind."""

import fnmatch
import io
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .. import limits
from ..data.fields import whole_characters
from ..data.text_files import is_larger, open_bytes, read_document_text
from ..errors import InputError, first_line, some_of
from ..text.document import Document, document_of_markup, document_of_text
from ..text.html_text import is_html, parse_html

HTML_SUFFIXES = (".html", ".htm", ".xhtml")
MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
SUFFIXES = ("", ".txt", ".text", ".rst", ".adoc", *MARKDOWN_SUFFIXES, *HTML_SUFFIXES, ".pdf", ".docx")
KINDS = "text, Markdown, HTML, PDF or Word"
# Folders of version control and of dependencies, besides the hidden ones and any virtual environment.
LEFT_OUT = {"__MACOSX", "CVS", "_darcs", "node_modules", "bower_components", "site-packages", "__pycache__", "venv"}
SECRET_NAMES = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)\w*|credentials?|secrets?|tokens?|passwords?|passwd|shadow")
PRIVATE_KEY = re.compile(r"\s*(-----BEGIN [A-Z ]*PRIVATE KEY|PuTTY-User-Key-File)")


def suffix_of(name: str) -> str:
    """A file's kind, such as ".md", also if it is gzipped."""
    return os.path.splitext(name.lower().removesuffix(".gz"))[1]  # noqa: PTH122


def document_of(name: str, text: str, is_markup: bool = False) -> Document:
    """A text as a document. Its name's suffix tells Markdown. It is HTML also if it `is_markup`, or starts so."""
    if len(text) > limits.CONTEXT_CHARACTERS:
        raise InputError(f"{name} has {len(text):,} characters, and the limit is {limits.CONTEXT_CHARACTERS:,}.")
    text, suffix = whole_characters(text), suffix_of(name)
    if is_markup or is_html(text):
        return document_of_markup(name, parse_html(text, name, for_search=True))
    if suffix in MARKDOWN_SUFFIXES:
        from ..text.markdown_text import parse_markdown

        return document_of_markup(name, parse_markdown(text, name, is_mdx=suffix == ".mdx"))
    return document_of_text(name, text)


def read_document(path: Path, encoding: str | None = None) -> Document:
    """A file's text. One that has none, or cannot be read, is an InputError that says why."""
    name, suffix = str(path), suffix_of(path.name)
    with open_bytes(path) as stream:
        is_pdf = stream.peek(5).startswith(b"%PDF-") or suffix == ".pdf"
    if is_pdf:
        from ..text.pdf_text import read_pdf

        return read_pdf(name, _binary(path))
    if suffix == ".docx":
        document = _read_word(name, _binary(path))
    else:
        text = read_document_text(path, encoding, suffix in HTML_SUFFIXES)
        if "\0" in text:
            raise InputError(f"{path} is not text. Save it as {KINDS}.")
        if PRIVATE_KEY.match(text):
            raise InputError(f"{path} is a private key.")
        document = document_of(name, text, suffix in HTML_SUFFIXES)
    if not document.text.strip():
        raise InputError(f"{path} has no text.")
    return document


def _binary(path: Path) -> bytes:
    if is_larger(path, limits.BINARY_DOCUMENT_BYTES):
        raise InputError(f"{path} has more than {limits.BINARY_DOCUMENT_BYTES / 1e6:g} MB, the limit. Split it.")
    with open_bytes(path) as stream:
        return stream.read()


def _read_word(name: str, data: bytes) -> Document:
    """Through HTML. Offsets count the extracted text, and a table's first row is taken for its header."""
    import mammoth

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            sizes = [entry.file_size for entry in archive.infolist() if entry.filename.endswith((".xml", ".rels"))]
    except zipfile.BadZipFile as error:
        raise InputError(f"{name} is cut, protected by a password or no .docx file ({first_line(error)}).") from None
    if sum(sizes) > limits.DOCUMENT_BYTES:
        raise InputError(f"{name} unpacks to more than {limits.DOCUMENT_BYTES / 1e6:g} MB, the limit. Split it.")
    styles = "p[style-name='Title'] => title:fresh"
    page = mammoth.convert_to_html(io.BytesIO(data), style_map=styles, convert_image=lambda _: []).value
    page = re.sub(r"<table><tr>.*?</tr>", _as_header, page)
    return replace(document_of(name, page, is_markup=True), places=None)


def _as_header(row: re.Match[str]) -> str:
    """Two columns are mostly names beside their values, unless the first row is bold."""
    is_header = row[0].count("<td") > 2 or row[0].count("<strong>") >= 2
    return re.sub(r"<(/?)td", r"<\1th", row[0]) if is_header else row[0]


def find_documents(paths: Sequence[Path], exclude: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """(the files to read, the folders' other files and what cannot be opened). What is left out is in neither.

    A file that is named itself is read whatever its suffix is. One that is reached twice is listed once.
    """
    wanted: dict[str, str] = {}
    others: list[str] = []
    for path in map(str, paths):  # As strings, since this runs before every question.
        for file in _files_under(path, exclude, others) if os.path.isdir(path) else [path]:  # noqa: PTH112
            if (file == path or suffix_of(file) in SUFFIXES) and os.path.isfile(file):  # noqa: PTH113
                wanted.setdefault(os.path.abspath(file), file)  # noqa: PTH100
            else:
                others.append(file)
    return list(wanted.values()), others


def _files_under(folder: str, exclude: Sequence[str], unopened: list[str]) -> Iterator[str]:
    def is_excluded(parent: str, name: str) -> bool:
        """A pattern may match the name, the path inside the folder, or the path as it was given."""
        if name.startswith((".", "~$")) or not exclude:
            return name.startswith((".", "~$"))
        path = Path(parent, name)
        forms = (name, path.relative_to(folder).as_posix(), path.as_posix())
        return any(fnmatch.fnmatch(form, glob.removeprefix("**/").rstrip("/")) for form in forms for glob in exclude)

    for parent, folders, files in os.walk(folder, onerror=lambda error: unopened.append(error.filename)):
        if parent != folder and "pyvenv.cfg" in files:
            folders.clear()
            continue
        prefix = os.path.join(parent, "").removeprefix(f".{os.sep}")  # noqa: PTH118
        folders[:] = sorted(name for name in folders if name not in LEFT_OUT and not is_excluded(parent, name))
        unopened.extend(prefix + name for name in folders if os.path.islink(prefix + name))  # noqa: PTH114
        for name in sorted(name for name in files if not is_excluded(parent, name)):
            if SECRET_NAMES.fullmatch(name.lower()):
                unopened.append(prefix + name)
            else:
                yield prefix + name


def describe_others(files: Sequence[str]) -> str:
    """Files that are passed over, by kind and the rarest first, so that many images hide no other file."""
    counts = Counter(map(suffix_of, files))
    rare = [file for file in files if counts[suffix_of(file)] <= 3 or suffix_of(file) in SUFFIXES]
    common = [f"{count:,} {kind} files" for kind, count in counts.items() if count > 3 and kind not in SUFFIXES]
    return ", ".join(filter(None, [some_of(rare, 30), *common]))


def check_documents_exist(paths: Sequence[Path]) -> None:
    """Refuse a path that names nothing."""
    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a text that is too long for a name.)
            raise InputError(f"{str(path)[:200]}: no such file or folder of documents.")
