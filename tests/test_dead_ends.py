"""Situations in which a user could not go on: no network, no memory, and the commands that the product prints."""

import json
import shlex
import subprocess
from pathlib import Path

import datasets
import pytest
import torch
from helpers import SAMPLE, SMALL, flat, load, run, write_lines

import run_answer
import run_ensemble
import run_expert
import run_multidataset
from utils.command_line import EXAMPLE_QUESTION
from utils.commands import sweep
from utils.data.records import read_records, source_fingerprint
from utils.data.sources import HubSplit
from utils.errors import ERROR_FILE, run_script


def test_a_hub_source_that_was_loaded_once_loads_offline(tmp_path, monkeypatch):
    for split in ("train", "test"):
        write_lines(tmp_path / f"hub/{split}.jsonl", [flat(f"{split}{number}") for number in range(5)])
    source = HubSplit("nobody/questions", None, "train[1:3]", cache_dir=str(tmp_path / "cache"))
    with monkeypatch.context() as patch:  # The folder stands in for the Hub.
        for name, function in [(name, getattr(datasets, name)) for name in ("load_dataset", "load_dataset_builder")]:
            patch.setattr(datasets, name, lambda _, *a, f=function, **k: f(str(tmp_path / "hub"), *a, **k))
        online = list(read_records(source)), source_fingerprint(source)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert (list(read_records(source)), source_fingerprint(source)) == online
    assert [row["id"] for _, row in online[0]] == ["train1", "train2"]


@pytest.mark.parametrize("allocate", [bytearray, torch.empty])
def test_a_stage_that_runs_out_of_memory_names_the_flags_that_help(allocate, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv(ERROR_FILE, str(tmp_path / "error"))
    monkeypatch.setattr("utils.errors.logger.handlers", [])
    with pytest.raises(SystemExit, match="2"):
        run_script(lambda: allocate(2**55))
    assert "--max_piece_tokens" in capsys.readouterr().err and load(tmp_path / "error")["kind"] == "OutOfMemoryError"


SAYS_SO = """echo '{"kind": "OutOfMemoryError", "message": ""}' >$""" + ERROR_FILE


@pytest.mark.parametrize("ending", ["kill -9 $$", SAYS_SO], ids=["killed", "says so"])
def test_a_sweep_goes_on_after_a_trial_that_ran_out_of_memory(ending, tmp_path, monkeypatch):
    start, finished = subprocess.Popen, """mkdir $0; echo '{"eval_f1": 7}' >$0/eval_results.json"""

    def stage(command, **options):
        folder = Path(command[-2]).with_suffix("")
        return start(["sh", "-c", ending if folder.name == "trial_001" else finished, folder], **options)

    monkeypatch.setattr(sweep.subprocess, "Popen", stage)
    monkeypatch.setattr(sweep, "write_trials", lambda *_: "")
    (tmp_path / "a.yaml").write_text("stage: ensemble\nflags: {run_name: 2026-01-31}\nsearch: {n_best_size: [1, 2]}")
    run(sweep, tmp_path / "a.yaml", output_dir=tmp_path / "out")
    state = load(tmp_path / "out/sweep.json")
    assert [trial["score"] for trial in state["trials"]] == [None, 7] and state["flags"] == {"run_name": "2026-01-31"}


def test_the_printed_commands_lead_from_a_held_out_part_to_an_answer(tiny_model, tmp_path, capsys):
    def printed():
        return shlex.split(capsys.readouterr().out.splitlines()[-1])[2:]

    flags = SMALL | {"model_name_or_path": tiny_model(), "train_file": SAMPLE / "train", "max_steps": 1}
    run(run_multidataset, **flags, validation_split=0.25, output_dir=tmp_path / "multi")
    first = printed()
    for name in ("news", "manuals"):
        run_expert.main([word.replace("manuals", name) for word in first])
    run_ensemble.main(
        [*printed(), "--experts", str(tmp_path / "multi_experts/news"), "--baseline", str(tmp_path / "multi")]
    )
    run_answer.main([*printed(), "--json"])
    found = json.loads(capsys.readouterr().out)
    assert found["answer"] and found["answer"] == EXAMPLE_QUESTION[-1][found["start"] : found["end"]]
    assert load(tmp_path / "multi_experts/news/run.json")["datasets"]["train"] == ["news"]
