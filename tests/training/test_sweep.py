"""`sweep`. A formula takes the stage's place here; test_recipes.py and test_package.py run real ones."""

import csv
import math
import shutil
import sys

import pytest
import yaml
from helpers import ROOT, load, run

from utils import InputError
from utils.commands import sweep
from utils.files import write_json

FILE = {
    "stage": "expert",
    "flags": {"validation_file": "tune"},
    "search": {"learning_rate": {"low": "1e-6", "high": "1e-2", "log": True}, "max_steps": [1, 2]},
}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Run a sweep whose score peaks at a rate of 1e-4. Returns its trials; `ran` lists the stages that were started."""
    ran = []

    def stage(name, flags, folder, metric):
        ran.append(folder.name)
        if len(ran) == go.stop_at:
            raise KeyboardInterrupt
        if flags["learning_rate"] > 3e-3:
            raise sweep.FailedTrial("The loss is nan at step 1")
        write_json(folder / "run.json", {"format_version": 1, "inputs": {"eval/tune": go.questions}})
        (folder / "model.safetensors").write_text("weights")
        return 50 - abs(math.log10(flags["learning_rate"]) + 4)

    def go(name="out", *words, **changes):
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(FILE | {"output_dir": str(tmp_path / name)} | changes))
        run(sweep, tmp_path / "sweep.yaml", *words)
        return load(tmp_path / name / "sweep.json")["trials"]

    go.ran, go.stop_at, go.questions = ran, None, "same"
    monkeypatch.setattr(sweep, "_run", stage)
    return go


def test_it_finds_the_peak_and_keeps_only_the_best_weights(start, tmp_path):
    trials = start(trials=24, keep=2)
    ranked = sorted((trial for trial in trials if trial["score"]), key=lambda trial: -trial["score"])
    assert 5e-5 < ranked[0]["settings"]["learning_rate"] < 2e-4
    assert {path.parent.name for path in tmp_path.glob("out/*/model.safetensors")} == {
        trial["name"] for trial in ranked[:2]
    }
    with (tmp_path / "out/results.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 24 and rows[0]["trial"] == ranked[0]["name"]
    assert sum(row["f1"] == "failed" for row in rows) == sum(
        trial["settings"]["learning_rate"] > 3e-3 for trial in trials
    )
    assert (tmp_path / "out/sweep.png").read_bytes().startswith(b"\x89PNG")


def test_a_stopped_sweep_ends_as_an_unbroken_one_does(start):
    start.stop_at = 6
    with pytest.raises(KeyboardInterrupt):
        start(trials=7)
    start(trials=7)
    assert start.ran[5:] == ["trial_006", "trial_006", "trial_007"]
    assert start("out", "--trials", "9", trials=7) == start("unbroken", trials=9)
    with pytest.raises(InputError, match="another `search`"):
        start(search={"learning_rate": [1e-4]})
    start.questions = "others"
    with pytest.raises(InputError, match="eval/tune has changed"):
        start(trials=20)


def test_a_sweep_stored_in_format_1_goes_on(start, tmp_path):
    shutil.copytree(ROOT / "tests/stored/sweep_1", tmp_path / "out")
    stored = load(tmp_path / "out/sweep.json")["trials"]
    assert start(trials=3)[:2] == stored and start.ran == ["trial_003"]


def test_no_setting_is_tried_twice(start):
    trials = start(search={"learning_rate": [1e-5, 1e-4, 1e-3]}, trials=9)
    assert sorted(trial["settings"]["learning_rate"] for trial in trials) == [1e-5, 1e-4, 1e-3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stage": "answer"}, "invalid choice"),
        ({"flags": {}}, "chooses on validation"),
        ({"metric": "predict_f1"}, "validation only"),
        ({"search": {"validation_file": ["a", "b"]}}, "cannot be searched"),
        ({"search": {"learning_rate": 3}}, "a list of values"),
        ({"search": {"learning_rate": {"low": 2.0, "high": 1.0}}}, "search, learning_rate"),
        ({"trails": 3}, "Did you mean --trials"),
    ],
)
def test_mistakes_show_before_any_trial(start, changes, message):
    with pytest.raises(InputError, match=message):
        start(**changes)
    assert not start.ran


def test_a_file_as_people_save_it(start, tmp_path):
    (trial,) = start(trials=1, search={"learning_rate": [1e-4], "max_steps": {"low": "1", "high": "9", "log": "false"}})
    assert type(trial["settings"]["max_steps"]) is int
    run(sweep, (tmp_path / "sweep.yaml").rename(tmp_path / "SWEEP.YAML"))
    (tmp_path / "tabs.yaml").write_text("flags:\n\tseed: 1")
    with pytest.raises(InputError, match=r"line 2.*\\t"):
        run(sweep, tmp_path / "tabs.yaml")


def test_the_missing_extra_is_named(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(InputError, match=r'pip install ".\[sweep\]"'):
        start()


def test_a_changed_training_file_stops_the_sweep_before_the_next_trial(start, tmp_path):
    train = tmp_path / "train"
    train.write_text("one")
    flags = {"validation_file": "tune", "train_file": str(train)}
    start(trials=1, flags=flags)
    train.write_text("other")
    with pytest.raises(InputError, match="train has changed"):
        start(trials=2, flags=flags)
    train.write_text("one")
    assert start.ran == ["trial_001"] and len(start(trials=2, flags=flags)) == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.yaml", "search: {seed: [1]}\nsearch: {max_steps: [1]}"), ("a.json", '{"flags": {"search": 1, "search": 2}}')],
)
def test_a_key_that_stands_twice_is_an_error(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="`search` stands twice"):
        run(sweep, tmp_path / name)
