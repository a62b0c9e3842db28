"""Exact match and F1 by the rules of the official SQuAD 1.1 and 2.0 scripts, as pure functions.

Each takes one predicted text and one sequence of gold texts for each question, and scores from 0 to 100.
`languages`, if given, has each question's --language.
"""

import itertools
import math
from collections.abc import Sequence

from ..data.languages import f1_units, normalized

Golds = Sequence[Sequence[str]]


def question_scores(
    prediction: str, golds: Sequence[str], version_2: bool = False, language: str = ""
) -> tuple[float, float]:
    """(exact match, F1) from 0 to 1, each against its best gold answer.

    The versions differ where a text normalises to nothing: 1.1 gives it no F1 even if it matches, while
    2.0 drops such gold answers and takes an empty list to mean that only the empty answer is right.
    """
    predicted = normalized(prediction, language)
    accepted = [normalized(gold, language) for gold in golds]
    if version_2:
        accepted = [text for text in accepted if text]
        if not accepted:
            return (0.0, 0.0) if predicted else (1.0, 1.0)
    if predicted and predicted in accepted:
        return 1.0, 1.0
    f1 = (_word_f1(f1_units(predicted, language), f1_units(text, language)) for text in accepted)
    return float(predicted in accepted), max(f1, default=0.0)


def _all_scores(
    predictions: Sequence[str], golds: Golds, version_2: bool, languages: Sequence[str]
) -> list[tuple[float, float]]:
    questions = zip(predictions, golds, languages or [""] * len(golds), strict=True)
    return [question_scores(text, gold, version_2, language) for text, gold, language in questions]


def _word_f1(predicted: list[str], gold: list[str]) -> float:
    shared = sum(min(predicted.count(word), gold.count(word)) for word in set(predicted).intersection(gold))
    return 2 * shared / (len(predicted) + len(gold)) if shared else 0.0


def squad_v1(predictions: Sequence[str], golds: Golds, languages: Sequence[str] = ()) -> dict[str, float]:
    """The official 1.1 figures."""
    exact, f1 = _percentages(_all_scores(predictions, golds, False, languages))
    return {"exact_match": exact, "f1": f1}


def squad_v2(
    predictions: Sequence[str],
    golds: Golds,
    null_scores: Sequence[float] | None = None,
    threshold: float = 0.0,
    languages: Sequence[str] = (),
) -> dict[str, float]:
    """The official 2.0 figures. A question whose null score is above `threshold` counts as not answered.

    With `null_scores`, the best figures over all thresholds are added.
    """
    answered = _all_scores(predictions, golds, True, languages)
    score_if_abstained = [float(not gold) for gold in golds]
    scores = answered
    if null_scores is not None:
        scores = [
            (if_abstained, if_abstained) if null > threshold else pair
            for pair, if_abstained, null in zip(answered, score_if_abstained, null_scores, strict=True)
        ]
    groups = {
        "": scores,
        "HasAns_": [pair for pair, gold in zip(scores, golds, strict=True) if gold],
        "NoAns_": [pair for pair, gold in zip(scores, golds, strict=True) if not gold],
    }
    results: dict[str, float] = {}
    for prefix, group in groups.items():
        if group:
            results[f"{prefix}exact"], results[f"{prefix}f1"] = _percentages(group)
            results[f"{prefix}total"] = len(group)
    if null_scores is not None:
        for column, key in enumerate(("best_exact", "best_f1")):
            # The official sweep counts any text at all against an unanswerable question, even "the".
            score_if_answered = [
                pair[column] if gold else float(not text)
                for pair, gold, text in zip(answered, golds, predictions, strict=True)
            ]
            results[key], results[f"{key}_thresh"] = best_threshold(null_scores, score_if_answered, score_if_abstained)
    return results


def best_threshold(
    null_scores: Sequence[float], score_if_answered: list[float], score_if_abstained: list[float]
) -> tuple[float, float]:
    """(score, threshold) of the best cut, given what each question earns when answered and when not.

    Unlike the official sweep, this one never cuts between equal null scores, and its threshold for answering
    nothing lies below them all. So applying the threshold always gives the score.
    """
    finite = sorted((i for i, null in enumerate(null_scores) if math.isfinite(null)), key=null_scores.__getitem__)
    total = best = sum(score_if_abstained)
    threshold = null_scores[finite[0]] - 1 if finite and null_scores[finite[0]] <= 0 else 0.0
    for null, tied in itertools.groupby(finite, key=null_scores.__getitem__):
        total += sum(score_if_answered[i] - score_if_abstained[i] for i in tied)
        if total > best:
            best, threshold = total, null
    return 100 * best / len(score_if_abstained), float(threshold)


def _percentages(scores: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return 100 * sum(pair[0] for pair in scores) / len(scores), 100 * sum(pair[1] for pair in scores) / len(scores)
