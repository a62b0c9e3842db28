"""Pages streamed once into an Arrow file, and read from there through a memory map."""

import hashlib
import heapq
import itertools
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock
from tqdm import tqdm

from ..data.examples import digest, sample_by_hash
from ..data.records import read_records, source_fingerprint
from ..data.sources import Source
from ..errors import InputError, is_main_process
from ..files import cache_folder, replacing, write_json
from .formats import parse_page
from .page import Page, pack_annotations, unpack_annotations

CACHE_VERSION = 2
PAGES_A_BATCH = 64
SAMPLE_PAGES = 200

PLACE = pa.list_(pa.int32(), 4)
ANNOTATIONS = pa.list_(pa.struct({"long": PLACE, "shorts": pa.list_(PLACE), "yes_no": pa.string()}))
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "question": pa.string(),
        "text": pa.large_string(),
        "candidates": pa.list_(pa.int32()),
        "top_level": pa.list_(pa.bool_()),
        "token_bytes": pa.list_(pa.int32()),
        "annotations": ANNOTATIONS,
    }
)


class PageFile:
    """An Arrow file of pages. One batch is mapped at a time, so memory does not grow with the pages read."""

    def __init__(self, path: Path, keys: Sequence[str] = (), seconds: float = 0.0, scale: float = 1.0) -> None:
        self.path, self.keys = path, keys
        self.seconds, self.scale = seconds, scale  # How long the source took to read, and how many times larger it is.
        self._mapped: tuple[int, Any] = (-1, None)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return PageFile, (self.path,)

    def page(self, number: int) -> Page:
        """The page with this number in the file."""
        batch_number, row = divmod(number, PAGES_A_BATCH)
        if self._mapped[0] != batch_number:
            with pa.memory_map(str(self.path)) as mapped:
                self._mapped = batch_number, pa.ipc.open_file(mapped).get_batch(batch_number)
        cells = {name: self._mapped[1][name][row] for name in SCHEMA.names}
        return Page(
            id=cells["id"].as_py(),
            question=cells["question"].as_py(),
            text=cells["text"].as_py(),
            candidates=cells["candidates"].values.to_numpy().reshape(-1, 4).copy(),
            top_level=cells["top_level"].values.to_numpy(zero_copy_only=False),
            token_bytes=cells["token_bytes"].values.to_numpy().reshape(-1, 2).copy(),
            annotations=unpack_annotations(cells["annotations"].as_py()),
        )


@dataclass(frozen=True)
class PageSet:
    """A named set of pages, each given as (id, file, number there)."""

    name: str
    entries: Sequence[tuple[str, PageFile, int]]
    labelled: bool
    content: str  # A fingerprint of the files' pages.
    scale: float = 1.0  # If it is only a sample, for a forecast: the pages that each of its own stands for.

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Page:
        _, file, number = self.entries[index]
        return file.page(number)

    def __iter__(self) -> Iterator[Page]:
        return map(self.__getitem__, range(len(self)))

    @property
    def ids(self) -> list[str]:
        """The pages' ids, in order."""
        return [entry[0] for entry in self.entries]

    @property
    def passage_keys(self) -> list[str]:
        """Each page's `passage_key`."""
        return [file.keys[number] for _, file, number in self.entries]

    @property
    def fingerprint(self) -> str:
        """A hash of the files' content, and of which of their pages are in the set."""
        return digest([self.content, self.ids])

    def draw(self, count: int, seed: int) -> "PageSet":
        """A seeded draw of `count` pages."""
        drawn = sample_by_hash(self.ids, count, seed)
        scale = min(self.scale, count / len(drawn))
        return replace(self.take(page_id in drawn for page_id in self.ids), scale=scale)

    def take(self, mask: Iterable[bool]) -> "PageSet":
        """The pages for which the mask is true."""
        return replace(self, entries=list(itertools.compress(self.entries, mask)))


def join_pages(sets: Sequence[PageSet]) -> PageSet:
    """Several sets as one."""
    name = sets[0].name if len(sets) == 1 else f"{sets[0].name} and {len(sets) - 1} more"
    entries = [entry for part in sets for entry in part.entries]
    scale = sum(len(part) * part.scale for part in sets) / len(entries)
    return PageSet(name, entries, all(part.labelled for part in sets), digest(part.content for part in sets), scale)


def open_pages(
    source: Source, cache_dir: str | None = None, rebuild: bool = False, sample_seed: int | None = None
) -> PageSet:
    """The source's pages, from a cache whose key covers the source's content.

    Given a `sample_seed`, every page is checked and counted, but only a sample is kept. It is a part of every larger
    draw with that seed.
    """
    key = digest([CACHE_VERSION, source_fingerprint(source.location), source.encoding])
    key += "" if sample_seed is None else f"-sample-{SAMPLE_PAGES}-{sample_seed}"
    path = cache_folder(cache_dir, "pages") / f"{key}.arrow"
    index_path = path.with_suffix(".json")
    with FileLock(path.with_suffix(".lock")):
        if rebuild or not _is_whole(path, index_path):
            write_json(index_path, _write_cache(source, path, sample_seed), indent=None)
        index = json.loads(index_path.read_bytes())
    file = PageFile(path, index["keys"], index.get("seconds", 0.0), index.get("scale", 1.0))
    entries = [(page_id, file, number) for number, page_id in enumerate(index["ids"])]
    return PageSet(source.name, entries, index["labelled"], index["content"], file.scale)


def _is_whole(path: Path, index_path: Path) -> bool:
    try:
        with pa.memory_map(str(path)) as mapped:
            pa.ipc.open_file(mapped)  # Its footer comes last.
        return "ids" in json.loads(index_path.read_bytes())
    except (OSError, ValueError):
        return False


def _write_cache(source: Source, path: Path, sample_seed: int | None) -> dict[str, Any]:
    labelled: dict[str, bool] = {}
    content, ids, keys, began = hashlib.sha256(), [], [], time.monotonic()
    pages = _checked_pages(source, labelled)
    if sample_seed is not None:
        pages = iter(heapq.nsmallest(SAMPLE_PAGES, pages, key=lambda page: digest([sample_seed, page.id])))
    with replacing(path) as scratch, scratch.open("wb") as file, pa.ipc.new_file(file, SCHEMA) as writer:
        while batch := list(itertools.islice(pages, PAGES_A_BATCH)):
            writer.write_batch(_record_batch(batch))
            for page in batch:
                content.update(digest([page.id, page.fingerprint, page.annotations]).encode() + page.text.encode())
                content.update(page.top_level.tobytes())
                ids.append(page.id)
                keys.append(page.passage_key)
        if not labelled:
            raise InputError(f"{source.location} holds no pages.")
    return {
        "ids": ids,
        "labelled": all(labelled.values()),
        "content": content.hexdigest()[:32],
        "keys": keys,
        "scale": len(labelled) / len(ids),
        "seconds": time.monotonic() - began,
    }


def _checked_pages(source: Source, labelled: dict[str, bool]) -> Iterator[Page]:
    """Fills `labelled` with each page's id, and whether it has annotations."""
    records = read_records(source.location, encoding=source.encoding)
    for location, record in tqdm(
        records, f"Caching {source.name}", unit="page", delay=2, disable=not is_main_process()
    ):
        page = parse_page(record, location)
        if page.id in labelled:
            raise InputError(f"{location}: the id {page.id} is used twice. Ids must be unique within a dataset.")
        labelled[page.id] = bool(page.annotations)
        if labelled[page.id] != next(iter(labelled.values())):
            raise InputError(
                f"{location}: some pages have annotations and some have none. Keep them in separate files; "
                "an unanswerable page has an annotation whose offsets are -1."
            )
        yield page


def _record_batch(pages: Iterable[Page]) -> pa.RecordBatch:
    rows = [
        (
            page.id,
            page.question,
            page.text,
            page.candidates.ravel(),
            page.top_level,
            page.token_bytes.ravel(),
            pack_annotations(page.annotations),
        )
        for page in pages
    ]
    return pa.record_batch(dict(zip(SCHEMA.names, zip(*rows, strict=True), strict=True)), SCHEMA)
