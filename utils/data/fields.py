"""Take typed fields from JSON records. `location` says where the record is, for the error."""

import re
from typing import Any

from .. import limits
from ..errors import InputError

Record = dict[str, Any]
Located = tuple[str, Any]
"""A record with its location, such as `train.jsonl, line 7`, for error messages."""

LONE_SURROGATE = re.compile("[\ud800-\udfff]")
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": None}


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
