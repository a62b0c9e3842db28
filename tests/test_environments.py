"""Shells, launchers, pipes and shared disks."""

import json
import os
import select
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import PAGES, ROOT, SAMPLE, SMALL, command, flat, load, run, write_lines
from transformers import TrainingArguments

import run_ensemble
import run_expert
from utils.errors import InputError, is_out_of_room
from utils.models.hardware import attention_for_any_length


@pytest.fixture
def flags(tiny_model, tmp_path):
    data = {"train_file": SAMPLE / "train/news.jsonl", "do_train": True, "max_steps": 2, "logging_steps": 1}
    return SMALL | data | {"model_name_or_path": tiny_model(), "output_dir": tmp_path / "out"}


@pytest.mark.parametrize(
    ("variables", "works"),
    [
        ({"RANK": "8"}, True),
        ({"SLURM_PROCID": "1"}, True),
        ({"RANK": "1", "WORLD_SIZE": "2"}, False),
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "2"}, False),
        ({"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}, True),
    ],
)
def test_only_a_real_launch_leaves_the_work_to_its_first_process(runs, monkeypatch, capsys, variables, works):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    run(run_ensemble, experts=runs / "a", output_dir=runs / "out")
    assert (runs / "out/run.json").exists() == works
    assert ("not the first process" in capsys.readouterr().err) != works


@pytest.mark.slow
def test_a_shells_thread_limit_holds_and_a_closed_output_stops_nothing(flags):
    flags |= {"test_file": SAMPLE / "validation/news.jsonl", "validation_file": SAMPLE / "validation/news.jsonl"}
    words = command(sys.executable, ROOT / "run_expert.py", "--do_eval", "--do_predict", **flags)
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    script = 'export OMP_NUM_THREADS=1; "$@" | head -1'
    shown = subprocess.run(
        ["bash", "-c", script, "-", *words], env=environment, stdout=subprocess.PIPE, text=True
    ).stdout
    assert shown.startswith("| files")
    assert load(flags["output_dir"] / "run.json")["hardware"]["threads"] == 1


@pytest.mark.slow
def test_a_line_on_an_open_input_is_answered_at_once(tiny_model):
    words = command(sys.executable, ROOT / "run_answer.py", model=tiny_model())
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for name in ("first", "second"):
            print(json.dumps(flat(name)), file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], 120)[0]
            assert json.loads(process.stdout.readline())["id"] == name


def test_a_stage_leaves_no_precision_behind(flags):
    before = dict(os.environ)
    run(run_expert, **flags | {"precision": "bf16"}, dataloader_num_workers=1)
    assert {name for name in os.environ.keys() - before.keys() if "PRECISION" in name} == set()


def test_overlapping_threads_restore_cudnns_attention():
    first, second = attention_for_any_length(), attention_for_any_length()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert not torch.backends.cuda.cudnn_sdp_enabled()
        other.submit(second.__exit__, None, None, None).result()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_full_eval_precision_is_honoured(flags):
    del flags["precision"]
    run(run_expert, **flags, bf16_full_eval=True)
    assert load(flags["output_dir"] / "run.json")["hardware"]["precision"] == "bf16"


def test_unsupported_launches_are_refused(flags, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("ACCELERATE_USE_FSDP", "true")
        with pytest.raises(InputError, match="--fsdp is not supported"):
            run(run_expert, **flags)
    monkeypatch.setattr(TrainingArguments, "n_gpu", 2)
    with pytest.raises(InputError, match="accelerate launch"):
        run(run_expert, **flags)


@pytest.mark.slow
def test_the_launchers_mixed_precision_no_means_fp32(tmp_path):
    probe = tmp_path / "probe.py"
    probe.write_text(
        "from utils.models import hardware\n"
        "hardware.native_precision = lambda cpu: 'native'\n"
        "print(hardware.choose_precision({}, True))"
    )
    words = [sys.executable, "-m", "accelerate.commands.launch", "--quiet", "--mixed_precision", "no", probe]
    assert subprocess.check_output(words, env=os.environ | {"PYTHONPATH": str(ROOT)}, text=True).strip() == "fp32"


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_cache_is_rebuilt(flags, tmp_path, kept):
    flags |= {"train_file": write_lines(tmp_path / "pages.jsonl", PAGES), "cache_dir": tmp_path / "cache"}
    run(run_expert, **flags)
    whole = (flags["output_dir"] / "model.safetensors").read_bytes()
    for path in (tmp_path / "cache").rglob("*.arrow"):
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    run(run_expert, **flags, overwrite_output_dir=True)
    assert (flags["output_dir"] / "model.safetensors").read_bytes() == whole


def test_a_read_only_cache_is_a_short_error(flags, monkeypatch):
    def refuse(**_):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    with pytest.raises(InputError, match="Read-only file system"):
        run(run_expert, **flags)


def test_a_students_error_is_no_full_disk():
    assert not is_out_of_room(ValueError("unexpected position 385"))
    assert is_out_of_room(RuntimeError("[enforce fail at inline_container.cc:664] . unexpected pos 704 vs 598"))


def test_recipes_need_no_bash_4():
    for recipe in (ROOT / "recipes").glob("*.sh"):
        assert not any(words in recipe.read_text() for words in ("declare -A", "mapfile", "readarray", ",,}")), recipe
