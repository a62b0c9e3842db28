"""The discriminator, layer-wise decay, fresh layers, the datasets' weights, and what reaches a loss."""

import copy
import shutil
from collections import Counter

import pytest
import torch
from helpers import SAMPLE, SMALL, own_state, run
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from transformers import AutoConfig, AutoModelForQuestionAnswering, AutoTokenizer

import run_multidataset
from utils import InputError
from utils.training import losses
from utils.training.trainer import QuestionAnsweringTrainer


@pytest.fixture
def train(tiny_model, tmp_path):
    """One step of plain gradient descent from a model of two layers. Returns how far each weight has moved."""
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(tiny_model(), n_layers=2, initializer_range=0.2)
    AutoModelForQuestionAnswering.from_config(config).save_pretrained(start := tmp_path / "start")
    AutoTokenizer.from_pretrained(tiny_model()).save_pretrained(start)

    def step(name="out", **changes):
        flags = SMALL | {"model_name_or_path": start, "train_file": SAMPLE / "train", "max_steps": 1, "dropout": 0}
        flags |= {"optim": "sgd", "learning_rate": 1, "max_grad_norm": 0, "output_dir": tmp_path / name}
        run(run_multidataset, **flags | changes)
        before, after = (load_file(folder / "model.safetensors") for folder in (start, tmp_path / name))
        return {key: before[key] - after[key] for key in before}

    return step


@pytest.mark.parametrize("path", [{"packing": True}, {"max_piece_tokens": 64}], ids=["packed", "split"])
def test_the_discriminators_gradient_is_that_of_a_plain_unpadded_computation(train, tmp_path, monkeypatch, path):
    seen, step = [], QuestionAnsweringTrainer.training_step

    def watched(trainer, model, batch, *words):
        seen.extend([batch, copy.deepcopy(trainer.loss.discriminator)])
        return step(trainer, model, batch, *words)

    monkeypatch.setattr(QuestionAnsweringTrainer, "training_step", watched)
    monkeypatch.setattr(losses.AdversarialLoss, "learning_rate", 1)
    moved = train(loss="adversarial", save_steps=1, keep_checkpoints=True, **path)
    (batch, discriminator), model = seen, AutoModelForQuestionAnswering.from_pretrained(tmp_path / "start").eval()
    span = domain = 0
    for row, length in enumerate(batch["lengths"]):
        golds = {"start_positions": batch["start_position"][[row]], "end_positions": batch["end_position"][[row]]}
        output = model(batch["input_ids"][[row], :length], output_hidden_states=True, **golds)
        span += output.loss / 16
        domain += functional.cross_entropy(discriminator(output.hidden_states[-1][:, 0]), batch["dataset"][[row]]) / 16
    of_model = torch.autograd.grad(span - 0.1 * domain, list(model.parameters()), retain_graph=True)
    torch.testing.assert_close(moved, dict(zip(dict(model.named_parameters()), of_model, strict=True)))
    trained = own_state(tmp_path / "out/checkpoint-1")
    for name, weight in discriminator.named_parameters():
        (gradient,) = torch.autograd.grad(domain, weight, retain_graph=True)
        torch.testing.assert_close(weight - trained[f"loss.discriminator.{name}"], gradient)


def test_each_layer_moves_by_its_own_rate(train):
    plain, decayed = train("plain"), train(layer_decay=0.5)
    rates = {"qa_outputs": 1, "layer.1.": 0.5, "layer.0.": 0.25, "embeddings": 0.125}
    expected = {key: next(rate for part, rate in rates.items() if part in key) * plain[key] for key in plain}
    torch.testing.assert_close(decayed, expected)


def test_only_the_top_layers_start_afresh(train):
    moved = train(reinit_layers=1, learning_rate=0)
    matrices = {key for key in moved if moved[key].dim() == 2}
    assert {key for key in matrices if moved[key].any()} == {key for key in matrices if "layer.1." in key} != set()


def test_a_loss_gets_any_column_and_each_file_has_its_share(train, monkeypatch):
    seen, cut = [], run_multidataset.cut_windows

    def with_domains(*words):
        windows = cut(*words)
        named = [each.with_column("domain", [each.questions.name] * len(each)) for each in windows["train"]]
        return windows | {"train": [each.with_column("weight", [0.5] * len(each)) for each in named]}

    def watching(logits, window):
        seen.append((window["domain"], int(window["dataset"]), float(window["weight"])))
        return losses.span_loss(logits, window)

    monkeypatch.setattr(run_multidataset, "cut_windows", with_domains)
    monkeypatch.setitem(losses.QUESTION_LOSSES, "watching", watching)
    train(loss="watching", dataset_weights=[6, 1, 1], max_piece_tokens=128)
    assert Counter(seen) == {("manuals", 0, 0.5): 12, ("news", 1, 0.5): 2, ("science", 2, 0.5): 2}


def test_mistakes_show_before_training(train, tiny_model, tmp_path, monkeypatch):
    albert = shutil.copytree(tiny_model("albert"), tmp_path / "albert")
    AutoConfig.from_pretrained(albert, num_hidden_layers=2).save_pretrained(albert)
    mistakes = {
        "3 training datasets and 2": {"dataset_weights": [1, 2]},
        "two or more training files": {"loss": "adversarial", "train_file": SAMPLE / "train/news.jsonl"},
        "more than the layers that are trained": {"reinit_layers": 2, "freeze_layers": 1},
        "albert's share them": {"layer_decay": 0.5, "model_name_or_path": albert},
    }
    for message, flags in mistakes.items():
        with pytest.raises(InputError, match=message):
            train(**flags)
    load = run_multidataset.load_starting_checkpoint

    def with_added_weights(arguments):
        (checkpoint := load(arguments)).model.added = nn.Linear(2, 2)
        return checkpoint

    monkeypatch.setattr(run_multidataset, "load_starting_checkpoint", with_added_weights)
    with pytest.raises(InputError, match=r"added\.bias.*would be lost"):
        train()
    assert not (tmp_path / "out").exists()
