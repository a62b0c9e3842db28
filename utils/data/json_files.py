"""Stream the values of a JSON or JSON Lines file."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import limits
from ..errors import InputError, first_line
from .fields import Located
from .text_files import check_whole_size, open_text, read_text


def read_json(path: Path, encoding: str | None = None) -> Any:
    """The one JSON value in a file."""
    return parse_json(read_text(path, encoding), path, 1)


def json_values(path: Path, encoding: str | None = None) -> Iterator[Located]:
    """The file's one value, or each line's."""
    with open_text(path, encoding) as text:
        lines = text.lines()
        start, first = next(lines, (1, ""))
        if first is None:  # So long a line is allowed only as a whole file.
            if {".jsonl", ".ndjson"} & {suffix.lower() for suffix in path.suffixes}:
                raise _too_long(path, start)
            check_whole_size(path)
        second = next(lines, None)
        if second and (first is None or _has_a_value_a_line(first, second[1])):
            yield _line(path, start, first)
            yield _line(path, *second)
            yield from (_line(path, *line) for line in lines)
            return
    yield str(path), read_json(path, encoding) if second or first is None else parse_json(first, path, start)


def _has_a_value_a_line(first: str, second: str | None) -> bool:
    """Tell JSON Lines from one indented document. The second line decides if the first is damaged."""
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        return first.startswith("{") and (second or "").startswith("{") and not first.rstrip().endswith(("[", ":", ","))
    return True


def _line(path: Path, number: int, line: str | None) -> Located:
    if line is None:
        raise _too_long(path, number)
    return f"{path}, line {number}", parse_json(line.rstrip(), path, number)


def _too_long(path: Path, number: int) -> InputError:
    return InputError(
        f"{path}, line {number}: longer than {limits.LINE_BYTES / 2**20:g} MiB, the limit. Split the record."
    )


def parse_json(text: str, path: Path | str, line: int) -> Any:
    """Parse text that starts at `line` of a file. An error names the line and the column."""
    too_deep = f"{path}, line {line}: the JSON is nested more than {limits.NESTING} deep, the limit. Flatten it."
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {line + error.lineno - 1}, column {error.colno}: not valid JSON ({error.msg}). "
            "The file must be JSON or JSON Lines; check that it was not cut short."
        ) from None
    except RecursionError:
        raise InputError(too_deep) from None
    except ValueError as error:
        raise InputError(f"{path}, line {line}: not readable as JSON ({first_line(error)}).") from None
    level = [value] if type(value) in (dict, list) else []
    for _ in range(limits.NESTING):
        inner = (container.values() if type(container) is dict else container for container in level)
        if not (level := [item for items in inner for item in items if type(item) is dict or type(item) is list]):
            return value
    raise InputError(too_deep)
