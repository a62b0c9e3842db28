import gzip
import json
import random

import pytest
from helpers import load, page, run, write_lines

import run_quesbelm
from utils.errors import InputError
from utils.pages.metrics import Outcome, at_threshold, fit_threshold, golden_section, judge_long, judge_short
from utils.pages.page import Answer, Place
from utils.training.page_metric import NaturalQuestions

LONG, ONE, TWO = Place(10, 50), Place(12, 14), Place(20, 21)


def test_score_matches_the_official_scorer(real_data, capsys):
    nq = real_data / "nq"
    run(run_quesbelm, score=nq / "scorer_check.predictions.json.gz", gold=nq / "dev_labels.jsonl.gz")
    assert json.loads(capsys.readouterr().out) == pytest.approx(
        load(nq / "scorer_check.expected.json"), abs=1e-9, rel=0
    )


def test_the_module_matches_the_official_scorer(real_data):
    nq = real_data / "nq"
    with gzip.open(nq / "scorer_check.predictions.json.gz") as answers, gzip.open(nq / "dev_labels.jsonl.gz") as gold:
        inputs = {"predictions": json.load(answers)["predictions"], "references": list(map(json.loads, gold))}
    expected = load(nq / "scorer_check.expected.json")
    assert NaturalQuestions().compute(**inputs) == pytest.approx(expected, abs=1e-9, rel=0)


@pytest.mark.parametrize(
    ("votes", "annotators", "has_gold"), [(1, 1, True), (1, 5, False), (2, 5, True), (0, 1, False)]
)
def test_gold_needs_two_votes_unless_there_is_one_annotator(votes, annotators, has_gold):
    gold = (Answer(LONG, (ONE,)),) * votes + (Answer(),) * (annotators - votes)
    for judge in (judge_long, judge_short):
        assert judge(Answer(LONG, (ONE,)), gold)[:3] == (has_gold, True, has_gold)


def test_a_short_answer_must_be_one_annotators_whole_set():
    gold = (Answer(LONG, (ONE, TWO)), Answer(LONG, yes_no="YES"))
    answers = [Answer(shorts=(TWO, ONE)), Answer(yes_no="YES"), Answer(shorts=(ONE,)), Answer(yes_no="NO"), Answer()]
    assert [judge_short(answer, gold).correct for answer in answers] == [True, True, False, False, False]


def test_spans_match_by_bytes_or_by_tokens():
    gold = (Answer(Place(10, 50, 100, 500)),)
    places = [Place(-1, -1, 100, 500), Place(10, 50), Place(10, 51)]
    assert [judge_long(Answer(place), gold).correct for place in places] == [True, True, False]


def test_a_wrong_answer_lowers_precision_and_recall():
    outcomes = [Outcome(True, True, True, 0.9), Outcome(True, True, False, 0.6), Outcome(False, True, False, 0.3)]
    assert at_threshold(outcomes, 0.6) == (0.6, 0.5, 0.5)
    assert fit_threshold(outcomes, "exact") == 0.9


def test_the_exact_sweep_equals_brute_force_and_golden_section_can_miss_it():
    draw, missed = random.Random(0), 0
    for _ in range(100):
        golds = [draw.random() < 0.7 for _ in range(20)]
        outcomes = [Outcome(gold, True, gold and draw.random() < 0.5, draw.randint(0, 20) / 20) for gold in golds]
        exact, golden = (at_threshold(outcomes, fit_threshold(outcomes, how)).f1 for how in ("exact", "golden"))
        assert golden <= exact == max(at_threshold(outcomes, step / 20).f1 for step in range(21))
        missed += golden < exact
    assert missed


def test_golden_section_finds_a_single_peak():
    assert golden_section(lambda x: -((x - 0.37) ** 2)) == pytest.approx(0.37, abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"example_id": 8}, "page 7 has no prediction"),
        ({"example_id": 7.0}, "`example_id` must be text"),
        ({"long_answer": {"start_token": 5, "end_token": 5}}, "5:5 is no span"),
        ({"yes_no_answer": "YES", "short_answers": [{"start_token": 1, "end_token": 2}]}, "cannot have both"),
    ],
)
def test_bad_predictions_are_named(tmp_path, change, message):
    prediction = {"example_id": 7, "long_answer_score": 1, "short_answers_score": 1} | change
    files = {"score": write_lines(tmp_path / "p", [{"predictions": [prediction]}])}
    with pytest.raises(InputError, match=message):
        run(run_quesbelm, **files, gold=write_lines(tmp_path / "gold", [page(7, ["<P> a </P>"])]))
