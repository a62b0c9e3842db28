"""--method route and best, the caution about a weak ensemble, and --summarize."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from helpers import SMALL, flat, load, run, write_lines

import run_ensemble
import run_expert
from utils.data.normalization import search_terms
from utils.errors import InputError
from utils.models.loaded_runs import LoadedRun
from utils.postprocess.combining import PRIOR_SPREAD, fit_coefficients
from utils.serving.reader import Reader

# Both domains ask of the same sentence. One wants the winner, and the other the loser.
DOMAINS = {
    "sport": ("Who won the match?", "goal keeper", "Mira"),
    "law": ("Which party must pay?", "court ruling", "Jon"),
}


def questions(domain, numbers):
    question, words, answer = DOMAINS[domain]
    return [flat(f"{domain}{number}", question, f"Mira beat Jon. {words} {number}", answer) for number in numbers]


@pytest.fixture(scope="module")
def experts(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("domains")
    for split, numbers in {"train": range(8), "tune": range(10, 20), "test": range(20, 26)}.items():
        for domain in DOMAINS:
            write_lines(folder / split / f"{domain}.jsonl", questions(domain, numbers))
    flags = SMALL | {
        "validation_file": folder / "tune",
        "test_file": folder / "test",
        "model_name_or_path": tiny_model(),
    }
    flags |= {"max_steps": 25, "learning_rate": 2e-2, "dropout": 0, "eval_strategy": "no", "save_strategy": "no"}
    for domain in DOMAINS:
        data = {"train_file": folder / f"train/{domain}.jsonl", "output_dir": folder / domain}
        run(run_expert, "--do_train", "--do_eval", "--do_predict", **flags, **data)
    return [folder / domain for domain in DOMAINS]


def test_the_router_is_the_optimum_that_autograd_finds():
    features, domains = np.random.default_rng(0).normal(size=(30, 4)), np.repeat([0, 1, 2], [5, 10, 15])
    weights = torch.tensor(fit_coefficients(features, domains, 3), requires_grad=True)
    losses = torch.nn.functional.cross_entropy(
        torch.tensor(features) @ weights.T, torch.tensor(domains), reduction="none"
    )
    loss = sum(10 * losses[domains == domain].mean() for domain in range(3)) + (weights**2).sum() / 2 / PRIOR_SPREAD**2
    loss.backward()
    assert weights.grad.abs().max() < 1e-3


def test_scripts_without_spaces_have_terms_too():
    assert search_terms("Cafe\u0301 हिन्दी") == ["café", "हिन्दी"]
    assert search_terms("Größe 東京タワー, 2x") == ["grösse", "東", "京", "タ", "ワ", "ー", "2x"]


def test_each_domain_gets_its_expert_and_reader_runs_only_that_one(experts, tmp_path, monkeypatch):
    run(run_ensemble, "--compare_methods", experts=experts, method="route", output_dir=tmp_path)
    scores = load(tmp_path / "run.json")["scores"]
    assert (scores["sport"]["predict_f1"], scores["law"]["predict_f1"]) == (50, 50)
    assert scores["ensemble"]["predict_f1"] == 100 and scores["ensemble"]["eval_f1"] >= 90
    definition = load(tmp_path / "ensemble.json")
    assert dict(zip(definition["router"]["domains"], definition["router"]["experts"], strict=True)) == {
        "law": 1,
        "sport": 0,
    }
    assert "keeper" not in json.dumps(definition)

    reader, ran, logits = Reader(tmp_path), [], LoadedRun.logits
    monkeypatch.setattr(LoadedRun, "logits", lambda self, *rest: ran.append(self.path.name) or logits(self, *rest))
    assert (reader(questions("law", [30])[0])["answer"], ran) == ("Jon", ["law"])
    ran.clear()
    reader(question="Wo liegt Bergen?", context="Bergen liegt am Meer.")
    assert ran == ["sport", "law"]


def test_experts_without_a_domains_name_are_matched_by_their_scores(experts, tmp_path):
    for expert in experts:
        tune = [f"d{number}={expert.parent}/tune/{domain}.jsonl" for number, domain in enumerate(DOMAINS)]
        run(run_expert, **SMALL, model_name_or_path=expert, validation_file=tune, output_dir=tmp_path / expert.name)
    run(run_ensemble, experts=[tmp_path / "law", tmp_path / "sport"], method="route", output_dir=tmp_path / "out")
    assert load(tmp_path / "out/ensemble.json")["router"]["experts"] == [1, 0]


def test_best_may_keep_one_member_and_the_product_says_that_it_is_worse(experts, tiny_model, tmp_path, capsys):
    data = {
        "validation_file": experts[0].parent / "tune/sport.jsonl",
        "test_file": experts[0].parent / "test/sport.jsonl",
    }
    members = [tmp_path / name for name in ("law", "law_again", "sport")]
    for member, model in zip(members, [experts[1], experts[1], experts[0]], strict=True):
        run(run_expert, **SMALL, **data, model_name_or_path=model, output_dir=member)
    capsys.readouterr()
    run(run_ensemble, experts=members, output_dir=tmp_path / "product")
    caution = "On the validation files the ensemble is below its best member: 0.00 F1, where sport alone has 100.00."
    assert caution in capsys.readouterr().out and caution in (tmp_path / "product/report.html").read_text()

    run(run_ensemble, experts=members, method="best", output_dir=tmp_path / "best")
    assert "below its best" not in capsys.readouterr().out
    assert load(tmp_path / "best/ensemble.json")["weights"] == [0, 0, 1]
    answers = [load(tmp_path / name / "predict/sport/predictions.json") for name in ("best", "sport")]
    assert answers[0] == answers[1]
    assert [member.path.name for member in Reader(tmp_path / "best").members] == ["sport"]
    with pytest.raises(InputError, match="two or more validation files"):
        run(run_ensemble, experts=members, method="route", output_dir=tmp_path / "route")


def test_summarize_gives_the_mean_and_the_sample_deviation(experts, tmp_path, capsys):
    reports = [tmp_path / f"seed_{number}/report" for number in range(3)]
    for report, expert in zip(reports, [experts[0], experts[0], experts[1]], strict=True):
        member = shutil.copytree(expert, report.with_name("expert"))
        run(run_ensemble, experts=member, baseline=experts[0], output_dir=report)
    capsys.readouterr()
    run(run_ensemble, summarize=reports, output_dir=tmp_path / "summary")
    assert capsys.readouterr().out == (tmp_path / "summary/results.md").read_text(encoding="utf-8")
    rows = csv.DictReader((tmp_path / "summary/results.csv").read_text("utf-8-sig").splitlines())
    found = next(row for row in rows if list(row.values())[:4] == ["predict", "F1", "sport", "ensemble"])
    assert [found[key] for key in ("runs", "mean", "std", "gain")] == [
        "3",
        "66.67",
        f"{np.std([100, 100, 0], ddof=1):.2f}",
        "-33.33",
    ]

    run(run_ensemble, summarize=experts)
    assert "| model | 50.00 ± 70.71 | 50.00 ± 70.71 | 50.00 ± 0.00 |" in capsys.readouterr().out
    for message, runs in {"one run twice": [reports[0]] * 2, "no row in common": [reports[0], experts[0]]}.items():
        with pytest.raises(InputError, match=message):
            run(run_ensemble, summarize=runs)
