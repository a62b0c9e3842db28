"""Match a user's columns, or keys, to the standard names: question, context, answers and so on."""

import functools
import re
from collections.abc import Iterable, Sequence

from ..errors import InputError

Columns = tuple[tuple[str, str], ...]
"""What --columns gave: pairs of a standard name and the user's column."""

# Where a file has several names of one row, the first wins. In MRQA, `qid` is the id that scorers use.
NAMES = {
    "id": ("qid", "id", "question_id"),
    "question": ("question", "question_text", "query"),
    "context": ("context", "passage", "paragraph", "text"),
    "answers": ("answers", "answer", "answer_text", "answers_text"),
    "answer_start": ("answer_start", "answers_answer_start", "start"),
    "is_impossible": ("is_impossible",),
    "document": (),  # Only questions about documents have it. See ABOUT_DOCUMENTS.
}
USUAL_COLUMNS = [(name, spelling) for name in NAMES for spelling in NAMES[name]]
ABOUT_DOCUMENTS: Columns = (("document", "document"),)
"""Among the given columns, it says that questions need no context, and may name the document with their answer."""
COLUMNS_HELP = f"OURS=YOURS for columns or keys with other names. Ours are {', '.join(NAMES)}."


def parse_columns(words: Iterable[str]) -> Columns:
    """The pairs in the words of --columns."""
    pairs = []
    for word in words:
        name, _, column = word.partition("=")
        name = "answers" if _plain(name) == "answer" else _plain(name)
        if name not in NAMES or not column.strip():
            raise InputError(f"--columns {word}: write {COLUMNS_HELP}")
        pairs.append((name, column))
    return tuple(pairs)


@functools.lru_cache(maxsize=256)
def match_columns(header: tuple[str, ...], given: Columns) -> dict[str, list[str]]:
    """For each standard name, the columns that have it: one, unless the file is ambiguous.

    The usual spellings still count where a file lacks a given one, since the flag applies to all of a run's files.
    """
    found: dict[str, list[str]] = {}
    for name, spelling in [*given, *USUAL_COLUMNS]:
        taken = {column for columns in found.values() for column in columns}
        columns = [column for column in header if _plain(column) == _plain(spelling) and column not in taken]
        if columns and name not in found:
            found[name] = columns
    # Beside a context and an offset, `text` is the answer, as Haystack's annotation tool exports it.
    if "text" in header and {"context", "answer_start"} <= found.keys() and ["text"] not in found.values():
        found.setdefault("answers", ["text"])
    return found


def is_header(cells: Sequence[object], given: Columns) -> bool:
    """Whether a table's row names a question and, if one is needed, a context."""
    names = tuple(cell for cell in cells if isinstance(cell, str) and len(cell) < 200)
    needed = {"question"} if ABOUT_DOCUMENTS[0] in given else {"question", "context"}
    return needed <= match_columns(names, given).keys()


def standard_names(header: tuple[str, ...], given: Columns, location: str) -> dict[str, str]:
    """A mapping from the file's columns to their standard names."""
    matched = match_columns(header, given)
    for name, columns in matched.items():
        if len(columns) > 1:
            raise InputError(f"{location}: both `{columns[0]}` and `{columns[1]}` could be the {name}. Rename one.")
    return {columns[0]: name for name, columns in matched.items()}


def _plain(name: str) -> str:
    return re.sub(r"[\s._-]+", "_", name.strip().casefold())
