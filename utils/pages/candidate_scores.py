"""Five type probabilities for each candidate: what a ranker hands to hard negatives and to the cascade."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..data.examples import AnswerType
from ..errors import InputError
from ..files import ParquetFormat, Rows
from ..numerics import Floats
from ..storage.logits import QuestionLogits
from ..storage.run_files import check_weights
from ..storage.saved_run import SavedRun
from .page import Page
from .page_logits import PageLogits, ReadPage
from .probabilities import type_probabilities

SCORES_FILE = "scores.parquet"
FORMAT = ParquetFormat(
    "candidate scores",
    version=1,
    schema=pa.schema({"id": pa.string(), "fingerprint": pa.string(), "probabilities": pa.list_(pa.float32())}),
)


def page_probabilities(page: ReadPage, logits: Sequence[QuestionLogits]) -> Floats:
    """(candidates, 5), with NaN for the candidates that were not read."""
    probabilities = np.full((page.candidate_count, len(AnswerType)), np.nan, dtype=np.float32)
    for candidate, row in zip(page.candidates, logits, strict=True):
        probabilities[candidate.index] = type_probabilities(row)
    return probabilities


def answer_probabilities(probabilities: Floats) -> Floats:
    """1 - P(none). Summing the other four keeps the order of candidates whose P(none) rounds to 1."""
    return probabilities[:, : AnswerType.NONE].sum(axis=1)


def write_scores(path: Path, saved: PageLogits, weights_fingerprint: str) -> None:
    """Save the type probabilities of every page's candidates."""
    FORMAT.write(path, score_rows(saved), {"weights_fingerprint": weights_fingerprint})


def score_rows(saved: PageLogits) -> Rows:
    """A row of that file for each page."""
    return (
        {"id": page.id, "fingerprint": page.fingerprint, "probabilities": page_probabilities(page, logits).ravel()}
        for page, logits in saved.by_page()
    )


def weights_of_shard(path: Path) -> str | None:
    """The fingerprint of the weights that wrote a shard; None if it is missing or unreadable."""
    try:
        with FORMAT.read(path) as (metadata, _):
            return metadata["weights_fingerprint"]
    except InputError:
        return None


class CandidateScores:
    """1 - P(none) for the candidates of every page that the finished run in `directory` has read."""

    def __init__(self, directory: Path) -> None:
        run = SavedRun.open(directory, must_be_run=True)
        self.directory, self.fingerprint = directory, run.fingerprint
        if not run.score_files:
            raise InputError(f"{directory} has no candidate scores. Run run_expert.py on pages, with --score_file.")
        self._pages: dict[str, dict[str, Floats]] = {}
        for path in (directory / name for name in run.score_files):
            with FORMAT.read(path) as (metadata, batches):
                check_weights(directory, run.weights_fingerprint, path, metadata["weights_fingerprint"])
                for batch in batches:
                    self._add(batch)
        run.check_weights_beside()

    def _add(self, batch: pa.RecordBatch) -> None:
        for page_id, fingerprint, cell in zip(*(batch[name] for name in FORMAT.schema.names), strict=True):
            scores = answer_probabilities(cell.values.to_numpy(zero_copy_only=False).reshape(-1, len(AnswerType)))
            versions = self._pages.setdefault(page_id.as_py(), {})
            versions[fingerprint.as_py()] = np.fmax(scores, versions.get(fingerprint.as_py(), scores))

    def of(self, page: Page) -> Floats:
        """The score of each of the page's candidates; NaN for those that the run did not read."""
        if page.id not in self._pages:
            raise InputError(
                f"{self.directory} has no scores for the page {page.id}. Give its file to --score_file there."
            )
        if page.fingerprint not in self._pages[page.id]:
            raise InputError(f"{self.directory} scored a page {page.id} with another question or other candidates.")
        return self._pages[page.id][page.fingerprint]


class GuessedScores:
    """In a forecast, what stands in for the scores of a stage that has not run.

    Each candidate draws a random number. A table or list scores as its best row, so a cut keeps many long ones.
    """

    fingerprint = ""

    def of(self, page: Page) -> Floats:
        """The score of each of the page's candidates."""
        starts, ends = page.candidates[:, :2].T
        at_token = np.zeros(ends.max(initial=0))
        at_token[starts] = np.random.default_rng(int(page.fingerprint, 16)).random(len(starts))
        return np.array([at_token[start:end].max() for start, end in zip(starts, ends, strict=True)])
