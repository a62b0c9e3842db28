"""The scores as `evaluate` modules that need no network. Those for SQuAD take the inputs of the Hub's."""

from collections.abc import Mapping, Sequence
from typing import Any

import evaluate
from datasets import Features, List, Value

from ..pages.formats import official_prediction, parse_annotations, parse_prediction
from ..pages.metrics import official_scores
from ..pages.page import Annotations, Answer, Place
from ..postprocess.metrics import Golds, squad_v1, squad_v2

Rows = list[dict[str, Any]]


def _describe(description: str, **extra: Value) -> evaluate.MetricInfo:
    answers = {"text": List(Value("string")), "answer_start": List(Value("int32"))}
    features = Features(
        predictions={"id": Value("string"), "prediction_text": Value("string"), **extra},
        references={"id": Value("string"), "answers": answers},
    )
    return evaluate.MetricInfo(description=description, citation="", features=features)


def _in_reference_order(predictions: Rows, references: Rows) -> tuple[Rows, Golds]:
    by_id = {row["id"]: row for row in predictions}
    for row in references:
        if row["id"] not in by_id:
            raise ValueError(f"There is no prediction for the id {row['id']}.")
    return [by_id[row["id"]] for row in references], [row["answers"]["text"] for row in references]


class Squad(evaluate.Metric):
    """Exact match and F1 by the rules of SQuAD 1.1."""

    def _info(self) -> evaluate.MetricInfo:
        return _describe("Exact match and F1 by the rules of SQuAD 1.1.")

    def _compute(self, predictions: Rows, references: Rows) -> dict[str, float]:
        rows, golds = _in_reference_order(predictions, references)
        return squad_v1([row["prediction_text"] for row in rows], golds)


class SquadV2(evaluate.Metric):
    """Exact match and F1 by the rules of SQuAD 2.0."""

    def _info(self) -> evaluate.MetricInfo:
        return _describe("Exact match and F1 by the rules of SQuAD 2.0.", no_answer_probability=Value("float64"))

    def _compute(self, predictions: Rows, references: Rows, no_answer_threshold: float = 1.0) -> dict[str, float]:
        rows, golds = _in_reference_order(predictions, references)
        texts, null_scores = [row["prediction_text"] for row in rows], [row["no_answer_probability"] for row in rows]
        return squad_v2(texts, golds, null_scores, no_answer_threshold)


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


def score_with_modules(
    texts: Sequence[str], golds: Golds, null_scores: Sequence[float] | None, threshold: float
) -> dict[str, float]:
    """The `Scorer` of the `Trainer` stages."""
    predictions: Rows = [{"id": str(i), "prediction_text": text} for i, text in enumerate(texts)]
    references = [{"id": str(i), "answers": {"text": list(gold), "answer_start": []}} for i, gold in enumerate(golds)]
    if null_scores is None:
        return Squad(keep_in_memory=True).compute(predictions=predictions, references=references)
    for row, null in zip(predictions, null_scores, strict=True):
        row["no_answer_probability"] = null
    module = SquadV2(keep_in_memory=True)
    return module.compute(predictions=predictions, references=references, no_answer_threshold=threshold)
