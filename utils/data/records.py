"""Stream the records of a file or a Hub split. Compression and format are told from the content."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError, first_line
from ..files import file_hash
from .fields import Columns, Located
from .sources import HubSplit, hub_rows, load_hub_split
from .spreadsheets import text_rows, workbook_rows
from .text_files import BLOCK, json_values, open_bytes, open_text, rereadable

UNREAD_FORMATS = {
    (b"ARROW1", b"\xff\xff\xff\xff"): "an Arrow file",
    (b"\xd0\xcf\x11\xe0",): "an old or password-protected Excel workbook",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which could run code if it were opened",
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed with something other than gzip",
}
STARTS_AS_JSON = re.compile(r"""\s*(\{|\[\s*([\[\]{"]|$))""")  # A table's title may start with a bracket too.
PARQUET_ROWS = 64


def read_records(location: Path | HubSplit, columns: Columns = (), encoding: str | None = None) -> Iterator[Located]:
    """A JSON file's lines, the items of its one list or its one object; or the rows of a table or a Hub split."""
    if isinstance(location, HubSplit):
        yield from hub_rows(location)
        return
    with open_bytes(location) as stream:
        head = stream.peek(512)
        if head[257:263] in (b"ustar\0", b"ustar "):
            raise InputError(f"{location} is a tar archive. Unpack it, and name the files in it.")
        for magics, kind in UNREAD_FORMATS.items():
            if head.startswith(magics):
                raise InputError(f"{location} is {kind}. Save its questions as JSON Lines, CSV, xlsx or Parquet.")
        if head.startswith(b"PAR1"):
            yield from _parquet_rows(stream, location)
        elif head.startswith(b"PK\x03\x04"):
            yield from workbook_rows(stream, location, columns)
        else:
            yield from _text_records(location, columns, encoding)


def _text_records(path: Path, columns: Columns, encoding: str | None) -> Iterator[Located]:
    with open_text(path, encoding) as text:
        head = text.head(BLOCK).removeprefix("\ufeff")
    if not head.strip() and len(head) < BLOCK:
        raise InputError(f"{path} is empty.")
    if head.strip() and not STARTS_AS_JSON.match(head):
        yield from text_rows(path, columns, encoding)
        return
    for location, value in json_values(path, encoding):
        if isinstance(value, list):
            yield from ((f"{location}, record {number}", item) for number, item in enumerate(value, 1))
        else:
            yield location, value


def _parquet_rows(stream: Any, path: Path) -> Iterator[Located]:
    try:
        rows = (row for batch in pq.ParquetFile(stream).iter_batches(PARQUET_ROWS) for row in batch.to_pylist())
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} is a cut or damaged Parquet file ({first_line(error)}). Export it again.") from None


def source_fingerprint(location: Path | HubSplit) -> str:
    """A hash that changes whenever the source's content does, made without parsing it."""
    if isinstance(location, HubSplit):
        return f"{location} {load_hub_split(location)._fingerprint}"
    return file_hash(rereadable(location))
