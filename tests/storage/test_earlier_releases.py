"""What earlier releases have stored is neither removed nor rewritten when its command is repeated."""

import shutil

import pytest
from helpers import ROOT, SAMPLE, SMALL, load, run

import run_ensemble
import run_expert
import run_quesbelm
from utils.commands import export


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/stored", tmp_path / "stored")


@pytest.mark.parametrize(
    "name",
    ["format_1/ensemble", "format_2/routed", "format_3/ensemble", "format_4/ensemble"]
    + [f"format_{number}/stack" for number in (1, 2, 3, 4)],
)
def test_a_stored_combination_is_kept(stored, monkeypatch, caplog, name):
    monkeypatch.chdir((stored / name).parent)
    record, before = load(stored / name / "run.json"), contents(stored)
    flags = {flag: value for flag, value in record["arguments"].items() if value}
    run(run_ensemble if record["stage"] == "run_ensemble.py" else run_quesbelm, **flags)
    assert "already holds this run" in caplog.text
    assert before.items() <= contents(stored).items()


@pytest.mark.parametrize(("bundle", "model"), [("bundle_1", "format_2/one"), ("bundle_2", "format_3/ensemble")])
def test_a_stored_bundle_is_kept(stored, caplog, bundle, model):
    before = contents(stored)
    run(export, model=stored / model, output_dir=stored / bundle)
    assert "already holds this run" in caplog.text
    assert before.items() <= contents(stored).items()


def test_only_what_was_deleted_is_written_again(tiny_model, tmp_path):
    flags = SMALL | {"model_name_or_path": tiny_model(), "train_file": SAMPLE / "train/news.jsonl", "max_steps": 2}
    flags |= {"validation_file": SAMPLE / "validation", "do_train": True, "do_eval": True, "lora_rank": 2}
    run(run_expert, **flags, keep_checkpoints=True, output_dir=tmp_path / "run")
    run(run_ensemble, experts=tmp_path / "run", output_dir=tmp_path / "report")
    whole = contents(tmp_path)
    assert tmp_path / "run/checkpoint-2/optimizer.pt" in whole
    deleted = [tmp_path / name for name in ("run/results.md", "run/eval/news/logits.parquet", "report/results.csv")]
    for path in deleted:
        path.unlink()
    times = {path: path.stat().st_mtime_ns for path in contents(tmp_path)}
    run(run_expert, **flags, output_dir=tmp_path / "run")
    run(run_ensemble, experts=tmp_path / "run", output_dir=tmp_path / "report")
    assert contents(tmp_path) == whole
    assert {path: path.stat().st_mtime_ns for path in times} == times
