"""Indexes in the cache. They hold their documents' text, so that is removed as soon as it is of no more use.

An index is up to SHARDS files, and an edit rewrites only the one with that document. Each file says which documents it
holds, so any later search can remove it once one of them has gone or changed.
"""

import functools
import os
import shutil
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from filelock import FileLock

from ..data.examples import digest
from ..data.fields import whole_characters
from ..errors import InputError, first_line, logger
from ..files import ParquetFormat, cache_folder, file_hash
from ..text.bm25 import TermCounts
from ..text.visible_text import SourceMap
from .document import Document
from .folders import stamp_of
from .sections import Passage

SHARDS, LOCK = 64, ".lock"
NUMBERS = pa.list_(pa.int32())
FORMAT = ParquetFormat(
    "indexed documents",
    version=4,
    schema=pa.schema(
        {
            "name": pa.binary(),  # A file's name need not be Unicode.
            "stamp": pa.string(),
            "text": pa.large_string(),
            "warning": pa.string(),
            "steps": NUMBERS,
            "block_end": pa.string(),
            "outline": pa.large_string(),
            "page_starts": NUMBERS,
            "places": NUMBERS,
            "passages": NUMBERS,
            "headings": pa.list_(pa.list_(pa.string())),
            "sizes": NUMBERS,
            "terms": pa.list_(pa.int64()),
            "counts": NUMBERS,
        }
    ),
)


class Entry(NamedTuple):
    """One document of an index. Of a file that was refused, it has no text, and the cause is its warning."""

    document: Document
    passages: list[Passage]
    terms: TermCounts
    stamp: str = ""  # Of the file, when it was read.
    is_kept: bool = True  # Whether it goes into the cache.


class IndexCache:
    """The one stored index of some paths. A search of them with other `settings` replaces it."""

    def __init__(self, cache_dir: str | None, paths: Sequence[Path], settings: object) -> None:
        self._folder = cache_folder(cache_dir, "documents")
        self._prefix = f"{_code_version()}-{digest(sorted(str(path.resolve()) for path in paths))}"
        self._settings, self._lock = digest([settings, *map(str, paths)]), FileLock(self._folder / LOCK)

    def load(self) -> dict[str, Entry]:
        """The stored entries, by their documents' names. What is missing or damaged will be built again."""
        entries: list[Entry] = []
        with self._lock:
            for path in sorted(self._folder.glob(f"{self._prefix}-*.parquet")):
                count = len(entries)
                with suppress(InputError, ValueError), FORMAT.read(path) as (metadata, batches):
                    if metadata["settings"] == self._settings:
                        entries += [_from_row(row) for batch in batches for row in batch.to_pylist()]
                if len(entries) == count:
                    path.unlink()
            self._remove_outdated()
        return {entry.document.name: entry for entry in entries}

    def save(self, entries: Mapping[str, Entry], changed: Iterable[str]) -> None:
        """Write the shards of the documents that are new, have `changed` or are gone."""
        shards: dict[int, list[Entry]] = {_shard_of(name): [] for name in changed}
        for name, entry in entries.items():
            if entry.is_kept:
                shards.get(_shard_of(name), []).append(entry)
        try:
            with self._lock:
                paths = {number: self._folder / f"{self._prefix}-{number:02}.parquet" for number in shards}
                for path in paths.values():  # First, so that a full disk cannot keep a deleted document's text.
                    path.unlink(missing_ok=True)
                self._remove_outdated()
                for number in filter(shards.get, shards):
                    self._write(paths[number], shards[number])
        except OSError as error:
            logger.warning(f"The index is not kept: {first_line(error)}")

    def _write(self, path: Path, entries: Collection[Entry]) -> None:
        stamps = {str(Path(entry.document.name).absolute()): entry.stamp for entry in entries}
        FORMAT.write(path, map(_as_row, entries), {"settings": self._settings, "stamps": stamps})

    def _remove_outdated(self) -> None:
        """Remove what another release has left, and other indexes' shards whose documents are not as they were."""
        for path in self._folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name != LOCK and not path.name.startswith(self._prefix) and not _is_current(path):
                path.unlink(missing_ok=True)


def _is_current(shard: Path) -> bool:
    with suppress(InputError, ValueError):
        if shard.name.startswith(_code_version()):
            with FORMAT.read(shard) as (metadata, _):
                return all(stamp_of(name).split() == stamp.split()[:3] for name, stamp in metadata["stamps"].items())
    return False


@functools.cache
def _code_version() -> str:
    """A hash of the code that makes an index, so that one of another release is built again."""
    sources = (
        path for part in ("data", "text", "documents") for path in Path(__file__).parents[1].glob(f"{part}/*.py")
    )
    return digest(map(file_hash, sorted(sources)))[:12]


def _shard_of(name: str) -> int:
    return zlib.crc32(os.fsencode(name)) % SHARDS


def _as_row(entry: Entry) -> dict[str, Any]:
    document = entry.document
    return {
        "name": os.fsencode(document.name),
        "stamp": entry.stamp,
        "text": document.text,
        "warning": whole_characters(document.warning),
        "steps": [offset for span in document.steps for offset in span],
        "block_end": document.block_end,
        "outline": document.outline,
        "page_starts": document.page_starts,
        "places": None if document.places is None else document.places.runs.ravel(),
        "passages": [offset for passage in entry.passages for offset in (passage.start, passage.end)],
        "headings": [passage.headings for passage in entry.passages],
    } | entry.terms._asdict()


def _from_row(row: Mapping[str, Any]) -> Entry:
    places = None if row["places"] is None else SourceMap(np.array(row["places"], dtype=np.int32).reshape(-1, 3))
    steps = list(zip(row["steps"][::2], row["steps"][1::2], strict=True))
    as_stored = {name: row[name] for name in ("text", "page_starts", "warning", "block_end", "outline")}
    document = Document(os.fsdecode(row["name"]), places=places, steps=steps, **as_stored)
    parts = zip(row["passages"][::2], row["passages"][1::2], map(tuple, row["headings"]), strict=True)
    return Entry(
        document,
        [Passage(document, *part) for part in parts],
        TermCounts(*(np.array(row[name]) for name in TermCounts._fields)),
        row["stamp"],
    )
