"""The official Natural Questions scores as an `evaluate` module that needs no network."""

from collections.abc import Mapping
from typing import Any

import evaluate
from datasets import Features, List, Value

from ..pages.formats import official_prediction, parse_annotations, parse_prediction
from ..pages.metrics import official_scores
from ..pages.page import Annotations, Answer, Place

Rows = list[dict[str, Any]]


class NaturalQuestions(evaluate.Metric):
    """Takes official predictions, and references with `example_id` and `annotations`. Other fields are ignored."""

    def _info(self) -> evaluate.MetricInfo:
        place = {name: Value("int64") for name in Place._fields}
        answer = {"long_answer": place, "short_answers": List(place), "yes_no_answer": Value("string")}
        scores = {"long_answer_score": Value("float64"), "short_answers_score": Value("float64")}
        features = Features(
            predictions={"example_id": Value("string"), **answer, **scores},
            references={"example_id": Value("string"), "annotations": List(answer)},
        )
        return evaluate.MetricInfo(description="The official Natural Questions scores.", citation="", features=features)

    def add_batch(self, *, predictions: Rows, references: Rows) -> None:
        """Bring the records to one shape: ids may be numbers, and byte offsets may be missing."""
        gold = (parse_annotations(row, "a reference") for row in references)
        super().add_batch(
            predictions=[_plain_row(*parse_prediction(row, "a prediction")) for row in predictions],
            references=[_plain_reference(*pair) for pair in gold],
        )

    def add(self, *, prediction: dict[str, Any], reference: dict[str, Any]) -> None:
        """Add one page."""
        self.add_batch(predictions=[prediction], references=[reference])

    def _compute(self, predictions: Rows, references: Rows) -> dict[str, float]:
        answers = dict(parse_prediction(row, "a prediction") for row in predictions)
        return official_scores(answers, dict(parse_annotations(row, "a reference") for row in references))


def _plain_row(page_id: str, answer: Answer) -> dict[str, Any]:
    return official_prediction(page_id, answer) | {"example_id": page_id}


def _plain_reference(page_id: str, annotations: Annotations) -> dict[str, Any]:
    rows = (official_prediction(page_id, annotation) for annotation in annotations)
    keys = ("long_answer", "short_answers", "yes_no_answer")
    return {"example_id": page_id, "annotations": [{key: row[key] for key in keys} for row in rows]}


def score_pages_with_module(answers: Mapping[str, Answer], gold: Mapping[str, Annotations]) -> dict[str, float]:
    """The `PageScorer` of the `Trainer` stages."""
    return NaturalQuestions(keep_in_memory=True).compute(
        predictions=[_plain_row(*pair) for pair in answers.items()],
        references=[_plain_reference(*pair) for pair in gold.items()],
    )
