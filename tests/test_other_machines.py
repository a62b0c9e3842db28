"""Colab, Kaggle, a Mac and Windows, each on a stand-in."""

import io
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from helpers import ENCODERS, PAGES, ROOT, SAMPLE, SMALL, flat, load, run, step, write_lines
from stand_ins import (
    OneDevice,
    cut_the_network,
    files_as_on_windows,
    linear_outputs,
    use_device_without_numbers,
    use_precision,
)

import run_distill
import run_ensemble
import run_expert
import run_multidataset
import run_quesbelm
from utils import InputError, Reader
from utils.commands import export
from utils.training.trainer import QuestionAnsweringTrainer

NEWS = {"train_file": SAMPLE / "train/news.jsonl", "validation_file": SAMPLE / "validation/news.jsonl"}
SHORT = {"max_seq_length": 64, "doc_stride": 16, "max_steps": 2, "do_train": True, "do_eval": True}


class Stopped(Exception):
    pass


@pytest.fixture
def stage(tiny_model, tmp_path):
    """Runs a short stage of this kind, and returns its directory."""
    pages = write_lines(tmp_path / "pages.jsonl", PAGES)
    on_pages = {"train_file": pages, "validation_file": pages}
    kinds = {
        "multidataset": (run_multidataset, NEWS),
        "every_occurrence": (run_expert, NEWS | {"every_occurrence": True}),
        "lora": (run_expert, NEWS | {"lora_rank": 2}),
        "distill": (run_distill, NEWS | {"teacher": tiny_model("bert")}),
        "pages": (run_expert, on_pages),
        "whole_pages": (run_expert, on_pages | {"page_input": "whole"}),
    }

    def start(kind, family="distilbert", **changes):
        script, own = kinds[kind]
        flags = SHORT | own | {"model_name_or_path": tiny_model(family), "output_dir": tmp_path / kind} | changes
        run(script, **flags)
        return flags["output_dir"]

    return start


KINDS = ["multidataset", "every_occurrence", "lora", "distill", "pages", "whole_pages"]


@pytest.mark.parametrize(
    ("kind", "family", "packing"),
    [*((kind, "bert", "true") for kind in KINDS), *itertools.product(["pages"], ENCODERS, ["true", "false"])],
)
def test_a_step_stays_on_the_device_and_inference_reads_only_its_logits(stage, monkeypatch, kind, family, packing):
    def train(trainer, **_):
        batch, model = next(iter(trainer.get_train_dataloader())), trainer.model
        trainer.plan_steps()
        windows = next(iter(trainer.eval_dataset))
        trainer.current_gradient_accumulation_steps = 1
        with monkeypatch.context() as patch:
            copies = use_device_without_numbers(patch)
            model.to("meta")
            for name, counter in vars(trainer).items():
                if isinstance(counter, torch.Tensor):
                    vars(trainer)[name] = counter.to("meta")
            with OneDevice():
                assert step(trainer, trainer._prepare_inputs(batch)).is_meta
                assert copies == []
                assert {weight.grad.is_meta for weight in model.parameters() if weight.grad is not None} == {True}
                # On padded windows, transformers itself asks the device whether any token is masked.
                patch.setattr("transformers.masking_utils._ignore_bidirectional_mask_sdpa", lambda *_, **__: False)
                assert len(trainer.compute_logits(windows).rows) == len(windows.questions)
            assert 0 < len(copies) <= 2
        raise Stopped

    monkeypatch.setattr(QuestionAnsweringTrainer, "train", train)
    with pytest.raises(Stopped):
        stage(kind, family, packing=packing, max_piece_tokens=0, cheap_dropout=False, precision="fp32")


@pytest.mark.parametrize("kind", KINDS)
def test_layers_compute_in_the_precision_that_the_run_records(stage, monkeypatch, kind):
    use_precision(monkeypatch, "bf16")
    with linear_outputs() as seen:
        folder = stage(kind)
    assert load(folder / "run.json")["hardware"]["precision"] == "bf16"
    assert {kind for is_training, kind in seen if is_training} == {torch.bfloat16}
    with linear_outputs() as seen:
        Reader(folder)("Who won?", "Mira won.")
    assert seen == {(False, torch.bfloat16)}


def steep(tiny_model, folder, factor):
    """A tiny model whose gradients are as large as a real one's."""
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(shutil.copytree(tiny_model(), folder))
    model.distilbert.transformer.layer[0].output_layer_norm.weight.data *= factor
    model.save_pretrained(folder)
    return folder


def test_fp16_skips_no_step_of_a_short_run(stage, tiny_model, monkeypatch, tmp_path):
    use_precision(monkeypatch, "fp16")
    model = steep(tiny_model, tmp_path / "steep", 30)
    folder = stage("multidataset", model_name_or_path=model, max_steps=4, keep_checkpoints=True, save_total_limit=4)
    state = torch.load(folder / "checkpoint-4/optimizer.pt")["state"]
    assert {int(own["step"]) for own in state.values()} == {4}
    assert load(folder / "train_results.json")["skipped_steps"] == 0


def test_steps_that_fp16_skips_are_counted(stage, tiny_model, monkeypatch, tmp_path):
    use_precision(monkeypatch, "fp16")
    model = steep(tiny_model, tmp_path / "steep", 3000)
    folder = stage("multidataset", model_name_or_path=model, max_steps=8, keep_checkpoints=True, save_total_limit=4)
    (taken,) = {int(own["step"]) for own in torch.load(folder / "checkpoint-8/optimizer.pt")["state"].values()}
    assert load(folder / "train_results.json")["skipped_steps"] == 8 - taken > 0


def test_a_finished_stage_stays_finished_on_another_device(stage, monkeypatch, caplog):
    use_precision(monkeypatch, "bf16")
    before = (stage("multidataset") / "run.json").read_bytes()
    use_precision(monkeypatch, "fp32")
    assert (stage("multidataset", use_cpu=True, dataloader_pin_memory=False) / "run.json").read_bytes() == before
    assert "already holds this run" in caplog.text
    with pytest.raises(InputError, match="--precision was bf16 and is now fp32"):
        stage("multidataset", precision="fp32")


def test_a_stopped_stage_goes_on_on_another_device_and_records_both(stage, monkeypatch):
    save = QuestionAnsweringTrainer._save_checkpoint

    def save_and_stop(*words, **options):
        save(*words, **options)
        raise Stopped

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        use_precision(patch, "fp16")
        patch.setattr(QuestionAnsweringTrainer, "_save_checkpoint", save_and_stop)
        stage("multidataset")
    use_precision(monkeypatch, "fp32")
    with linear_outputs() as seen:
        record = load(stage("multidataset") / "run.json")
    assert (True, torch.float32) in seen
    assert [each["precision"] for each in (*record["earlier_hardware"], record["hardware"])] == ["fp16", "fp32"]


def test_both_methods_run_with_no_network_on_a_device_named_cuda(stage, monkeypatch, tmp_path):
    asked = cut_the_network(monkeypatch)
    monkeypatch.setattr("transformers.integrations.hub_kernels.kernelize", lambda *_, **__: asked.append("kernels"))
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda *_, **__: asked.append("kernels"))
    multi = stage("multidataset")
    expert = stage("lora", model_name_or_path=multi)
    run(run_ensemble, experts=expert, baseline=multi, output_dir=tmp_path / "ensemble")
    run(run_quesbelm, readers=stage("pages"), output_dir=tmp_path / "stack")
    for folder in ("ensemble", "stack"):
        reader = Reader(tmp_path / folder)
        assert reader("Who won?", "Mira won.", handle_impossible_answer=False)["score"] > 0
    assert asked == []


@pytest.mark.slow
def test_a_cached_hub_model_loads_after_one_try_at_the_network(monkeypatch):
    name = "distilbert/distilbert-base-cased-distilled-squad"
    Reader(name)
    huggingface_hub.close_session()  # An open connection would outlive the cut.
    asked = cut_the_network(monkeypatch)
    assert Reader(name)("Who won?", "Mira won the race.")["answer"] == "Mira" and len(asked) == 1


def test_no_file_is_moved_or_removed_while_it_is_held(stage, tmp_path, monkeypatch):
    with files_as_on_windows():
        for kind in ("pages", "distill", "lora", "multidataset"):
            stage(kind, cache_dir=tmp_path / "cache")
        stage("whole_pages", dry_run=True)
        stage("multidataset", overwrite_output_dir=True, overwrite_cache=True)
        stage("pages", overwrite_output_dir=True, overwrite_cache=True, cache_dir=tmp_path / "cache")
        for _ in range(2):
            run(run_ensemble, experts=tmp_path / "lora", output_dir=tmp_path / "ensemble", overwrite_output_dir=True)
            run(run_quesbelm, readers=tmp_path / "pages", output_dir=tmp_path / "stack", overwrite_output_dir=True)
        flags = {"validation_file": NEWS["validation_file"], "output_dir": tmp_path / "bundle"}
        run(export, model=tmp_path / "multidataset", **flags)


def test_piped_input_is_not_held_open(monkeypatch, tiny_model, tmp_path):
    from utils.data.text_files import rereadable

    text = write_lines(tmp_path / "in.jsonl", [flat()]).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    copy = rereadable(Path("-"))
    assert copy.read_bytes() == text
    with files_as_on_windows():
        copy.rename(copy)


def test_checkpoints_are_empty_when_they_go_to_the_trash(stage, monkeypatch):
    sizes, unlink = {}, os.unlink

    def to_trash(path, **options):
        if "checkpoint-" in str(path):
            sizes[str(path)] = Path(path).stat().st_size
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", to_trash)
    stage("multidataset", max_steps=4)
    assert sum(name.endswith("optimizer.pt") for name in sizes) == 4 and set(sizes.values()) == {0}


def test_a_checkpoint_that_the_user_has_linked_keeps_its_bytes(tmp_path):
    from utils.storage.run_files import remove_checkpoint

    (folder := tmp_path / "checkpoint-1").mkdir()
    (tmp_path / "kept").write_text("weights")
    os.link(tmp_path / "kept", folder / "model.safetensors")
    (folder / "optimizer.pt").symlink_to(tmp_path / "kept")
    remove_checkpoint(folder)
    assert not folder.exists() and (tmp_path / "kept").read_text() == "weights"


def test_a_gpu_without_kernels_is_named(monkeypatch):
    from utils.models.hardware import check_has_kernels

    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla P100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    check_has_kernels(torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 0))
    with pytest.raises(InputError, match=r"no kernels for the Tesla P100.*T4"):
        check_has_kernels(torch.device("cuda"))


def test_a_mac_gets_few_shapes_and_no_fused_attention_in_frozen_layers(stage, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(transformers.TrainingArguments, "device", torch.device("mps"))

    def build(trainer, *, model, data_collator, train_dataset, **options):
        assert model.config._attn_implementation == "eager"
        assert {data_collator([row])["input_ids"].shape[1] for row in train_dataset} <= {64, 128}
        assert len({row["length"] for row in train_dataset}) > 2
        raise Stopped

    monkeypatch.setattr(QuestionAnsweringTrainer, "__init__", build)
    with pytest.raises(Stopped):
        stage("multidataset", freeze_layers=0, max_seq_length=128)


def test_the_advice_on_memory_names_a_flag_that_does_not_warn(stage, monkeypatch, recwarn):
    def run_out(*_, **__):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch, pytest.raises(InputError) as refusal:
        patch.setattr(QuestionAnsweringTrainer, "training_step", run_out)
        stage("multidataset", **SMALL)
    flag = str(refusal.value).split("add --")[1].split(",")[0]
    assert (stage("multidataset", **SMALL, **{flag: True}) / "run.json").exists()
    assert not [each for each in recwarn if "checkpointing" in str(each.message)]


@pytest.mark.parametrize("status", [400, 403])
def test_the_hubs_reason_is_shown(status):
    import httpx2
    from huggingface_hub.utils import hf_raise_for_status

    from utils.errors import first_line

    request = httpx2.Request("POST", "https://hub.invalid/api/repos/create")
    reply = httpx2.Response(status, json={"error": "No rights here."}, headers={"x-request-id": "7"}, request=request)
    with pytest.raises(Exception, match="No rights") as failure:
        hf_raise_for_status(reply)
    assert first_line(failure.value) == f"{status}: No rights here."


def test_a_model_that_cannot_be_fetched_may_need_a_login(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="hf auth login"):
        Reader("someone/private-reader")


def test_a_search_does_not_start_jax(tmp_path):
    (tmp_path / "jax.py").write_text("raise SystemExit('JAX would take most of the GPU.')")
    search = "from utils import DocumentIndex; assert DocumentIndex({'a': 'Mira won.'}).best('Mira', 1)"
    subprocess.run([sys.executable, "-c", search], env=os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}, check=True)
