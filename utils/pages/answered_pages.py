"""The answers to sets of pages: fit their two thresholds, score them, and write them in the official forms."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from ..files import write_json
from ..postprocess.answered import write_submission
from ..postprocess.decoding import ThresholdArguments
from .formats import official_prediction
from .metrics import JUDGES, Outcome, at_threshold, fit_threshold, official_scores
from .page import Annotations, Answer, Place, gold_has_long
from .page_logits import ReadCandidate, ReadPage

UNFITTED_THRESHOLD = 0.5

Thresholds = dict[str, float]
"""By kind: "long" and "short"."""
PageScorer = Callable[[Mapping[str, Answer], Mapping[str, Annotations]], dict[str, float]]


@dataclass(frozen=True)
class AnsweredPages:
    """A dataset of pages, each with its best candidates, their answers and the short answers' texts."""

    name: str
    pages: Sequence[ReadPage]
    ranked: Sequence[list[tuple[ReadCandidate, Answer, str]]]
    threshold_shifts: Sequence[Thresholds] = ()  # For each page, the final thresholds minus its fold's.

    def against_thresholds(self) -> list[Answer]:
        """The `answers`, with their scores shifted so that the final thresholds decide as each fold's would."""
        if not self.threshold_shifts:
            return self.answers
        return [
            answer._replace(
                long_score=answer.long_score + shift["long"], short_score=answer.short_score + shift["short"]
            )
            for answer, shift in zip(self.answers, self.threshold_shifts, strict=True)
        ]

    @property
    def passage_keys(self) -> list[str]:
        """The `passage_key` of each page."""
        return [page.passage_key or page.fingerprint for page in self.pages]

    def take(self, mask: Sequence[bool]) -> "AnsweredPages":
        """The pages for which the mask is true."""
        pages, ranked = list(compress(self.pages, mask)), list(compress(self.ranked, mask))
        return AnsweredPages(self.name, pages, ranked, list(compress(self.threshold_shifts, mask)))

    @property
    def labelled(self) -> bool:
        """Whether it has annotations to be scored against."""
        return bool(self.pages[0].annotations)

    @property
    def answers(self) -> list[Answer]:
        """Each page's best answer. A page with no candidate read abstains."""
        return [ranked[0][1] if ranked else Answer() for ranked in self.ranked]


def _pairs(datasets: Sequence[AnsweredPages]) -> list[tuple[Answer, ReadPage]]:
    return [
        pair for dataset in datasets if dataset.labelled for pair in zip(dataset.answers, dataset.pages, strict=True)
    ]


def outcomes(datasets: Sequence[AnsweredPages], kind: str) -> list[Outcome]:
    """How each labelled page went, for the `kind` "long" or "short"."""
    return [
        JUDGES[kind](answer, page.annotations)
        for dataset in datasets
        if dataset.labelled
        for answer, page in zip(dataset.against_thresholds(), dataset.pages, strict=True)
    ]


def choose_thresholds(validation: Sequence[AnsweredPages], settings: ThresholdArguments) -> Thresholds:
    """The user's thresholds; else those fitted on the validation pages together; else one half."""
    thresholds = {}
    for kind in JUDGES:
        given = getattr(settings, f"{kind}_threshold")
        if given is None and validation:
            given = fit_threshold(outcomes(validation, kind), settings.threshold_search)
        thresholds[kind] = UNFITTED_THRESHOLD if given is None else given
    return thresholds


def score_pages(
    datasets: Sequence[AnsweredPages], split: str, thresholds: Thresholds, scorer: PageScorer = official_scores
) -> dict[str, float]:
    """The flat figures of `eval_results.json` or `predict_results.json`, pooled and for each labelled dataset."""
    labelled = [dataset for dataset in datasets if dataset.labelled]
    results = {f"{split}_{kind}_threshold": value for kind, value in thresholds.items()}
    groups = {split: labelled} | {f"{split}_{dataset.name}": [dataset] for dataset in labelled} if labelled else {}
    for prefix, group in groups.items():
        results |= {f"{prefix}_{key}": value for key, value in _figures(group, thresholds, scorer).items()}
    return results


def _figures(datasets: Sequence[AnsweredPages], thresholds: Thresholds, scorer: PageScorer) -> dict[str, float]:
    pairs = _pairs(datasets)
    official = scorer(
        {str(number): answer for number, (answer, _) in enumerate(pairs)},
        {str(number): page.annotations for number, (_, page) in enumerate(pairs)},
    )
    figures: dict[str, float] = {"samples": len(pairs)}
    for kind, threshold in thresholds.items():
        point = at_threshold(outcomes(datasets, kind), threshold)
        for name in ("precision", "recall", "f1"):
            figures[f"{kind}_{name}"] = 100 * getattr(point, name)
            figures[f"{kind}_best_{name}"] = 100 * official[f"{kind}-best-threshold-{name}"]
    figures["f1"] = (figures["long_f1"] + figures["short_f1"]) / 2
    kept = [
        page.is_whole
        or any(
            annotation.long.matches(candidate.place) for annotation in page.annotations for candidate in page.candidates
        )
        for _, page in pairs
        if gold_has_long(page.annotations)
    ]
    return figures | ({"candidate_recall": 100 * sum(kept) / len(kept)} if kept else {})


def write_page_split(
    directory: Path, split: str, datasets: Sequence[AnsweredPages], results: dict[str, float], thresholds: Thresholds
) -> None:
    """Write each dataset's predictions and n-best lists, the split's scores, and Kaggle's file if needed."""
    unlabelled: list[tuple[str, Answer]] = []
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
            unlabelled += answers.items()
    if unlabelled:
        write_kaggle_file(directory / split, unlabelled, thresholds)
    write_json(directory / f"{split}_results.json", results)


def write_kaggle_file(folder: Path, answers: Sequence[tuple[str, Answer]], thresholds: Thresholds) -> None:
    """Write `submission.csv` from pages' ids and answers. Those below the thresholds are left blank."""
    rows = [row for pair in answers for row in _kaggle_rows(*pair, thresholds)]
    write_submission(folder, ("example_id", "PredictionString"), rows)


def _kaggle_rows(page_id: str, answer: Answer, thresholds: Thresholds) -> Iterator[tuple[str, str]]:
    def tokens(*places: Place) -> str:
        return " ".join(f"{place.start_token}:{place.end_token}" for place in places if place.exists)

    short = tokens(*answer.shorts) if answer.yes_no == "NONE" else answer.yes_no
    yield f"{page_id}_long", tokens(answer.long) if answer.long_score >= thresholds["long"] else ""
    yield f"{page_id}_short", short if answer.short_score >= thresholds["short"] else ""
