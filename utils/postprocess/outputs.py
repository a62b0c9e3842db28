"""Write a split's predictions, n-best lists, scores and leaderboard file."""

from collections.abc import Sequence
from pathlib import Path

from ..files import write_csv, write_json, write_json_items
from .decoding import ScoredSpan, probabilities
from .scoring import Answered


def write_split(
    directory: Path,
    split: str,
    datasets: Sequence[Answered],
    results: dict[str, float],
    threshold: float,
    temperature: float = 1.0,
) -> None:
    """Write each dataset's predictions and n-best lists, the split's scores, and a leaderboard file if needed."""
    submission: dict[str, str] = {}
    for dataset in datasets:
        questions = dataset.questions
        texts = dict(zip(questions.ids, dataset.texts(threshold), strict=True))
        limit = threshold if questions.may_abstain else None
        n_best = (
            (example.id, _n_best(prediction.ranked(limit), example.context, temperature))
            for example, prediction in zip(questions.examples, dataset.predictions, strict=True)
        )
        write_json(directory / split / questions.name / "predictions.json", texts)
        write_json_items(directory / split / questions.name / "nbest_predictions.json", n_best)
        if not questions.labelled:
            submission |= texts
    if submission:
        write_csv(directory / split / "submission.csv", [("Id", "Predicted"), *sorted(submission.items())])
    write_json(directory / f"{split}_results.json", results)


def _n_best(ranked: Sequence[ScoredSpan], context: str, temperature: float) -> list[dict[str, object]]:
    return [
        {"text": context[start:end], "start": start, "end": end, "score": score, "probability": probability}
        for (start, end, score), probability in zip(ranked, probabilities(ranked, temperature), strict=True)
    ]
