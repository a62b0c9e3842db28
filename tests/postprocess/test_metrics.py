import random

import pytest

from utils.data.normalization import normalize_answer
from utils.postprocess.answered import score_directly
from utils.postprocess.metrics import question_scores, squad_v1, squad_v2
from utils.training.metric_modules import Squad, SquadV2, score_with_modules


def test_normalisation_drops_case_articles_and_ascii_punctuation_only():
    assert normalize_answer("The  U.S.\tarmy, an «Anthem»") == "us army «anthem»"


@pytest.mark.parametrize(
    ("prediction", "golds", "expected"),
    [
        ("the Denver Broncos!", ["Denver Broncos"], (1, 1)),
        ("Broncos", ["Denver Broncos"], (0, 2 / 3)),
        ("red red blue", ["red green", "red red green"], (0, 2 / 3)),
        ("", ["Denver"], (0, 0)),
    ],
)
def test_worked_examples(prediction, golds, expected):
    assert question_scores(prediction, golds) == pytest.approx(expected)
    assert question_scores(prediction, golds, version_2=True) == pytest.approx(expected)


def test_the_versions_differ_on_answers_that_normalise_to_nothing():
    assert squad_v1(["the"], [["."]]) == {"exact_match": 100, "f1": 0}
    assert squad_v2(["the"], [["."]])["f1"] == 100
    assert squad_v2([""], [[".", "Oslo"]])["f1"] == 0


def test_threshold_is_tuned():
    results = squad_v2(["Mira", "Oslo"], [["Mira"], []], [1.0, 3.0], threshold=0)
    assert (results["f1"], results["HasAns_f1"], results["NoAns_f1"]) == (50, 0, 100)
    assert results["best_f1"] == 100
    assert 1 <= results["best_f1_thresh"] < 3


def test_best_threshold_equals_brute_force_and_reproduces_its_score():
    draw = random.Random(0)
    for _ in range(200):
        golds = [draw.choice([[], ["red fox"]]) for _ in range(8)]
        texts = [draw.choice(["red fox", "fox", "hen"]) for _ in golds]
        margins = [float(draw.randint(-2, 2)) for _ in golds]
        results = squad_v2(texts, golds, margins)
        for key in ("exact", "f1"):
            best = max(squad_v2(texts, golds, margins, cut)[key] for cut in range(-3, 3))
            assert results[f"best_{key}"] == pytest.approx(best)
            assert squad_v2(texts, golds, margins, results[f"best_{key}_thresh"])[key] == pytest.approx(best)


def test_modules_take_the_inputs_of_the_hubs_and_match_by_id():
    references = [
        {"id": "a", "answers": {"text": ["Denver Broncos"], "answer_start": [3]}},
        {"id": "b", "answers": {"text": ["Oslo"], "answer_start": [0]}},
    ]
    predictions = [{"id": "b", "prediction_text": "Oslo"}, {"id": "a", "prediction_text": "Broncos"}]
    results = Squad().compute(predictions=predictions, references=references)
    assert results == pytest.approx({"exact_match": 50, "f1": 250 / 3})
    predictions = [row | {"no_answer_probability": p} for row, p in zip(predictions, (0.2, 0.9), strict=True)]
    assert SquadV2().compute(predictions=predictions, references=references, no_answer_threshold=0.5)["f1"] == 50


@pytest.mark.parametrize("margins", [None, [0.1, float("inf"), -2.5]])
def test_modules_agree_with_the_functions(margins):
    inputs = (["Mira", "", "Oslo"], [["Mira won"], [], ["Oslo"]], margins, 0.1)
    assert score_with_modules(*inputs) == score_directly(*inputs)
