"""The analysis of errors."""

import csv

import numpy as np
import pytest
from helpers import load, run

import run_ensemble
from utils.data.examples import Example
from utils.postprocess.metrics import question_scores
from utils.reporting.ensemble_findings import Given, kind_of_error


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
