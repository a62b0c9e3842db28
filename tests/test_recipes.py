"""Each recipe's commands, run as written except for a tiny model and a few steps."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, SAMPLE, flat, load, write_lines
from transformers import AutoConfig, AutoModelForQuestionAnswering

import run_ensemble
import run_expert
import run_multidataset
import run_quesbelm

SCRIPTS = {Path(script.__file__).name: script for script in (run_multidataset, run_expert, run_ensemble, run_quesbelm)}
DOMAINS = {"squad": "science", "newsqa": "news", "nat_questions": "manuals"}


def shell(recipe, *words, path=(), **variables):
    search = os.pathsep.join(map(str, [*path, Path(sys.executable).parent, os.environ["PATH"]]))
    environment = os.environ | {"PATH": search, "VIRTUAL_ENV": sys.prefix} | variables
    return subprocess.run([ROOT / "recipes" / recipe, *words], env=environment, check=True)


@pytest.fixture
def replay(tmp_path, tiny_model):
    """Record the commands of a recipe, then run them in this process, which spares each the import of torch."""
    log, recorder = tmp_path / "commands", tmp_path / "bin/python"
    recorder.parent.mkdir()
    asked = f"""[ "$1" = -c ] && exec '{sys.executable}' "$@" """
    recorder.write_text(f"#!/bin/sh\n{asked}\nprintf '%s\\t' \"$@\" >> '{log}'\necho >> '{log}'\n")
    recorder.chmod(0o755)

    def play(recipe, *words, **variables):
        few = "--max_steps 2 --eval_steps 2 --freeze_layers 0"
        variables = {"MODEL": str(tiny_model())} | variables
        shell(recipe, *words, path=[recorder.parent], LAUNCH="python", EXTRA=few, **variables)
        for line in log.read_text().splitlines():
            script, *argv = line.rstrip("\t").split("\t")
            SCRIPTS[Path(script).name].main(argv)

    return play


@pytest.fixture
def course(tmp_path):
    folder = tmp_path / "course data/datasets"
    for ours, theirs in {"train": "indomain_train", "validation": "indomain_val"}.items():
        (folder / theirs).mkdir(parents=True)
        for name, sample in DOMAINS.items():
            shutil.copy(SAMPLE / ours / f"{sample}.jsonl", folder / theirs / name)
    shutil.copytree(SAMPLE / "unseen", folder / "oodomain_val")
    write_lines(folder / "oodomain_test/stories", [flat(context="Mira", answer=None)])
    return folder


def test_quickstart(replay, tmp_path):
    replay("quickstart.sh", tmp_path)
    assert load(tmp_path / "ensemble/predict_results.json")["predict_stories_samples"] == 16
    assert len(load(tmp_path / "ensemble/ensemble.json")["members"]) == 3
    assert load(tmp_path / "stack/predict_results.json")["predict_test_samples"] == 4


def test_step_one_without_flags_reads_the_course_folder(course, tiny_model, monkeypatch):
    monkeypatch.chdir(course.parent)
    monkeypatch.setitem(run_multidataset.PAPER, "model_name_or_path", str(tiny_model()))
    run_multidataset.main([])
    assert load("runs/multi/train_results.json")["epoch"] == 3
    assert "predict_stories_f1" in load("runs/multi/predict_results.json")


def test_cpu_recipe_trains_and_chooses_in_domain_only(replay, course, tmp_path):
    replay("robustqa_cpu.sh", course, tmp_path / "out")
    used = load(tmp_path / "out/experts/newsqa/run.json")["datasets"]
    assert used == {"train": ["newsqa"], "eval": sorted(DOMAINS), "predict": ["stories"]}
    assert "predict_f1" in load(tmp_path / "out/ensemble/predict_results.json")


def test_paper_recipe_on_the_course_folder(replay, course, tmp_path):
    replay("robustqa_paper.sh", course, tmp_path / "out", "distilbert")
    out = tmp_path / "out/distilbert"
    assert (out / "ensemble/predict/submission.csv").read_text() == "Id,Predicted\nq1,Mira\n"
    assert "eval_newsqa_f1" in load(out / "newsqa_without_step_1/eval_results.json")


def test_paper_recipe_on_data_in_the_hubs_layout(replay, tmp_path):
    in_domain = ["SQuAD", "NewsQA", "NaturalQuestionsShort"]
    row = {"qid": "q", "question": "Who won?", "context": "Mira won.", "answers": ["Mira"]}
    row["detected_answers"] = {"text": ["Mira"], "char_spans": [{"start": [0], "end": [3]}]}
    subsets = {
        "train": in_domain,
        "validation": in_domain,
        "test": ["DuoRC.ParaphraseRC", "RACE", "RelationExtraction"],
    }
    for split, names in subsets.items():
        write_lines(tmp_path / f"mrqa/{split}.jsonl", [row | {"subset": name} for name in names])
    replay("robustqa_paper.sh", "hub", tmp_path / "out", "albert-large", MRQA_ID=str(tmp_path / "mrqa"))
    expert = load(tmp_path / "out/albert-large/experts/squad/run.json")
    assert (expert["arguments"]["learning_rate"], expert["arguments"]["per_device_train_batch_size"]) == (1e-6, 8)
    assert expert["datasets"]["predict"] == ["duorc", "race", "relation_extraction"]


def test_best_recipe_ends_with_one_model_and_never_learns_from_the_dev_set(replay, course, tmp_path):
    write_lines(course / "oodomain_train/stories", [flat()])
    replay("robustqa_best.sh", course, out := tmp_path / "out")
    assert (out / "final/predict/submission.csv").read_text() == "Id,Predicted\nq1,Mira\n"
    assert (out / "final/model.safetensors").read_bytes() == (out / "few_shot/model.safetensors").read_bytes()
    for run in map(load, out.glob("**/run.json")):
        assert "oodomain_val" not in str([run["arguments"].get(flag) for flag in ("train_file", "validation_file")])
    rows = [
        line.split("|")[1].strip() for line in (out / "report/results.md").read_text().splitlines() if "† |" in line
    ]
    assert set(rows) == {"few_shot"}


def test_best_recipe_gives_a_deep_model_no_in_domain_steps(replay, course, tiny_model, tmp_path):
    deep = shutil.copytree(tiny_model(), tmp_path / "deep")
    config = AutoConfig.from_pretrained(deep, n_layers=7)
    AutoModelForQuestionAnswering.from_config(config).save_pretrained(deep)
    write_lines(course / "oodomain_train/stories", [flat()])
    replay("robustqa_best.sh", course, out := tmp_path / "out", MODEL=str(deep))
    assert {path.name for path in out.iterdir()} == {"untouched", "few_shot", "halfway", "report", "final"}
    assert (out / "final/model.safetensors").read_bytes() == (out / "halfway/model.safetensors").read_bytes()
    assert (out / "final/predict/submission.csv").read_text() == "Id,Predicted\nq1,Mira\n"


def test_leave_one_out_recipe(replay, tmp_path):
    replay("leave_one_out.sh", SAMPLE / "train", tmp_path / "out", "news.jsonl")
    expert = load(tmp_path / "out/news.jsonl/experts/science.jsonl/run.json")
    assert expert["datasets"] == {"train": [], "eval": ["manuals", "science"], "predict": ["news"]}
    assert expert["lineage"]["datasets"] == ["manuals", "science"]
    assert load(tmp_path / "out/news.jsonl/ensemble/predict_results.json")["predict_samples"] == 16


def place_pages(folder, train, *others):
    """Each of the other files gets the validation pages under new ids."""
    records = [json.loads(line) for line in (SAMPLE / "pages/validation.jsonl").read_text().splitlines()]
    for number, name in enumerate(others, 1):
        write_lines(folder / name, [row | {"example_id": 100 * number + row["example_id"]} for row in records])
    shutil.copy(SAMPLE / "pages/train.jsonl", folder / train)


def test_quesbelm_cpu_recipe(replay, tmp_path):
    names = ["assembled_train", "assembled_tune", "assembled_test", "train_pages.simplified", "dev_pages.original"]
    place_pages(tmp_path / "nq", *(f"{name}.jsonl.gz" for name in names))
    write_lines(tmp_path / "squad2/dev-v2.0.json", [flat(), flat("q2", answer=None)])
    replay("quesbelm_cpu.sh", tmp_path, tmp_path / "out")
    assert load(tmp_path / "out/stack/predict_results.json")["predict_samples"] == 12
    assert load(tmp_path / "out/controls/equal_weights/ensemble.json")["weights"] == [0.25] * 4


def test_quesbelm_paper_recipe(replay, tmp_path):
    place_pages(tmp_path, "simplified-nq-train.jsonl.gz", *(f"dev/nq-dev-0{n}.jsonl.gz" for n in range(5)))
    replay("quesbelm_paper.sh", tmp_path, tmp_path / "out", SQUAD2=str(SAMPLE / "train/news.jsonl"))
    assert load(tmp_path / "out/paper_weights/ensemble.json")["weights"] == pytest.approx([0.2, 0.2, 0.3, 0.3])
    assert sorted(load(path)["arguments"]["seed"] for path in tmp_path.glob("out/readers/*/run.json")) == [1, 2, 3, 4]
