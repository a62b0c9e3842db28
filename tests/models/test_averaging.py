"""--average_with, --every_occurrence, the few-shot mark, the model card and TensorBoard."""

import csv
import math
import shutil

import pytest
import torch
from helpers import SAMPLE, SMALL, flat, load, run, write_lines
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoConfig, AutoModel, AutoModelForQuestionAnswering

import run_ensemble
import run_expert
from utils.data.examples import Example, with_every_occurrence
from utils.errors import InputError
from utils.training.losses import WindowLogits, every_occurrence_loss

SCORED = SMALL | {"test_file": [SAMPLE / "unseen", SAMPLE / "validation/news.jsonl"], "do_predict": True}


@pytest.fixture(scope="module")
def experts(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("experts")
    flags = SCORED | {"model_name_or_path": tiny_model(), "do_train": True, "max_steps": 2, "learning_rate": 1e-3}
    for name in ("news", "science", "manuals"):
        run(run_expert, **flags, train_file=SAMPLE / f"train/{name}.jsonl", output_dir=folder / name)
    return folder


def test_the_saved_weights_are_the_mean_and_no_data_is_needed(experts, tmp_path):
    first, *others = folders = [experts / name for name in ("news", "science", "manuals")]
    run(run_expert, model_name_or_path=first, average_with=others, output_dir=tmp_path)
    each = [load_file(folder / "model.safetensors") for folder in folders]
    mean = {name: sum(own[name] for own in each) / 3 for name in each[0]}
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), mean, atol=1e-7, rtol=1e-6)
    assert "the mean of news, science, manuals" in (tmp_path / "README.md").read_text()


def test_a_mean_of_readers_keeps_the_answer_type_head(trained, tmp_path):
    run(run_expert, model_name_or_path=trained / "bert", average_with=trained / "bert", output_dir=tmp_path)
    torch.testing.assert_close(*(load_file(each / "model.safetensors") for each in (tmp_path, trained / "bert")))


def test_checkpoints_that_cannot_be_averaged_are_refused_with_the_reason(experts, tiny_model, tmp_path):
    def variant(name, make):
        folder = shutil.copytree(tiny_model(), tmp_path / name)
        make(folder).save_pretrained(folder)
        return folder

    def fresh(**changes):
        return lambda own: AutoModelForQuestionAnswering.from_config(AutoConfig.from_pretrained(own, **changes))

    swapped = shutil.copytree(tiny_model(), tmp_path / "swapped")
    text = (swapped / "tokenizer.json").read_text(encoding="utf-8")
    (swapped / "tokenizer.json").write_text(text.replace('"race"', '"[other]"'), encoding="utf-8")
    reasons = {
        "it is a bert model": tiny_model("bert"),
        "its n_heads is 4, not 2": variant("heads", fresh(n_heads=4)),
        "not fine-tuned from one model": variant("stranger", fresh()),
        "lacks qa_outputs": variant("bare", AutoModel.from_pretrained),
        "different vocabularies": swapped,
    }
    for reason, other in reasons.items():
        with pytest.raises(InputError, match=reason):
            run(run_expert, model_name_or_path=experts / "news", average_with=other, output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_results_that_are_not_zero_shot_are_marked_through_every_later_stage(experts, tmp_path):
    start = SCORED | {"model_name_or_path": experts / "science"}
    run(run_expert, **start, average_with=experts / "news", output_dir=tmp_path / "mean")
    adapted = {"train_file": SAMPLE / "train/manuals.jsonl", "do_train": True, "max_steps": 1, "few_shot": True}
    run(run_expert, **start, **adapted, output_dir=tmp_path / "adapted")
    compared = [tmp_path / "mean", tmp_path / "adapted"]
    run(run_ensemble, experts=experts / "science", compare=compared, output_dir=tmp_path / "out")
    with (tmp_path / "out/results.csv").open(encoding="utf-8-sig") as file:
        marked = {(row["model"], row["dataset"]) for row in csv.DictReader(file) if row["few_shot"] == "yes"}
    assert marked == {("mean", "news"), ("mean", "pooled"), *(("adapted", d) for d in ("news", "stories", "pooled"))}
    assert "† Not zero-shot" in (tmp_path / "out/results.md").read_text(encoding="utf-8")


def test_every_occurrence_means_whole_words_in_any_case():
    example = Example("q", "?", "Art, a party, and art.", ("art",), ((18, 21),))
    assert with_every_occurrence(example).spans == ((18, 21), (0, 3))


def test_the_probabilities_of_the_occurrences_are_summed():
    logits = WindowLogits(torch.tensor([0.1, 0.6, 0.3]).log(), torch.tensor([0.5, 0.3, 0.2]).log(), None)
    loss = every_occurrence_loss(logits, {"targets": torch.tensor([[0, 1], [2, 2], [-1, -1]])})
    assert loss.item() == pytest.approx(-math.log(0.1 * 0.3 + 0.3 * 0.2) / 2)


def test_training_on_every_occurrence_has_the_lower_loss_of_two_chances(tiny_model, tmp_path):
    flags = SMALL | {"model_name_or_path": tiny_model(), "do_train": True, "max_steps": 1, "dropout": 0}
    flags["train_file"] = write_lines(tmp_path / "twice", [flat(context="Mira ran and Mira won")])
    run(run_expert, **flags, output_dir=tmp_path / "one")
    run(run_expert, **flags, every_occurrence=True, output_dir=tmp_path / "all")
    one, both = (load(tmp_path / name / "train_results.json")["train_loss"] for name in ("one", "all"))
    assert one - both == pytest.approx(torch.tensor(2).log().item() / 2, abs=0.08)


def test_the_card_names_the_data_and_scores(experts):
    card = ModelCard.load(experts / "news/README.md")
    assert card.data.pipeline_tag == "question-answering" and "Trained on news for 2 steps" in card.text
    assert f"{load(experts / 'news/predict_results.json')['predict_stories_f1']:.2f}" in card.text
    assert str(experts.parent) not in card.content


def test_tensorboard_gets_a_curve_for_each_dataset_and_a_users_readme_is_kept(tiny_model, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    flags = SMALL | {"train_file": SAMPLE / "train/news.jsonl", "validation_file": SAMPLE / "validation"}
    flags |= {"do_train": True, "do_eval": True, "max_steps": 2, "eval_steps": 1, "max_eval_samples": 2}
    run(run_expert, **flags, model_name_or_path=tiny_model(), report_to="tensorboard", output_dir=tmp_path)
    events = EventAccumulator(str(next(tmp_path.glob("runs/*")))).Reload()
    assert [[each.step for each in events.Scalars(f"eval/{name}_f1")] for name in ("news", "science")] == [[1, 2]] * 2
    assert (tmp_path / "README.md").read_text() == "mine"
