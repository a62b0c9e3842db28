"""The files of recipes/ideas/: one objective however a step is run, and the one that each file says."""

import json
import re

import numpy as np
import pytest
import torch
import victim
from helpers import PAGES, ROOT, SAMPLE, SMALL, command, forked, load, run, write_lines
from safetensors.torch import load_file
from torch.nn import functional
from transformers import AutoConfig, AutoModelForQuestionAnswering, AutoTokenizer

import run_distill
import run_ensemble
import run_expert
import run_multidataset
from utils import InputError, Reader
from utils.commands import export
from utils.training.trainer import QuestionAnsweringTrainer

IDEAS = {
    "group_dro": {"dro_step": 2.0},
    "masked_lm": {"unlabelled_file": SAMPLE / "unseen", "mlm_weight": 0.5},
    "mixture_head": {},
    "r_drop": {"r_drop_weight": 3.0},
    "reptile": {"inner_steps": 2, "outer_rate": 0.5},
    "word_dropout": {"word_dropout": 0.3},
}


def with_idea(name):
    return {"idea": ROOT / f"recipes/ideas/{name}.py"} | IDEAS[name]


@pytest.fixture(scope="module")
def flags(tiny_model, tmp_path_factory):
    """Two epochs of four steps, of plain gradient descent, from weights that are large enough to show a mistake."""
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(tiny_model(), initializer_range=0.2)
    AutoModelForQuestionAnswering.from_config(config).save_pretrained(start := tmp_path_factory.mktemp("start"))
    AutoTokenizer.from_pretrained(tiny_model()).save_pretrained(start)
    data = {"model_name_or_path": start, "train_file": SAMPLE / "train", "max_train_samples": 8, "max_seq_length": 400}
    steps = {"global_batch_size": 6, "max_steps": 8, "save_steps": 5, "optim": "sgd", "learning_rate": 0.1}
    return SMALL | data | steps | {"dropout": 0, "logging_first_step": True}


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_these_are_all_the_ideas_and_each_is_short():
    files = sorted((ROOT / "recipes/ideas").glob("*.py"))
    assert [file.stem for file in files] == list(IDEAS)
    assert all(
        len(text := file.read_text().splitlines()) < 55 and re.search(r"\(20\d\d\)", str(text)) for file in files
    )


@pytest.mark.parametrize("name", IDEAS)
def test_the_weights_are_the_same_by_default_padded_packed_and_after_a_kill(flags, tmp_path, name):
    ways = {"default": {}, "padded": {"packing": "false"}, "full": {"pad_to_max_length": True}}
    ways["packed"] = {"packing": True, "gradient_checkpointing": True}
    for way, changes in ways.items():
        run(run_multidataset, **flags | with_idea(name) | changes, output_dir=tmp_path / way)
    argv = command(**flags | with_idea(name), output_dir=tmp_path / "killed")
    (child := forked(victim.main, argv, tmp_path / "log", "step", 7)).join()
    assert child.exitcode == -9 and (tmp_path / "killed/checkpoint-5").exists()
    run_multidataset.main(argv)
    default = weights(tmp_path / "default")
    torch.testing.assert_close([weights(tmp_path / way) for way in [*ways, "killed"]], [default] * 5)

    run(run_multidataset, **flags, output_dir=tmp_path / "plain")
    moved = max((default[key] - plain).abs().max() for key, plain in weights(tmp_path / "plain").items())
    assert (moved < 1e-5) == (name == "r_drop"), "only R-Drop needs dropout to differ from plain training"


@pytest.fixture
def first_step(flags, tmp_path, monkeypatch):
    """Runs one step at a rate of 0. Gives its loss, the trainer, and each batch that the model was given."""

    def take(name, **changes):
        seen, read = [], QuestionAnsweringTrainer.read
        monkeypatch.setattr(QuestionAnsweringTrainer, "read", lambda *words: seen.append(words) or read(*words))
        changes = {"max_steps": 1, "learning_rate": 0, "output_dir": tmp_path} | changes
        with monkeypatch.context() as patch:
            patch.setattr(QuestionAnsweringTrainer, "adjust_optimizer", lambda trainer, optimizer: None)
            patch.setattr(torch.optim.SGD, "step", lambda *_, **__: None)
            run(run_multidataset, **flags | with_idea(name) | changes)
        return load(tmp_path / "train_results.json")["train_loss"], seen[0][0], [batch for *_, batch in seen]

    return take


def stock_outputs(flags, batch):
    """transformers' own model and loss, on each window alone."""
    model = AutoModelForQuestionAnswering.from_pretrained(flags["model_name_or_path"]).eval()
    for row, length in enumerate(batch["attention_mask"].sum(dim=1)):
        golds = {"start_positions": batch["start_position"][[row]], "end_positions": batch["end_position"][[row]]}
        yield model(batch["input_ids"][[row], :length], output_hidden_states=True, **golds)


@pytest.mark.parametrize("name", ["r_drop", "reptile", "word_dropout"])
def test_the_first_loss_is_the_stock_one_on_the_ideas_batch(flags, first_step, name):
    loss, trainer, (batch, *_) = first_step(name)
    assert loss == pytest.approx(np.mean([each.loss.item() for each in stock_outputs(flags, batch)]), abs=1e-5)
    assert len(set(batch["dataset"].tolist())) == (1 if name == "reptile" else 3)
    for row, (file, number) in enumerate(zip(batch["dataset"].tolist(), batch["example"].tolist(), strict=True)):
        (whole,) = trainer.train_dataset.filter(
            lambda each, key=(file, number): (each["dataset"], each["example"]) == key
        )
        answer = whole["input_ids"][whole["start_position"] : whole["end_position"] + 1]
        assert batch["input_ids"][row, batch["start_position"][row] : batch["end_position"][row] + 1].tolist() == answer
        assert (batch["lengths"][row] < whole["length"]) == (name == "word_dropout")


def test_r_drops_divergence_is_torchs(first_step, monkeypatch):
    passes, losses = [], QuestionAnsweringTrainer.window_losses
    monkeypatch.setattr(
        QuestionAnsweringTrainer, "window_losses", lambda *words: passes.append(words[1]) or losses(*words)
    )
    loss, _, (batch, _) = first_step("r_drop", dropout=0.3)
    expected = 0
    for row, length in enumerate(batch["lengths"]):
        for side in ("start", "end"):
            p, q = (torch.distributions.Categorical(logits=getattr(each, side)[row, :length]) for each in passes)
            apart = torch.distributions.kl_divergence(p, q) + torch.distributions.kl_divergence(q, p)
            expected += (3 * apart / 2 - sum(each.log_prob(batch[f"{side}_position"][row]) for each in (p, q))) / 4 / 6
    assert loss == pytest.approx(expected.item(), abs=1e-4) and not torch.equal(passes[0].start, passes[1].start)


def test_group_dros_first_loss(flags, first_step):
    loss, _, (batch,) = first_step("group_dro")
    losses = np.array([each.loss.item() for each in stock_outputs(flags, batch)])
    means = np.array([losses[batch["dataset"].numpy() == file].mean() for file in range(3)])
    assert loss == pytest.approx(np.average(means, weights=np.exp(2 * means)), abs=1e-5)


def test_masked_language_modellings_first_loss(flags, first_step, monkeypatch):
    whole, draw = [], QuestionAnsweringTrainer.unlabelled_batch
    monkeypatch.setattr(
        QuestionAnsweringTrainer, "unlabelled_batch", lambda *words: whole.append(draw(*words)) or whole[0]
    )
    loss, trainer, (masked, batch) = first_step("masked_lm")
    passages = [json.loads(line)["context"] for line in (SAMPLE / "unseen/stories.jsonl").open()]
    terms, tokenizer, words = [], trainer.processing_class, trainer.model.get_input_embeddings().weight
    for row, output in enumerate(stock_outputs(flags, masked)):
        assert whole[0]["input_ids"][row, 2 : masked["lengths"][row]].tolist() in [
            each[1:] for each in tokenizer(passages).input_ids
        ]
        for token in (masked["input_ids"][row] == tokenizer.mask_token_id).nonzero().flatten():
            guess = words @ trainer.word_head(output.hidden_states[-1][0, token])
            terms.append(functional.cross_entropy(guess, whole[0]["input_ids"][row, token]).item())
    spans = np.mean([each.loss.item() for each in stock_outputs(flags, batch)])
    assert loss == pytest.approx(spans + 0.5 * np.mean(terms), abs=1e-4)
    assert 0.05 < len(terms) / masked["lengths"].sum() < 0.25


def test_the_mixtures_first_loss(flags, first_step):
    loss, trainer, (batch,) = first_step("mixture_head")
    spans, all_gates = [], []
    for row, output in enumerate(stock_outputs(flags, batch)):
        states = output.hidden_states[-1][0]
        all_gates.append(gates := trainer.model.gate(states).softmax(dim=1))
        mixed = sum(gates[:, [number]] * expert(states) for number, expert in enumerate(trainer.model.experts))
        for number, side in enumerate(("start", "end")):
            logits = output[f"{side}_logits"][0] + mixed[:, number]
            spans.append(functional.cross_entropy(logits, batch[f"{side}_position"][row]).item())
    gates = torch.cat(all_gates)
    balancing = 4 * (gates.argmax(dim=1).bincount(minlength=4) / len(gates)) @ gates.mean(dim=0)
    assert loss == pytest.approx(np.mean(spans) + 0.01 * balancing.item(), abs=1e-5)


def test_reptile_keeps_half_of_the_move_that_plain_steps_make_on_one_file(flags, tmp_path):
    one = flags | {"train_file": SAMPLE / "train/news.jsonl", "max_steps": 2}
    run(run_multidataset, **one, output_dir=tmp_path / "plain")
    run(run_multidataset, **one | with_idea("reptile"), output_dir=tmp_path / "reptile")
    start, plain = weights(flags["model_name_or_path"]), weights(tmp_path / "plain")
    torch.testing.assert_close(weights(tmp_path / "reptile"), {key: (start[key] + plain[key]) / 2 for key in start})


@pytest.mark.parametrize("name", IDEAS)
def test_each_works_on_pages_with_an_adapter_and_with_a_teacher(flags, tiny_model, tmp_path, name):
    short = flags | with_idea(name) | {"max_steps": 2, "do_train": True, "train_file": SAMPLE / "train/news.jsonl"}
    pages = write_lines(tmp_path / "pages.jsonl", PAGES)
    run(run_expert, **short | {"train_file": pages}, validation_file=pages, do_eval=True, output_dir=tmp_path / "pages")
    run(run_expert, **short, output_dir=tmp_path / "base")
    run(run_expert, **short | {"model_name_or_path": tmp_path / "base"}, lora_rank=2, output_dir=tmp_path / "adapter")
    if name == "word_dropout":
        with pytest.raises(InputError, match="not for distillation"):
            run(run_distill, **short, teacher=tiny_model("bert"), output_dir=tmp_path / "student")
    else:
        run(run_distill, **short, teacher=tiny_model("bert"), output_dir=tmp_path / "student")
    for folder in tmp_path.glob("*/run.json"):
        reader = Reader(folder.parent, trust_remote_code=name == "mixture_head")
        assert reader("Who won?", "Mira won.", handle_impossible_answer=False)["score"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_mixture_answers_as_it_was_scored_but_only_if_its_code_is_trusted(flags, tiny_model, tmp_path, family):
    mixture = flags | with_idea("mixture_head") | {"max_steps": 2, "test_file": SAMPLE / "unseen"}
    run(run_multidataset, **mixture | {"model_name_or_path": tiny_model(family)}, output_dir=tmp_path / "multi")
    expert = {"model_name_or_path": tmp_path / "multi", "train_file": SAMPLE / "train/news.jsonl"}
    run(run_expert, "--do_train", "--do_predict", **mixture | expert, output_dir=tmp_path / "expert")
    run(run_ensemble, experts=[tmp_path / "multi", tmp_path / "expert"], output_dir=tmp_path / "both")
    with pytest.raises(InputError, match="--trust_remote_code"):
        Reader(tmp_path / "both")
    run(export, model=tmp_path / "both", trust_remote_code=True, output_dir=tmp_path / "bundle")
    asked = list(map(json.loads, (SAMPLE / "unseen/stories.jsonl").open()))
    scored = list(load(tmp_path / "both/predict/stories/predictions.json").values())
    for reader in (Reader(tmp_path / "both", trust_remote_code=True, precision="fp32"), Reader(tmp_path / "bundle")):
        assert [found["answer"] for found in reader(asked)] == scored
    assert load(tmp_path / "expert/config.json")["reads_token_types"] == (family == "bert")
    with pytest.raises(InputError, match="lacks this idea's `Model`"):
        run(
            run_expert,
            **mixture | {"train_file": expert["train_file"]},
            do_train=True,
            lora_rank=2,
            output_dir=tmp_path / "a",
        )
