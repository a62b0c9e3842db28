"""The scores as `evaluate` modules that need no network. Those for SQuAD take the inputs of the Hub's."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import evaluate
from datasets import Features, List, Value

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


def __getattr__(name: str) -> Any:
    """`NaturalQuestions` is loaded only when it is asked for, since a stage on questions needs nothing of pages."""
    if name != "NaturalQuestions":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(".page_metric", __package__).NaturalQuestions
