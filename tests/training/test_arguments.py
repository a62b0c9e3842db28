import os
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, command

import run_expert
import run_multidataset
from utils.errors import InputError
from utils.models import hardware
from utils.training.arguments import _hardware_defaults, read_flags, resolve_defaults, wanted_splits

BASE = {"model_name_or_path": "model", "output_dir": "out", "train_file": "a", "use_cpu": True}


def arguments(*words, script=run_multidataset, **flags):
    given = read_flags(None, script.PAPER, script.FLAGS, command(*words, **BASE | flags))
    return resolve_defaults(
        given, script.PAPER, script.FLAGS, wanted_splits(given, trains_unasked=script is run_multidataset)
    )


def test_defaults_are_the_papers():
    one, two = arguments().training, arguments(script=run_expert, do_train=True).training
    assert (one.train_batch_size, one.learning_rate, one.num_train_epochs, one.max_steps) == (16, 3e-5, 3, -1)
    assert (two.train_batch_size, two.learning_rate, two.max_steps) == (16, 3e-6, 2000)


def test_epochs_replace_an_experts_default_steps():
    assert arguments(script=run_expert, do_train=True, num_train_epochs=1).training.max_steps == -1


def test_an_expert_never_trains_unasked():
    assert arguments(script=run_expert, test_file="t").splits == {"predict"}
    assert arguments(test_file="t").splits == {"train", "predict"}


@pytest.mark.parametrize("flags", [{}, {"eval_steps": 7}, {"save_steps": 7}, {"eval_strategy": "epoch"}])
def test_the_best_checkpoint_is_kept_by_f1(flags):
    training = arguments(validation_file="v", **flags).training
    assert (training.load_best_model_at_end, training.metric_for_best_model) == (True, "f1")
    assert (training.save_strategy.value, training.save_steps) == (training.eval_strategy.value, training.eval_steps)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("flags.yaml", "learning_rate: 1e-4\nseed: 1\ntest_file: [b, c]\ndo_predict: true\nsave_strategy: no\n"),
        ("flags.json", '{"learning_rate": 1e-4, "seed": 1, "test_file": ["b", "c"], "do_predict": true}'),
    ],
)
def test_a_file_stands_in_for_flags_and_flags_override_it(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    settled = arguments(tmp_path / name, seed=2, test_file="d")
    assert (settled.training.learning_rate, settled.training.seed, settled.splits) == (1e-4, 2, {"predict"})
    assert settled.data.test_file == ["d"]


def test_a_repeated_file_flag_loses_nothing():
    assert arguments("--train_file", "z").data.train_file == ["z", "a"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"evaluation_strategy": "steps"}, "now --eval_strategy"),
        ({"warmup_ratio": 0.1}, "--warmup_steps"),
        ({"group_by_length": True}, "--max_piece_tokens"),
        ({"lerning_rate": 1}, "Did you mean --learning_rate"),
        ({"seed": "x"}, "invalid int"),
        ({"empty_window_rate": 2}, "from 0 to 1"),
        ({"precision": "fp32", "bf16": True}, "Both bf16 and fp32"),
        ({"precision": "fp16"}, "needs a GPU"),
        ({"output_dir": "./model/"}, "directory of --model_name_or_path"),
        ({"model_name_or_path": "out/checkpoint-5", "overwrite_output_dir": True}, "would delete"),
        ({"per_device_eval_batch_size": 0}, "at least 1"),
    ],
)
def test_wrong_flags_are_explained(flags, message):
    with pytest.raises(InputError, match=message):
        arguments(**flags)


def test_without_data_step_one_says_how_to_get_some(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="make quickstart"):
        run_multidataset.main([])


@pytest.mark.parametrize(
    ("native", "launcher", "flags", "expected"),
    [
        (True, "no", {}, "bf16"),
        (False, "no", {}, "fp32"),
        (False, "bf16", {}, "bf16"),
        (False, "no", {"bf16": True}, "bf16"),
        (True, "no", {"bf16": "false"}, "fp32"),
        (True, "bf16", {"precision": "fp32"}, "fp32"),
    ],
)
def test_precision(monkeypatch, native, launcher, flags, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native}, raising=False)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launcher)
    assert arguments(**flags).training.mixed_precision == {"fp32": "no"}.get(expected, expected)


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, "bf16"), (False, "fp16")])
def test_a_gpu_would_get_half_precision_and_whole_steps(monkeypatch, has_bf16, expected):
    assert arguments().training.optim == "adamw_torch_fused"
    monkeypatch.setattr("utils.training.arguments.on_cpu", lambda asked: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    settled = _hardware_defaults({})
    assert (settled["precision"], settled["max_piece_tokens"], settled["use_cpu"]) == (expected, 0, False)


@pytest.mark.parametrize("limit", [None, "1"])
@pytest.mark.slow
def test_a_bare_launch_uses_every_core_unless_the_user_set_a_limit(tmp_path, limit):
    probe = tmp_path / "probe.py"
    probe.write_text("from utils.models.hardware import *\nuse_every_core()\nprint(torch.get_num_threads())")
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    environment |= {"PYTHONPATH": str(ROOT)} | ({"OMP_NUM_THREADS": limit} if limit else {})
    launch = [sys.executable, "-m", "accelerate.commands.launch", probe]
    threads = subprocess.run(launch, env=environment, capture_output=True, text=True, check=True).stdout
    cores = min(len(hardware.psutil.Process().cpu_affinity()), hardware.psutil.cpu_count(logical=False))
    assert int(threads) == (1 if limit else cores)
