"""What a student's own code meets: one objective, augmented text, unlabelled passages, and state that is resumed."""

import json
import runpy
import shutil
import sys
import textwrap
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import ROOT, SAMPLE, SMALL, command, flat, load, own_state, run, two_processes, write_lines
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from transformers import ProgressCallback

import run_ensemble
import run_expert
import run_multidataset
from utils import InputError, Reader, own_code
from utils.data.examples import Example, edit_context
from utils.data.sources import Source
from utils.data.unlabelled import read_passages
from utils.models.batching import Collator
from utils.training import losses
from utils.training.trainer import QuestionAnsweringTrainer

IMPORTS = """
from __future__ import annotations
import collections, itertools, random
from dataclasses import dataclass, replace
import numpy as np, torch
from torch import nn
from transformers import TrainerCallback
from qa_experts.data.examples import edit_context
from qa_experts.training.losses import QUESTION_LOSSES, batched, span_loss
from qa_experts.training.trainer import QuestionAnsweringTrainer
"""
WITH_A_TERM = """
@dataclass
class Flags:
    term: float = 1.0

class Trainer(QuestionAnsweringTrainer):
    def compute_loss(self, model, inputs, *words, **options):
        return super().compute_loss(model, inputs, *words, **options) + self.flags.term
"""


class Stopped(Exception):
    pass


@pytest.fixture(autouse=True)
def own_losses_go_again():
    with patch.dict(losses.QUESTION_LOSSES):
        yield


@pytest.fixture
def train(tiny_model, tmp_path):
    """Trains with an idea that has this code, and gives the run's directory."""

    def start(code=None, name="out", script=run_multidataset.main, **changes):
        flags = SMALL | {"model_name_or_path": tiny_model(), "train_file": SAMPLE / "train", "max_seq_length": 200}
        flags |= {"global_batch_size": 16, "dropout": 0, "max_steps": 1, "optim": "sgd", "learning_rate": 0.1}
        if code:
            (flags.setdefault("idea", tmp_path / "my_idea.py")).write_text(IMPORTS + textwrap.dedent(code))
        flags = {flag: value for flag, value in (flags | changes).items() if value is not None}
        script(command(**flags, output_dir=tmp_path / name))
        return tmp_path / name

    return start


@pytest.fixture
def stop_at(monkeypatch):
    """Lets the next run stop once it has saved a checkpoint of this step."""

    def arm(step):
        save = QuestionAnsweringTrainer._save_checkpoint

        def save_and_stop(trainer, *words):
            save(trainer, *words)
            if trainer.state.global_step == step:
                monkeypatch.setattr(QuestionAnsweringTrainer, "_save_checkpoint", save)
                raise Stopped

        monkeypatch.setattr(QuestionAnsweringTrainer, "_save_checkpoint", save_and_stop)
        return pytest.raises(Stopped)

    return arm


def loss_of(folder):
    return load(folder / "train_results.json")["train_loss"]


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_a_term_of_compute_loss_counts_once_also_in_a_changed_script(train, monkeypatch):
    plain = loss_of(train(name="plain"))
    assert loss_of(train(WITH_A_TERM, term=2)) == pytest.approx(plain + 2, abs=1e-5)

    class Changed(QuestionAnsweringTrainer):
        def compute_loss(self, *words, **options):
            return super().compute_loss(*words, **options) + 1

    monkeypatch.setattr(run_multidataset, "QuestionAnsweringTrainer", Changed)
    assert loss_of(train(name="changed")) == pytest.approx(plain + 1, abs=1e-5)


def test_a_batched_loss_gets_each_whole_batch_once(train):
    code = """
    SIZES = []

    @batched
    class Worst(nn.Module):
        def __init__(self, config, datasets):
            super().__init__()

        def forward(self, logits, window):
            SIZES.append(len(window["dataset"]))
            return span_loss(logits, window).max().expand(SIZES[-1])

    QUESTION_LOSSES["worst"] = Worst
    """
    train(code, loss="worst", max_steps=12)
    assert sys.modules["qa_experts_idea"].SIZES == [16] * 12
    with pytest.raises(InputError, match=r"would change nothing.*--loss worst"):
        train(code, "unused")
    with pytest.raises(InputError, match="your loss needs it whole"):
        train(code, "split", loss="worst", max_piece_tokens=512)


@pytest.mark.parametrize("limit", [{"max_piece_tokens": 512}, {"gradient_accumulation_steps": 2}])
def test_a_limit_on_memory_that_would_change_the_objective_is_refused(train, limit):
    with pytest.raises(InputError, match=r"your `compute_loss` needs .* whole.*_checkpointing"):
        train(WITH_A_TERM, **limit)
    with pytest.raises(InputError, match="the `loss` that the model returns needs"):
        train(idea=ROOT / "recipes/ideas/mixture_head.py", **limit)
    with pytest.raises(InputError, match="needs"):
        train(WITH_A_TERM, **limit, dry_run=True)


def test_a_loss_that_the_model_returns_changes_the_weights(train):
    code = """
    class Model(nn.Module):
        def forward(self, *words, **inputs):
            assert "start_positions" not in inputs
            output = super().forward(*words, **inputs)
            output["loss"] = 3 * self.qa_outputs.bias.sum()
            return output
    """
    plain, own = (weights(train(each, name, max_grad_norm=0)) for each, name in ((None, "plain"), (code, "own")))
    plain["qa_outputs.bias"] -= 0.1 * 3
    torch.testing.assert_close(own, plain)


@pytest.mark.parametrize("saved_as", ["data", "paragraphs", "lines", "sentences", "records"])
def test_unlabelled_passages_count_as_seen(train, tmp_path, saved_as):
    contexts = list(dict.fromkeys(json.loads(line)["context"] for line in (SAMPLE / "unseen/stories.jsonl").open()))
    file = {"data": SAMPLE / "unseen", "records": tmp_path / "texts.jsonl"}.get(saved_as, tmp_path / "texts.txt")
    joined = {"paragraphs": "\r\n\r\n".join(contexts), "lines": "\n".join(contexts)}
    (tmp_path / "texts.txt").write_text(joined.get(saved_as, " ".join(contexts).replace(". ", ".\n")))
    write_lines(tmp_path / "texts.jsonl", [{"Text": context} for context in contexts])
    if saved_as in (*joined, "records"):
        assert [each.context for each in read_passages(Source("texts", file)).examples] == contexts
    scored = {"test_file": [SAMPLE / "unseen", SAMPLE / "validation/news.jsonl"]}
    out = train(idea=ROOT / "recipes/ideas/masked_lm.py", unlabelled_file=file, **scored)
    run(run_expert, **SMALL, **scored, model_name_or_path=out, output_dir=tmp_path / "later")
    for folder in (out, tmp_path / "later"):
        marks = load(folder / "run.json")["marks"]["model"]
        assert "‡" in marks["predict_stories"] and "‡" not in marks["predict_news"]
        assert load(folder / "predict_results.json")["predict_samples_held_out"] == 8


def test_a_wrapped_collator_and_augmenting_never_reach_a_scored_question(train, monkeypatch):
    code = """
    def augment(example, random, flags):
        return replace(example, question="Where?")

    class Trainer(QuestionAnsweringTrainer):
        def __init__(self, **options):
            super().__init__(**options)
            self.data_collator = lambda rows: (batch := options["data_collator"](rows)) | {
                "input_ids": batch["input_ids"].flip(1)
            }
    """
    scored = {"learning_rate": 0, "validation_file": SAMPLE / "validation", "test_file": SAMPLE / "unseen"}
    plain, collated, collate = train(name="plain", **scored), [], Collator.arrays
    monkeypatch.setattr(Collator, "arrays", lambda own, rows: collated.append(len(rows)) or collate(own, rows))
    own = train(code, **scored)
    assert loss_of(own) != loss_of(plain)
    for file in plain.glob("*/*/nbest_predictions.json"):
        assert load(own / file.relative_to(plain)) == load(file)
    assert collated == [16, 16, 8, 8, 8, 1, 16], "a step and the next, validation, a last check, and the test file"


def test_an_edited_idea_is_another_run_and_a_moved_one_is_not(train, tmp_path, caplog, stop_at):
    out = train(WITH_A_TERM)
    assert (out / "idea.py").read_text() == IMPORTS + WITH_A_TERM
    (moved := tmp_path / "moved.py").write_bytes((out / "idea.py").read_bytes().replace(b"\n", b"\r\n"))
    train(idea=moved)
    assert "already holds this run" in caplog.text
    with stop_at(1):
        train(WITH_A_TERM, "stopped", max_steps=2, save_steps=1)
    for name, steps in (("out", {}), ("stopped", {"max_steps": 2, "save_steps": 1})):
        for code in (WITH_A_TERM.replace("+ self", "- self"), None):
            with pytest.raises(InputError, match="--idea has changed"):
                train(code, name, **steps)
    with pytest.raises(InputError, match=r"--term was 1\.0 and is now 2\.0"):
        train(WITH_A_TERM, term=2)


def test_a_runs_copy_of_its_idea_is_never_run(train, tmp_path):
    out = train(WITH_A_TERM, test_file=SAMPLE / "unseen")
    (out / "idea.py").write_text("raise SystemExit('It was run.')")
    run(run_ensemble, experts=out, output_dir=tmp_path / "ensemble")
    assert Reader(tmp_path / "ensemble", trust_remote_code=True)("Who won?", "Mira won.")["answer"]
    assert "--idea" not in load(train(name="later", model_name_or_path=out) / "run.json")["inputs"]


def test_an_edit_to_a_module_that_the_script_imports_is_refused(train, tmp_path, monkeypatch, stop_at):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_helper.py").write_text("RATE = 1")
    (tmp_path / "changed.py").write_text("import my_helper\n" + (ROOT / "run_multidataset.py").read_text())
    main = runpy.run_path(str(tmp_path / "changed.py"))["main"]
    train(script=main)
    with stop_at(1):
        train(name="stopped", script=main, max_steps=2, save_steps=1)
    (tmp_path / "my_helper.py").write_text("RATE = 2")
    for name, steps in (("out", {}), ("stopped", {"max_steps": 2, "save_steps": 1})):
        with pytest.raises(InputError, match="your module my_helper has been edited"):
            train(name=name, script=main, **steps)
    del sys.modules["my_helper"]


WITH_A_BAR = """
from progress_bar import Bar

class Trainer(QuestionAnsweringTrainer):
    def setup(self):
        self.bar = Bar()
"""


def test_a_library_may_be_installed_into_any_folder(train, tmp_path, monkeypatch):
    """`pip install --target` leaves a RECORD. What a library holds is no state of the user's, and cannot be refused."""
    for folder in ("installed", "own"):
        (tmp_path / folder / "progress_bar").mkdir(parents=True)
        (tmp_path / folder / "progress_bar/__init__.py").write_text(
            "class Bar:\n    def __init__(self):\n        self.frames = iter('|/-')\n"
        )
        (tmp_path / folder / "some-1.0.dist-info").mkdir()
    (tmp_path / "installed/some-1.0.dist-info/RECORD").write_text("progress_bar/__init__.py,,\n")
    (tmp_path / "own/some-1.0.dist-info/RECORD").write_text("progress_bar/of_a_library.py,,\n")

    monkeypatch.syspath_prepend(tmp_path / "installed")
    assert "progress_bar" not in (train(WITH_A_BAR) / "run.json").read_text()
    del sys.modules["progress_bar"]
    monkeypatch.syspath_prepend(tmp_path / "own")
    with pytest.raises(InputError, match=r"bar\.frames is an iterator"):
        train(WITH_A_BAR, name="refused")
    del sys.modules["progress_bar"]


def test_a_clone_of_transformers_is_still_a_library(train, tmp_path, monkeypatch):
    plain = loss_of(train(name="plain"))
    is_library = own_code.is_library
    monkeypatch.setattr(
        own_code, "is_library", lambda file: "transformers" not in Path(file).parts and is_library(file)
    )
    monkeypatch.setattr(ProgressCallback, "on_init_end", lambda bar, *_, **__: setattr(bar, "stream", iter(())))
    assert loss_of(train(disable_tqdm=False)) == plain


WITH_STATE = """
STEPS = collections.Counter()

class Keeper(TrainerCallback):
    def on_train_begin(self, args, state, control, model, **_):
        self.anchors = {weight: weight.detach().clone() for weight in model.parameters()}
        self.noise, self.recent = np.random.default_rng(0), collections.deque(maxlen=2)

    def on_epoch_begin(self, *_, **__):
        self.in_epoch = 0

    @torch.no_grad()
    def on_step_end(self, *_, **__):
        self.in_epoch += 1
        self.recent.append(np.float32(self.noise.random()))
        for weight, anchor in self.anchors.items():
            weight.copy_(anchor.lerp_(weight, float(sum(self.recent) / 2 / self.in_epoch)))

class Trainer(QuestionAnsweringTrainer):
    def __init__(self, **options):
        self.early = np.zeros(2)
        super().__init__(**options)
        self.head, self.scale = nn.Sequential(nn.Linear(16, 4), nn.BatchNorm1d(4)), nn.Parameter(torch.ones(()))
        self.apart = nn.Linear(16, 1)
        self.own_optimizer, self.coin = torch.optim.Adam(self.apart.parameters()), random.Random(0)
        self.add_callback(Keeper())

    def compute_loss(self, model, inputs, **_):
        loss, logits = super().compute_loss(model, inputs, return_outputs=True)
        first = logits.states[:, 0]
        self.own_optimizer.zero_grad()
        self.apart(first.detach()).square().mean().backward()
        self.own_optimizer.step()
        STEPS["all"] += 1
        self.early += self.coin.random()
        self._late = getattr(self, "_late", 0) + first.detach().mean(dim=0)
        factor = self.early[0] + STEPS["all"] + self.random.random() + self._late[0]
        factor += self.head[1].running_mean.sum().item()
        return self.scale * loss + factor * (self.head(first) + self.apart(first).detach())[0].square().mean() / 100
"""


@pytest.mark.parametrize("step", [3, 4])
def test_the_state_of_a_trainer_a_callback_and_the_file_is_resumed(train, stop_at, step):
    flags = {"max_steps": 7, "save_steps": 1, "optim": "adamw_torch", "learning_rate": 0.01, "dropout": 0.1}
    unbroken = train(WITH_STATE, "unbroken", **flags, keep_checkpoints=True)
    with stop_at(step):  # An epoch has three steps.
        train(WITH_STATE, **flags, keep_checkpoints=True)
    resumed = train(WITH_STATE, **flags, keep_checkpoints=True)
    both = [weights(folder) | own_state(folder / "checkpoint-7") for folder in (unbroken, resumed)]
    torch.testing.assert_close(*both, rtol=0, atol=0)
    assert both[0]["trainer.scale"] < 0.99


WITH_A_WEIGHT = """
class Trainer(QuestionAnsweringTrainer):
    def setup(self):
        self.weight = nn.Parameter(torch.ones(()))

    def compute_loss(self, model, inputs, **_):
        return 0 * super().compute_loss(model, inputs) + (300 + inputs["example"].float().mean()) * self.weight
"""


def test_own_weights_are_clipped_and_decay_as_the_flags_say(train):
    kept = {"save_steps": 1, "keep_checkpoints": True}
    for name, decay in (("none", 0), ("some", 0.5)):
        found = own_state(train(WITH_A_WEIGHT, name, weight_decay=decay, max_grad_norm=2, **kept) / "checkpoint-1")
        assert found["trainer.weight"] == pytest.approx(1 - 0.1 * (2 + decay))
    out = train(loss="adversarial", weight_decay=0, optim="adamw_torch", **kept)
    groups = torch.load(out / "checkpoint-1/optimizer.pt")["param_groups"]
    assert [(group["initial_lr"], group["weight_decay"]) for group in groups] == [(0.1, 0), (0.1, 0), (1e-3, 0)]


@pytest.mark.slow
def test_two_processes_share_own_weights_and_are_refused_half_a_batch(train, tmp_path):
    kept = {"save_steps": 2, "max_steps": 2, "keep_checkpoints": True, "max_grad_norm": 0}
    one = train(WITH_A_WEIGHT, "one", **kept)
    argv = []
    train(WITH_A_WEIGHT, script=argv.extend, **kept, global_batch_size=None, per_device_train_batch_size=8)
    two_processes(run_multidataset, *argv[:-2], output_dir=tmp_path / "two")
    torch.testing.assert_close(own_state(tmp_path / "two/checkpoint-2"), own_state(one / "checkpoint-2"))
    with pytest.raises(AssertionError):
        two_processes(run_multidataset, *map(str, argv[:-4]), global_batch_size=16, output_dir=tmp_path / "shared")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("class Mine(QuestionAnsweringTrainer): pass", "Rename `Mine`"),
        ("from transformers import Trainer", "must be a subclass"),
        ("def augmet(example, random, flags): pass", "would change nothing"),
        ("def augment(example, random, flags): pass", "must return an Example"),
        (
            "def augment(example, random, flags): return replace(example, context='So ' + example.context)",
            "edit_context",
        ),
        (WITH_A_TERM.replace("term", "lora_rank"), "have a flag --lora_rank already"),
        (WITH_A_WEIGHT.replace("self.weight = ", "self.model.weight = "), "would be lost"),
        (WITH_A_WEIGHT.replace("nn.Parameter(torch.ones(()))", "itertools.count()"), "is an iterator"),
        (
            WITH_A_WEIGHT.replace("def setup", "def make").replace("        return", "        self.make(); return"),
            "made after",
        ),
    ],
)
def test_an_idea_that_would_not_do_what_it_says_is_refused(train, code, message):
    with pytest.raises(InputError, match=message):
        train(code)


def test_flags_that_would_be_ignored_are_refused(train, tmp_path):
    mistakes = {
        "--reinit_layers needs --do_train": {"reinit_layers": 1, "test_file": SAMPLE / "unseen", "do_predict": True},
        "Nothing else would read it": {"unlabelled_file": SAMPLE / "unseen"},
        "cannot be read: No such file": {"idea": tmp_path / "missing.py"},
    }
    for message, flags in mistakes.items():
        with pytest.raises(InputError, match=message):
            train(**flags)


def test_an_idea_may_stand_in_a_file_of_flags_and_shows_its_flags_in_the_help(train, tmp_path, monkeypatch, capsys):
    idea = ROOT / "recipes/ideas/group_dro.py"
    (tmp_path / "flags.yaml").write_text(f"idea: {idea}\ndro_step: 3")
    out = train(script=lambda argv: run_multidataset.main([str(tmp_path / "flags.yaml"), *argv]))
    assert load(out / "run.json")["own_arguments"] == {"dro_step": 3}
    monkeypatch.setattr(sys, "argv", ["run_expert.py", "--idea", str(idea), "--help"])
    with pytest.raises(SystemExit):
        runpy.run_path(str(ROOT / "run_expert.py"), run_name="__main__")
    assert "--dro_step" in capsys.readouterr().out


def test_the_training_files_in_another_order_are_another_run(train, stop_at):
    files = [SAMPLE / "train/news.jsonl", SAMPLE / "train/science.jsonl"]
    flags = {"dataset_weights": [9, 1], "max_steps": 2, "save_steps": 1}
    train(train_file=files, **flags)
    with stop_at(1):
        train(name="stopped", train_file=files, **flags)
    for name in ("out", "stopped"):
        with pytest.raises(InputError, match="was news science and is now science news"):
            train(name=name, train_file=files[::-1], **flags)


def test_a_checkpoint_does_not_go_on_with_another_loss_or_other_rates(train, tmp_path):
    flags = {"layer_decay": 0.9, "max_steps": 2, "save_steps": 1, "keep_checkpoints": True}
    checkpoint = train(**flags) / "checkpoint-1"
    alone = shutil.copytree(checkpoint, tmp_path / "elsewhere/checkpoint-1")
    for number, change in enumerate([{"loss": "adversarial"}, {"layer_decay": 0.1}, {"layer_decay": 1}]):
        with pytest.raises(InputError, match=f"cannot go on in another way: --{next(iter(change))} was"):
            train(name="other", **flags | change, resume_from_checkpoint=checkpoint)
        with pytest.raises(InputError, match="other rates or other weights"):
            train(name=f"other_{number}", **flags | change, resume_from_checkpoint=alone)
    with pytest.raises(InputError, match="--idea has changed"):
        train(WITH_A_TERM, "other", **flags, resume_from_checkpoint=checkpoint)
    same = train(name="same", **flags, resume_from_checkpoint=alone)
    torch.testing.assert_close(weights(same), weights(tmp_path / "out"))


def test_a_report_lists_the_own_flags_that_differ(train, tmp_path):
    scored = {"test_file": SAMPLE / "unseen"}
    runs = [train(WITH_A_TERM, "low", term=1, **scored), train(WITH_A_TERM, "high", term=2, **scored)]
    run(run_ensemble, experts=runs, baseline=train(name="plain", **scored), output_dir=tmp_path / "report")
    rows = [line.replace(" ", "") for line in (tmp_path / "report/results.md").read_text().splitlines()]
    assert "|--term||1.0|2.0|" in rows and "|--idea|None|my_idea.py|my_idea.py|" in rows


def test_augmented_text_grows_differs_by_epoch_and_keeps_its_answer(train, tmp_path):
    code = """
    SEEN = []

    def augment(example, random, flags):
        return edit_context(example, [(0, 0, "so " * random.integers(200))])

    class Trainer(QuestionAnsweringTrainer):
        def compute_loss(self, model, inputs, **_):
            for ids, start, end in zip(inputs["input_ids"], inputs["start_position"], inputs["end_position"]):
                SEEN.append((self.processing_class.decode(ids[start : end + 1]), int(start)))
            return super().compute_loss(model, inputs)
    """
    data = write_lines(tmp_path / "one.jsonl", [flat(context="Mira won." + " so" * 70)])
    train(code, train_file=data, max_seq_length=64, max_steps=8)
    seen = sys.modules["qa_experts_idea"].SEEN
    assert sorted(text for text, _ in seen) == ["[CLS]"] * 8 + ["mira"] * 8 and len(set(seen)) > 5


def test_an_augment_that_changes_nothing_gives_plain_training(train):
    flags = {"max_seq_length": 40, "max_steps": 6, "empty_window_rate": 0.5}
    same = train("def augment(example, random, flags): return example", **flags)
    torch.testing.assert_close(weights(same), weights(train(name="plain", **flags)), rtol=0, atol=0)


@given(st.lists(st.tuples(st.sampled_from(["aa ", "b"]), st.sampled_from([None, "", "xyz"])), max_size=8), st.data())
def test_an_edited_context_keeps_its_spans(parts, data):
    place = data.draw(st.integers(0, len(parts)))
    parts.insert(place, ("MIRA", data.draw(st.sampled_from([None, "ORLA VENN"]))))
    starts = np.cumsum([0, *(len(old) for old, _ in parts)]).tolist()
    example = Example("q", "Who?", "".join(old for old, _ in parts), ("MIRA",), ((starts[place], starts[place + 1]),))
    edits = [(starts[i], starts[i + 1], new) for i, (_, new) in enumerate(parts) if new is not None]
    edits += [(edge, edge, "-") for edge in example.spans[0] if data.draw(st.booleans())]
    edited = edit_context(example, edits[::-1])
    ((start, end),), answer = edited.spans, parts[place][1] or "MIRA"
    assert edited.context.replace("-", "") == "".join(old if new is None else new for old, new in parts)
    assert edited.context[start:end] == answer and edited.answers == (answer,)


def test_an_edit_that_would_spoil_the_answer_is_refused():
    example = Example("q", "Who?", "So Mira won.", ("Mira",), ((3, 7),))
    for edits, message in ([(0, 5, "")], "edge"), ([(3, 7, " ")], "removes"), ([(0, 2, ""), (1, 3, "")], "overlaps"):
        with pytest.raises(InputError, match=message):
            edit_context(example, edits)
