"""The two Trainer scripts, end to end on tiny models."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ENCODERS, ROOT, SAMPLE, TWO_PROCESSES, command, flat, load, run, write_lines
from safetensors.torch import load_file
from transformers import AutoModelForQuestionAnswering, AutoModelForSequenceClassification

import run_expert
import run_multidataset
from benchmarks import stock_trainer
from utils.errors import InputError
from utils.storage.logits import read_logits
from utils.storage.run_directory import RunDirectory
from utils.training.trainer import QuestionAnsweringTrainer


@pytest.fixture
def flags(tiny_model, tmp_path):
    return {
        "model_name_or_path": tiny_model(),
        "max_seq_length": 64,
        "doc_stride": 16,
        "use_cpu": True,
        "precision": "fp32",
        "output_dir": tmp_path / "out",
    }


@pytest.fixture
def training(flags):
    data = {"train_file": SAMPLE / "train", "validation_file": SAMPLE / "validation", "max_eval_samples": 4}
    return flags | data | {"max_steps": 4, "learning_rate": 1e-2}


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("family", ENCODERS)
def test_every_encoder_learns_its_training_questions(flags, tiny_model, tmp_path, family):
    records = [flat("a", answer="Mira"), flat("b", context="It was in old Oslo", answer="old Oslo")]
    data, out = write_lines(tmp_path / "two.jsonl", records), flags["output_dir"]
    flags |= {"model_name_or_path": tiny_model(family), "train_file": data, "test_file": data, "dropout": 0}
    run(run_expert, "--do_train", "--do_predict", **flags, learning_rate=2e-2, max_steps=30)
    assert load(out / "predict/two/predictions.json") == {"a": "Mira", "b": "old Oslo"}
    assert load(out / "predict_results.json")["predict_two_f1"] == 100
    assert not AutoModelForQuestionAnswering.from_pretrained(out, output_loading_info=True)[1]["missing_keys"]


@pytest.mark.parametrize("labels", [1, 3])
def test_a_classifier_in_half_precision_can_be_the_starting_checkpoint(
    training, tiny_model, tiny_tokenizer, tmp_path, labels
):
    classifier = AutoModelForSequenceClassification.from_pretrained(tiny_model("bert"), num_labels=labels)
    classifier.half().save_pretrained(tmp_path / "classifier")
    tiny_tokenizer("bert").save_pretrained(tmp_path / "classifier")
    run(run_multidataset, **training | {"model_name_or_path": tmp_path / "classifier", "max_steps": 1})
    head = weights(training["output_dir"])["qa_outputs.weight"]
    assert (head.shape, head.dtype) == ((2, 16), torch.float32)


def test_the_batches_that_training_sees_are_balanced(flags, tmp_path, monkeypatch):
    # The length of a window tells its dataset.
    for name, size in {"one": 40, "one two": 6, "one two three": 2}.items():
        write_lines(tmp_path / "data" / name, [flat(str(i), context=f"Mira {name}") for i in range(size)])
    seen, step = [], QuestionAnsweringTrainer.training_step

    def spy(self, model, inputs, count):
        seen.append(inputs["attention_mask"].sum(dim=1).unique(return_counts=True)[1].tolist())
        return step(self, model, inputs, count)

    monkeypatch.setattr(QuestionAnsweringTrainer, "training_step", spy)
    run(run_multidataset, **flags, train_file=tmp_path / "data", per_device_train_batch_size=6, num_train_epochs=2)
    assert seen == [[2, 2, 2]] * 16


def test_the_saved_model_and_logits_are_those_of_the_best_step(training, flags, tmp_path):
    out = training["output_dir"]
    run(run_multidataset, **training | {"learning_rate": 0.05, "max_steps": 6}, eval_steps=1, save_total_limit=9)
    history = {
        row["step"]: row["eval_f1"] for row in load(out / "trainer_state.json")["log_history"] if "eval_f1" in row
    }
    best = max(history, key=history.get)
    assert best != 6, "this run cannot tell the best step from the last"
    assert load(out / "eval_results.json")["eval_f1"] == history[best]
    torch.testing.assert_close(weights(out), weights(out / f"checkpoint-{best}"), rtol=0, atol=0)
    again = flags | {"model_name_or_path": out, "output_dir": tmp_path / "again"}
    run(run_expert, **again, validation_file=SAMPLE / "validation", max_eval_samples=4)
    first, second = (read_logits(folder / "eval/news/logits.parquet") for folder in (out, tmp_path / "again"))
    assert first.weights_fingerprint == second.weights_fingerprint
    np.testing.assert_array_equal(first.rows[0].logits, second.rows[0].logits)


def test_repeated_ids_hidden_labels_and_empty_contexts(flags, tmp_path):
    write_lines(tmp_path / "data/de", [flat(context="won", answer="won")])
    write_lines(tmp_path / "data/en", [flat(context="race", answer="race"), flat("q2", context="rain", answer="bus")])
    write_lines(tmp_path / "data/hidden", [flat("z", context="", answer=None), flat("b", context=",", answer=None)])
    out = flags["output_dir"]
    run(run_expert, **flags, test_file=tmp_path / "data", handle_impossible_answer=False)
    assert load(out / "predict/en/predictions.json") == {"q1": "race", "q2": "rain"}
    results = load(out / "predict_results.json")
    assert [results[f"predict_{key}"] for key in ("de_f1", "en_f1", "macro_f1")] == [100, 50, 75]
    assert results["predict_f1"] == pytest.approx(200 / 3)
    assert not any("hidden" in key for key in results)
    with (out / "predict/submission.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["Id", "Predicted"], ["b", ","], ["z", ""]]


def test_unanswerable_questions_are_seen_and_the_tuned_threshold_goes_to_the_test_files(flags, tmp_path):
    records = [flat(str(i), context=word, answer=None if i % 3 == 0 else word) for i, word in enumerate("bcdefghijklm")]
    data, out = write_lines(tmp_path / "v2", records), flags["output_dir"]
    run(run_expert, **flags, validation_file=data, test_file=data)
    tuned, applied = load(out / "eval_results.json"), load(out / "predict_results.json")
    assert (tuned["eval_v2_NoAns_total"], tuned["eval_null_score_diff_threshold"]) == (4, tuned["eval_best_f1_thresh"])
    assert applied["predict_null_score_diff_threshold"] == tuned["eval_best_f1_thresh"] != 0
    answers = load(out / "predict/v2/predictions.json")
    right = sum(answers[record["id"]] == "".join(record["answers"]["text"]) for record in records)
    assert applied["predict_f1"] == pytest.approx(tuned["eval_best_f1"]) == pytest.approx(100 * right / 12)


def test_bf16_and_padding_to_the_maximum_change_the_logits_only_by_rounding(flags, tmp_path):
    logits = {}
    for name, change in {"plain": {}, "padded": {"pad_to_max_length": True}, "bf16": {"precision": "bf16"}}.items():
        run(run_expert, **flags | change | {"output_dir": tmp_path / name}, test_file=SAMPLE / "unseen")
        logits[name] = read_logits(tmp_path / name / "predict/stories/logits.parquet").rows[0].logits
    np.testing.assert_allclose(logits["padded"], logits["plain"], atol=1e-6)
    assert 1e-6 < np.abs(logits["bf16"] - logits["plain"]).max() < 1e-2


def test_frozen_layers_keep_their_weights(training):
    run(run_multidataset, **training, freeze_layers=1)
    before, after = weights(training["model_name_or_path"]), weights(training["output_dir"])
    assert {name for name in before if not torch.equal(before[name], after[name])} <= {
        "qa_outputs.weight",
        "qa_outputs.bias",
    }
    assert not torch.equal(before["qa_outputs.weight"], after["qa_outputs.weight"])


def test_a_stopped_run_resumes_to_the_same_weights(training, tmp_path, monkeypatch):
    training |= {"max_steps": 15, "eval_strategy": "no", "save_steps": 7, "do_train": True}
    run(run_multidataset, **training | {"output_dir": tmp_path / "unbroken"})
    steps, step = [], QuestionAnsweringTrainer.training_step

    def stop_once(self, *inputs):
        steps.append(self.state.global_step)
        if steps == list(range(10)):
            raise KeyboardInterrupt
        return step(self, *inputs)

    monkeypatch.setattr(QuestionAnsweringTrainer, "training_step", stop_once)
    with pytest.raises(KeyboardInterrupt):
        run(run_multidataset, **training)
    (training["output_dir"] / "checkpoint-14").mkdir()  # As if it had died while saving.
    run(run_multidataset, **training)
    assert steps[10:] == list(range(7, 15))
    torch.testing.assert_close(weights(training["output_dir"]), weights(tmp_path / "unbroken"), rtol=0, atol=0)


def test_a_finished_run_is_kept_unless_told_to_overwrite(training):
    marker = training["output_dir"] / "run.json"
    run(run_multidataset, **training)
    written = marker.stat().st_mtime_ns
    run(run_multidataset, **training)
    with pytest.raises(InputError, match="--seed was 42 and is now 1"):
        run(run_multidataset, **training, seed=1)
    with pytest.raises(InputError, match="the input train/manuals has changed"):
        run(run_multidataset, **training | {"train_file": SAMPLE / "train/news.jsonl"})
    assert marker.stat().st_mtime_ns == written
    run(run_multidataset, **training, seed=1, overwrite_output_dir=True)
    assert load(marker)["arguments"]["seed"] == 1


def test_a_users_own_folder_is_never_overwritten(training):
    own = write_lines(training["output_dir"] / "eval/mine.jsonl", [flat()])
    with pytest.raises(InputError, match="not from a run of these scripts"):
        run(run_multidataset, **training, overwrite_output_dir=True)
    assert own.exists()


def test_a_second_run_on_one_directory_is_refused(training):
    first = RunDirectory(training["output_dir"], "other", {}, {}, [])
    first.begin(overwrite=False)
    with pytest.raises(InputError, match="Another run is writing"):
        run(run_multidataset, **training)


def test_a_dry_run_writes_nothing(training, capsys):
    run(run_multidataset, **training, dry_run=True)
    assert "An epoch trains on" in capsys.readouterr().out
    assert not training["output_dir"].exists()


@pytest.mark.parametrize(
    ("script", "change", "message"),
    [
        (run_expert, {"do_train": True}, "one dataset"),
        (run_multidataset, {"max_seq_length": 1024}, "at most 512"),
        (run_multidataset, {"doc_stride": 128}, "--doc_stride 128 is too large"),
        (run_multidataset, {"metric_for_best_model": "accuracy"}, "Choose from f1"),
        (run_multidataset, {"model_name_or_path": "./nowhere"}, "no such directory"),
        (run_multidataset, {"model_name_or_path": SAMPLE}, "cannot be loaded"),
        (run_multidataset, {"freeze_layers": 2}, "from 0 to 1"),
        (run_multidataset, {"do_predict": True}, "needs --test_file"),
        (run_multidataset, {"resume_from_checkpoint": "nowhere"}, "no checkpoint"),
    ],
)
def test_mistakes_show_before_anything_is_written(training, script, change, message):
    with pytest.raises(InputError, match=message):
        run(script, **training | change)
    assert not training["output_dir"].exists()


@pytest.mark.slow
def test_two_processes_equal_one_with_twice_the_batch(training, tmp_path):
    training |= {"dropout": 0, "optim": "sgd", "eval_steps": 2, "per_device_eval_batch_size": 3}
    run(run_multidataset, **training | {"output_dir": tmp_path / "one"}, per_device_train_batch_size=8)
    launch = command(*TWO_PROCESSES, ROOT / "run_multidataset.py", **training, per_device_train_batch_size=4)
    subprocess.run(launch, check=True, timeout=300)
    assert load(training["output_dir"] / "run.json")["hardware"]["processes"] == 2
    one, two = tmp_path / "one", training["output_dir"]
    torch.testing.assert_close(weights(two), weights(one))
    assert load(two / "eval/news/predictions.json") == load(one / "eval/news/predictions.json")
    assert len({load(each / "trainer_state.json")["best_global_step"] for each in (one, two)}) == 1
    for name in ("manuals", "news", "science"):  # A last batch that is not full adds no rows.
        ours, theirs = (read_logits(each / f"eval/{name}/logits.parquet").rows for each in (two, one))
        for row, twin in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(row.logits, twin.logits, atol=1e-5)


@pytest.mark.slow
def test_a_real_model_scores_as_it_does_under_the_stock_trainer(real_data, tmp_path, monkeypatch):
    data, model = (
        real_data / "robustqa/oodomain_val/relation_extraction",
        "distilbert/distilbert-base-cased-distilled-squad",
    )
    monkeypatch.setattr(sys, "argv", command("stock", "predict", "tuned", model, data, tmp_path / "stock", 16))
    monkeypatch.setattr(stock_trainer, "native_precision", lambda cpu: "fp32")
    stock_trainer.main()
    for precision in ("fp32", "int8"):
        run(
            run_expert,
            model_name_or_path=model,
            test_file=data,
            precision=precision,
            use_cpu=True,
            output_dir=tmp_path / precision,
        )
    stock, exact, rounded = (
        load(tmp_path / name / "predict_results.json")["predict_f1"] for name in ("stock", "fp32", "int8")
    )
    assert exact == pytest.approx(stock, abs=0.01) and exact > 70
    assert rounded == pytest.approx(exact, abs=2)  # Of 128 questions, each counts 0.8.


def test_many_long_gold_answers_get_a_warning(flags, tmp_path, caplog):
    data = write_lines(tmp_path / "wordy", [flat(context="a b c d", answer="a b c"), flat("q2")])
    run(run_expert, **flags, test_file=data, max_answer_length=2, dry_run=True)
    assert "50% of the gold answers are longer than --max_answer_length 2" in caplog.text


def test_a_models_own_code_runs_only_when_asked_for(flags, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = shutil.copytree(tiny_model(), tmp_path / "custom")
    config = load(folder / "config.json") | {"model_type": "custom", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text("raise SystemExit('it ran')")
    with pytest.raises(InputError, match="custom code"):
        run(run_expert, **flags | {"model_name_or_path": folder}, test_file=SAMPLE / "unseen")


@pytest.mark.slow
def test_a_hub_that_cannot_be_reached_gives_a_short_error(tmp_path):
    with socket.socket() as closed:  # Bound but not listening, so that connections are refused.
        closed.bind(("127.0.0.1", 0))
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        # The Hub's client would sleep for half a minute between its attempts.
        code = "import runpy, time; time.sleep = lambda _: None; runpy.run_path('run_answer.py', run_name='__main__')"
        script = command(sys.executable, "-c", code, model="some/model", question="Who?", context="Mira")
        ended = subprocess.run(script, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert ended.returncode == 2 and "Traceback" not in ended.stderr
    assert ended.stderr.splitlines()[-1].startswith("error: The model some/model cannot be loaded")
