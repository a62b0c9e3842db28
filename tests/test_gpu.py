"""The GPU path, against fp32 on the CPU. Without a CUDA device these tests are skipped."""

import itertools

import numpy as np
import pytest
import torch
from helpers import ENCODERS, PAGES, SAMPLE, load, run, write_lines
from safetensors.torch import load_file

import run_expert
import run_multidataset
import run_quesbelm
from utils.serving.reader import Reader
from utils.storage.logits import read_logits

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

WINDOWS = {"max_seq_length": 64, "doc_stride": 16}
ROUNDING = {"fp32": 1e-3, "fp16": 0.01, "bf16": 0.05}  # Of the error's norm, as a share of the result's.


def relative_error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("family", ENCODERS)
def test_logits_are_the_cpus(save_logits, tmp_path, family):
    def logits(name, **flags):
        folder = save_logits(tmp_path / name, family, max_eval_samples=1, **flags)
        assert (load(folder / "run.json")["hardware"]["device"] == "cpu") == (name == "cpu")
        return np.concatenate([row.logits for row in read_logits(folder / "predict/stories/logits.parquet").rows])

    exact = logits("cpu", use_cpu=True)
    for precision, rounding in ROUNDING.items():
        assert relative_error(logits(precision, precision=precision), exact) < rounding


@pytest.mark.parametrize("family", ENCODERS)
def test_a_step_has_the_cpus_loss_and_gradients(tiny_model, tmp_path, family):
    flags = WINDOWS | {"model_name_or_path": tiny_model(family), "train_file": SAMPLE / "train", "dropout": 0}
    flags |= {"max_steps": 1, "optim": "sgd", "learning_rate": 1, "max_grad_norm": 0, "save_strategy": "no"}
    before = load_file(tiny_model(family) / "model.safetensors")

    def step(name, **changes):
        run(run_multidataset, **flags, **changes, output_dir=tmp_path / name)
        after = load_file(tmp_path / name / "model.safetensors")
        loss = load(tmp_path / name / "train_results.json")["train_loss"]
        return loss, torch.cat([(before[key] - after[key]).flatten() for key in before]).numpy()

    loss, gradient = step("cpu", use_cpu=True, precision="fp32")
    # fp16 may skip its first step, while it looks for a scale.
    for precision, packing in itertools.product(("fp32", "bf16"), ("true", "false")):
        found = step(f"{precision}_{packing}", precision=precision, packing=packing)
        assert found[0] == pytest.approx(loss, rel=ROUNDING[precision] / 10)
        assert relative_error(found[1], gradient) < ROUNDING[precision]


def test_the_defaults_are_half_precision_fused_kernels_and_whole_steps(tiny_model, tmp_path):
    flags = WINDOWS | {"model_name_or_path": tiny_model(), "train_file": SAMPLE / "train", "max_steps": 3}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        run(run_multidataset, **flags, per_device_train_batch_size=64, output_dir=tmp_path)
    calls = {event.key: event.count for event in profile.key_averages()}
    assert load(tmp_path / "run.json")["hardware"]["precision"] in ("bf16", "fp16")
    assert calls["aten::scaled_dot_product_attention"] == 3 + 1  # The last checks the model before it is saved.
    assert "aten::_fused_adamw_" in calls
    assert not {"aten::_scaled_dot_product_attention_math", "aten::_scaled_dot_product_cudnn_attention"} & set(calls)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_pages_learnt_on_a_gpu_are_answered_on_either_device(tiny_model, tmp_path, precision):
    data = write_lines(tmp_path / "pages.jsonl", PAGES)
    flags = WINDOWS | {"train_file": data, "validation_file": data, "dropout": 0, "precision": precision}
    flags |= {"max_steps": 100, "learning_rate": 2e-2, "model_name_or_path": tiny_model("bert")}
    run(run_expert, "--do_train", "--do_eval", **flags, output_dir=tmp_path / "reader")
    run(run_quesbelm, readers=tmp_path / "reader", output_dir=tmp_path / "stack")
    for device in (None, "cpu"):
        found = Reader(tmp_path / "stack", device=device)(PAGES)
        assert [each["answer"] for each in found] == ["Mira", "YES", "NO", "", "", ""]
