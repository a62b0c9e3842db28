"""Each recipe's commands, run as written except for a tiny model and a few steps.

Three are run in every test run. The others' commands are checked there, and are run among the slow tests.
"""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, SAMPLE, flat, load, write_lines
from transformers import AutoConfig, AutoModelForQuestionAnswering

import run_answer
import run_distill
import run_ensemble
import run_expert
import run_multidataset
import run_quesbelm
from utils.command_line import Parser
from utils.commands import sweep
from utils.serving.reader import Reader
from utils.training.arguments import read_flags
from utils.training.forecasts import costs as forecasts

SCRIPTS = {
    Path(script.__file__).name: script
    for script in (run_multidataset, run_expert, run_ensemble, run_distill, run_quesbelm, run_answer)
}
DOMAINS = {"squad": "science", "newsqa": "news", "nat_questions": "manuals"}


def shell(recipe, *words, path=(), **variables):
    search = os.pathsep.join(map(str, [*path, Path(sys.executable).parent, os.environ["PATH"]]))
    environment = os.environ | {"PATH": search, "VIRTUAL_ENV": sys.prefix} | variables
    return subprocess.run([ROOT / "recipes" / recipe, *words], env=environment, check=True)


def check_command(script, argv, outputs):
    """The script must know the flags, and each path that it reads must be there, or be an earlier command's output."""
    if script in (run_ensemble, run_quesbelm):
        given = Parser("", script.FLAGS).given_flags(argv)
    else:
        given = read_flags("", {}, script.FLAGS, argv)
    output = given.pop("output_dir")
    given.pop("loaded_idea", None)
    words = [word for value in given.values() for word in (value if isinstance(value, list) else [value])]
    paths = [path for word in words if (path := str(word).rpartition("=")[2]).startswith("/")]
    assert paths and [path for path in paths if path not in outputs and not Path(path).exists()] == []
    outputs.append(output)


@pytest.fixture
def replay(tmp_path, tiny_model):
    """Record the commands of a recipe, then run them in this process, which spares each the import of torch."""
    log, recorder = tmp_path / "commands", tmp_path / "bin/python"
    recorder.parent.mkdir()
    asked = f"""case "$1 $*" in "-c "* | *--json*) exec '{sys.executable}' "$@";; esac"""  # The recipe needs these.
    recorder.write_text(f"#!/bin/sh\n{asked}\nprintf '%s\\t' \"$@\" >> '{log}'\necho >> '{log}'\n")
    recorder.chmod(0o755)

    def play(recipe, *words, only_check=False, **variables):
        few = "--max_steps 2 --eval_steps 2 --freeze_layers 0"
        variables = {"MODEL": str(tiny_model()), "EXTRA": few} | variables
        shell(recipe, *words, path=[recorder.parent], LAUNCH="python", **variables)
        commands = log.read_text().splitlines()
        log.unlink()
        outputs = []
        for line in commands:
            script, *argv = line.rstrip("\t").split("\t")
            if only_check:
                check_command(SCRIPTS[Path(script).name], argv, outputs)
            elif script == "-m":
                forecasts.main(argv[1:])
            else:
                SCRIPTS[Path(script).name].main(argv)

        return outputs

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
    assert load(tmp_path / "ensemble/predict_results.json")["predict_nature_samples"] == 20
    assert list(load(tmp_path / "ensemble/run.json")["scores"])[:2] == ["untouched (baseline)", "multi"]
    assert len(load(tmp_path / "ensemble/ensemble.json")["members"]) == 3
    assert load(tmp_path / "stack/predict_results.json")["predict_test_samples"] == 4


@pytest.fixture
def walk(replay, tiny_model, tmp_path, monkeypatch):
    """Run a tutorial's commands as they are written, but for tiny models and without the launcher."""

    def run_page(name, left_out="$^"):
        blocks = re.findall(r"```bash\n(.*?)```", (ROOT / "docs" / name).read_text(encoding="utf-8"), re.DOTALL)
        commands = "".join(block for block in blocks if not re.search(left_out, block))
        commands = re.sub(
            r"(?<=--model_name_or_path )(distilbert|deepset|cross-encoder)/\S+", str(tiny_model()), commands
        )
        monkeypatch.chdir(tmp_path)
        (tmp_path / "recipes").mkdir()
        (tmp_path / "recipes/sample").symlink_to(SAMPLE)
        commands = re.sub(r"recipes/\w+\.sh", lambda match: f"'{ROOT / match[0]}'", commands)
        (tmp_path / "page.sh").write_text(
            f"#!/usr/bin/env bash\nset -eu\n{commands.replace('accelerate launch', 'python')}"
        )
        (tmp_path / "page.sh").chmod(0o755)
        replay(tmp_path / "page.sh", EXTRA="")
        return tmp_path / "runs"

    return run_page


@pytest.mark.slow
def test_the_tutorial_on_dataset_experts(walk):
    runs = walk("dataset-experts.md", left_out="experts_study")  # That recipe has its own test.
    assert list(load(runs / "ensemble/run.json")["scores"]) == ["multi (baseline)", "helpdesk", "notices", "ensemble"]


@pytest.mark.slow
def test_the_tutorial_on_quesbelm(walk):
    runs = walk("quesbelm.md", left_out="quesbelm_ready")
    assert "\\toprule" in (runs / "stack/results.tex").read_text(encoding="utf-8")
    assert len((runs / "kaggle/submission.csv").read_text().splitlines()) == 1 + 2 * 4


@pytest.mark.slow
def test_the_sweep_of_the_guide(tiny_model, tmp_path, monkeypatch):
    """The quickstart's model stands ready."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipes").symlink_to(ROOT / "recipes")
    shutil.copytree(tiny_model(), "runs/quickstart/multi")
    sweep.main(["recipes/sweep_expert.yaml", "--trials", "1", "--output_dir", str(out := tmp_path / "sweep")])
    (trial,) = load(out / "sweep.json")["trials"]
    assert trial["score"] == load(out / "trial_001/eval_results.json")["eval_f1"]
    assert trial["settings"].items() <= load(out / "trial_001/run.json")["arguments"].items()
    assert "| untouched" in (out / "results.md").read_text() and not list(out.glob("*/checkpoint-*"))
    assert Reader(out / "trial_001")("Who?", "Mira.")["answer"]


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


@pytest.mark.slow
def test_paper_recipe_on_the_course_folder(replay, course, tmp_path):
    replay("robustqa_paper.sh", course, tmp_path / "out", "distilbert")
    out = tmp_path / "out/distilbert"
    assert (out / "ensemble/predict/submission.csv").read_text() == "Id,Predicted\nq1,Mira\n"
    control, expert = (load(out / name / "run.json")["arguments"] for name in ("control", "experts/squad"))
    assert (control["lr_scheduler_type"], control["learning_rate"]) == ("constant", expert["learning_rate"])
    assert "control" in load(out / "ensemble/run.json")["scores"]
    assert "eval_newsqa_f1" in load(out / "newsqa_without_step_1/eval_results.json")


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_best_recipe_gives_a_deep_model_no_in_domain_steps(replay, course, tiny_model, tmp_path):
    deep = shutil.copytree(tiny_model(), tmp_path / "deep")
    config = AutoConfig.from_pretrained(deep, n_layers=7)
    AutoModelForQuestionAnswering.from_config(config).save_pretrained(deep)
    write_lines(course / "oodomain_train/stories", [flat()])
    replay("robustqa_best.sh", course, out := tmp_path / "out", MODEL=str(deep))
    assert {path.name for path in out.iterdir()} == {"untouched", "few_shot", "halfway", "report", "final"}
    assert (out / "final/model.safetensors").read_bytes() == (out / "halfway/model.safetensors").read_bytes()
    assert (out / "final/predict/submission.csv").read_text() == "Id,Predicted\nq1,Mira\n"


@pytest.mark.slow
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


@pytest.mark.slow
def test_quesbelm_cpu_recipe_trains_on_no_page_that_it_fits_on(replay, tmp_path):
    real = ["train_pages.simplified", "dev_pages.original"]
    place_pages(tmp_path / "nq", *(f"{name}.jsonl.gz" for name in ["assembled_train", *real]))
    replay("quesbelm_cpu.sh", tmp_path, tmp_path / "out")
    used = load(tmp_path / "out/readers/roberta/run.json")["datasets"]
    assert (used["train"], used["eval"]) == (["assembled_train"], real)
    assert [load(tmp_path / f"out/{name}/ensemble.json")["method"] for name in ("ready/stack", "stack")] == [
        "learned"
    ] * 2


@pytest.mark.slow
def test_the_ready_stack_answers_with_real_models_and_no_pages(replay, tmp_path):
    replay("quesbelm_ready.sh", tmp_path, MODEL="", READER="deepset/tinyroberta-squad2")
    assert load(tmp_path / "stack/ensemble.json")["learned"] == load(ROOT / "recipes/ready_stack.json")["learned"]
    text = "The town lies on the coast.\n\nMira Olsen won the harbour race in June.\n\nRain fell all week."
    assert Reader(tmp_path / "stack")("Who won the harbour race?", text)["answer"] == "Mira Olsen"


@pytest.fixture
def domains(tmp_path):
    for ours, theirs in {"train": "train", "validation": "tune", "unseen": "test"}.items():
        shutil.copytree(SAMPLE / ours, tmp_path / "my domains" / theirs)
    return tmp_path / "my domains"


@pytest.mark.slow
def test_your_domains_chooses_on_tune_and_reports_on_test(replay, domains, tmp_path):
    replay("your_domains.sh", domains, tmp_path / "out", STEPS="2")
    assert load(tmp_path / "out/final/run.json")["arguments"]["load_best_model_at_end"]
    assert "predict_f1" in load(tmp_path / "out/report/run.json")["scores"]["untouched (baseline)"]


@pytest.mark.slow
def test_your_domains_on_a_flat_folder_chooses_nothing_on_what_it_reports(replay, tmp_path):
    replay("your_domains.sh", SAMPLE / "train", tmp_path, EXTRA="")
    arguments = load(tmp_path / "final/run.json")["arguments"]
    assert not arguments["load_best_model_at_end"]
    assert 3 <= load(tmp_path / "final/train_results.json")["epoch"] < 4
    assert "eval_news_f1" in load(tmp_path / "report/eval_results.json")


@pytest.mark.slow
def test_the_studys_control_takes_the_experts_steps_together(replay, domains, tmp_path):
    steps = {"STEPS": "2", "EXPERT_STEPS": "1", "EXTRA": "", "SEEDS": "1 2", "SEED": "3", "LORA_RANK": "1"}
    replay("experts_study.sh", domains, tmp_path / "out", "news", "science", **steps)
    control = load(tmp_path / "out/seed_2/control/run.json")["arguments"]
    assert (control["max_steps"], control["seed"]) == (2, 302)
    assert load(tmp_path / "out/seed_1/routed_adapters/ensemble.json")["router"]["experts"] == [0, 1]
    tables = (tmp_path / "out/summary/results.md").read_text(encoding="utf-8")
    assert all(f"| {name} " in tables for name in ("untouched", "step_1", "route", "average", "ensemble"))


@pytest.mark.slow
def test_distill_recipe(replay, domains, tmp_path):
    write_lines(domains / "unlabelled/news.jsonl", [{"question": "Who won?", "context": "Mira won."}])
    replay("distill.sh", domains, tmp_path / "out")
    assert load(tmp_path / "out/final/run.json")["datasets"]["train"] == [
        "manuals",
        "news",
        "science",
        "unlabelled-news",
    ]
    assert "labels_only (baseline)" in load(tmp_path / "out/report/run.json")["scores"]


@pytest.mark.slow
def test_quesbelm_paper_recipe(replay, tmp_path):
    place_pages(tmp_path, "simplified-nq-train.jsonl.gz", *(f"dev/nq-dev-0{n}.jsonl.gz" for n in range(5)))
    replay("quesbelm_paper.sh", tmp_path, tmp_path / "out", SQUAD2=str(SAMPLE / "train/news.jsonl"), SEED="7")
    assert "| albert " in (tmp_path / "out/learned/results.md").read_text()
    assert load(tmp_path / "out/paper_weights/ensemble.json")["weights"] == pytest.approx([0.2, 0.2, 0.3, 0.3])
    assert sorted(load(path)["arguments"]["seed"] for path in tmp_path.glob("out/readers/*/run.json")) == [
        701,
        702,
        703,
        704,
    ]


@pytest.mark.slow
def test_a_dry_run_of_the_small_size_forecasts_every_stage_and_keeps_nothing(replay, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("utils.training.forecasts.dry_run.MOST_STEPS", 2)
    place_pages(tmp_path, "simplified-nq-train.jsonl.gz", *(f"dev/nq-dev-0{n}.jsonl.gz" for n in range(5)))
    variables = {"SQUAD2": str(SAMPLE / "train/news.jsonl"), "DRY_RUN": "1", "EXTRA": "", "TMPDIR": str(tmp_path)}
    replay("quesbelm_paper.sh", tmp_path, tmp_path / "out", "small", **variables)
    rows = {
        line.split("|")[1].strip(): line.split("|")[2:] for line in capsys.readouterr().out.splitlines() if "|" in line
    }
    assert len(rows) == 2 + 12 + 1 and {"squad2/albert", "readers/bert_base_2", "whole/bert_base", "learned"} < set(
        rows
    )
    pages = [json.loads(line) for line in (SAMPLE / "pages/train.jsonl").read_text().splitlines()]
    assert int(rows["uniform"][1]) >= sum(len(page["long_answer_candidates"]) for page in pages)
    assert not (tmp_path / "out").exists()


def test_a_recipe_that_cannot_forecast_does_not_train_instead(tmp_path, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        shell("quesbelm_ready.sh", tmp_path / "out", DRY_RUN="1")
    assert "take DRY_RUN" in capfd.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_study_of_schedules_gives_the_control_an_experts_rate_and_steps(replay, course, tmp_path):
    write_lines(course / "oodomain_train/stories", [flat()])
    replay("robustqa_schedules.sh", course, tmp_path / "out", SEEDS="1", STEPS="1", EXPERT_STEPS="1", EXTRA="")
    for schedule in ("constant", "linear"):
        runs = (
            load(tmp_path / f"out/{schedule}/seed_1/{name}/run.json")["arguments"]
            for name in ("control", "experts/squad")
        )
        assert {(flags["lr_scheduler_type"], flags["learning_rate"], flags["max_steps"]) for flags in runs} == {
            (schedule, 1.5e-5, 1)
        }
        assert list(load(tmp_path / f"out/{schedule}/seed_1/report/run.json")["scores"])[:2] == [
            "step_1 (baseline)",
            "control",
        ]


def test_a_fair_test_trains_both_sides_alike_and_gives_one_verdict(replay, tmp_path, capsys):
    flags = {"STEPS": "2", "SEEDS": "1 2", "EXTRA": "--max_seq_length 96 --doc_stride 8", "RATE": "0.05"}
    replay("fair_test.sh", SAMPLE / "domains", tmp_path, "--layer_decay", "0.5", **flags)
    changed, plain = (load(tmp_path / f"seed_2/{side}/run.json")["arguments"] for side in ("with", "without"))
    assert {name for name in plain if plain[name] != changed[name]} == {"layer_decay", "output_dir"}
    assert re.search(r"over 2 seeds and 20 unseen questions.*95% interval", capsys.readouterr().out.splitlines()[-1])
    with pytest.raises(subprocess.CalledProcessError):
        shell("fair_test.sh", SAMPLE / "domains", tmp_path / "unfair", "--max_steps", "9")
    assert not (tmp_path / "unfair").exists() and (tmp_path / "seed_1/report/report.html").exists()


@pytest.mark.slow
def test_a_fair_test_of_several_ideas_gives_the_table_of_a_report(replay, course, tmp_path):
    shutil.copytree(SAMPLE / "domains/test", course / "oodomain_train")
    shutil.copy(SAMPLE / "domains/tune/diaries.jsonl", course / "oodomain_val/letters.jsonl")
    changes = [
        "--idea",
        ROOT / "recipes/ideas/r_drop.py",
        "--",
        "my MLM",
        "--idea",
        ROOT / "recipes/ideas/masked_lm.py",
    ]
    changes += ["--unlabelled_file", course / "oodomain_train/nature.jsonl", "--", "--learning_rate", "0.01"]
    replay("fair_test.sh", course, out := tmp_path / "out", *changes, SEEDS="1 2", EXTRA="--max_steps 3")
    with (out / "summary/results.csv").open(encoding="utf-8-sig") as file:
        rows = {(row["questions"], row["model"]): row for row in csv.DictReader(file)}
    names = ["untouched", "without", "r_drop", "my MLM", "learning_rate_0.01"]
    assert list(rows) == [(group, name) for group in ("in domain", "dev", "unseen") for name in names]

    def official(name, datasets):
        figures = [load(out / f"seed_{seed}" / name / "predict_results.json") for seed in (1, 2)]
        pairs = [(each[f"predict_{own}_f1"], each[f"predict_{own}_samples"]) for each in figures for own in datasets]
        return sum(f1 * count for f1, count in pairs) / sum(count for _, count in pairs)

    dev, others = ["val-letters", "val-stories"], ["train-diaries", "train-helpdesk", "train-notices"]
    for name in names[1:]:  # The idea has read the passages on nature, so no row is scored on them.
        assert float(rows["dev", name]["f1"]) == pytest.approx(official(name, dev), abs=0.006)
        assert float(rows["unseen", name]["f1"]) == pytest.approx(official(name, dev + others), abs=0.006)
        assert bool(rows["unseen", name]["time"]) and bool(rows["unseen", name]["verdict"]) == (name != "without")
    tex = (out / "summary/results.tex").read_text()
    assert (
        "20 questions are left out" in tex and rows["unseen", "my MLM"]["verdict"] in tex and "against without:" in tex
    )
    assert (out / "summary/plots/gains.pdf").exists() and (out / "seed_2/report_my MLM/report.html").exists()


@pytest.mark.parametrize(
    "words", [["a", "b", "--x"], ["--x", "--"], ["a", "--x", "--", "a", "--y"], ["without", "--x"]]
)
def test_a_fair_test_refuses_unclear_changes_at_once(tmp_path, words):
    with pytest.raises(subprocess.CalledProcessError, match="status 2"):
        shell("fair_test.sh", SAMPLE / "domains", tmp_path / "out", *words, LAUNCH="false")


@pytest.mark.parametrize(
    ("recipe", "data", "words", "last"),
    [
        ("robustqa_paper.sh", "course", ["distilbert"], "ensemble"),
        ("robustqa_best.sh", "course", [], "final"),
        ("robustqa_schedules.sh", "course", [], "summary"),
        ("fair_test.sh", "course", ["--loss", "adversarial"], "summary"),
        ("few_labels.sh", "domains", [], "summary"),
        ("your_domains.sh", "domains", [], "report"),
        ("experts_study.sh", "domains", ["news", "science"], "summary"),
        ("distill.sh", "domains", [], "report"),
        ("leave_one_out.sh", "flat", [], "ensemble"),
        ("quesbelm_cpu.sh", "pages", [], "stack"),
        ("quesbelm_paper.sh", "pages", [], "learned"),
    ],
)
def test_the_commands_of_a_recipe_fit_together(replay, course, domains, tmp_path, recipe, data, words, last):
    write_lines(course / "oodomain_train/stories", [flat()])
    write_lines(domains / "unlabelled/news.jsonl", [flat()])
    pages = [f"nq/{name}.jsonl.gz" for name in ("assembled_train", "train_pages.simplified", "dev_pages.original")]
    place_pages(tmp_path, "simplified-nq-train.jsonl.gz", *pages, *(f"dev/nq-dev-0{n}.jsonl.gz" for n in range(5)))
    folder = {"course": course, "domains": domains, "flat": SAMPLE / "train", "pages": tmp_path}[data]
    variables = {"STEPS": "2", "SEEDS": "1", "SQUAD2": str(SAMPLE / "train/news.jsonl")}
    assert last in [
        Path(out).name for out in replay(recipe, folder, tmp_path / "out", *words, only_check=True, **variables)[-2:]
    ]
