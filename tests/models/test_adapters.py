"""LoRA experts: they are stored, resumed, merged and shared, and peft itself reads them alike."""

import shutil

import numpy as np
import pytest
import torch
from helpers import SAMPLE, SMALL, load, run
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

import run_ensemble
import run_expert
from utils.data.examples import Example
from utils.errors import InputError
from utils.serving.reader import Reader
from utils.storage.logits import read_logits
from utils.training.trainer import QuestionAnsweringTrainer

EXAMPLE = Example("q", "Who won?", "Then Mira won.")
TRAINED = SMALL | {"do_train": True, "lora_rank": 2, "max_steps": 4, "learning_rate": 5e-2}
SCORED = {"validation_file": SAMPLE / "validation", "do_eval": True}


@pytest.fixture(scope="module")
def saved_adapters(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    shutil.copytree(tiny_model("bert"), folder / "base")
    for name in ("science", "news"):
        flags = {"model_name_or_path": folder / "base", "train_file": SAMPLE / f"train/{name}.jsonl", "eval_steps": 2}
        run(run_expert, **TRAINED, **SCORED, **flags, output_dir=folder / name)
    return folder


@pytest.fixture
def adapters(saved_adapters, tmp_path):
    """In a folder that has moved."""
    return shutil.copytree(saved_adapters, tmp_path / "moved")


def logits(member):
    return member.logits([EXAMPLE]).rows[0].logits


def test_only_the_adapter_and_the_head_are_stored_and_peft_reads_them_alike(adapters):
    stored = load_file(adapters / "news/adapter_model.safetensors")
    assert all("lora_" in name or "qa_outputs" in name for name in stored)
    assert not (adapters / "news/model.safetensors").exists() and not (adapters / "news/tokenizer.json").exists()
    inputs = AutoTokenizer.from_pretrained(adapters / "base")(EXAMPLE.question, EXAMPLE.context, return_tensors="pt")
    base = AutoModelForQuestionAnswering.from_pretrained(adapters / "base")
    before, plain = (
        base(**inputs).start_logits,
        PeftModel.from_pretrained(base, adapters / "news")(**inputs).start_logits,
    )
    assert not torch.allclose(before, plain, atol=1e-2)
    ours = logits(Reader(adapters / "news", precision="fp32").members[0])
    np.testing.assert_allclose(ours[:, 0], plain[0, -1 - len(ours) : -1].detach(), atol=1e-4)


def test_a_merged_adapter_is_an_ordinary_checkpoint_with_the_same_logits(adapters):
    run(
        run_expert,
        "--merge_adapter",
        **SMALL,
        **SCORED,
        model_name_or_path=adapters / "news",
        output_dir=adapters / "merged",
    )
    assert (
        load_file(adapters / "merged/model.safetensors").keys() == load_file(adapters / "base/model.safetensors").keys()
    )
    apart, merged = (read_logits(adapters / name / "eval/news/logits.parquet").rows[0] for name in ("news", "merged"))
    np.testing.assert_allclose(apart.logits, merged.logits, atol=1e-4)
    assert load(adapters / "merged/run.json")["lineage"] == load(adapters / "news/run.json")["lineage"]


def test_in_an_ensemble_they_share_one_base_and_answer_as_the_stage_did(adapters):
    run(run_ensemble, experts=[adapters / "science", adapters / "news"], output_dir=adapters / "ensemble")
    reader = Reader(adapters / "ensemble", precision="fp32")
    assert reader.members[0].checkpoint.model is reader.members[1].checkpoint.model
    for member in [*reader.members, *reader.members]:
        np.testing.assert_allclose(logits(member), logits(Reader(member.path, precision="fp32").members[0]), atol=1e-4)
    examples = read_logits(adapters / "news/eval/news/logits.parquet").questions.examples
    answers = reader([{"question": example.question, "context": example.context} for example in examples])
    assert [answer["answer"] for answer in answers] == list(
        load(adapters / "ensemble/eval/news/predictions.json").values()
    )
    quantised = Reader(adapters / "ensemble", precision="int8").members[1]
    np.testing.assert_allclose(logits(quantised), logits(reader.members[1]), atol=0.3)


@pytest.mark.parametrize("family", ["roberta", "albert", "modernbert"])
def test_a_stopped_run_goes_on_to_the_same_adapter(tiny_model, tmp_path, monkeypatch, family):
    flags = TRAINED | {
        "model_name_or_path": tiny_model(family),
        "train_file": SAMPLE / "train/news.jsonl",
        "save_steps": 1,
    }
    run(run_expert, **flags, output_dir=tmp_path / "whole")
    step, steps = QuestionAnsweringTrainer.training_step, []

    def stop_once(self, *arguments):
        steps.append(self.state.global_step)
        if len(steps) == 3:
            raise KeyboardInterrupt
        return step(self, *arguments)

    monkeypatch.setattr(QuestionAnsweringTrainer, "training_step", stop_once)
    with pytest.raises(KeyboardInterrupt):
        run(run_expert, **flags, output_dir=tmp_path / "stopped")
    run(run_expert, **flags, output_dir=tmp_path / "stopped")
    assert steps == [0, 1, 2, 2, 3]
    weights = [load_file(tmp_path / name / "adapter_model.safetensors") for name in ("whole", "stopped")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_an_adapter_trains_on_and_is_averaged_like_any_checkpoint(adapters):
    start = {"model_name_or_path": adapters / "news"}
    data = {"train_file": SAMPLE / "train/news.jsonl", "learning_rate": 0}
    run(run_expert, **TRAINED | start | data, output_dir=adapters / "second")
    run(run_expert, **SMALL, **start, average_with=adapters / "second", output_dir=adapters / "mean")
    first, *others = (
        logits(Reader(adapters / name, precision="fp32").members[0]) for name in ("news", "second", "mean")
    )
    np.testing.assert_allclose(others, [first, first], atol=1e-4)


def test_mistakes(adapters, tiny_model, tmp_path):
    flags = SMALL | {"model_name_or_path": adapters / "base", "output_dir": tmp_path / "out"}
    mistakes = {
        "needs --do_train": {"lora_rank": 2, **SCORED},
        "needs the directory of an adapter": {"merge_adapter": True},
        "hold pages": TRAINED | {"train_file": SAMPLE / "pages/train.jsonl"},
        "no layer to adapt": TRAINED | {"train_file": SAMPLE / "train/news.jsonl", "freeze_layers": 1},
    }
    for message, changes in mistakes.items():
        with pytest.raises(InputError, match=message):
            run(run_expert, **flags | changes)
    model = AutoModelForQuestionAnswering.from_pretrained(adapters / "base")
    model.qa_outputs.bias.data += 1
    model.save_pretrained(adapters / "base")
    with pytest.raises(InputError, match="have changed since the adapter"):
        Reader(adapters / "news")
