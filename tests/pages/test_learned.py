"""The meta-learner, and its cross-validation."""

import numpy as np
import pytest
import torch
from helpers import OTHER, SMALL, load, page, run, write_lines

import run_expert
import run_quesbelm
from utils.errors import InputError
from utils.pages.learned import fit_choices
from utils.serving.reader import Reader


def test_the_fit_is_the_optimum_that_autograd_finds():
    random, prior = np.random.default_rng(0), np.array([1.0, 0.0, -1.0])
    choices = [(random.normal(size=(size, 3)), np.arange(size) == random.integers(size + 1)) for size in [1, 2, 5] * 10]
    weights = torch.tensor(fit_choices(choices, prior), requires_grad=True)
    loss = ((weights - torch.tensor(prior)) ** 2).sum() / 2
    for options, right in choices:
        logits = torch.cat([torch.tensor(options) @ weights, torch.zeros(1)])
        loss = loss - logits.log_softmax(0)[int(right.argmax()) if right.any() else -1]
    loss.backward()
    assert weights.grad.abs().max() < 1e-3


def titled(number, title, long):
    """Two candidates with the same words, so that only their place tells them apart."""
    record = page(number, [OTHER, OTHER], long)
    return record | {"document_text": record["document_text"].replace("Title", title)}


@pytest.fixture
def stack_of_pages(trained, tmp_path):
    def stack(pages, **flags):
        data = write_lines(tmp_path / "pages.jsonl", pages)
        reader = {"model_name_or_path": trained / "bert", "output_dir": tmp_path / "reader"}
        run(run_expert, **SMALL, **reader, validation_file=data, test_file=data)
        run(run_quesbelm, readers=tmp_path / "reader", method="learned", output_dir=tmp_path / "stack", **flags)
        return {split: load(tmp_path / f"stack/{split}_results.json") for split in ("eval", "predict")}

    return stack


def test_it_learns_a_place_that_no_reader_can_see_and_reader_answers_alike(stack_of_pages, tmp_path):
    pages = [titled(number, f"T{number}", 1) for number in range(20)]
    assert stack_of_pages(pages, threshold_search="calibrated")["eval"]["eval_long_f1"] == 100
    assert load(tmp_path / "reader/eval_results.json")["eval_long_f1"] == 0
    saved = load(tmp_path / "stack/predict/pages/predictions.json")["predictions"][0]
    answered = Reader(tmp_path / "stack", precision="fp32")(pages[0])["prediction"]
    assert answered["long_answer"] == saved["long_answer"]
    assert answered["long_answer_score"] == pytest.approx(saved["long_answer_score"], abs=1e-4)

    given = {"readers": tmp_path / "reader", "numbers": tmp_path / "stack/ensemble.json"}
    run(run_quesbelm, **given, output_dir=tmp_path / "copy")
    assert load(tmp_path / "copy/predict_results.json") == load(tmp_path / "stack/predict_results.json")
    with pytest.raises(InputError, match="its own weights"):
        run(run_quesbelm, **given, weights=1, output_dir=tmp_path / "bad")


def test_no_page_is_scored_by_a_fit_that_saw_its_title(stack_of_pages):
    # Each title has its own habit, so whatever the other title teaches is wrong.
    pages = [titled(number, "AB"[number < 12], int(number < 12)) for number in range(20)]
    results = stack_of_pages(pages)
    assert results["eval"]["eval_long_f1"] == 0
    assert results["predict"]["predict_long_best_f1"] >= 60
