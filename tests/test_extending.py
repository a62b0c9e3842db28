"""The examples of docs/extending.md, each added to the module that it names."""

import json
import re
import shlex
from importlib import import_module
from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import ROOT, SAMPLE, SMALL, flat, load, run, write_lines
from torch.nn import functional
from transformers import AutoModelForQuestionAnswering

import run_ensemble
import run_expert
from utils import Reader
from utils.data.formats import read_questions
from utils.data.sources import Source
from utils.errors import InputError
from utils.postprocess.combining import product_of_experts
from utils.storage.logits import read_logits

TABLES = {"utils.training.losses": "QUESTION_LOSSES", "utils.postprocess.combining": "METHODS"}
TABLES["utils.data.formats"] = "FORMATS"
PAGE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def extended():
    blocks = re.findall(r"```python\n# At the end of (\S+)\.py\n(.*?)```", PAGE, re.DOTALL)
    assert [path.replace("/", ".") for path, _ in blocks] == list(TABLES)
    tables = [patch.dict(getattr(import_module(module), table)) for module, table in TABLES.items()]
    for table, module, (_, code) in zip(tables, TABLES, blocks, strict=True):
        table.start()
        exec(code, dict(vars(import_module(module))))
    yield
    patch.stopall()


def flags_in_the_page(script):
    return shlex.split(re.search(rf"{script} (--\w+ \w+)", PAGE)[1])


def test_the_new_loss_is_torchs_label_smoothing_whatever_the_padding(tiny_model, tokenizer_of, tmp_path):
    records = [flat(), flat("q2", context="Mira won the long race in Oslo, after the rain.")]
    flags = SMALL | {"model_name_or_path": tiny_model(), "train_file": write_lines(tmp_path / "two", records)}
    flags |= {"do_train": True, "max_steps": 1, "dropout": 0, "pad_to_max_length": True, "output_dir": tmp_path / "out"}
    run(run_expert, *flags_in_the_page("run_expert.py"), **flags)
    model, expected = AutoModelForQuestionAnswering.from_pretrained(tiny_model()).eval(), []
    for record in records:
        inputs = tokenizer_of("distilbert")(record["question"], record["context"], return_tensors="pt")
        output, gold = model(inputs.input_ids), torch.tensor([inputs.char_to_token(0, sequence_index=1)])
        expected += [functional.cross_entropy(logits, gold, label_smoothing=0.1).item() for logits in output[:2]]
    assert load(tmp_path / "out/train_results.json")["train_loss"] == pytest.approx(np.mean(expected), abs=1e-5)


def test_the_new_way_to_combine_is_used_by_the_stage_and_by_reader(runs):
    experts = [runs / "a", runs / "b"]
    run(run_ensemble, *flags_in_the_page("run_ensemble.py"), experts=experts, output_dir=runs / "out")
    saved = [read_logits(expert / "predict/stories/logits.parquet") for expert in experts]
    example, lowest = saved[0].questions.examples[0], np.minimum(*(logits.rows[0].logits for logits in saved))
    windows = np.repeat(np.arange(len(saved[0].rows[0].sizes)), saved[0].rows[0].sizes)
    spans = [(i, j) for i, j in np.ndindex(len(lowest), len(lowest)) if 0 <= j - i < 30 and windows[i] == windows[j]]
    best = load(runs / "out/predict/stories/nbest_predictions.json")[example.id][0]
    assert best["score"] == pytest.approx(max(lowest[i, 0] + lowest[j, 1] for i, j in spans), abs=1e-6)
    assert Reader(runs / "out", precision="fp32")(example.question, example.context)["answer"] == best["text"]


def test_the_new_format_is_read(tmp_path):
    record = json.loads(re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1])
    questions, _ = read_questions(Source("faq", write_lines(tmp_path / "faq", [record])))
    assert [(example.question, example.spans) for example in questions.examples] == [
        ("Who won?", ((0, 4),)),
        ("Where?", ((12, 16),)),
    ]


def test_unknown_names_are_errors(tmp_path):
    with pytest.raises(InputError, match="Choose from span, every_occurrence, smoothed"):
        run(run_expert, model_name_or_path="model", test_file=SAMPLE / "unseen", loss="other", output_dir=tmp_path)
    with pytest.raises(InputError, match="invalid choice: 'other'"):
        run(run_ensemble, experts="a", method="other", output_dir=tmp_path)


def test_editing_the_product_changes_the_ensembles_answers(runs, monkeypatch):
    def upside_down(experts, combination):
        return -experts.scores.sum(axis=0), 0.0

    run(run_ensemble, experts=[runs / "a", runs / "b"], output_dir=runs / "before")
    monkeypatch.setattr(product_of_experts, "__code__", upside_down.__code__)
    run(run_ensemble, experts=[runs / "a", runs / "b"], output_dir=runs / "after")
    before, after = (load(runs / name / "predict/stories/predictions.json") for name in ("before", "after"))
    assert all(before[key] != after[key] for key in before)
