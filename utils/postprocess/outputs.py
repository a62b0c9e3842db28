"""Write a split's predictions, n-best lists, scores and leaderboard file."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..data.languages import named_rules
from ..files import escape_formula, write_csv, write_json, write_json_items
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
        write_submission(directory / split, ("Id", "Predicted"), submission.items())
    rules = named_rules(dataset.questions for dataset in datasets)
    write_json(
        directory / f"{split}_results.json", results | {f"{split}_{name}_language": rules[name] for name in rules}
    )


def write_submission(folder: Path, header: tuple[str, str], answers: Iterable[tuple[str, str]]) -> None:
    """Write a leaderboard's file, sorted by id. An id may start with a minus, and the leaderboard needs it as it is."""
    rows = [
        (name if re.fullmatch(r"[\w.-]+", name) else escape_formula(name), escape_formula(text))
        for name, text in sorted(answers)
    ]
    write_csv(folder / "submission.csv", [header, *rows])


def _n_best(ranked: Sequence[ScoredSpan], context: str, temperature: float) -> list[dict[str, object]]:
    return [
        {"text": context[start:end], "start": start, "end": end, "score": score, "probability": probability}
        for (start, end, score), probability in zip(ranked, probabilities(ranked, temperature), strict=True)
    ]
