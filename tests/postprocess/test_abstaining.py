"""A tuned no-answer threshold: the tables, the calibration and `Reader` describe one system."""

import json

import numpy as np
import pytest
from helpers import SAMPLE, SMALL, flat, load, run, write_lines

import run_ensemble
import run_expert
from utils import Reader
from utils.data.examples import Example, QuestionSet, context_folds
from utils.errors import InputError
from utils.postprocess.answered import AnsweredQuestions
from utils.postprocess.decoding import DecodingArguments, Prediction, ScoredSpan, probabilities
from utils.postprocess.ensemble import validate


def test_each_validation_question_is_answered_at_the_best_threshold_of_the_other_folds():
    random = np.random.default_rng(0)
    examples = [Example(str(i), "Who?", f"Mira {i // 2}", ("Mira",) * (i % 3 > 0)) for i in range(60)]
    margins = np.array([random.normal(-30 if example.answers else -27, 2) for example in examples])
    predictions = [Prediction([ScoredSpan(0, 4, 0.0)], margin) for margin in margins.tolist()]
    dataset = AnsweredQuestions(QuestionSet("d", examples, may_abstain=True), predictions)
    threshold, (answered,), results = validate([dataset], DecodingArguments())

    answerable = np.array([bool(example.answers) for example in examples])
    fold = np.array(context_folds([example.context for example in examples]))

    def best_cut(rows):
        return max(sorted(margins[rows]), key=lambda cut: ((margins <= cut) == answerable)[rows].sum())

    speaks = np.array([margins[i] <= best_cut(fold != fold[i]) for i in range(60)])
    assert threshold == best_cut(fold >= 0) == results["eval_null_score_diff_threshold"]
    assert [bool(text) for text in answered.texts(threshold)] == speaks.tolist()
    assert results["eval_f1"] == pytest.approx(100 * (speaks == answerable).mean())


def test_an_abstention_is_the_likeliest_answer():
    ranked = Prediction([ScoredSpan(0, 4, 10.0)], null_score=-15.0).ranked(threshold=-29.0)
    assert ranked[0][:2] == (0, 0) and probabilities(ranked, 1.0)[0] == pytest.approx(1 / (1 + np.exp(-4)))


@pytest.fixture
def abstaining(save_logits, tmp_path):
    records = [
        flat(str(i), context=f"Mira won race {i} in {'the ' * i}end.", answer=None if i % 4 else "Mira")
        for i in range(12)
    ]
    data = write_lines(tmp_path / "v2.jsonl", records)
    member = save_logits(tmp_path / "member", validation_file=data, test_file=data, max_answer_length=3)
    run(run_ensemble, experts=member, output_dir=tmp_path / "ensemble")
    return records, member, tmp_path / "ensemble"


def test_an_ensemble_of_one_and_reader_answer_as_the_run_did(abstaining):
    records, member, ensemble = abstaining
    for split in ("eval", "predict"):
        assert load(member / split / "v2/predictions.json") == load(ensemble / split / "v2/predictions.json")
    saved = list(load(member / "predict/v2/predictions.json").values())
    assert "" in saved and load(ensemble / "ensemble.json")["max_answer_length"] == 3
    for folder in (member, ensemble):
        reader = Reader(folder, precision="fp32")
        assert [result["answer"] for result in reader(records)] == saved
        assert all(result["answer"] for result in reader(records, handle_impossible_answer=False))
    tables = (ensemble / "results.md").read_text()
    assert f"{load(ensemble / 'ensemble.json')['null_score_diff_threshold']:.2f}" in tables
    assert "v2, unanswerable, 9 questions" in tables and "§" in tables


def test_reader_refuses_a_member_with_other_windows_and_a_model_that_was_retrained(
    abstaining, save_logits, tiny_model, tmp_path
):
    _, member, ensemble = abstaining
    save_logits(member, max_seq_length=32, overwrite_output_dir=True)
    with pytest.raises(InputError, match="--max_seq_length was 48 and is now 32"):
        Reader(ensemble)
    flags = SMALL | {"model_name_or_path": tiny_model(), "train_file": SAMPLE / "train/news.jsonl", "do_train": True}
    run(run_expert, **flags, max_steps=1, output_dir=tmp_path / "model")
    save_logits(tmp_path / "logits", model_name_or_path=tmp_path / "model")
    run(run_expert, **flags, max_steps=2, output_dir=tmp_path / "model", overwrite_output_dir=True)
    with pytest.raises(InputError, match="have changed"):
        Reader(tmp_path / "logits")


def test_reader_gives_no_false_answers(tiny_model):
    reader = Reader(tiny_model("roberta"))
    with pytest.raises(InputError, match="put them in a list"):
        reader(flat(), flat())
    assert reader("Who won?", "") == {"answer": "", "score": 0, "start": 0, "end": 0}
    context = "Miralda won, Miralda won."
    lower = [result["answer"] for result in reader("Who won?", context, top_k=8)][1:]
    assert len(set(lower)) == len(lower) == 7
    assert all(set(text.replace(",", " ").replace(".", " ").split()) <= {"Miralda", "won"} for text in lower)


def test_overlap_is_told_by_content_along_the_lineage(tiny_model, tmp_path, caplog, capsys):
    train = SAMPLE / "train/news.jsonl"
    renamed = write_lines(tmp_path / "other.jsonl", map(json.loads, train.read_text().splitlines()))
    flags = SMALL | {"do_train": True, "max_steps": 1}
    run(run_expert, **flags, model_name_or_path=tiny_model(), train_file=train, output_dir=tmp_path / "parent")
    flags |= {"train_file": SAMPLE / "train/manuals.jsonl", "model_name_or_path": tmp_path / "parent"}
    run(run_expert, **flags, output_dir=tmp_path / "child")
    flags |= {"train_file": renamed, "model_name_or_path": tmp_path / "child", "validation_split": 0.3}
    run(
        run_expert,
        **flags,
        do_predict=True,
        test_file=[f"copy={train}", SAMPLE / "unseen"],
        output_dir=tmp_path / "out",
    )
    assert "copy: 16 questions are on passages that the model is trained on" in caplog.text
    marks = load(tmp_path / "out/run.json")["marks"]["model"]
    assert [marks[key] for key in ("eval_other", "predict_copy", "predict_stories")] == ["‡", "‡", ""]
    validation, tested = (tmp_path / "out/results.md").read_text(encoding="utf-8").split("Test files")
    assert "‡" in capsys.readouterr().out
    assert "‡" in validation and "‡" in tested


def test_a_gate_has_a_row_without_each_member(runs):
    run(run_ensemble, experts=[runs / name for name in "abc"], method="gate", output_dir=runs / "out")
    assert "without c" in (runs / "out/results.md").read_text()
