"""Intervals and verdicts on simulated scores. With no true difference, at most 7% of verdicts may be false."""

import numpy as np
import pytest
from scipy import stats

from utils.reporting.findings import Findings
from utils.reporting.headline import finding
from utils.reporting.intervals import POOLED, compare, gains_over_seeds

TRIALS = 1000
SIZES = {
    "equal": [5] * 30,
    "as in COVID-QA": [1, 2, 2, 2, 3, 4, 4, 4, 5, 5, 7, 7, 8, 8, 10, 10, 11, 11, 11, 18],
    "skewed": [60, 40, 30, 20, 20, 15, 10, 10, 8, 8, 5, 5, 4, 3, 2, 2, 1, 1, 1, 1],
    "one large": [35] + [1] * 90,
}


def scores(random, sizes, sides=2, seeds=3, of_contexts=0.7, of_seeds=0.0):
    """(sides, seeds, questions) scores of 100 or 0, and each question's context.

    They come from a part that all sides share, one for each side and context, one for each run, and a little noise.
    """
    contexts = np.repeat(np.arange(len(sizes)), sizes)
    ease = random.normal(size=len(contexts)) + of_contexts * random.normal(size=(sides, 1, len(sizes)))[..., contexts]
    ease = ease + np.reshape(of_seeds, (-1, 1, 1)) * random.normal(size=(sides, seeds, 1))
    return 100.0 * (ease + 0.2 * random.normal(size=ease.shape) > 0), contexts


def verdicts(sizes, **luck):
    """(3, trials, changes): means, margins and detectable gains."""
    random, found = np.random.default_rng(0), []
    for _ in range(TRIALS):
        drawn, contexts = scores(random, sizes, **luck)
        found.append([gain[:3] for gain in gains_over_seeds(drawn[1:] - drawn[0], contexts)])
    return np.moveaxis(found, -1, 0)


@pytest.mark.parametrize(
    ("sizes", "luck"),
    [
        *((sizes, {}) for sizes in SIZES),
        ("equal", {"of_contexts": 0.05, "of_seeds": 0.3}),
        ("equal", {"of_contexts": 0.4, "of_seeds": 0.1}),
        ("equal", {"of_contexts": 0}),
        ("equal", {"sides": 8}),
        ("as in COVID-QA", {"sides": 8}),
        ("equal", {"sides": 8, "of_contexts": 0.05, "of_seeds": 0.3}),
        ("equal", {"sides": 4, "of_contexts": 0.05, "of_seeds": [0.1, 0.1, 0.1, 0.3]}),
        ("equal", {"sides": 4, "of_contexts": 0.05, "of_seeds": [0.3, 0.1, 0.1, 0.1]}),
    ],
)
def test_few_tables_have_a_false_verdict_and_the_detectable_gain_is_found(sizes, luck):
    means, margins, detectable = verdicts(SIZES[sizes], **luck)
    assert not np.isnan(margins).any() and (abs(means) > margins).any(axis=1).mean() <= 0.07
    # Each test's stated gain is the true one of the next test.
    assert 0.72 < np.mean(means + np.roll(detectable, 1, axis=0) > margins) < 0.95


def test_seeds_whose_means_agree_by_chance_give_no_narrower_interval_than_the_questions_alone():
    noise = np.random.default_rng(0).normal(scale=30, size=(3, 2500))
    gains = 0.5 + noise - noise.mean(axis=1, keepdims=True)  # Each seed gains exactly 0.5.
    (gain,) = gains_over_seeds(gains[None], range(2500))
    low, high = stats.ttest_1samp(gains.mean(axis=0), 0).confidence_interval()
    assert gain.margin == pytest.approx((high - low) / 2, rel=0.03)
    assert gain.verdict == "not shown" and gain.detectable > gain.margin


def test_where_no_honest_interval_can_be_given_the_verdict_says_so():
    random = np.random.default_rng(0)
    cases = {
        "a few contexts hold most": ([100] + [1] * 90, 3),
        "needs 10 contexts": ([9] * 9, 3),
        "two seeds": ([5] * 30, 1),
    }
    for doubt, (sizes, seeds) in cases.items():
        drawn, contexts = scores(random, sizes, seeds=seeds)
        (gain,) = gains_over_seeds(drawn[1:] - drawn[0], contexts)
        assert doubt in gain.doubt and gain.verdict == "no verdict" and np.isnan(gain.detectable)
    assert "same score on every question" in gains_over_seeds(np.zeros((1, 3, 40)), range(40))[0].doubt


def tally(drawn, contexts):
    earned = np.array([np.bincount(contexts, side / 100) for side in drawn]).T
    return np.stack([earned, np.bincount(contexts)[:, None].repeat(len(drawn), axis=1)], axis=-1)[:, None]


def comparisons(datasets, sizes, shifts=None):
    random = np.random.default_rng(0)
    while True:
        drawn = [scores(random, sizes, seeds=1) for _ in range(datasets)]
        tallies = {f"set{number}": tally(own[:, 0], contexts) for number, (own, contexts) in enumerate(drawn)}
        for name, shift in (shifts or {}).items():
            tallies[name][:, 0, 1, 0] += shift
        yield compare("predict", ["F1"], ["old", "new"], "old", tallies)[0]


@pytest.mark.parametrize(("datasets", "sizes"), [(5, [8] * 2), (5, [8] * 4), *((1, sizes) for sizes in SIZES.values())])
def test_one_runs_interval_holds(datasets, sizes):
    found = [each for each, _ in zip(comparisons(datasets, sizes), range(TRIALS), strict=False)]
    gains = [each.estimates[each.overall]["new"] for each in found if each.has_interval(each.overall)]
    assert len(gains) == TRIALS and 0.02 < np.mean([not gain.gain_low <= 0 <= gain.gain_high for gain in gains]) <= 0.07


def headline(comparison):
    results = {name: {"predict_samples": 1} for name in ("old", "new")}
    return finding(Findings("contexts", "new", results, headline=[comparison]))


@pytest.mark.parametrize("datasets", [3, 6])
def test_no_dataset_stands_out_by_chance_and_a_real_loss_still_does(datasets):
    said = [headline(each) for each, _ in zip(comparisons(datasets, [4] * 30), range(TRIALS), strict=False)]
    assert np.mean([" alone" in sentence for sentence in said]) <= 0.07
    hidden = headline(next(comparisons(datasets, [4] * 30, {"set0": -1.5, "set1": 1.5})))
    assert "On set0 alone" in hidden and f"allowing for {datasets} datasets" in hidden


def test_with_one_question_a_context_the_interval_is_students_paired_one():
    drawn, contexts = scores(np.random.default_rng(0), [1] * 50, seeds=1)
    halves = {"a": tally(drawn[:, 0, :20], contexts[:20]), "b": tally(drawn[:, 0, 20:], contexts[:30])}
    gain = compare("predict", ["F1"], ["old", "new"], "old", halves)[0].estimates[POOLED]["new"]
    assert gain[4:] == pytest.approx(stats.ttest_rel(drawn[1, 0], drawn[0, 0]).confidence_interval())
