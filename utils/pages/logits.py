"""Saved logits for pages: the usual file, with a row for each candidate read, and `pages.parquet` beside it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..data.examples import Example
from ..errors import InputError
from ..files import ParquetFormat
from ..numerics import Ints
from ..storage.logits import DatasetLogits, QuestionLogits
from .cache import ANNOTATIONS, PLACE
from .candidates import candidate_example, candidate_words
from .examples import Annotations, Answer, Page, Place, pack_annotations, unpack_annotations

PAGES_FILE = "pages.parquet"
CANDIDATE = pa.struct({"index": pa.int32(), "place": PLACE, "word_places": pa.list_(pa.int32())})
FORMAT = ParquetFormat(
    "saved pages",
    version=1,
    schema=pa.schema(
        {
            "id": pa.string(),
            "question": pa.string(),
            "fingerprint": pa.string(),
            "candidate_count": pa.int32(),
            "annotations": ANNOTATIONS,
            "candidates": pa.list_(CANDIDATE),
        }
    ),
)


@dataclass(frozen=True, slots=True)
class ReadCandidate:
    """A candidate that a model has read: its text, and where each word of that lies in the page."""

    index: int
    place: Place
    context: str
    word_places: Ints  # (words of the context, 3): the token in the page, its start byte and its end byte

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


def prepare_page(page: Page, chosen: Iterable[int]) -> tuple[ReadPage, list[Example]]:
    """The chosen candidates, as they are stored and as a model reads them."""
    tokens = page.text.split(" ")
    candidates, examples = [], []
    for index in chosen:
        words, numbers = candidate_words(tokens, *page.place(index)[:2])
        examples.append(candidate_example(page, index, words, numbers, Answer()))
        word_bytes = page.token_bytes[numbers] if len(page.token_bytes) else np.full((len(numbers), 2), -1)
        word_places = np.column_stack([numbers, word_bytes]).astype(np.int32)
        candidates.append(ReadCandidate(index, page.place(index), examples[-1].context, word_places))
    read = ReadPage(page.id, page.question, page.fingerprint, len(page.candidates), page.annotations, candidates)
    return read, examples


@dataclass(frozen=True)
class PageLogits:
    """One model's output for a set of pages. `logits` has the pages' candidates in order."""

    pages: Sequence[ReadPage]
    logits: DatasetLogits

    @property
    def name(self) -> str:
        """The dataset's name."""
        return self.logits.questions.name

    def by_page(self) -> Iterator[tuple[ReadPage, Sequence[QuestionLogits]]]:
        """Each page with the logits of its candidates."""
        cuts = itertools.accumulate((len(page.candidates) for page in self.pages), initial=0)
        for page, (start, end) in zip(self.pages, itertools.pairwise(cuts), strict=True):
            yield page, self.logits.rows[start:end]


def write_pages(folder: Path, saved: PageLogits) -> None:
    """Save `pages.parquet` in the folder of a dataset's logits."""
    rows = (
        {name: getattr(page, name) for name in ("id", "question", "fingerprint", "candidate_count")}
        | {
            "annotations": pack_annotations(page.annotations),
            "candidates": [
                {"index": candidate.index, "place": candidate.place, "word_places": candidate.word_places.ravel()}
                for candidate in page.candidates
            ],
        }
        for page in saved.pages
    )
    FORMAT.write(folder / PAGES_FILE, rows, {"questions_fingerprint": saved.logits.questions.fingerprint})


def read_page_logits(folder: Path, saved: DatasetLogits) -> PageLogits:
    """Join the pages in `folder` to the logits that were read from there."""
    contexts = (example.context for example in saved.questions.examples)
    pages = []
    with FORMAT.read(folder / PAGES_FILE) as (metadata, batches):
        if metadata["questions_fingerprint"] != saved.questions.fingerprint:
            raise InputError(f"The pages and the logits in {folder} are from different runs. Save the logits again.")
        for row in itertools.chain.from_iterable(batch.to_pylist() for batch in batches):
            row["annotations"] = unpack_annotations(row["annotations"])
            row["candidates"] = [
                ReadCandidate(
                    candidate["index"],
                    Place(*candidate["place"]),
                    next(contexts),
                    np.array(candidate["word_places"], np.int32).reshape(-1, 3),
                )
                for candidate in row["candidates"]
            ]
            pages.append(ReadPage(**row))
    return PageLogits(pages, saved)
