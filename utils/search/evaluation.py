"""Score a search against labelled questions, find the step at which each miss was lost, and make training data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from ..data.answer_spans import StatedAnswer, cuts_word, nearest_span
from ..data.columns import ABOUT_DOCUMENTS
from ..data.examples import Example, QuestionSet, Span, passage_key
from ..data.formats import LayoutArguments, collect_questions, questions_in
from ..data.languages import languages_of
from ..data.records import read_records
from ..data.sources import Source
from ..errors import InputError
from ..postprocess.metrics import question_scores
from ..text.index_terms import index_terms
from ..text.sections import Passage
from .document_index import DocumentIndex

RIGHT_F1 = 0.5
# An answer of this many terms may be reworded. A passage holds it if it has this share of them.
LONG_ANSWER, SHARE_HELD = 4, 0.7
NEGATIVES = 2  # For each question, in the training file.
STEPS = ("retrieval", "ranking", "reading")


class Asked(NamedTuple):
    """A question about documents. `answers` is None if it is unlabelled, and empty if it has no answer."""

    id: str
    question: str
    answers: tuple[str, ...] | None
    document: str = ""  # The end of the path of the document that holds the answer.
    language: str = ""  # Of its scoring. If empty, the script decides.

    def is_about(self, name: str) -> bool:
        """Whether that is its document. If it names none, any may be."""
        parts = PurePath(self.document.replace("\\", "/")).parts
        return Path(name).absolute().parts[-len(parts) :] == parts if parts else True

    def span_in(self, text: str) -> Span | None:
        """Where one of its answers stands in a text, as whole words."""
        spans = (nearest_span(text, StatedAnswer(answer)) for answer in self.answers or ())
        return next((span for span in spans if span and not cuts_word(text, span)), None)

    def is_answered_by(self, passage: Passage) -> bool:
        """Whether a passage, of whatever document, has an answer or most words of a long one."""
        held, wanted = set(index_terms(passage.context)), (set(index_terms(text)) for text in self.answers or ())
        is_reworded = any(
            len(terms) >= LONG_ANSWER and len(terms & held) >= SHARE_HELD * len(terms) for terms in wanted
        )
        return is_reworded or bool(self.span_in(passage.text))


def read_asked(source: Source, layout: LayoutArguments) -> list[Asked]:
    """The questions of a file in any data format. They need no contexts."""
    layout.check_language_names([source.name])
    columns = (*source.columns, *ABOUT_DOCUMENTS)
    # Each question's document takes the place of its context, so that two rows of one id must agree on it.
    found = (
        (here, str(qa.get("document") or "").strip(), qa)
        for location, record in read_records(source.location, columns, source.encoding)
        for here, _, qa in questions_in(record, location, columns)
    )
    questions, repairs = collect_questions(source, found, layout.blank_answers, layout.no_answer_marker)
    if repairs.blank:
        raise InputError(f"{source.location}: the question {repairs.blank[0]} is blank.")
    labelled = [
        Asked(e.id, e.question, e.answers if questions.labelled else None, e.context, layout.language_of(source.name))
        for e in questions.examples
    ]
    return labelled + [Asked(example.id, example.question, None, example.context) for example in repairs.unlabelled]


def check_documents_named(questions: Sequence[Asked], index: DocumentIndex) -> None:
    """Refuse a question whose document is not among those searched, since it would count as a miss."""
    by_file_name: dict[str, list[str]] = {}
    for name in index:
        by_file_name.setdefault(PurePath(name).name, []).append(name)
    for asked in (asked for asked in questions if asked.document and asked.answers):
        if not any(map(asked.is_about, by_file_name.get(PurePath(asked.document.replace("\\", "/")).name, ()))):
            raise InputError(
                f"The question {asked.id} names the document {asked.document}, which is not among those searched. "
                "Give its file name, with the suffix, or leave that cell blank."
            )


@dataclass(frozen=True)
class SearchOutcome:
    """What became of a labelled question. `retrieved` are BM25's passages, and `read` the ranker's, best first."""

    asked: Asked
    retrieved: Sequence[Passage]
    read: Sequence[Passage]
    answer: str

    @property
    def scores(self) -> tuple[float, float]:
        """The short answer's exact match and F1, from 0 to 1."""
        context = self.read[0].text if self.read else ""
        (language,) = languages_of(
            QuestionSet("", [Example("", self.asked.question, context)], language=self.asked.language)
        )
        return question_scores(self.answer, self.asked.answers or (), True, language)

    def holding(self, passages: Sequence[Passage]) -> list[Passage]:
        """Which of these passages hold the answer."""
        return [
            each for each in passages if self.asked.is_about(each.document.name) and self.asked.is_answered_by(each)
        ]

    @property
    def lost_at(self) -> str:
        """One of STEPS, or "" if the answer is right. To answer a question that has no answer is the reader's fault."""
        if self.scores[1] >= RIGHT_F1:
            return ""
        if not self.asked.answers or self.holding(self.read):
            return "reading"
        return "ranking" if self.holding(self.retrieved) else "retrieval"

    def was_trained_on(self, passage_keys: frozenset[str]) -> bool:
        """Whether a reader that was trained on these passages has met this question's."""
        own = self.holding(self.retrieved) if self.asked.answers else self.read
        return any(passage_key(passage.context) in passage_keys for passage in own)


def search_scores(outcomes: Sequence[SearchOutcome], top_k: int, trained_on: frozenset[str]) -> dict[str, float]:
    """The figures of predict_results.json. The keys with `bm25` are what BM25's order alone would give."""
    answerable = [each for each in outcomes if each.asked.answers]
    named = [each for each in answerable if each.asked.document]
    new = [each for each in outcomes if not each.was_trained_on(trained_on)]

    def is_first(outcome: SearchOutcome, passages: Sequence[Passage]) -> bool:
        return bool(passages) and outcome.asked.is_about(passages[0].document.name)

    shares: dict[str, Sequence[float]] = {
        "exact_match": [each.scores[0] for each in outcomes],
        "f1": [each.scores[1] for each in outcomes],
        "held_out_f1": [each.scores[1] for each in new if len(new) < len(outcomes)],
        "answer_shown": [bool(each.holding(each.read[:top_k])) for each in answerable],
        "bm25_answer_shown": [bool(each.holding(each.retrieved[:top_k])) for each in answerable],
        "first_document": [is_first(each, each.read) for each in named],
        "bm25_first_document": [is_first(each, each.retrieved) for each in named],
    }
    counts = {"samples": len(outcomes), "trained_on": len(outcomes) - len(new)}
    counts |= {f"lost_at_{step}": sum(each.lost_at == step for each in outcomes) for step in STEPS}
    figures = {name: 100 * float(np.mean(values)) for name, values in shares.items() if values} | counts
    return {f"predict_{name}": value for name, value in figures.items()}


def training_records(outcomes: Sequence[SearchOutcome], index: DocumentIndex) -> Iterator[dict[str, Any]]:
    """For run_expert.py: each question with a passage that has its answer, and with retrieved ones that have none.

    A question whose answer stands nowhere word for word is left out, since it would only teach the reader to abstain.
    """
    for outcome in outcomes:
        asked = outcome.asked
        own = [each for name in index if asked.document and asked.is_about(name) for each in index.passages_of(name)]
        searched = (each for each in [*outcome.read, *outcome.retrieved, *own] if asked.is_about(each.document.name))
        positive = next((each for each in searched if asked.span_in(each.context[len(each.lead_in) :])), None)
        if asked.answers and not positive:
            continue
        negatives = [each for each in outcome.read if not asked.is_answered_by(each)][:NEGATIVES]
        for number, passage in enumerate([*filter(None, [positive]), *negatives]):
            body = passage.context[len(passage.lead_in) :]
            spans = [span for span in [asked.span_in(body)] if span]
            texts, starts = [body[i:j] for i, j in spans], [len(passage.lead_in) + i for i, _ in spans]
            yield {"id": f"{asked.id}-{number}", "question": asked.question, "context": passage.context} | {
                "answers": {"text": texts, "answer_start": starts},
                "is_impossible": not spans,
            }
