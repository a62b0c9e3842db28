"""Which candidates of a page are trained on and read, and the ranker's five type probabilities that decide it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..data.examples import AnswerType, Example, PageInput
from ..errors import InputError
from ..files import ParquetFormat, Rows
from ..numerics import Floats, Ints
from ..storage.logits import QuestionLogits
from ..storage.run_files import check_weights
from ..storage.saved_run import SavedRun
from .cache import PageSet
from .layout import ADDED, WHOLE_PAGE, OpenPage
from .page import Answer, Page, first_paragraph, outline_of, training_answer
from .page_logits import PageLogits, ReadCandidate, ReadPage
from .probabilities import type_probabilities

SCORES_FILE = "scores.parquet"
FORMAT = ParquetFormat(
    "candidate scores",
    version=1,
    schema=pa.schema({"id": pa.string(), "fingerprint": pa.string(), "probabilities": pa.list_(pa.float32())}),
)

# Keeps a draw possible on a page whose candidates the ranker all gave 0.
LEAST_WEIGHT = 1e-12
NEGATIVE_PAGES, NEGATIVE_CANDIDATES = 1, 2  # Separate streams of one seed.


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


def best_candidates(scores: Floats, top_k: int | None, least_score: float = -np.inf) -> Ints:
    """A cut of the cascade: the numbers of the best candidates, best first. One that scores NaN was cut earlier."""
    kept = np.flatnonzero(scores >= least_score)
    return kept[np.argsort(-scores[kept], kind="stable")[:top_k]]


@dataclass(frozen=True)
class Selection:
    """The candidates that a stage considers: by default all, or a cut by an earlier stage's scores."""

    top_level_only: bool = False
    scores: CandidateScores | GuessedScores | None = None
    top_k: int | None = None
    least_score: float = 0.0
    keeps_first_paragraph: bool = False
    page_input: PageInput = "candidates"

    def prepare(self, page: Page, scores: Floats | None = None) -> tuple[ReadPage, list[Example]]:
        """The page's selected candidates, as they are stored and read. `scores` stand in for the stored ones."""
        scores = self.scores.of(page) if self.scores else scores
        return prepare_page(page, self.by(page, scores), self.page_input, scores)

    def of(self, page: Page) -> list[int]:
        """The indices of the page's candidates that are considered."""
        return self.by(page, self.scores.of(page) if self.scores else None)

    def by(self, page: Page, scores: Floats | None) -> list[int]:
        """The indices of the candidates that are considered, given a score for each in place of the stored ones."""
        allowed = np.flatnonzero(page.top_level) if self.top_level_only else np.arange(len(page.candidates))
        if scores is None:
            return allowed.tolist()
        kept = set(allowed[best_candidates(scores[allowed], self.top_k, self.least_score)].tolist())
        if self.keeps_first_paragraph and (first := first_paragraph(page, page.text.split(" "))) >= 0:
            kept.add(first)
        return sorted(kept)


def prepare_page(
    page: Page, chosen: Iterable[int], page_input: PageInput, cut_scores: Floats | None = None
) -> tuple[ReadPage, list[Example]]:
    """The chosen candidates, or else the whole page, as they are stored and as a model reads them."""
    opened, candidates, examples = OpenPage(page, page_input), [], []
    for index in [WHOLE_PAGE] if page_input == "whole" else chosen:
        example, numbers = opened.example(index, Answer())
        word_bytes = page.token_bytes[numbers] if len(page.token_bytes) else np.full((len(numbers), 2), -1)
        word_places = np.column_stack([numbers, word_bytes]).astype(np.int32)
        word_places[word_places[:, 0] == ADDED] = ADDED
        score = None if cut_scores is None or np.isnan(cut_scores[index]) else float(cut_scores[index])
        candidates.append(ReadCandidate(index, opened.place(index), example.context, word_places, score))
        examples.append(example)
    outline = outline_of(page, opened.tokens, opened.headings)
    read = ReadPage(
        page.id,
        page.question,
        page.fingerprint,
        len(page.candidates),
        page.annotations,
        candidates,
        outline,
        page.passage_key,
    )
    return read, examples


class TrainingDraw:
    """Each page's positive, and for each epoch as many negatives, from pages with and without an answer.

    Both are (page, candidate) pairs. `counts` says how often each page is in the training sample.
    """

    def __init__(
        self,
        pages: PageSet,
        counts: Ints,
        top_level_only: bool,
        hard: CandidateScores | GuessedScores | None,
        seed: int,
    ) -> None:
        self.pages, self.hard, self.seed = pages, hard, seed
        self.selection = Selection(top_level_only)
        self.unreachable: list[str] = []  # Pages whose long answer is not among the candidates considered.
        positives: list[tuple[int, int]] = []
        self._pages_with_negatives: list[int] = []
        for number in np.flatnonzero(counts).tolist():
            page = pages[number]
            long = training_answer(page.annotations).long
            gold = [index for index in page.candidates_at(long) if page.top_level[index] or not top_level_only]
            if gold:
                positives += [(number, gold[0])] * counts[number]
            elif long.exists:
                self.unreachable.append(page.id)
            if len(self._negatives_of(page)[0]):
                self._pages_with_negatives += [number] * counts[number]
        self.positives = np.array(positives, dtype=np.int64).reshape(-1, 2)

    def negatives(self, epochs: int) -> list[Ints]:
        """The pairs of each epoch. An epoch's draw does not depend on how many epochs there are."""
        if not self._pages_with_negatives:
            return []
        # A page gives a second negative only once every page has given one.
        orders = (
            self._random(NEGATIVE_PAGES, epoch).permutation(self._pages_with_negatives) for epoch in range(epochs)
        )
        wanted = [Counter(np.resize(order, len(self.positives)).tolist()) for order in orders]
        drawn: list[list[tuple[int, int]]] = [[] for _ in wanted]
        for number in sorted(set().union(*wanted)):
            candidates, weights = self._negatives_of(self.pages[number])
            for epoch, counts in enumerate(wanted):
                if counts[number]:
                    chosen = self._random(NEGATIVE_CANDIDATES, epoch, number).choice(
                        candidates, counts[number], p=weights
                    )
                    drawn[epoch] += [(number, candidate) for candidate in chosen.tolist()]
        return [np.array(pairs, dtype=np.int64).reshape(-1, 2) for pairs in drawn]

    def _random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    def _negatives_of(self, page: Page) -> tuple[Ints, np.ndarray | None]:
        """The candidates that no annotator chose, and their chances: even, or in proportion to 1 - P(none)."""
        chosen = {index for annotation in page.annotations for index in page.candidates_at(annotation.long)}
        candidates = np.array([index for index in self.selection.of(page) if index not in chosen], dtype=np.int64)
        if self.hard is None:
            return candidates, None
        weights = np.fmax(self.hard.of(page)[candidates].astype(np.float64), LEAST_WEIGHT)
        return candidates, weights / weights.sum()
