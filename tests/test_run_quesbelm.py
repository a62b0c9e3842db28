"""QuesBELM's stages, end to end on tiny models and made-up pages."""

import json
import math
import os
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import (
    BIG_ID,
    ENCODERS,
    OTHER,
    PAGES,
    ROOT,
    SAMPLE,
    SMALL,
    command,
    load,
    page,
    run,
    two_processes,
    write_lines,
)
from safetensors.torch import load_file
from transformers import AutoModelForQuestionAnswering

import run_ensemble
import run_expert
import run_multidataset
import run_quesbelm
from utils.data.examples import AnswerType
from utils.errors import InputError
from utils.pages.draws import Selection
from utils.training.losses import WindowLogits, span_and_type_loss
from utils.training.trainer import QuestionAnsweringTrainer


def predict(trained, output_dir, **flags):
    run(run_expert, **SMALL | {"model_name_or_path": trained / "bert"} | flags, output_dir=output_dir)
    return output_dir


@pytest.mark.slow
def test_the_stack_gives_every_kind_of_answer_without_torch(trained, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    flags = command(readers=[trained / "bert", trained / "roberta"], output_dir=tmp_path / "stack")
    script = [sys.executable, ROOT / "run_quesbelm.py", *flags]
    printed = subprocess.check_output(script, env={"PYTHONPATH": str(tmp_path)}, text=True)
    assert all(f"| {name} " in printed for name in ("bert", "roberta", "stack"))
    results = load(tmp_path / "stack/predict_results.json")
    assert [results[f"predict_{key}"] for key in ("long_f1", "short_f1", "candidate_recall")] == [100] * 3
    rows = dict(line.split(",") for line in (tmp_path / "stack/predict/submission.csv").read_text().splitlines())
    assert {name: text for name, text in rows.items() if text} == {
        "example_id": "PredictionString",
        f"{BIG_ID}_long": "7:12",
        f"{BIG_ID}_short": "9:10",
        "2_long": "3:7",
        "2_short": "YES",
        "3_long": "7:11",
        "3_short": "NO",
        "4_long": "7:12",
    }
    assert len(rows) == 1 + 2 * len(PAGES)
    predictions = load(tmp_path / "stack/predict/pages/predictions.json")["predictions"]
    assert [each["example_id"] for each in predictions] == [BIG_ID, 2, 3, 4, 5, 6]
    assert [each["long_answer"]["start_token"] >= 0 for each in predictions[4:]] == [True, False]
    definition = load(tmp_path / "stack/ensemble.json")
    assert [sum(definition[key]) for key in ("weights", "word_weights")] == pytest.approx([1, 1])
    assert definition["long_threshold"] == load(tmp_path / "stack/eval_results.json")["eval_long_threshold"] > 0.5


def test_a_stack_of_one_equals_its_reader_and_the_official_score(trained, tmp_path, capsys):
    run(run_quesbelm, readers=trained / "roberta", output_dir=tmp_path)
    for file in ("eval_results.json", "predict_results.json", "predict/pages/predictions.json"):
        assert load(tmp_path / file) == load(trained / "roberta" / file)
    capsys.readouterr()
    run(run_quesbelm, score=tmp_path / "predict/pages/predictions.json", gold=trained / "pages.jsonl")
    assert json.loads(capsys.readouterr().out)["short-best-threshold-f1"] == 1


def test_the_recall_in_the_tables_is_the_stacks_and_not_the_baselines(trained, tmp_path, capsys):
    cut = predict(
        trained,
        tmp_path / "cut",
        test_file=trained / "pages.jsonl",
        candidates_from=trained / "bert",
        top_k=1,
        min_candidate_score=1,
    )
    capsys.readouterr()
    run(run_quesbelm, readers=cut, baseline=trained / "bert", output_dir=tmp_path / "stack")
    assert "The candidates read hold 0.0% of the gold" in capsys.readouterr().out


def test_the_checkpoint_keeps_its_head_and_is_an_ordinary_one_too(trained, tmp_path):
    predict(trained, tmp_path, test_file=trained / "pages.jsonl")
    assert load(tmp_path / "predict/pages/predictions.json") == load(trained / "bert/predict/pages/predictions.json")
    assert not AutoModelForQuestionAnswering.from_pretrained(trained / "bert", output_loading_info=True)[1][
        "missing_keys"
    ]


@pytest.mark.parametrize(("kind", "choices"), [(AnswerType.SHORT, 8 * 8 * 5), (AnswerType.LONG, 5)])
def test_the_loss_sums_three_terms_and_skips_the_span_where_there_is_none(kind, choices):
    window = {"start_position": torch.tensor(1), "end_position": torch.tensor(2), "answer_type": torch.tensor(kind)}
    loss = span_and_type_loss(WindowLogits(torch.zeros(8), torch.zeros(8), torch.zeros(5)), window)
    assert loss.item() == pytest.approx(math.log(choices))


def test_a_cut_gold_answer_counts_against_recall_and_an_emptied_page_abstains(trained, tmp_path):
    # The same page, but its gold is now the candidate that the ranker rejects.
    moved = write_lines(tmp_path / "moved", [page(BIG_ID, [OTHER, "<P> then Mira won </P>"], 0), PAGES[1], PAGES[4]])
    cut = {"candidates_from": trained / "bert", "top_k": 1, "min_candidate_score": 0.5}
    out = predict(trained, tmp_path / "out", test_file=[moved, write_lines(tmp_path / "none", PAGES[4:])], **cut)
    results = load(out / "predict_results.json")
    assert (results["predict_candidate_recall"], results["predict_long_recall"]) == (50, 50)
    assert load(out / "predict/moved/predictions.json")["predictions"][2]["long_answer"]["start_token"] == -1
    run(run_quesbelm, readers=out, output_dir=tmp_path / "stack")
    assert load(tmp_path / "stack/predict_results.json") == results


def test_workers_prepare_the_same_shards(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("utils.training.pages.SHARD_PAGES", 2)
    predict(trained, tmp_path / "alone", score_file=trained / "pages.jsonl")
    main, prepare = os.getpid(), Selection.prepare
    monkeypatch.setattr(Selection, "prepare", lambda *words: None if os.getpid() == main else prepare(*words))
    predict(trained, tmp_path / "workers", score_file=trained / "pages.jsonl", preprocessing_num_workers=2)
    alone, workers = (sorted((tmp_path / name).glob("scores/pages/*")) for name in ("alone", "workers"))
    assert len(alone) == 3 and [file.read_bytes() for file in alone] == [file.read_bytes() for file in workers]


def test_scoring_goes_on_from_its_shards_without_training_again(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("utils.training.pages.SHARD_PAGES", 2)
    data, calls, compute = trained / "pages.jsonl", [], QuestionAnsweringTrainer.compute_logits

    def stop_once(self, windows):
        calls.append(windows.questions.examples[0].id)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return compute(self, windows)

    monkeypatch.setattr(QuestionAnsweringTrainer, "compute_logits", stop_once)
    flags = {"train_file": data, "do_train": True, "score_file": data, "bootstrap": True}
    with pytest.raises(KeyboardInterrupt):
        predict(trained, tmp_path / "out", **flags)
    with pytest.raises(InputError, match="has not finished"):
        predict(trained, tmp_path / "later", test_file=data, candidates_from=tmp_path / "out", top_k=1)
    monkeypatch.setattr(QuestionAnsweringTrainer, "train", None)
    predict(trained, tmp_path / "out", **flags)
    assert calls == [f"{BIG_ID}:0", "3:0", "3:0", "5:0"]
    arguments = load(tmp_path / "out/run.json")["arguments"]
    assert [arguments[key] for key in ("per_device_train_batch_size", "learning_rate", "num_train_epochs")] == [
        24,
        3e-5,
        4,
    ]


@pytest.mark.slow
def test_two_processes_equal_one(trained, tmp_path):
    data = trained / "pages.jsonl"
    flags = SMALL | {
        "model_name_or_path": trained / "bert",
        "train_file": data,
        "validation_file": data,
        "optim": "sgd",
    }
    flags |= {"hard_negatives_from": trained / "bert", "score_file": data, "do_train": True, "do_eval": True}
    run(run_expert, **flags, learning_rate=1, per_device_train_batch_size=4, output_dir=tmp_path / "one")
    two_processes(run_expert, **flags, learning_rate=1, per_device_train_batch_size=2, output_dir=tmp_path / "two")
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("one", "two")))


def test_mistakes_in_the_model_stage(trained, tmp_path):
    data, out = trained / "pages.jsonl", tmp_path / "out"
    unknown = write_lines(tmp_path / "unknown", [page(99, [OTHER, OTHER], 0)])
    changed = write_lines(tmp_path / "changed", [page(2, [OTHER])])
    cut = {"candidates_from": trained / "bert", "top_k": 1}
    mistakes = {
        "no trained answer-type head": {"test_file": data, "model_name_or_path": ENCODERS["distilbert"]},
        "no scores for the page 99": {"test_file": unknown, **cut},
        "no scores for the page 99.": {
            "train_file": unknown,
            "do_train": True,
            "hard_negatives_from": trained / "bert",
        },
        "other candidates": {"test_file": changed, **cut},
        "goes together with --top_k": {"test_file": data, "top_k": 4},
        "is for Natural Questions pages": {"test_file": SAMPLE / "unseen", **cut},
        "not mixed with questions": {"test_file": [SAMPLE / "unseen", data]},
    }
    for message, flags in mistakes.items():
        with pytest.raises(InputError, match=message):
            predict(trained, out, **flags)
    with pytest.raises(InputError, match=r"Pages go to run_expert\.py"):
        run(run_multidataset, train_file=data, output_dir=out)
    assert not out.exists()


def test_mistakes_in_the_stack(trained, tmp_path, caplog):
    all_pages = predict(trained, tmp_path / "all", test_file=trained / "pages.jsonl")
    fewer = predict(trained, tmp_path / "fewer", test_file=write_lines(tmp_path / "pages", PAGES[:3]))
    twins = [all_pages, shutil.copytree(all_pages, tmp_path / "twin")]
    mistakes = {
        "has the page 4, and .*fewer does not": {"readers": [all_pages, fewer]},
        "weights cannot be fitted": {"readers": twins},
        "2 readers and 1 --weights": {"readers": twins, "weights": 1},
        "2 readers and 3 --word_weights": {"readers": twins, "word_weights": [1, 1, 1]},
        "not all 0": {"readers": twins, "weights": [0, 0]},
    }
    for message, flags in mistakes.items():
        with pytest.raises(InputError, match=message):
            run(run_quesbelm, **flags, output_dir=tmp_path / "out")
    assert "are the same model" in caplog.text
    with pytest.raises(InputError, match=r"run_quesbelm\.py combines"):
        run(run_ensemble, experts=all_pages, output_dir=tmp_path / "out")


@pytest.mark.slow
def test_real_pages_give_the_same_answers_in_both_formats(trained, real_data, tmp_path):
    files = [real_data / f"nq/dev_pages.{name}.jsonl.gz" for name in ("original", "simplified")]
    out = predict(trained, tmp_path, test_file=files, max_seq_length=384)
    original, simplified = (load(path) for path in sorted(out.glob("predict/*/nbest_predictions.json")))
    spans = [
        span for ranked in original.values() for row in ranked for span in [row["long_answer"], *row["short_answers"]]
    ]
    assert len(original) == 14 and all(0 <= span["start_byte"] < span["end_byte"] for span in spans)
    for span in spans:
        span.update(start_byte=-1, end_byte=-1)
    assert original == simplified


def test_a_run_stored_in_format_1_still_opens(trained, tmp_path):
    stored = ROOT / "tests/stored/format_1/reader"
    run(run_quesbelm, readers=stored, output_dir=tmp_path / "stack")
    found, kept = (
        load(folder / "predict/tiny/predictions.json")["predictions"] for folder in (tmp_path / "stack", stored)
    )
    assert [(row["long_answer"], row["short_answers"]) for row in found] == [
        (row["long_answer"], row["short_answers"]) for row in kept
    ]
    data = write_lines(tmp_path / "tiny", PAGES[:1])
    cut = predict(trained, tmp_path / "cut", test_file=data, candidates_from=stored, top_k=1)
    assert load(cut / "predict/tiny/predictions.json")["predictions"][0]["long_answer"] == kept[0]["long_answer"]
