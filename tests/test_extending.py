"""The examples of docs/extending.md, and those of release 0.4, each added to the module that it names."""

import json
import re
import runpy
import shlex
import shutil
import sys
import textwrap
from importlib import import_module
from unittest.mock import patch

import numpy as np
import pytest
import torch
import victim
from helpers import PAGES, ROOT, SAMPLE, SMALL, command, flat, forked, load, own_state, run, two_processes, write_lines
from safetensors.torch import load_file
from torch.nn import functional
from transformers import AutoModelForQuestionAnswering

import run_distill
import run_ensemble
import run_expert
import run_multidataset
import run_quesbelm
from utils import Ensemble, ExpertLogits, Reader, ReaderLogits, Stack
from utils.commands import export
from utils.data.formats import read_questions
from utils.data.sources import Source
from utils.errors import InputError
from utils.postprocess.combining import product_of_experts
from utils.storage.logits import read_logits

TABLES = {"utils.training.losses": "QUESTION_LOSSES", "utils.postprocess.combining": "METHODS"}
TABLES |= {"utils.pages.stack": "STACKINGS", "utils.data.formats": "FORMATS"}
PAGE = (ROOT / "tests/released/extending.md").read_text(encoding="utf-8")
ADDED = re.findall(r"```python\n# At the end of (\S+)\.py\n(.*?)```", PAGE, re.DOTALL)
INSERTED = re.findall(r"```python\n# In run_multidataset.py, above `(.*?)`\n(.*?)```", PAGE, re.DOTALL)
HEAD, START = re.findall(r"```python\n# (?:As mixture_head.py|In Python, beside that file)\n(.*?)```", PAGE, re.DOTALL)
(NOTEBOOK,) = re.findall(r"```python\n(from qa_experts .*?)```", PAGE, re.DOTALL)
TODAY = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(encoding="utf-8"), re.DOTALL)
SMOOTHED, BOTH = (block for block in TODAY if block not in PAGE)


@pytest.fixture(autouse=True)
def extended():
    assert len(ADDED) + len(INSERTED) + 3 == PAGE.count("```python")
    for module, table in TABLES.items():
        patch.dict(getattr(import_module(module), table)).start()
    for path, code in ADDED:
        exec(code, dict(vars(import_module(path.replace("/", ".")))))
    yield
    patch.stopall()


def test_todays_loss_in_a_file_trains_as_the_one_added_to_the_table(tiny_model, tmp_path):
    (tmp_path / "smoothed.py").write_text(SMOOTHED)
    flags = SMALL | {"model_name_or_path": tiny_model(), "train_file": SAMPLE / "train", "max_steps": 1, "dropout": 0}
    run(run_multidataset, **flags, loss="smoothed", output_dir=tmp_path / "edited")
    run(run_multidataset, **flags, loss="smoothed", idea=tmp_path / "smoothed.py", output_dir=tmp_path / "idea")
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("edited", "idea")))


def test_two_joined_ideas_add_both_of_their_terms(tiny_model, tmp_path, request):
    ideas = shutil.copytree(ROOT / "recipes/ideas", tmp_path / "ideas")
    (ideas / "both.py").write_text(BOTH)
    request.addfinalizer(lambda: [sys.modules.pop(name, None) for name in ("masked_lm", "r_drop")])
    flags = SMALL | {"model_name_or_path": tiny_model(), "train_file": SAMPLE / "train", "max_steps": 1}

    def loss(name, idea, **changes):
        given = flags | {"unlabelled_file": SAMPLE / "unseen", "mlm_weight": 0.5} | changes
        run(run_multidataset, **given, idea=ideas / idea, output_dir=tmp_path / name)
        return load(tmp_path / name / "train_results.json")["train_loss"]

    # Without dropout the two passes agree, and only the masked words' term is left.
    assert loss("both", "both.py", dropout=0) == pytest.approx(loss("one", "masked_lm.py", dropout=0))
    assert loss("heavy", "both.py", dropout=0.5, r_drop_weight=1000) > loss("light", "both.py", dropout=0.5) + 0.1


def flags_in_the_page(script, having=""):
    return shlex.split(re.search(rf"`{script} (--[^`]*{having}[^`]*)`", PAGE)[1])


def test_the_new_loss_is_torchs_label_smoothing_whatever_the_padding(tiny_model, tiny_tokenizer, tmp_path):
    records = [flat(), flat("q2", context="Mira won the long race in Oslo, after the rain.")]
    flags = SMALL | {"model_name_or_path": tiny_model(), "train_file": write_lines(tmp_path / "two", records)}
    flags |= {"do_train": True, "max_steps": 1, "dropout": 0, "pad_to_max_length": True, "output_dir": tmp_path / "out"}
    run(run_expert, *flags_in_the_page("run_expert.py"), **flags)
    model, expected = AutoModelForQuestionAnswering.from_pretrained(tiny_model()).eval(), []
    for record in records:
        inputs = tiny_tokenizer("distilbert")(record["question"], record["context"], return_tensors="pt")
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


def test_own_flags_and_a_column_for_each_token(tiny_model, tmp_path, monkeypatch, capsys):
    source = (ROOT / "run_multidataset.py").read_text()
    for line, code in INSERTED:
        found = re.search(f"^( *){re.escape(line)}", source, re.MULTILINE)
        source = source[: found.start()] + textwrap.indent(code, found[1]) + source[found.start() :]
    (script := tmp_path / "changed.py").write_text(source)
    monkeypatch.setattr(sys, "argv", [script.name, "--help"])
    with pytest.raises(SystemExit):
        runpy.run_path(str(script), run_name="__main__")
    assert re.search(r"--teacher_logit +The teacher's start logit", capsys.readouterr().out)

    flags = SMALL | {"model_name_or_path": tiny_model(), "max_steps": 1, "dropout": 0}
    flags |= {"train_file": SAMPLE / "train", "validation_file": SAMPLE / "validation"}
    main = runpy.run_path(str(script))["main"]
    main(command(*flags_in_the_page("run_multidataset.py", "taught"), **flags, output_dir=tmp_path / "taught"))
    main(command(**flags, output_dir=tmp_path / "plain"))
    taught, plain = (load(tmp_path / name / "train_results.json")["train_loss"] for name in ("taught", "plain"))
    assert taught - plain == pytest.approx(3**2, abs=0.5)  # The tiny model's logits are near 0.
    assert load(tmp_path / "taught/run.json")["own_arguments"]["teacher_logit"] == 3
    with pytest.raises(InputError, match=r"--teacher_logit was 0\.0 and is now 1\.0"):
        main(command(**flags, teacher_logit=1, output_dir=tmp_path / "plain"))


def test_the_new_way_of_stacking_is_saved_compared_and_named(trained, tmp_path):
    readers = [trained / "bert", trained / "roberta"]
    run(run_quesbelm, *flags_in_the_page("run_quesbelm.py"), readers=readers, output_dir=tmp_path / "own")
    run(run_quesbelm, readers=readers[0], compare=tmp_path / "own", output_dir=tmp_path / "other")
    own, *alone = (
        load(folder / "predict/pages/predictions.json")["predictions"][0]["long_answer_score"]
        for folder in [tmp_path / "own", *readers]
    )
    assert own == pytest.approx(min(alone), abs=1e-9) and own != pytest.approx(max(alone), abs=1e-6)
    assert Reader(tmp_path / "own", precision="fp32")(PAGES[0])["long_score"] == pytest.approx(own, abs=1e-6)
    scores, compared = (load(tmp_path / name / "run.json")["scores"] for name in ("own", "other"))
    assert "average" in scores and compared["own"] == scores["stack"]
    assert "The method is minimum" in (tmp_path / "own/report.html").read_text(encoding="utf-8")
    del import_module("utils.pages.stack").STACKINGS["minimum"]
    with pytest.raises(InputError, match="minimum is not a way of stacking"):
        Reader(tmp_path / "own")


def test_the_notebooks_five_lines_give_the_scripts_result(runs, trained, monkeypatch, capsys):
    monkeypatch.chdir(runs.parent)
    exec(NOTEBOOK.replace("qa_experts", "utils"))
    printed = float(capsys.readouterr().out)
    run(run_ensemble, experts=["runs/a", "runs/b"], method="weighted", output_dir="runs/script")
    assert printed == load("runs/script/predict_results.json")["predict_f1"]
    assert load("runs/mine/ensemble.json") == load("runs/script/ensemble.json")
    assert Reader("runs/mine")("Who won?", "Mira won.") == Reader("runs/script")("Who won?", "Mira won.")
    assert Ensemble.load("runs/mine").predict(ExpertLogits.read(["runs/a", "runs/b"])).results["predict_f1"] == printed

    logits = ReaderLogits.read([trained / "bert", trained / "roberta"])
    (stack := Stack.fit("learned", logits)).save("runs/stack")
    fitted, loaded = (each.predict(logits).answered["predict"][0].answers for each in (stack, Stack.load("runs/stack")))
    assert fitted == loaded


def test_the_new_format_is_read(tmp_path):
    record = json.loads(re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1])
    questions, _ = read_questions(Source("faq", write_lines(tmp_path / "faq", [record])))
    assert [(example.question, example.spans) for example in questions.examples] == [
        ("Who won?", ((0, 4),)),
        ("Where?", ((12, 16),)),
    ]


def test_unknown_names_are_errors(tiny_model, tmp_path):
    with pytest.raises(InputError, match="Choose from span, every_occurrence, adversarial, smoothed"):
        run(run_expert, model_name_or_path=tiny_model(), test_file=SAMPLE / "unseen", loss="other", output_dir=tmp_path)
    with pytest.raises(InputError, match="invalid choice: 'other'"):
        run(run_ensemble, experts="a", method="other", output_dir=tmp_path)


def test_editing_the_product_changes_the_ensembles_answers(runs, monkeypatch):
    def upside_down(experts, combination):
        return -experts.scores.sum(axis=0), 0.0

    run(run_ensemble, experts=[runs / "a", runs / "b"], output_dir=runs / "before")
    monkeypatch.setattr(product_of_experts, "__code__", upside_down.__code__)
    run(run_ensemble, experts=[runs / "a", runs / "b"], output_dir=runs / "after")
    before, after = (load(runs / name / "predict/stories/predictions.json") for name in ("before", "after"))
    assert before and all(before[key] != after[key] for key in before)


def test_a_setting_is_saved_so_that_reader_answers_as_was_scored(runs):
    flags, asked = (
        {"experts": [runs / "a", runs / "b"]},
        list(map(json.loads, (SAMPLE / "unseen/stories.jsonl").open())),
    )
    run(run_ensemble, *flags_in_the_page("run_ensemble.py", "penalty"), **flags, output_dir=runs / "short")
    run(run_ensemble, **flags, compare=runs / "short", output_dir=runs / "plain")
    short, plain = (
        list(load(runs / name / "predict/stories/predictions.json").values()) for name in ("short", "plain")
    )
    assert max(map(len, short)) < 4 < max(map(len, plain))
    assert [found["answer"] for found in Reader(runs / "short", precision="fp32")(asked)] == short
    assert load(runs / "short/ensemble.json")["method_settings"] == {"penalty": 0.5}
    scores = [load(runs / name / "run.json")["scores"] for name in ("plain", "short")]
    assert (
        scores[0]["short"]["predict_f1"] == scores[1]["ensemble"]["predict_f1"] != scores[0]["ensemble"]["predict_f1"]
    )
    with pytest.raises(InputError, match="no setting penalti"):
        run(run_ensemble, **flags, method="shorter", method_settings="penalti=1", output_dir=runs / "typo")


def test_a_way_of_stacking_keeps_its_settings(trained, tmp_path):
    stacks = import_module("utils.pages.stack")
    stacks.STACKINGS["fixed"] = stacks.Stacking(lambda stacked, stack, score=0.5: np.full(len(stacked.types), score))
    run(run_quesbelm, readers=trained / "bert", method="fixed", method_settings="score=0.25", output_dir=tmp_path)
    assert Reader(tmp_path)(PAGES[0])["long_score"] == 0.25


@pytest.fixture
def mixture(tiny_model, tmp_path, monkeypatch):
    """The flags that train the guide's head, from its starting checkpoint."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mixture_head.py").write_text(HEAD)
    exec(START.replace("distilbert/distilbert-base-uncased", str(tiny_model())), {})
    del sys.modules["mixture_head"]
    flags = SMALL | {"model_name_or_path": tmp_path / "runs/start", "trust_remote_code": True, "dropout": 0}
    flags |= {"train_file": SAMPLE / "train", "max_steps": 4, "save_steps": 2, "learning_rate": 0.5, "optim": "sgd"}
    return flags | {"global_batch_size": 6, "loss": "adversarial"}


def weights(folder):
    return load_file(folder / "model.safetensors") | own_state(folder / "checkpoint-4")


def test_the_discriminator_and_the_head_get_the_same_weights_packed_split_and_resumed(mixture, tmp_path, monkeypatch):
    mixture |= {"keep_checkpoints": True}
    run(run_multidataset, **mixture, max_piece_tokens=0, output_dir=tmp_path / "whole")
    run(run_multidataset, **mixture, max_piece_tokens=0, packing=True, output_dir=tmp_path / "packed")
    run(run_multidataset, **mixture, max_piece_tokens=64, gradient_accumulation_steps=2, output_dir=tmp_path / "split")
    step = run_multidataset.QuestionAnsweringTrainer.training_step
    with monkeypatch.context() as stop, pytest.raises(ZeroDivisionError):
        stop.setattr(
            run_multidataset.QuestionAnsweringTrainer,
            "training_step",
            lambda trainer, *words: step(trainer, *words) + 0 / (trainer.state.global_step - 3),
        )
        run(run_multidataset, **mixture, output_dir=tmp_path / "resumed")
    run(run_multidataset, **mixture, output_dir=tmp_path / "resumed")
    whole, *others = (weights(tmp_path / name) for name in ("whole", "packed", "split", "resumed"))
    torch.testing.assert_close(others, [whole] * 3)
    halfway = own_state(tmp_path / "whole/checkpoint-2")
    assert all((halfway[name] != whole[name]).any() for name in halfway) and "qa_outputs.gate.weight" in whole
    assert not any("discriminator" in name for name in load_file(tmp_path / "whole/model.safetensors"))


@pytest.mark.slow
def test_they_get_the_same_weights_on_two_processes_and_after_a_kill(mixture, tmp_path):
    mixture |= {"keep_checkpoints": True, "max_piece_tokens": 0}
    run(run_multidataset, **mixture, output_dir=tmp_path / "one")
    two_processes(run_multidataset, **mixture, packing=True, output_dir=tmp_path / "two")
    (
        child := forked(victim.main, command(**mixture, output_dir=tmp_path / "killed"), tmp_path / "log", "step", 3)
    ).join()
    assert child.exitcode == -9
    run(run_multidataset, **mixture, output_dir=tmp_path / "killed")
    torch.testing.assert_close(
        [weights(tmp_path / "two"), weights(tmp_path / "killed")], [weights(tmp_path / "one")] * 2
    )


@pytest.mark.slow
def test_the_head_answers_in_experts_as_a_teacher_and_in_a_bundle(mixture, tiny_model, tmp_path):
    flags = SMALL | {"trust_remote_code": True, "train_file": SAMPLE / "train/news.jsonl", "max_steps": 2}
    flags |= {"do_train": True, "do_predict": True, "test_file": SAMPLE / "unseen", "learning_rate": 1e-2}
    run(run_multidataset, **mixture, output_dir="multi")
    assert not list(tmp_path.glob("multi/checkpoint-*")) and "mixture_head.py" in load("multi/run.json")["files"]
    run(run_expert, **flags, model_name_or_path="multi", output_dir="expert")
    run(run_expert, **flags, model_name_or_path="multi", lora_rank=2, output_dir="adapter")
    run(run_ensemble, experts=["expert", "adapter"], output_dir="ensemble")
    run(run_distill, **flags, model_name_or_path=tiny_model(), teacher="ensemble", output_dir="student")
    run(export, model="ensemble", trust_remote_code=True, output_dir="bundle")
    asked = list(map(json.loads, (SAMPLE / "unseen/stories.jsonl").open()))
    for reader in (Reader("ensemble", trust_remote_code=True, precision="fp32"), Reader("bundle")):
        assert [found["answer"] for found in reader(asked)] == list(
            load("ensemble/predict/stories/predictions.json").values()
        )
    assert "qa_outputs.weight" in load_file("student/model.safetensors")
    with pytest.raises(InputError, match="would lose its trained weights"):
        Reader("ensemble")


def test_the_loss_with_a_classifier_trains(tiny_model, tmp_path):
    flags = SMALL | {"model_name_or_path": tiny_model(), "max_steps": 1, "dropout": 0, "train_file": SAMPLE / "train"}
    flags |= {"validation_file": SAMPLE / "validation"}
    run(run_multidataset, *flags_in_the_page("run_multidataset.py", "has_answer"), **flags, output_dir=tmp_path / "own")
    run(run_multidataset, **flags, output_dir=tmp_path / "plain")
    own, plain = (load(tmp_path / name / "train_results.json")["train_loss"] for name in ("own", "plain"))
    assert 0.1 < own - plain < 3
