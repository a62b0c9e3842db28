"""A BM25 index over the passages of many documents, which follows their files and is kept in the cache."""

import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from filelock import FileLock
from tqdm import tqdm

from ..data.examples import digest
from ..errors import InputError, first_line, logger, some_of
from ..files import STAGING, ParquetFormat, cache_folder, file_hash
from ..replacing import discard_replacement, finish_replacing, replace_files
from ..text.bm25 import BM25, TermCounts
from ..text.document import Document
from ..text.index_terms import index_terms
from ..text.passages import PassageSize
from ..text.sections import Passage, cut_sections
from ..text.visible_text import SourceMap
from .folders import (
    KINDS,
    check_documents_exist,
    describe_others,
    document_of,
    find_documents,
    read_document,
    suffix_of,
)

PathLike = str | os.PathLike[str]
Documents = PathLike | Iterable[PathLike] | Mapping[str, str]
"""Files and folders, or a mapping of names to texts."""

DEFAULT_SIZE = PassageSize.for_window(384, 128)
MOST_COPIES = 50  # For each passage that is asked for, this many more are looked through for ones that are no copies.
TWINS_SHARE = 0.6
TABLE = "documents.parquet"
NUMBERS = pa.list_(pa.int32())
FORMAT = ParquetFormat(
    "indexed documents",
    version=2,
    schema=pa.schema(
        {
            "name": pa.binary(),  # A file's name need not be Unicode.
            "stamp": pa.string(),
            "text": pa.large_string(),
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


class _Entry(NamedTuple):
    document: Document
    passages: list[Passage]
    terms: TermCounts
    stamp: str = ""  # Of the file, when it was read.


class DocumentIndex:
    """Documents, cut into passages and indexed once. Before each question, files that have changed are read again.

    `exclude` has glob patterns of files and folders to leave out.
    """

    def __init__(
        self,
        documents: Documents,
        size: PassageSize = DEFAULT_SIZE,
        encoding: str | None = None,
        cache_dir: str | None = None,
        exclude: Iterable[str] = (),
    ) -> None:
        self._exclude = [exclude] if isinstance(exclude, str) else list(exclude)
        self._size, self._encoding, self._lock = size, encoding, threading.Lock()
        self._paths: list[Path] = []
        self._failed: dict[str, str] = {}  # The stamps of the files that could not be read.
        self._others: list[str] = []
        self._cache: Path | None = None
        self._use({})
        if isinstance(documents, Mapping):
            if not all(isinstance(text, str) for text in documents.values()):
                raise InputError("A mapping of documents must have texts as its values.")
            self._use({name: self._entry(document_of(name, text)) for name, text in documents.items()})
            return
        self._paths = as_paths(documents)
        check_documents_exist(self._paths)
        self._load_cache(cache_dir)
        self.refresh()
        if not self._entries:
            where = some_of([str(path) for path in self._paths]) or "the empty list"
            raise InputError(f"There is no {KINDS} document that can be read in {where}.")

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __getitem__(self, name: str) -> Document:
        return self._entries[name].document

    def relative_name(self, name: str) -> str:
        """A document's name without the path to its folder. Of several folders and files, each keeps its own name."""
        for path in self._paths:
            if Path(name).is_relative_to(path):
                inside = Path(name).relative_to(path)
                twins = [other for other in self._paths if other.resolve().name == path.resolve().name]
                own = path.resolve().name + (f" ({twins.index(path) + 1})" if len(twins) > 1 else "")
                return (inside if inside.parts and len(self._paths) == 1 else own / inside).as_posix()
        return name

    def best(self, question: str, count: int) -> list[Passage]:
        """The passages that match best, without copies. Unless there are few, each shares a word with the question."""
        with self._lock:
            self.refresh()
            numbers, scores = self._ranker.best(question, MOST_COPIES * count)
            found = [
                self._passages[number]._replace(score=score)
                for number, score in zip(numbers.tolist(), scores.tolist(), strict=True)
                if score > 0 or len(self._passages) <= count
            ]
        return list(itertools.islice(_without_copies(found), count))

    def passages_of(self, name: str) -> list[Passage]:
        """A document's passages, in order."""
        return self._entries[name].passages

    def refresh(self) -> None:
        """Read the files that are new or have changed, and forget those that are gone."""
        if not self._paths:
            return
        files, others = find_documents(self._paths, self._exclude)
        if new := sorted(set(others) - set(self._others)):
            logger.warning(f"Passed over, as no {KINDS} document: {describe_others(new)}.")
        self._others = others
        progress = tqdm(files, "Reading the documents", unit="file", delay=2, mininterval=1, leave=False)
        entries = {name: entry for name in progress if (entry := self._current(name))}
        if _stamps(entries) != _stamps(self._entries):
            self._use(entries)
            self._save_cache()

    def _current(self, name: str) -> _Entry | None:
        stamp = "unknown"
        with suppress(OSError):
            status = os.stat(name)  # noqa: PTH116
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if name in self._entries and self._entries[name].stamp == stamp:
            return self._entries[name]
        if self._failed.get(name) != stamp:
            try:
                return self._entry(read_document(Path(name), self._encoding), stamp)
            except Exception as error:  # A parser may fail in any way, and one file must not spoil the search.
                self._failed[name] = stamp
                cause = error if isinstance(error, InputError) else f"{name} cannot be read ({first_line(error)})."
                logger.warning(f"Passed over: {cause}")
        return None

    def _entry(self, document: Document, stamp: str = "") -> _Entry:
        passages = cut_sections(document, self._size)
        terms = TermCounts.of(" ".join([each.file_words, *each.headings, each.text]) for each in passages)
        return _Entry(document, passages, terms, stamp)

    def _use(self, entries: dict[str, _Entry]) -> None:
        self._entries, self._ranker = entries, BM25([entry.terms for entry in entries.values()])
        self._passages = [passage for entry in entries.values() for passage in entry.passages]

    def _load_cache(self, cache_dir: str | None) -> None:
        # The code is part of the key, so an index of another release is built again.
        code = [
            file_hash(path)
            for part in ("search", "text", "data")
            for path in sorted(Path(__file__).parents[1].glob(f"{part}/*.py"))
        ]
        places = [(str(path), str(path.resolve())) for path in self._paths]
        key = digest([code, self._size, self._encoding, self._exclude, places])
        try:
            self._cache = cache_folder(cache_dir, "documents") / key
        except InputError as error:
            logger.warning(f"The index is not kept. {error}")
            return
        # What is missing or damaged is built again.
        with suppress(InputError, OSError, ValueError, EOFError), FileLock(self._cache.with_suffix(".lock")):
            finish_replacing(self._cache)
            discard_replacement(self._cache)
            with FORMAT.read(self._cache / TABLE) as (_, batches):
                entries = [_from_row(row) for batch in batches for row in batch.to_pylist()]
            self._use({entry.document.name: entry for entry in entries})

    def _save_cache(self) -> None:
        if self._cache is None:
            return
        with FileLock(self._cache.with_suffix(".lock")):
            try:
                finish_replacing(self._cache)
                FORMAT.write(self._cache / STAGING / TABLE, map(_as_row, self._entries.values()), {})
                replace_files(self._cache, filter(Path.is_file, self._cache.iterdir()))
            except OSError as error:
                discard_replacement(self._cache)
                logger.warning(f"The index is not kept: {first_line(error)}")


def as_paths(documents: PathLike | Iterable[PathLike]) -> list[Path]:
    """One path or several, as a list."""
    given = [documents] if isinstance(documents, str | os.PathLike) else list(documents)
    if not all(isinstance(path, str | os.PathLike) and path != "" for path in given):
        raise InputError("Give the documents as paths of files and folders, or as a mapping of names to texts.")
    return [Path(path).expanduser() for path in given]


def _stamps(entries: Mapping[str, _Entry]) -> list[tuple[str, str]]:
    return [(name, entry.stamp) for name, entry in entries.items()]


def _as_row(entry: _Entry) -> dict[str, Any]:
    document = entry.document
    return {
        "name": os.fsencode(document.name),
        "stamp": entry.stamp,
        "text": document.text,
        "page_starts": document.page_starts,
        "places": None if document.places is None else document.places.runs.ravel(),
        "passages": [offset for passage in entry.passages for offset in (passage.start, passage.end)],
        "headings": [passage.headings for passage in entry.passages],
    } | entry.terms._asdict()


def _from_row(row: Mapping[str, Any]) -> _Entry:
    places = None if row["places"] is None else SourceMap(np.array(row["places"], dtype=np.int32).reshape(-1, 3))
    document = Document(os.fsdecode(row["name"]), row["text"], row["page_starts"], places)
    parts = zip(row["passages"][::2], row["passages"][1::2], map(tuple, row["headings"]), strict=True)
    return _Entry(
        document,
        [Passage(document, *part) for part in parts],
        TermCounts(*(np.array(row[name]) for name in TermCounts._fields)),
        row["stamp"],
    )


def _without_copies(passages: Iterable[Passage]) -> Iterator[Passage]:
    """A copy has the same words under the same last heading. Between twins, such as a.txt and a.html, most will do."""
    seen: set[tuple[str, ...]] = set()
    by_stem: dict[str, list[tuple[str, set[tuple[str, str]]]]] = {}
    for passage in passages:
        terms = index_terms(passage.text)
        if (key := (*index_terms("".join(passage.headings[-1:])), *terms)) in seen:
            continue
        seen.add(key)
        stem, kind = Path(passage.document.name).stem.removesuffix(".rst"), suffix_of(passage.document.name)
        pairs, earlier = set(itertools.pairwise(terms)), by_stem.setdefault(stem, [])
        if not any(other != kind and len(pairs & own) > TWINS_SHARE * len(pairs) for other, own in earlier):
            earlier.append((kind, pairs))
            yield passage
