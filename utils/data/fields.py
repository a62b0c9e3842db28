"""A record's fields: match its keys to the standard names, and take typed values. A `location` is for the error."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from .. import limits
from ..errors import InputError

Record = dict[str, Any]
Located = tuple[str, Any]
"""A record with its location, such as `train.jsonl, line 7`, for error messages."""

LONE_SURROGATE = re.compile("[\ud800-\udfff]")
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": None}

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


class StandardRecord(dict[str, Any]):
    """A table's row, whose columns already have the standard names."""


def as_object(value: Any, location: str) -> Record:
    """The value, which must be a JSON object."""
    if not isinstance(value, dict):
        raise InputError(f"{location}: expected a JSON object, found {type(value).__name__}.")
    return value


def list_field(record: Record, key: str, location: str) -> list[Any]:
    """A record's field, which must be a list."""
    if not isinstance(record.get(key), list):
        raise InputError(f"{location}: `{key}` must be a list.")
    return record[key]


def text_field(record: Record, key: str, location: str, numbers: bool = False) -> str:
    """A record's field, which must be text. With `numbers`, a whole number is taken as its digits."""
    value = record.get(key)
    if numbers and type(value) is int:
        return str(value)
    if not isinstance(value, str):
        fault = "is missing" if value is None else f"must be text in quotes, not {type(value).__name__}"
        raise InputError(f"{location}: `{key}` {fault}.")
    return whole_characters(value)


def truth_field(record: Record, key: str, location: str) -> bool | None:
    """A record's field, which must be true or false, as a word or a number. None if it is blank."""
    value = record.get(key)
    word = "" if value is None or value != value else str(value).strip().casefold().removesuffix(".0")
    if word not in TRUTH:
        raise InputError(f"{location}: `{key}` must be true or false, not {value!r}.")
    return TRUTH[word]


def check_lengths(question: str, context: str, location: str) -> None:
    """Refuse a question or a context that is past its limit."""
    sizes = {"question": (question, limits.QUESTION_CHARACTERS), "context": (context, limits.CONTEXT_CHARACTERS)}
    for name, (text, limit) in sizes.items():
        if len(text) > limit:
            raise InputError(
                f"{location}: the {name} has {len(text):,} characters, and the limit is {limit:,}. Shorten it."
            )


def whole_characters(text: str) -> str:
    """Replace each half of a surrogate pair, which JSON can spell and no tokenizer accepts, by U+FFFD."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return LONE_SURROGATE.sub("\ufffd", text)
    return text


def rows_of(value: Any, key: str, location: str) -> list[Any]:
    """A list of items, also from the `datasets` layout, which stores a list of objects as an object of lists."""
    if value is None:
        return []
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    columns = {name: column for name, column in value.items() if isinstance(column, list) and column}
    if any(column not in ([], None) for column in value.values()) and not columns:
        return [value]
    if len({len(column) for column in columns.values()}) > 1:
        raise InputError(f"{location}: the lists in `{key}` differ in length.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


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
