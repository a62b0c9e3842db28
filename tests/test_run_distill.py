"""run_distill.py, end to end on tiny models, and its targets beside a plain call of the teacher."""

import numpy as np
import pytest
import torch
from helpers import SMALL, flat, load, run, write_lines
from safetensors.torch import load_file
from transformers import AutoModelForQuestionAnswering

import run_distill
import run_ensemble
import run_multidataset
from utils.data.examples import Example, QuestionSet
from utils.errors import InputError
from utils.models.loaded_runs import LoadedRun, Runtime
from utils.models.model_flags import WindowArguments
from utils.models.window_tables import windows_in_memory
from utils.models.windows import Windower
from utils.training.teacher import Teacher, with_targets
from utils.training.trainer import QuestionAnsweringTrainer

NAMES = ["Mira", "Jonathan", "Oksana", "Bartholomew"]
LABELLED = [
    flat(name, context=f"{'Rain fell. ' * number}Then {name} won.", answer=name) for number, name in enumerate(NAMES)
]
BY_HEART = SMALL | {"max_steps": 40, "learning_rate": 2e-2, "dropout": 0, "eval_strategy": "no", "save_strategy": "no"}
CPU = Runtime(torch.device("cpu"), "fp32")


@pytest.fixture(scope="module")
def school(tiny_model, tmp_path_factory):
    """A teacher that knows the answers, and the same questions without them."""
    folder = tmp_path_factory.mktemp("school")
    labelled = write_lines(folder / "labelled.jsonl", LABELLED)
    write_lines(folder / "bare.jsonl", [{key: row[key] for key in ("question", "context")} for row in LABELLED])
    flags = BY_HEART | {"model_name_or_path": tiny_model("bert"), "train_file": labelled}
    run(run_multidataset, **flags, output_dir=folder / "teacher")
    return folder


@pytest.fixture
def flags(school, tiny_model, tmp_path):
    data = {
        "train_file": school / "bare.jsonl",
        "test_file": school / "labelled.jsonl",
        "cache_dir": tmp_path / "cache",
    }
    models = {"teacher": school / "teacher", "model_name_or_path": tiny_model("roberta")}
    return BY_HEART | data | models | {"output_dir": tmp_path / "student"}


def test_a_student_with_another_tokenizer_learns_without_answers_and_the_logits_are_kept(flags, tmp_path, monkeypatch):
    run(run_distill, **flags)
    assert load(tmp_path / "student/predict_results.json")["predict_exact_match"] == 100
    assert "labelled" in load(tmp_path / "student/run.json")["lineage"]["datasets"]
    assert not AutoModelForQuestionAnswering.from_pretrained(tmp_path / "student", output_loading_info=True)[1][
        "missing_keys"
    ]
    monkeypatch.setattr(LoadedRun, "__init__", None)
    run(run_distill, **flags | {"max_steps": 1, "teacher_temperature": 2, "output_dir": tmp_path / "second"})


def test_an_ensemble_teaches_from_its_saved_logits_after_its_weights_are_gone(flags, school, tiny_model, tmp_path):
    for family in ("bert", "distilbert"):
        data = {"train_file": school / "labelled.jsonl", "test_file": school / "bare.jsonl"}
        run(run_multidataset, **BY_HEART, **data, model_name_or_path=tiny_model(family), output_dir=tmp_path / family)
        (tmp_path / family / "model.safetensors").unlink()
    run(run_ensemble, experts=[tmp_path / "bert", tmp_path / "distilbert"], output_dir=tmp_path / "ensemble")
    run(run_distill, **flags | {"teacher": tmp_path / "ensemble"})
    assert load(tmp_path / "student/predict_results.json")["predict_exact_match"] == 100


def targets(teacher, tokenizer, example, settings, gold_weight=0.5, temperature=1.0, **kind):
    questions = QuestionSet("q", [example], **{"labelled": bool(example.answers)} | kind)
    windows = windows_in_memory(questions, Windower(tokenizer, settings))
    labels = Teacher(str(teacher), CPU).soft_labels(questions, temperature)
    return list(with_targets(windows, labels, gold_weight).rows)


def test_targets_are_the_softmax_of_a_plain_call_mixed_with_the_gold_answer(tiny_model, tiny_tokenizer):
    tokenizer, example = tiny_tokenizer("bert"), Example("q", "Who won?", "Then Mira won.", ("won",), ((10, 13),))
    inputs = tokenizer(example.question, example.context, return_tensors="pt")
    output = AutoModelForQuestionAnswering.from_pretrained(tiny_model("bert"))(**inputs)
    context = [number for number, part in enumerate(inputs.sequence_ids()) if part == 1]
    expected = np.zeros((len(inputs.sequence_ids()), 2))
    logits = torch.stack([output.start_logits[0, context], output.end_logits[0, context]], dim=1)
    expected[context] = 0.75 * (logits / 0.1).softmax(dim=0).detach().numpy()
    expected[inputs.char_to_token(10, sequence_index=1)] += 0.25
    (window,) = targets(tiny_model("bert"), tokenizer, example, WindowArguments(), gold_weight=0.25, temperature=0.1)
    np.testing.assert_allclose(window["token_target"], expected, atol=1e-5)


def test_a_window_without_the_teachers_answer_points_at_its_first_token(school, tokenizer_of):
    tokenizer, example = tokenizer_of("roberta"), Example("q", "Who won?", LABELLED[3]["context"])
    first, *_, last = targets(school / "teacher", tokenizer, example, WindowArguments(14, 2))
    for window in (first, last):
        np.testing.assert_allclose(np.sum(window["token_target"], axis=0), 1, atol=1e-5)
    assert min(first["token_target"][0]) > 0.9 and not first["is_required"]
    start, end = np.argmax(last["token_target"], axis=0)
    assert tokenizer.decode(last["input_ids"][start : end + 1]) == " Bartholomew" and last["is_required"]


@pytest.mark.slow
def test_a_hub_teacher_abstains_only_where_the_data_allows_it(tokenizer_of):
    asked = ("deepset/tinyroberta-squad2", tokenizer_of("bert"), Example("q", "Who won?", "Rain fell all day."))
    assert min(targets(*asked, WindowArguments(), may_abstain=True)[0]["token_target"][0]) > 0.9
    assert max(targets(*asked, WindowArguments())[0]["token_target"][0]) < 1e-5


def test_gold_answers_overrule_the_teacher_in_a_partly_labelled_file(flags, tmp_path):
    other = flat("Mira", context=LABELLED[0]["context"], answer="Then")
    mixed = write_lines(tmp_path / "mixed.jsonl", [other, *(row | {"answers": None} for row in LABELLED[1:])])
    run(run_distill, **flags | {"train_file": mixed, "blank_answers": "unlabelled", "gold_weight": 0.9})
    assert list(load(tmp_path / "student/predict/labelled/predictions.json").values()) == ["Then", *NAMES[1:]]


def test_a_stopped_run_goes_on_to_the_same_weights(flags, tmp_path, monkeypatch):
    flags |= {
        "max_steps": 6,
        "save_strategy": "steps",
        "save_steps": 2,
        "dropout": 0.1,
        "per_device_train_batch_size": 1,
    }
    run(run_distill, **flags | {"output_dir": tmp_path / "whole"})
    step = QuestionAnsweringTrainer.training_step

    def stop(self, *arguments):
        if self.state.global_step == 3:
            raise KeyboardInterrupt
        return step(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(QuestionAnsweringTrainer, "training_step", stop)
        run(run_distill, **flags)
    run(run_distill, **flags)
    weights = [load_file(tmp_path / name / "model.safetensors") for name in ("whole", "student")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_mistakes_stop_before_any_work(flags, trained, tmp_path):
    mistakes = {
        "reads Natural Questions pages": {"teacher": trained / "bert"},
        "not trained for question answering": {"teacher": "cross-encoder/ms-marco-MiniLM-L6-v2"},
        "no such directory": {"teacher": tmp_path / "nowhere"},
        "directory of --teacher": {"teacher": tmp_path / "student"},
        "needs a training file that has answers": {"validation_split": 0.5},
        "gold_weight": {"gold_weight": 2},
    }
    for message, changes in mistakes.items():
        with pytest.raises(InputError, match=message):
            run(run_distill, **flags | changes)
    with pytest.raises(InputError, match="--teacher is needed"):
        run(run_distill, **{name: value for name, value in flags.items() if name != "teacher"})
    assert not (tmp_path / "student").exists()
