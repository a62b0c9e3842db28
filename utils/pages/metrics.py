"""The official Natural Questions scores, and the search for a threshold. Figures here run from 0 to 1."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..errors import InputError
from ..postprocess.decoding import ThresholdSearch
from .page import Annotations, Answer, Place, gold_has_long, gold_has_short

PRECISION_TARGETS = (0.5, 0.75, 0.9)
GOLDEN_TOLERANCE = 1e-4


class Outcome(NamedTuple):
    """How one page went, for long answers or for short ones."""

    has_gold: bool
    answered: bool
    correct: bool
    score: float


class Point(NamedTuple):
    """What answering at scores of `threshold` and above gives."""

    threshold: float
    precision: float
    recall: float

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return _ratio(2 * self.precision * self.recall, self.precision + self.recall)


def judge_long(answer: Answer, gold: Annotations) -> Outcome:
    """A long answer is right if it is one annotator's."""
    has_gold = gold_has_long(gold)
    correct = has_gold and any(answer.long.matches(annotation.long) for annotation in gold)
    return Outcome(has_gold, answer.long.exists, correct, answer.long_score)


def judge_short(answer: Answer, gold: Annotations) -> Outcome:
    """A short answer is right if it is one annotator's whole set of spans, or their YES or NO."""
    if answer.yes_no != "NONE":
        agreed = any(annotation.yes_no == answer.yes_no for annotation in gold)
    else:
        agreed = bool(answer.shorts) and any(_same_spans(answer.shorts, annotation.shorts) for annotation in gold)
    has_gold = gold_has_short(gold)
    return Outcome(has_gold, answer.has_short, has_gold and agreed, answer.short_score)


JUDGES: dict[str, Callable[[Answer, Annotations], Outcome]] = {"long": judge_long, "short": judge_short}


def _same_spans(predicted: Sequence[Place], gold: Sequence[Place]) -> bool:
    all_right = all(any(map(span.matches, gold)) for span in predicted)
    return all_right and all(any(map(span.matches, predicted)) for span in gold)


def at_threshold(outcomes: Sequence[Outcome], threshold: float) -> Point:
    """Precision and recall if answers that score below the threshold are withheld."""
    given = [outcome for outcome in outcomes if outcome.answered and outcome.score >= threshold]
    correct = sum(outcome.correct for outcome in given)
    return Point(threshold, _ratio(correct, len(given)), _ratio(correct, sum(outcome.has_gold for outcome in outcomes)))


def curve(outcomes: Sequence[Outcome]) -> list[Point]:
    """A point for each distinct score, from the highest down."""
    golds = sum(outcome.has_gold for outcome in outcomes)
    points, answered, correct = [], 0, 0
    for score, tied in itertools.groupby(
        sorted(outcomes, key=lambda outcome: -outcome.score), key=lambda outcome: outcome.score
    ):
        for outcome in tied:
            answered, correct = answered + outcome.answered, correct + outcome.correct
        points.append(Point(score, _ratio(correct, answered), _ratio(correct, golds)))
    return points


def _best(points: Sequence[Point], measure: Callable[[Point], float]) -> Point:
    """The first of the best points; all zeros if none is better than nothing."""
    return max([Point(0.0, 0.0, 0.0), *points], key=measure)


def official_scores(answers: Mapping[str, Answer], gold: Mapping[str, Annotations]) -> dict[str, float]:
    """The figures that the official script prints, under its keys."""
    for page_id in itertools.chain(gold, answers):
        if page_id not in answers or page_id not in gold:
            lacking = "prediction" if page_id in gold else "gold annotation"
            raise InputError(f"The page {page_id} has no {lacking}. The official scorer needs the same pages in both.")
    scores: dict[str, float] = {}
    for kind, judge in JUDGES.items():
        points = curve([judge(answers[page_id], annotations) for page_id, annotations in gold.items()])
        best = _best(points, lambda point: point.f1)
        scores |= {f"{kind}-best-threshold-{name}": getattr(best, name) for name in ("f1", "precision", "recall")}
        scores[f"{kind}-best-threshold"] = best.threshold
        for target in PRECISION_TARGETS:
            widest = _best([point for point in points if point.precision >= target], lambda point: point.recall)
            scores[f"{kind}-recall-at-precision>={target}"] = widest.recall
            scores[f"{kind}-precision-at-precision>={target}"] = widest.precision
    return scores


def fit_threshold(outcomes: Sequence[Outcome], search: ThresholdSearch) -> float:
    """The threshold with the best F1, by trying every score or by the paper's search.

    If scores are the chances of being right, an answer raises F1 just if its chance is above half of the best F1.
    That "calibrated" threshold varies far less on few pages.
    """
    if search == "calibrated":
        return _best(curve(outcomes), lambda point: point.f1).f1 / 2
    if search == "exact":
        return _best(curve(outcomes), lambda point: point.f1).threshold
    return golden_section(lambda threshold: at_threshold(outcomes, threshold).f1)


def golden_section(measure: Callable[[float], float]) -> float:
    """The paper's search on [0, 1]. It finds the maximum of a unimodal function, and a local one of F1."""
    shrink = (math.sqrt(5) - 1) / 2
    low, high = 0.0, 1.0
    tried = {low: measure(low)}
    while high - low > GOLDEN_TOLERANCE:
        left, right = high - shrink * (high - low), low + shrink * (high - low)
        tried[left], tried[right] = measure(left), measure(right)
        # On a tie go left: above the highest score F1 is flat at zero.
        low, high = (low, right) if tried[left] >= tried[right] else (left, high)
    return max(tried, key=tried.__getitem__)


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
