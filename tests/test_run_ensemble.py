import json
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from helpers import ROOT, SAMPLE, command, flat, load, run, write_lines

import run_ensemble
from utils.errors import InputError
from utils.storage.logits import read_logits

STORIES = SAMPLE / "unseen/stories.jsonl"


def test_an_ensemble_of_one_equals_its_expert(runs):
    run(run_ensemble, experts=runs / "a", output_dir=runs / "out")
    for file in ("eval_results.json", "predict_results.json", "eval/news/predictions.json"):
        assert load(runs / "a" / file).items() <= load(runs / "out" / file).items()
    ours, theirs = (load(runs / name / "predict/stories/nbest_predictions.json") for name in ("out", "a"))
    for lists in (ours, theirs):  # The ensemble's probabilities are calibrated.
        assert lists and all(
            sum(entry.pop("probability") for entry in own) == pytest.approx(1) for own in lists.values()
        )
    assert ours == theirs


def test_an_expert_given_twice_is_reported_and_changes_no_answer(runs, caplog):
    run(run_ensemble, experts=[runs / "a", runs / "a"], output_dir=runs / "out")
    assert "are the same model" in caplog.text
    assert list(load(runs / "out/run.json")["scores"]) == ["a", "a (2)", "ensemble"]
    assert load(runs / "out/predict/stories/predictions.json") == load(runs / "a/predict/stories/predictions.json")


@pytest.mark.slow
def test_the_script_needs_no_torch_and_prints_every_model(runs):
    (runs / "block").mkdir()
    (runs / "block/torch.py").write_text("raise SystemExit('torch was imported')")
    flags = command(experts=["a", "c"], baseline="b", output_dir="out")
    script = [sys.executable, ROOT / "run_ensemble.py", *flags]
    printed = subprocess.check_output(script, cwd=runs, env={"PYTHONPATH": "block"}, text=True)
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in printed.splitlines() if "|" in line]
    assert rows[0] == ["model", "F1", "gain", "EM"]
    for row, (name, folder) in zip(
        rows[2:], {"b (baseline)": "b", "a": "a", "c": "c", "ensemble": "out"}.items(), strict=True
    ):
        results = load(runs / folder / "predict_results.json")
        assert [row[0], row[1], row[3]] == [
            name,
            f"{results['predict_f1']:.1f}",
            f"{results['predict_exact_match']:.1f}",
        ]
    assert "| manuals, 8 questions | news, 8 questions |" in (runs / "out/results.md").read_text(encoding="utf-8")
    assert [member["path"] for member in load(runs / "out/ensemble.json")["members"]] == ["../a", "../c"]


def test_a_further_expert_shares_only_what_is_the_same(runs):
    paths = [runs / name / "predict/stories/logits.parquet" for name in "abc"]
    first = read_logits(paths[0])
    for path, same_tokens in zip(paths[1:], (True, False), strict=True):
        shared, alone = read_logits(path, like=first), read_logits(path)
        assert shared.questions == alone.questions and shared.questions.examples[0] is first.questions.examples[0]
        for row, own, twin in zip(shared.rows, alone.rows, first.rows, strict=True):
            assert (row.offsets.tolist(), row.logits.tolist()) == (own.offsets.tolist(), own.logits.tolist())
            assert (row.offsets is twin.offsets) == same_tokens


def test_data_files_may_be_gone_and_questions_in_another_order(runs, save_logits):
    turned = runs / "stories.jsonl"
    turned.write_text("\n".join(reversed(STORIES.read_text().splitlines())))
    save_logits(runs / "turned", "bert", test_file=turned)
    turned.unlink()
    for second in ("b", "turned"):
        run(run_ensemble, experts=[runs / "a", runs / second], output_dir=runs / f"with_{second}")
    assert len({str(load(runs / f"with_{second}/predict/stories/predictions.json")) for second in ("b", "turned")}) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("stories-1-2", "other", "has the question stories-1-2, and .*other does not"),
        ("Where did he hide it?", "Where?", "disagree on the question of stories-2-2"),
        ("He offered", "She offered", "disagree on the context of stories-4-1"),
    ],
)
def test_experts_that_scored_different_questions_are_refused(runs, save_logits, old, new, message):
    (runs / "stories").write_text(STORIES.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        run(
            run_ensemble,
            experts=[runs / "a", save_logits(runs / "other", test_file=runs / "stories")],
            output_dir=runs / "out",
        )
    assert not (runs / "out").exists()


def test_a_missing_dataset_is_named(runs, save_logits):
    other = save_logits(runs / "other", validation_file=SAMPLE / "validation/news.jsonl")
    with pytest.raises(InputError, match="has logits for eval/manuals"):
        run(run_ensemble, experts=runs / "a", baseline=other, output_dir=runs / "out")


def newer_format(path):
    table = pq.read_table(path)
    pq.write_table(table.replace_schema_metadata({"qa_experts": json.dumps({"format_version": 99})}), path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda runs, file: (runs / "a/run.json").rename(runs / "a/run.started.json"), "has not finished"),
        (lambda runs, file: (runs / "a/model.safetensors").write_text("new"), "weights in .* have changed"),
        (lambda runs, file: shutil.copy(runs / "b" / file, runs / "a" / file), "comes from other weights"),
        (lambda runs, file: (runs / "a" / file).write_bytes((runs / "a" / file).read_bytes()[:-50]), "cannot be read"),
        (lambda runs, file: newer_format(runs / "a" / file), "format version 99"),
    ],
)
def test_unfinished_stale_or_damaged_logits_are_refused(runs, damage, message):
    damage(runs, "predict/stories/logits.parquet")
    with pytest.raises(InputError, match=message):
        run(run_ensemble, experts=runs / "a", output_dir=runs / "out")


def test_an_expert_is_never_overwritten(runs):
    with pytest.raises(InputError, match="one of the inputs"):
        run(run_ensemble, experts=runs / "a", output_dir=runs / "a", overwrite_output_dir=True)
    (runs / "b/model.safetensors").touch()
    with pytest.raises(InputError, match="holds a trained model"):
        run(run_ensemble, experts=runs / "a", output_dir=runs / "b", overwrite_output_dir=True)


def test_a_run_stored_in_format_1_still_opens(tmp_path):
    stored = ROOT / "tests/stored/format_1/expert"
    run(run_ensemble, experts=stored, output_dir=tmp_path)
    assert load(tmp_path / "predict/tiny/predictions.json") == load(stored / "predict/tiny/predictions.json")
    example = read_logits(stored / "predict/tiny/logits.parquet").questions.examples[0]
    assert (example.context, example.answers, example.spans) == ("Mira lives in Zürich.", ("Zürich",), ((14, 20),))


def test_score_prints_the_official_keys(tmp_path, capsys):
    (tmp_path / "answers.json").write_text(json.dumps({"q1": "Mira won", "q3": ""}))

    def score(*records):
        run(run_ensemble, score=tmp_path / "answers.json", gold=write_lines(tmp_path / "gold", records))
        return json.loads(capsys.readouterr().out)

    assert score(flat(), flat("q2")) == pytest.approx({"exact_match": 0, "f1": 100 / 3})
    assert score(flat(), flat("q2", answer=None), flat("q3", answer=None)) == pytest.approx(
        {"exact": 100 / 3, "f1": 500 / 9, "total": 3}
        | {"HasAns_exact": 0, "HasAns_f1": 200 / 3, "HasAns_total": 1}
        | {"NoAns_exact": 50, "NoAns_f1": 50, "NoAns_total": 2}
    )


def test_a_mistake_ends_the_script_with_one_line(tmp_path):
    script = [sys.executable, ROOT / "run_ensemble.py", "--experts", "nowhere", "--output_dir", "out"]
    ended = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (
        2,
        "error: nowhere: no such directory. Give the --output_dir of a stage that has finished.\n",
    )
