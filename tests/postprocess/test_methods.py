"""Mixture, fitted weights, the gate, calibration and intervals, on logits whose truth is known."""

import itertools
import math

import numpy as np
import pytest
from helpers import question_logits
from scipy import stats

from utils.data.examples import Example, QuestionSet
from utils.errors import InputError
from utils.postprocess.combining import Combination, predict_dataset, predict_each
from utils.postprocess.decoding import DecodingArguments
from utils.postprocess.fitting import Confidences, Validation, fit_weights
from utils.reporting.intervals import POOLED, compare
from utils.storage.logits import DatasetLogits

WORDS = 8
DECODING = DecodingArguments(n_best_size=1)


def row(logits, null=None):
    return question_logits([(2 * i, 2 * i + 1, *pair) for i, pair in enumerate(logits)], null=null)


def experts_on(golds, logits):
    """Three questions to a context. `logits` is (experts, questions, WORDS, 2)."""
    examples = [Example(str(n), "?", f"text {n // 3}", ("x",), ((2 * i, 2 * j + 1),)) for n, (i, j) in enumerate(golds)]
    return [DatasetLogits(QuestionSet("set", examples), [*map(row, own)]) for own in logits]


@pytest.mark.parametrize("method", ["mixture", "weighted"])
def test_the_span_is_that_of_a_brute_force_search(method):
    random, weights = np.random.default_rng(0), (0.3, 1.0, 1.7)
    for _ in range(30):
        logits, nulls = 3 * random.normal(size=(3, WORDS, 2)), random.normal(size=3)
        rows = [row(own, [(null, null)]) for own, null in zip(logits, nulls, strict=True)]
        p = np.exp(logits) / (np.exp(logits).sum(axis=1, keepdims=True) + np.exp(nulls)[:, None, None])
        p = p.mean(axis=0) if method == "mixture" else (p ** np.array(weights)[:, None, None]).prod(axis=0)
        i, j = max(itertools.combinations_with_replacement(range(WORDS), 2), key=lambda s: p[s[0], 0] * p[s[1], 1])
        assert Combination(method, weights).predict(rows, DECODING).spans[0][:2] == (2 * i, 2 * j + 1)


@pytest.mark.parametrize("combination", [Combination("mixture"), Combination("gate", (1.0,), (1.0, 2.0, 3.0))])
def test_one_expert_keeps_its_null_margin_and_an_empty_context_is_answered(combination):
    one = [row([(1, 2), (4, 3)], null=[(5, 0)])]
    assert combination.predict(one, DECODING).null_margin == pytest.approx(-2)
    assert combination.predict([question_logits([])], DECODING).spans == []


def fit_and_cross_validate(method, datasets, decoding):
    whole, by_question = fit_weights(method, Validation(datasets, decoding))
    return whole, [predict_each(datasets[0], decoding, iter(by_question))]


def test_fitting_finds_the_weights_that_made_the_answers():
    random, truth = np.random.default_rng(0), np.array([1.8, 1.0, 0.2])
    logits = random.normal(size=(3, 600, WORDS, 2))
    golds = (np.einsum("e,eqnk->qnk", truth, logits) + random.gumbel(size=logits.shape[1:])).argmax(axis=1)
    fitted, _ = fit_and_cross_validate("weighted", [experts_on(golds, logits)], DECODING)
    assert fitted.weights == pytest.approx(truth, abs=0.12)


def test_a_gate_learns_what_no_fixed_weights_can():
    # On each question one expert knows the answer, and the others shout two different wrong ones each.
    random = np.random.default_rng(0)
    logits, golds = 0.1 * random.normal(size=(3, 150, WORDS, 2)), []
    for number in range(150):
        gold, *wrong = random.permutation(WORDS)
        logits[number % 3, number, gold] += 5
        logits[(number + 1) % 3, number, wrong[:2]] += 8
        logits[(number + 2) % 3, number, wrong[2:4]] += 8
        golds.append((gold, gold))
    experts = experts_on(golds, logits)

    def right(predictions):
        return np.mean(
            [each.spans[0][:2] == (2 * i, 2 * j + 1) for each, (i, j) in zip(predictions, golds, strict=True)]
        )

    assert right(predict_dataset(experts, DECODING)) == 0
    assert right(fit_and_cross_validate("weighted", [experts], DECODING)[1][0]) < 0.5
    assert right(fit_and_cross_validate("gate", [experts], DECODING)[1][0]) > 0.95


def test_no_question_is_predicted_by_a_fit_that_saw_its_context(monkeypatch):
    class Remembering:
        def __init__(self, method, evidence):
            self.seen = {f"text {each.number // 3}" for each in evidence}

        def chosen(self, example, count):
            return []

        def predict(self, rows, decoding):
            return self.seen

    monkeypatch.setattr("utils.postprocess.fitting.fit", Remembering)
    experts = experts_on([(0, 0)] * 30, np.zeros((2, 30, WORDS, 2)))
    final, (seen,) = fit_and_cross_validate("gate", [experts], DECODING)
    assert len(final.seen) == 10
    assert all(len(own) == 8 and f"text {number // 3}" not in own for number, own in enumerate(seen))
    with pytest.raises(InputError, match="two or more of their contexts"):
        fit_and_cross_validate("gate", [experts_on([(0, 0)] * 3, np.zeros((2, 3, WORDS, 2)))], DECODING)


def test_the_temperature_that_made_the_outcomes_is_found():
    random = np.random.default_rng(0)
    margins = random.uniform(0, 12, size=5000)
    sure = Confidences(np.stack([0 * margins, -margins], axis=1), random.random(5000) < 1 / (1 + np.exp(-margins / 4)))
    assert sure.fit_temperature() == pytest.approx(4, rel=0.08)
    assert sure.error(4) < 2 < 10 < sure.error(1)


def test_calibration_error_of_a_worked_example():
    # Two answers at 0.95, of which one is right, and one right at 0.55.
    odds = np.log([[1, 5 / 95], [1, 5 / 95], [1, 45 / 55]])
    sure = Confidences(odds, np.array([True, False, True]))
    assert sure.error(1) == pytest.approx(100 * (2 / 3 * 0.45 + 1 / 3 * 0.45))
    assert sure.above(0.8, 1) == pytest.approx((200 / 3, 50))


def test_intervals_are_a_little_wider_than_scipys_paired_bootstrap_over_contexts():
    random = np.random.default_rng(0)
    sizes = random.integers(1, 12, size=40)
    first = sizes * random.random(40)
    second = np.clip(first + sizes * random.normal(0.03, 0.05, size=40), 0, sizes)
    tally = np.stack([np.stack([first, sizes], axis=1), np.stack([second, sizes], axis=1)], axis=1)[:, None]
    (found,) = compare("eval", ["F1"], ["a", "b"], "a", {"many": tally, "one": tally[:1]})

    def gain(ours, theirs, counts, axis):
        return 100 * (theirs - ours).sum(axis) / counts.sum(axis)

    expected = stats.bootstrap((first, second, sizes), gain, paired=True, method="percentile", random_state=1)
    estimate = found.estimates["many"]["b"]
    assert estimate.gain == pytest.approx(gain(first, second, sizes, 0))
    low, high = expected.confidence_interval
    assert estimate.gain_low < low < high < estimate.gain_high < estimate.gain_low + 1.25 * (high - low)
    assert estimate.high - estimate.low > 4 * (estimate.gain_high - estimate.gain_low)
    assert math.isnan(found.estimates["one"]["b"].gain_low) and found.units[POOLED] == 41
