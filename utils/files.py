"""Write files whole or not at all, replace a folder's files together, and keep versioned tables in Parquet.

Whenever the process dies during a replacement, either all the old files load or all the new ones:

1. The new files are written to FOLDER/.replacement, and checked there. The old ones are not touched.
2. One rename, to FOLDER/.replacing, decides for the new ones.
3. They are moved into place. That needs no room on the disk, and whoever opens the folder next completes it.

Runs, bundles and indexes are all replaced so. The folder itself stays, with any other files that it has.
"""

import csv
import hashlib
import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .errors import InputError, first_line

METADATA_KEY = b"qa_experts"
ROWS_A_GROUP = 2000
STAGING = ".replacement"  # Where the files wait that will replace those of the folder above.
DECIDED = ".replacing"
JOURNAL = ".journal.json"

Rows = Iterable[Mapping[str, Any]]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` once the block has ended without an error.

    Its name is always the same, so what a killed process left there is gone after the next attempt.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        flush_to_disk(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    """Wait until a file is on the disk. A machine that loses power may otherwise keep its name only."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def remove(directory: Path, files: Iterable[Path]) -> None:
    """Remove the files, and those of their folders inside `directory` that are then empty."""
    for path in files:
        path.unlink(missing_ok=True)
        for folder in itertools.takewhile(directory.__ne__, path.parents):
            with suppress(OSError):  # It has other files, or is a link.
                folder.rmdir()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text, whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object, indent: int | None = 2) -> None:
    """Write a value as JSON, whole or not at all."""
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def write_json_items(path: Path, items: Iterable[tuple[str, object]]) -> None:
    """Write one JSON object with a line for each item, without holding all of them in memory."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write("{")
        for number, (key, value) in enumerate(items):
            file.write(f"{',' if number else ''}\n{encode(key)}: {encode(value)}")
        file.write("\n}\n")


def relative_path(path: Path, start: Path) -> str:
    """The way from `start` to `path`. Stored files name other runs so, and a folder of runs can be moved."""
    start = Path(*(part for part in start.parts if part != STAGING))  # From where its files will be.
    try:
        return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()
    except ValueError:  # No way leads from one Windows drive to another.
        return path.resolve().as_posix()


def file_hash(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder(cache_dir: str | None, kind: str) -> Path:
    """The folder of one kind of cache, under `cache_dir` or else in that of `datasets`. Only this user may enter."""
    from huggingface_hub.constants import HF_HOME

    # Importing `datasets` only to ask it would take a second, and a bundle does without it.
    loaded = sys.modules.get("datasets.config")
    usual = loaded.HF_DATASETS_CACHE if loaded else os.environ.get("HF_DATASETS_CACHE", Path(HF_HOME, "datasets"))
    folder = Path(cache_dir or usual).expanduser() / f"qa_experts_{kind}"
    try:
        if folder.exists() and hasattr(os, "getuid") and folder.stat().st_uid != os.getuid():  # A shared cache.
            folder = folder.with_name(f"{folder.name}_{os.getuid()}")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"The cache {folder} cannot be written: {error.strerror}. Choose another with --cache_dir."
        ) from None
    return folder


def check_format_version(path: Path, found: int, newest: int) -> None:
    """Refuse a stored file from a later release."""
    if found > newest:
        raise InputError(
            f"{path} has format version {found}, and this release reads up to {newest}. Upgrade qa-experts."
        )


@dataclass(frozen=True)
class ParquetFormat:
    """A kind of stored table. Users keep these files, so every earlier version must go on opening."""

    content: str
    version: int
    schema: pa.Schema

    def write(self, path: Path, rows: Rows, metadata: Mapping[str, Any]) -> None:
        """Write the rows, with the format's version and `metadata` in the schema."""
        with self.writing(path, metadata, is_known=True) as add:
            add(rows)

    @contextmanager
    def writing(
        self, path: Path, metadata: Mapping[str, Any], is_known: bool = False
    ) -> Iterator[Callable[[Rows], None]]:
        """Yield a function that adds rows to a new file. Unless the `metadata` `is_known`, the block may change it.

        Arrow's own copy of the schema is written first, and would hide such a change, so it is then left out.
        """

        def stored() -> dict[bytes, str]:
            return {METADATA_KEY: json.dumps({"format_version": self.version, **metadata})}

        def add(rows: Rows) -> None:
            rows = iter(rows)
            while group := list(itertools.islice(rows, ROWS_A_GROUP)):
                writer.write_table(pa.Table.from_pylist(group, self.schema))

        with (
            replacing(path) as scratch,
            pq.ParquetWriter(
                scratch,
                self.schema.with_metadata(stored()),
                compression="zstd",
                write_page_checksum=True,
                store_schema=is_known,
            ) as writer,
        ):
            yield add
            writer.add_key_value_metadata(stored())

    @contextmanager
    def read(self, path: Path, rows: int = ROWS_A_GROUP) -> Iterator[tuple[dict[str, Any], Iterator[pa.RecordBatch]]]:
        """Yield the file's metadata, and its batches of that many rows."""
        try:
            with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False, buffer_size=2**20) as file:
                stored = (file.metadata.metadata or {}).get(METADATA_KEY)
                if stored is None:
                    raise InputError(f"{path} is not a file of {self.content}.")
                metadata = json.loads(stored)
                check_format_version(path, metadata["format_version"], self.version)
                yield metadata, file.iter_batches(rows, use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"{path} cannot be read ({first_line(error)}). Run the stage that wrote it again."
            ) from None


def write_csv(path: Path, rows: Iterable[Sequence[str]], encoding: str = "utf-8") -> None:
    """Write rows as CSV, whole or not at all."""
    with replacing(path) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        csv.writer(file).writerows(rows)


def escape_formula(text: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def size_text(size: float) -> str:
    """Such as "340 MB" or "1.2 GB"."""
    return f"{size / 1e6:,.0f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"


def free_disk(path: Path) -> int:
    """The free bytes where a folder is, or will be."""
    return shutil.disk_usage(next(folder for folder in (path, *path.resolve().parents) if folder.exists())).free


def discard_replacement(folder: Path) -> None:
    """Remove a replacement that has not been decided for."""
    shutil.rmtree(folder / STAGING, ignore_errors=True)


def replace_files(folder: Path, old: Iterable[Path]) -> None:
    """Steps 2 and 3: put the files of `folder / STAGING` in the place of the `old` ones."""
    staging = folder / STAGING
    new = [path for path in staging.rglob("*") if path.is_file() and path.name != JOURNAL]
    for path in new:
        flush_to_disk(path)
    moved = {path.relative_to(staging).as_posix() for path in new}
    removed = {path.relative_to(folder).as_posix() for path in old} - moved
    write_json(staging / JOURNAL, {"moved": sorted(moved), "removed": sorted(removed)})
    staging.rename(folder / DECIDED)
    finish_replacing(folder)


def finish_replacing(folder: Path) -> None:
    """Step 3, if it is due. Each part of it may be done twice, or by two processes at once."""
    decided = folder / DECIDED
    if not decided.is_dir():
        return
    with suppress(FileNotFoundError):
        journal = json.loads((decided / JOURNAL).read_bytes())
        remove(folder, [folder / name for name in journal["removed"]])
        for name in journal["moved"]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.move(decided / name, folder / name)
    shutil.rmtree(decided, ignore_errors=True)
