"""Write the answers to pages: the official predictions, n-best lists, scores and Kaggle's file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..files import write_json
from ..postprocess.outputs import write_submission
from .examples import Answer, Place
from .formats import official_prediction
from .scoring import AnsweredPages, Thresholds


def write_page_split(
    directory: Path, split: str, datasets: Sequence[AnsweredPages], results: dict[str, float], thresholds: Thresholds
) -> None:
    """Write each dataset's predictions and n-best lists, the split's scores, and Kaggle's file if needed."""
    submission: list[tuple[str, str]] = []
    for dataset in datasets:
        answers = dict(zip((page.id for page in dataset.pages), dataset.answers, strict=True))
        n_best = {
            page.id: [
                official_prediction(page.id, answer)
                | {"candidate_index": candidate.index, "long_answer_text": candidate.context, "short_answer_text": text}
                for candidate, answer, text in ranked
            ]
            for page, ranked in zip(dataset.pages, dataset.ranked, strict=True)
        }
        # Answers below the thresholds stay, since the official scorer sweeps its own.
        official = {"predictions": [official_prediction(*pair) for pair in answers.items()]}
        write_json(directory / split / dataset.name / "predictions.json", official, indent=None)
        write_json(directory / split / dataset.name / "nbest_predictions.json", n_best, indent=None)
        if not dataset.labelled:
            submission += [row for pair in answers.items() for row in _kaggle_rows(*pair, thresholds)]
    if submission:
        write_submission(directory / split, ("example_id", "PredictionString"), submission)
    write_json(directory / f"{split}_results.json", results)


def _kaggle_rows(page_id: str, answer: Answer, thresholds: Thresholds) -> Iterator[tuple[str, str]]:
    def tokens(*places: Place) -> str:
        return " ".join(f"{place.start_token}:{place.end_token}" for place in places if place.exists)

    short = tokens(*answer.shorts) if answer.yes_no == "NONE" else answer.yes_no
    yield f"{page_id}_long", tokens(answer.long) if answer.long_score >= thresholds["long"] else ""
    yield f"{page_id}_short", short if answer.short_score >= thresholds["short"] else ""
