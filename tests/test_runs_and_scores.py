"""A run means what the user gave, and its scores say what happened."""

import shutil
from dataclasses import make_dataclass

import numpy as np
import pytest
from helpers import PAGES, SAMPLE, SMALL, flat, load, run, two_processes, write_lines

import run_answer
import run_ensemble
import run_expert
import run_multidataset
import run_quesbelm
from utils import InputError, Reader, ReaderLogits, Stack
from utils.commands import ask
from utils.reporting.findings import Findings
from utils.reporting.headline import finding, lead_tables
from utils.reporting.intervals import compare
from utils.training import preparing


def test_flags_of_your_own_change_nothing_but_are_part_of_the_run(tiny_model, tmp_path, monkeypatch):
    own = {"temperature": 9.0, "router": 1.0, "gate": 2.0, "teacher": 3.0, "lora_rank": 4.0, "top_k": 5.0}
    flags = SMALL | {"model_name_or_path": tiny_model(), "train_file": SAMPLE / "train", "max_steps": 1}
    run(run_multidataset, **flags, output_dir=tmp_path / "plain")
    group = make_dataclass("Mine", [(name, float, 0.0) for name in own])
    monkeypatch.setattr(run_multidataset, "FLAGS", [*run_multidataset.FLAGS, group])
    run(run_multidataset, **flags, **own, output_dir=tmp_path / "own")
    answers = [Reader(tmp_path / name)("Who won?", "Mira won the race.", top_k=3) for name in ("plain", "own")]
    assert answers[0] == answers[1]
    assert load(tmp_path / "own/run.json")["own_arguments"] == own
    with pytest.raises(InputError, match=r"--gate was 2\.0 and is now 7\.0"):
        run(run_multidataset, **flags, **own | {"gate": 7}, output_dir=tmp_path / "own")


@pytest.mark.slow
def test_a_global_batch_is_the_same_run_on_two_processes_and_on_one(tiny_model, tmp_path, caplog):
    flags = SMALL | {"model_name_or_path": tiny_model(), "train_file": SAMPLE / "train", "max_steps": 2}
    flags |= {"global_batch_size": 6, "output_dir": tmp_path / "run"}
    two_processes(run_multidataset, **flags)
    assert load(tmp_path / "run/run.json")["arguments"]["per_device_train_batch_size"] == 3
    run(run_multidataset, **flags)
    assert "already holds this run" in caplog.text
    with pytest.raises(InputError, match="cannot be cut into 4"):
        run(run_multidataset, **flags, gradient_accumulation_steps=4)


def test_new_weights_are_not_taken_for_those_that_were_scored(tiny_model, trained, tmp_path):
    model = shutil.copytree(tiny_model(), tmp_path / "model")
    (tmp_path / "race.txt").write_text("Mira won the race.")
    flags = {"model": model, "documents": tmp_path / "race.txt", "reranker": "none", "output_dir": tmp_path / "scored"}
    flags["input_file"] = write_lines(tmp_path / "questions.jsonl", [flat()])
    run(ask, **flags)
    shutil.copytree(tiny_model("bert"), model, dirs_exist_ok=True)
    with pytest.raises(InputError, match="the input model has changed"):
        run(ask, **flags)

    reader = shutil.copytree(trained / "bert", tmp_path / "reader")
    flags = {"model": reader, "input_file": trained / "pages.jsonl", "output_dir": tmp_path / "kaggle"}
    run(run_answer, **flags)
    for name in ("model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(trained / "roberta" / name, reader)
    with pytest.raises(InputError, match="changed"):
        run(run_answer, **flags)


def test_a_revision_is_that_of_the_first_model_only(tiny_model, tmp_path, monkeypatch):
    revisions, load_checkpoint = [], preparing.load_checkpoint

    def noting(model, *words, **options):
        revisions.append(model.model_revision)
        return load_checkpoint(model, *words, **options)

    monkeypatch.setattr(preparing, "load_checkpoint", noting)
    run(
        run_expert, model_name_or_path=tiny_model(), model_revision="v2", average_with=tiny_model(), output_dir=tmp_path
    )
    assert revisions == ["v2", "main"]


def test_the_share_of_long_answers_is_of_those_questions_that_have_one(tiny_model, tmp_path, caplog):
    records = [flat("long", answer="Mira won"), *(flat(f"none {number}", answer=None) for number in range(3))]
    data = write_lines(tmp_path / "data.jsonl", records)
    run(run_expert, model_name_or_path=tiny_model(), test_file=data, max_answer_length=1, output_dir=tmp_path / "out")
    assert "100% of the gold answers are longer" in caplog.text


def test_a_reader_of_whole_pages_is_stacked_without_holding_its_logits(tiny_model, tmp_path, monkeypatch):
    data = write_lines(tmp_path / "pages.jsonl", PAGES)
    flags = SMALL | {"train_file": data, "validation_file": data, "do_train": True, "do_eval": True, "max_steps": 1}
    run(run_expert, **flags, model_name_or_path=tiny_model(), page_input="whole", output_dir=tmp_path / "whole")
    logits = ReaderLogits.read([tmp_path / "whole"])
    expected = Stack.fit("average", logits).predict(logits).results
    monkeypatch.setattr("utils.storage.saved_run.read_logits", None)
    run(run_quesbelm, readers=tmp_path / "whole", output_dir=tmp_path / "stack")
    assert expected.items() <= load(tmp_path / "stack/eval_results.json").items()


@pytest.mark.parametrize(
    ("record", "flags", "cause"),
    [
        (
            {"question": "Who?", "passage": "Rovers won.", "spans": {"spans": ["Rovers"], "types": ["span"]}},
            {"columns": "answers=spans"},
            "DROP",
        ),
        (
            {"id": "1", "question": {"text": "who"}, "document": {"tokens": {"token": ["a"]}}},
            {},
            "without `long_answer_candidates`",
        ),
    ],
)
def test_other_layouts_of_the_hub_are_named(tiny_model, tmp_path, record, flags, cause):
    data = write_lines(tmp_path / "data.jsonl", [record])
    with pytest.raises(InputError, match=cause):
        run(run_expert, model_name_or_path=tiny_model(), test_file=data, **flags, output_dir=tmp_path / "out")


def findings_of(measures, scores, unit="contexts"):
    """`scores[dataset]` has a row for each measure, with the scores of start, control and ours on 20 contexts."""
    models = ["start", "control", "ours"]
    tallies = {
        name: np.tile(np.stack([own, np.ones_like(own)], axis=-1), (20, 1, 1, 1)) for name, own in scores.items()
    }
    results = {name: {"predict_samples": 20 * len(scores)} for name in models}
    headline = compare("predict", measures, models, "start", tallies)
    return Findings(unit, "ours", results, headline=headline, outsiders=["control"])


def test_a_headline_names_the_control_and_a_loss_on_one_dataset():
    findings = findings_of(["F1"], {"news": [[0.2, 0.7, 0.7]], "nature": [[0.6, 0.4, 0.5]]})
    assert "20.0 above start, which is significant" in finding(findings)
    assert "5.0 above control" in finding(findings)
    assert "On nature alone, its F1 is 10.0 below start, which is significant" in finding(findings)
    assert "On news" not in finding(findings)
    assert lead_tables(findings)[1].rows[2] == ["control", "+5.0 (+3.4, +6.6)"]


def test_a_stacks_headline_has_both_measures():
    findings = findings_of(["long F1", "short F1"], {"dev": [[0.5, 0.5, 0.5], [0.5, 0.5, 0.3]]}, "pages")
    assert "start, it is not clearly different in long F1, and significantly worse in short F1" in finding(findings)


def test_a_compared_run_is_in_the_headline(runs, capsys):
    run(run_ensemble, experts=runs / "a", baseline=runs / "b", compare=runs / "c", output_dir=runs / "out")
    headline = capsys.readouterr().out.splitlines()[0]
    assert " b (baseline)" in headline and " c." in headline
