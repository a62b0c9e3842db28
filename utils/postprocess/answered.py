"""The answers to sets of questions: tune their no-answer threshold, score them, and write them."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..data.examples import QuestionSet, context_folds
from ..data.languages import languages_of, named_rules
from ..data.text_files import read_json
from ..errors import InputError, logger, some_of
from ..files import escape_formula, write_csv, write_json, write_json_items
from ..numerics import Floats, cross_validate
from .decoding import DecodingArguments, Prediction, ScoredSpan, probabilities
from .metrics import Golds, best_threshold, question_scores, squad_v1, squad_v2

Scorer = Callable[[Sequence[str], Golds, Sequence[float] | None, float], dict[str, float]]
"""(texts, golds, null margins or None for the 1.1 rules, threshold) to the official scorer's figures."""

RESULT_KEYS = {"exact": "exact_match", "best_exact": "best_exact_match", "best_exact_thresh": "best_exact_match_thresh"}


@dataclass(frozen=True)
class AnsweredQuestions:
    """A dataset with a prediction for each question."""

    questions: QuestionSet
    predictions: Sequence[Prediction]

    @property
    def name(self) -> str:
        return self.questions.name

    @property
    def labelled(self) -> bool:
        """Whether it has gold answers to be scored against."""
        return self.questions.labelled

    def texts(self, threshold: float = math.inf) -> list[str]:
        """Each question's answer. Where that is allowed, it is empty if "no answer" wins by more than `threshold`."""
        limit = threshold if self.questions.may_abstain else math.inf
        return [
            "" if prediction.null_margin > limit else prediction.text(example.context)
            for example, prediction in zip(self.questions.examples, self.predictions, strict=True)
        ]

    def scores(self, threshold: float) -> Floats:
        """(questions, 2): exact match and F1, from 0 to 1."""
        questions = self.questions
        answers = zip(self.texts(threshold), questions.examples, languages_of(questions), strict=True)
        return np.array(
            [
                question_scores(text, example.answers, questions.version_2, language)
                for text, example, language in answers
            ]
        )

    @property
    def passage_keys(self) -> list[str]:
        """The `passage_key` of each question."""
        return self.questions.passage_keys

    @property
    def sketches(self) -> dict[str, bytes]:
        """The sketch of each of its passages."""
        return self.questions.sketches

    def take(self, mask: Sequence[bool]) -> "AnsweredQuestions":
        """The questions for which the mask is true."""
        return AnsweredQuestions(self.questions.take(mask), list(itertools.compress(self.predictions, mask)))


def score_directly(
    texts: Sequence[str], golds: Golds, margins: Sequence[float] | None, threshold: float, languages: Sequence[str] = ()
) -> dict[str, float]:
    """The `Scorer` that calls the metric functions, and so needs no torch."""
    return (
        squad_v1(texts, golds, languages) if margins is None else squad_v2(texts, golds, margins, threshold, languages)
    )


def score_split(
    datasets: Sequence[AnsweredQuestions], split: str, threshold: float, scorer: Scorer = score_directly
) -> dict[str, float]:
    """The flat figures of `eval_results.json` or `predict_results.json`. Datasets without labels get none."""
    labelled = [dataset for dataset in datasets if dataset.labelled]
    if not labelled:
        return {}
    by_dataset = {dataset.questions.name: _official([dataset], threshold, scorer) for dataset in labelled}
    sizes = {dataset.questions.name: len(dataset.questions) for dataset in labelled}
    results: dict[str, float] = {"samples": sum(sizes.values())}
    for key in ("f1", "exact_match"):
        results[key] = sum(by_dataset[name][key] * size for name, size in sizes.items()) / results["samples"]
        results[f"macro_{key}"] = sum(figures[key] for figures in by_dataset.values()) / len(by_dataset)
    if labelled[0].questions.may_abstain:
        results["null_score_diff_threshold"] = threshold
        if any(dataset.questions.has_unanswerable for dataset in labelled):  # Else there is nothing to tune on.
            pooled = _official(labelled, threshold, scorer)
            results |= {key: value for key, value in pooled.items() if key.startswith("best_")}
    for name, figures in by_dataset.items():
        results |= {f"{name}_{key}": value for key, value in figures.items()} | {f"{name}_samples": sizes[name]}
    return {f"{split}_{key}": value for key, value in results.items()}


def _official(datasets: Sequence[AnsweredQuestions], threshold: float, scorer: Scorer) -> dict[str, float]:
    texts = [text for dataset in datasets for text in dataset.texts()]
    golds = [example.answers for dataset in datasets for example in dataset.questions.examples]
    margins = [prediction.null_margin for dataset in datasets for prediction in dataset.predictions]
    languages = [language for dataset in datasets for language in languages_of(dataset.questions)]
    scorer = scorer if set(languages) == {"squad"} else partial(score_directly, languages=languages)
    first = datasets[0].questions
    figures = scorer(texts, golds, margins if first.version_2 else None, threshold if first.may_abstain else math.inf)
    return {RESULT_KEYS.get(key, key): value for key, value in figures.items() if key != "total"}


def is_tuned(validation: Sequence[AnsweredQuestions], decoding: DecodingArguments) -> bool:
    """Whether there is a no-answer threshold to tune, and questions without an answer to tune it on."""
    possible = any(dataset.questions.may_abstain and dataset.questions.has_unanswerable for dataset in validation)
    return possible and decoding.null_score_diff_threshold is None


def choose_threshold(
    datasets: Sequence[AnsweredQuestions], decoding: DecodingArguments
) -> tuple[float, Sequence[AnsweredQuestions]]:
    """The user's no-answer threshold, or else the one with the best F1, or else 0; and the validation answers.

    Their null scores are shifted, so that a tuned threshold decides as the one tuned on the other folds would.
    """
    if not is_tuned(datasets, decoding):
        return decoding.null_score_diff_threshold or 0.0, datasets
    examples = [example for dataset in datasets for example in dataset.questions.examples]
    margins = np.array([prediction.null_margin for dataset in datasets for prediction in dataset.predictions])
    score_if_answered = np.concatenate([dataset.scores(np.inf)[:, 1] for dataset in datasets])
    score_if_abstained = np.array([float(not example.answers) for example in examples])
    threshold, by_question = cross_validate(
        lambda mask: best_threshold(
            margins[mask].tolist(), score_if_answered[mask].tolist(), score_if_abstained[mask].tolist()
        )[1],
        context_folds([example.context for example in examples]),
    )
    shifts = (threshold - own for own in by_question)
    return threshold, [
        replace(
            dataset, predictions=[replace(old, null_score=old.null_score + next(shifts)) for old in dataset.predictions]
        )
        for dataset in datasets
    ]


def score_file(path: Path, gold: QuestionSet) -> dict[str, float | str]:
    """The official scorer's figures for a file of `{id: text}`. A question that it lacks scores zero."""
    predictions = read_json(path)
    if not isinstance(predictions, dict) or not all(isinstance(text, str) for text in predictions.values()):
        raise InputError(f"{path} must be one JSON object from question ids to answer texts, like predictions.json.")
    if not gold.labelled:
        raise InputError(f"{gold.name} has no answers to score against.")
    missing = [example.id for example in gold.examples if example.id not in predictions]
    if len(missing) == len(gold):
        raise InputError(f"{path} answers none of the questions of {gold.name}, such as {missing[0]}.")
    if missing:
        logger.warning(f"{len(missing):,} questions have no prediction and score zero: {some_of(missing)}.")
    golds = [example.answers for example in gold.examples]
    # The stand-in for a missing prediction must be wrong: nothing where there is an answer, something where not.
    texts = [predictions.get(example.id, "" if example.answers else "missing") for example in gold.examples]
    languages = languages_of(gold)
    figures = squad_v2(texts, golds, languages=languages) if gold.version_2 else squad_v1(texts, golds, languages)
    return {**figures, "language": rules[gold.name]} if (rules := named_rules([gold])) else {**figures}


def write_split(
    directory: Path,
    split: str,
    datasets: Sequence[AnsweredQuestions],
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
