"""Saved logits for pages: the usual file, with a row for each candidate read, and `pages.parquet` beside it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..files import ParquetFormat, Rows
from ..numerics import Ints
from ..storage.logits import DatasetLogits, QuestionLogits
from .cache import ANNOTATIONS, PLACE
from .layout import WHOLE_PAGE
from .page import Annotations, Outline, Place, pack_annotations, unpack_annotations

PAGES_FILE = "pages.parquet"
ROWS_HELD = 16  # While a file is read. As Python objects, a row takes ten times its stored size.
CANDIDATE = pa.struct(
    {"index": pa.int32(), "place": PLACE, "word_places": pa.list_(pa.int32()), "cut_score": pa.float32()}
)
OUTLINE = pa.struct(
    {"title": pa.string(), "lead_end": pa.int32(), "top_level": pa.list_(pa.int32()), "first_paragraph": pa.int32()}
)
FORMAT = ParquetFormat(
    "saved pages",
    version=3,
    schema=pa.schema(
        {
            "id": pa.string(),
            "question": pa.string(),
            "fingerprint": pa.string(),
            "candidate_count": pa.int32(),
            "annotations": ANNOTATIONS,
            "candidates": pa.list_(CANDIDATE),
            "outline": OUTLINE,
            "passage_key": pa.string(),
        }
    ),
)


@dataclass(frozen=True, slots=True)
class ReadCandidate:
    """A candidate that a model has read: its text, and where each word of that lies in the page."""

    index: int  # WHOLE_PAGE if the page was read as one text.
    place: Place
    context: str
    word_places: Ints  # (words of the context, 3): the token in the page, its start byte and its end byte, or ADDED
    cut_score: float | None = None  # The 1 - P(none) by which an earlier stage let it through.

    def place_of(self, first_word: int, last_word: int) -> Place:
        """The range in the page of these words of the context, both included."""
        first, last = self.word_places[[first_word, last_word]].tolist()
        return Place(first[0], last[0] + 1, first[1], last[2])


@dataclass(frozen=True, slots=True)
class ReadPage:
    """What later stages need of a page: all its annotations, and the candidates that were read, if any."""

    id: str
    question: str
    fingerprint: str
    candidate_count: int
    annotations: Annotations
    candidates: Sequence[ReadCandidate]
    outline: Outline | None = None  # Format 1 has none.
    passage_key: str = ""  # Formats 1 and 2 have none.

    @property
    def is_whole(self) -> bool:
        """Whether the page was read as one text, and not candidate by candidate."""
        return any(candidate.index == WHOLE_PAGE for candidate in self.candidates)


@dataclass(frozen=True)
class PageLogits:
    """One model's output for a set of pages. `logits` has the pages' candidates in order."""

    pages: Sequence[ReadPage]
    logits: DatasetLogits

    @property
    def name(self) -> str:
        return self.logits.questions.name

    def by_page(self) -> Iterator[tuple[ReadPage, Sequence[QuestionLogits]]]:
        """Each page with the logits of its candidates."""
        cuts = itertools.accumulate((len(page.candidates) for page in self.pages), initial=0)
        for page, (start, end) in zip(self.pages, itertools.pairwise(cuts), strict=True):
            yield page, self.logits.rows[start:end]


def page_rows(saved: PageLogits) -> Rows:
    """A row of `pages.parquet` for each page."""
    return (
        {name: getattr(page, name) for name in ("id", "question", "fingerprint", "candidate_count", "passage_key")}
        | {
            "annotations": pack_annotations(page.annotations),
            "candidates": [
                {name: getattr(candidate, name) for name in CANDIDATE.names}
                | {"word_places": candidate.word_places.ravel()}
                for candidate in page.candidates
            ],
            "outline": page.outline and asdict(page.outline) | {"top_level": page.outline.top_level.ravel()},
        }
        for page in saved.pages
    )


def read_page_logits(folder: Path, saved: DatasetLogits) -> PageLogits:
    """Join the pages in `folder` to the logits that were read from there."""
    contexts = (example.context for example in saved.questions.examples)
    with FORMAT.read(folder / PAGES_FILE, ROWS_HELD) as (metadata, batches):
        check_same_run(folder, metadata, saved.questions.fingerprint)
        pages = [read_page(row, contexts) for batch in batches for row in batch.to_pylist()]
    return PageLogits(pages, saved)


def check_same_run(folder: Path, metadata: Mapping[str, Any], questions_fingerprint: str) -> None:
    """Refuse a `pages.parquet`, given by its metadata, that does not belong to the logits beside it."""
    if metadata["questions_fingerprint"] != questions_fingerprint:
        raise InputError(f"The pages and the logits in {folder} are from different runs. Save the logits again.")


def read_page(row: dict[str, Any], contexts: Iterator[str]) -> ReadPage:
    """A row of `pages.parquet`. Its candidates take the next of the `contexts`."""
    row["annotations"] = unpack_annotations(row["annotations"])
    row["candidates"] = [
        ReadCandidate(
            candidate["index"],
            Place(*candidate["place"]),
            next(contexts),
            np.array(candidate["word_places"], np.int32).reshape(-1, 3),
            candidate.get("cut_score"),
        )
        for candidate in row["candidates"]
    ]
    if outline := row.get("outline"):
        top_level = np.array(outline["top_level"], np.int32).reshape(-1, 5)
        row["outline"] = Outline(**outline | {"top_level": top_level})
    return ReadPage(**row)
