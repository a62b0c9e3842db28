"""The verdict over seeds, on simulated scores, and the analysis of errors."""

import csv

import numpy as np
import pytest
from helpers import load, run

import run_ensemble
from utils.data.examples import Example
from utils.postprocess.metrics import question_scores
from utils.reporting.error_analysis import Given, kind_of_error
from utils.reporting.verdict import gain_over_seeds


@pytest.mark.parametrize(
    ("of_seeds", "of_passages", "of_both"), [(0, 0, 1), (2, 0, 0.1), (0, 1, 0.1), (0.7, 1, 1), (0.2, 0.5, 1)]
)
def test_the_interval_holds_its_95_percent_whichever_luck_is_larger(of_seeds, of_passages, of_both):
    """As in real runs, most questions do not change at all, and those of one passage change alike."""
    random, passages = np.random.default_rng(0), np.repeat(np.arange(120), np.arange(120) % 4 + 1)

    def changes(*shape):
        return (40 * random.normal(size=(*shape, 120)) * (random.random((*shape, 120)) < 0.2))[..., passages]

    found = [
        gain_over_seeds(
            1 + of_seeds * random.normal(size=(3, 1)) + of_passages * changes() + of_both * changes(3), passages
        )
        for _ in range(1000)
    ]
    mean, margin, detectable = np.array(found).T
    assert 0.94 <= np.mean(abs(mean - 1) <= margin) < 1
    assert 0.75 < np.mean(mean - 1 + detectable.mean() > margin) < 0.98


@pytest.mark.parametrize(
    ("text", "golds", "kind"),
    [
        ("The stroke.", ["a stroke"], "right"),
        ("complications from a stroke", ["stroke"], "too long"),
        ("Olsen", ["Mira Olsen"], "too short"),
        ("Olsen won", ["Mira Olsen"], "overlapping"),
        ("Miranda", ["Mira"], "elsewhere"),
        ("", ["Mira"], "abstained"),
        ("Mira", [], "should have abstained"),
        ("", [], "right"),
    ],
)
def test_kinds_of_error(text, golds, kind):
    assert kind_of_error(Given(text, *question_scores(text, golds, True)), Example("", "", "", tuple(golds))) == kind


def test_the_table_of_questions_has_every_runs_answers_and_the_report_groups_them(runs):
    run(run_ensemble, experts=[runs / "a", runs / "b"], baseline=runs / "c", output_dir=runs / "out")
    with (runs / "out/predict/questions.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for name, folder in {"a": "a", "c (baseline)": "c", "ensemble": "out"}.items():
        assert {row["id"]: row[f"{name} answer"] for row in rows} == load(
            runs / folder / "predict/stories/predictions.json"
        )
        expected = load(runs / folder / "predict_results.json")["predict_f1"]
        assert np.mean([float(row[f"{name} F1"]) for row in rows]) == pytest.approx(expected, abs=1e-3)
    lines = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in (runs / "out/results.md").read_text().splitlines()
    ]
    who = [float(row["ensemble F1"]) for row in rows if row["question"].startswith("Who")]
    assert [[line[1], line[3]] for line in lines if line[:1] == ["who"]] == [[str(len(who)), f"{np.mean(who):.1f}"]]
    words = np.mean([len(row["question"].replace("'", " ").replace("-", " ").split()) for row in rows])
    assert ["test: stories", "16", f"{words:.1f}"] in [line[:3] for line in lines]
    assert (runs / "out/eval/questions.csv").exists()
