"""Which candidates of a page are trained on, and which are read."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..data.examples import Example
from ..numerics import Floats, Ints
from .cache import PageSet
from .candidate_scores import CandidateScores, GuessedScores
from .candidates import WHOLE_PAGE, OpenPage, PageInput
from .layout import ADDED
from .page import Answer, Page, first_paragraph, outline_of, training_answer
from .page_logits import ReadCandidate, ReadPage

# Keeps a draw possible on a page whose candidates the ranker all gave 0.
LEAST_WEIGHT = 1e-12
NEGATIVE_PAGES, NEGATIVE_CANDIDATES = 1, 2  # Separate streams of one seed.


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
