"""What a command replaces stays whole until its replacement has passed its checks."""

import itertools
import os
import shutil

import pytest
from helpers import ROOT, SAMPLE, SMALL, load, run, write_lines
from huggingface_hub import HfApi

import run_distill
import run_ensemble
import run_expert
from utils import DocumentIndex, InputError, Reader
from utils.commands import export
from utils.files import finish_replacing, replace_files
from utils.storage.saved_run import SavedRun


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def finished(tiny_model, tmp_path_factory):
    flags = SMALL | {"train_file": SAMPLE / "train/news.jsonl", "do_train": True, "max_steps": 2}
    folder = tmp_path_factory.mktemp("finished")
    run(run_expert, **flags, model_name_or_path=tiny_model(), output_dir=folder / "multi")
    run(run_expert, **flags, model_name_or_path=folder / "multi", lora_rank=1, output_dir=folder / "adapter")
    return folder, flags | {"model_name_or_path": tiny_model(), "overwrite_output_dir": True}


@pytest.fixture
def again(finished, tmp_path):
    shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)
    return finished[1] | {"output_dir": tmp_path / "multi"}


def test_a_stop_at_any_operation_leaves_all_the_old_files_or_all_the_new(tmp_path, monkeypatch):
    old, new, outcomes = {"a": b"1", "gone/b": b"1", "c/d": b"1"}, {"a": b"2", "c/d": b"2", "e/f": b"2"}, []
    for stop in itertools.count(1):
        folder, calls = tmp_path / str(stop), itertools.count(1)
        for name, data in (old | {"mine": b"0"} | {f".replacement/{name}": new[name] for name in new}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)

        def stopping(operation, calls=calls, stop=stop):
            def call(*words, **options):
                if next(calls) >= stop:
                    raise KeyboardInterrupt
                return operation(*words, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir"):
                patch.setattr(os, name, stopping(getattr(os, name)))
            try:
                replace_files(folder, [folder / name for name in old])
                break
            except KeyboardInterrupt:
                pass
        finish_replacing(folder)
        found = {name: data for name, data in contents(folder).items() if not name.startswith(".replacement")}
        outcomes.append([old | {"mine": b"0"}, new | {"mine": b"0"}].index(found))
    assert outcomes == sorted(outcomes) and outcomes.count(0) > 1 and outcomes.count(1) > 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learning_rate": 1e30, "max_steps": 5}, "is nan|not finite"),
        ({"learning_rate": 1e30, "max_steps": 1}, "not finite"),
        ({"push_to_hub": True}, "wrong token"),
    ],
)
def test_a_retraining_that_fails_leaves_the_old_run(again, monkeypatch, changes, message):
    def refuse(*_, **__):
        raise OSError("wrong token")

    monkeypatch.setattr(HfApi, "create_repo", refuse)
    before = contents(again["output_dir"])
    with pytest.raises(InputError, match=message):
        run(run_expert, **again | changes)
    assert before.items() <= contents(again["output_dir"]).items()
    assert Reader(again["output_dir"].with_name("adapter"))("Who won?", "Mira won.")["answer"]
    run(run_expert, **again, seed=1)
    after = contents(again["output_dir"])
    assert after.keys() == before.keys() and after["model.safetensors"] != before["model.safetensors"]


def test_a_replaced_adapter_still_finds_its_base_after_a_move(again, tmp_path):
    run(
        run_expert,
        **again | {"model_name_or_path": tmp_path / "multi", "lora_rank": 2, "output_dir": tmp_path / "adapter"},
    )
    assert load(tmp_path / "adapter/adapter_base.json")["path"] == "../multi"
    assert load(tmp_path / "adapter/run.json")["links"] == {"model_name_or_path": "../multi"}


def test_a_base_is_never_replaced_by_a_run_that_needs_it(again, save_logits, tmp_path):
    logits = save_logits(tmp_path / "logits", model_name_or_path=tmp_path / "adapter")
    run(run_ensemble, experts=logits, output_dir=tmp_path / "ensemble")
    before, merging = contents(tmp_path), {"model_name_or_path": tmp_path / "adapter", "merge_adapter": True}
    for script, flags in (
        (run_distill, again | {"teacher": tmp_path / "adapter"}),
        (run_distill, again | {"teacher": tmp_path / "ensemble"}),
        (run_expert, again | merging),
        (export, {"model": tmp_path / "ensemble", "output_dir": logits, "overwrite_output_dir": True}),
    ):
        with pytest.raises(InputError, match="cannot load without"):
            run(script, **flags)
    assert contents(tmp_path) == before


def test_what_a_killed_save_left_is_removed(again):
    out = again["output_dir"]
    (out / "run.json").rename(out / "run.started.json")
    left = write_lines(out / ".tmpAb3dE9", [])
    run(run_expert, **again)
    assert not left.exists()


@pytest.mark.slow
def test_an_export_that_fails_leaves_the_old_bundle_and_claims_no_file_of_the_users(tmp_path, monkeypatch):
    bundle = shutil.copytree(ROOT / "tests/stored/bundle_1", tmp_path / "bundle")
    mine = write_lines(bundle / "model_2024_final.onnx", ["mine"])
    flags = {"model": ROOT / "tests/stored/format_1/model", "output_dir": bundle, "overwrite_output_dir": True}
    before = contents(bundle)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="not kept"):
        patch.setattr(export, "MOST_F1_LOST", -1)
        run(export, **flags, validation_file=SAMPLE / "unseen")
    assert contents(bundle) == before

    # As a killed export of the earlier release left it.
    record = {key: value for key, value in load(bundle / "run.json").items() if key != "versions"}
    write_lines(
        bundle / "run.started.json", [record | {"files": ["model_[0-9]*.onnx", "tokenizer_[0-9]*.json", "bundle.json"]}]
    )
    write_lines(bundle / ".export-x1/model_0.onnx.data", [])
    run(export, **flags)
    assert load(mine) == "mine" and mine.name not in load(bundle / "run.json")["files"]
    assert [path.name for path in bundle.glob(".*")] == [".lock"] and not (bundle / "run.started.json").exists()


def test_an_index_that_cannot_be_saved_keeps_no_old_text_and_only_its_user_can_enter(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    notes, cache = write_lines(tmp_path / "docs/notes.txt", ["Mira won."]), tmp_path / "qa_experts_documents"
    cache.mkdir(0o755)
    DocumentIndex(notes.parent, cache_dir=str(tmp_path))
    assert list(cache.glob("*.parquet")) and cache.stat().st_mode & 0o777 == 0o700
    write_lines(notes, ["Jonas lost."])
    monkeypatch.setattr("utils.files.flush_to_disk", full)
    assert "Jonas" in DocumentIndex(notes.parent, cache_dir=str(tmp_path)).best("Who lost?", 1)[0].text
    assert [path.name for path in cache.iterdir()] == [".lock"]


def test_a_replacement_that_an_earlier_release_had_decided_for_is_completed(tmp_path):
    (decided := tmp_path / ".replacing").mkdir()
    (decided / ".journal.json").write_text('{"moved": ["new.txt"], "removed": ["old.txt"]}')
    (decided / "new.txt").write_text("new")
    (tmp_path / "old.txt").write_text("old")
    SavedRun.open(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["new.txt"]
