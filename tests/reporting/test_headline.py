"""The report's first sentence, and what each command prints last."""

import shlex
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, SAMPLE, load, run

import run_ensemble
import run_multidataset
import run_quesbelm
from utils.errors import InputError
from utils.reporting.findings import Findings
from utils.reporting.headline import finding
from utils.reporting.intervals import compare
from utils.training.flags import TRAINER_FLAGS, exit_if_help


def sentence(**right):
    """Each model is right on a list of one-question contexts, of 40 or of `count`. The first is the reference.

    The longest name is best on the validation files.
    """
    count = right.pop("count", 40)
    earned = np.array([[number in numbers for numbers in right.values()] for number in range(count)], dtype=float)
    tally = np.stack([earned, np.ones_like(earned)], axis=-1)[:, None]
    findings = Findings("contexts", "new", {name: {"predict_samples": count, "eval_f1": len(name)} for name in right})
    findings.headline = compare("predict", ["F1"], list(right), next(iter(right)), {"set": tally})
    return finding(findings)


def test_the_sentence_states_the_comparison_that_was_asked_for():
    # One question of 40 differs, and the standard error is 2.5. Student's t has 2.02 for 39 degrees of freedom.
    own, clear, close = sentence(old=range(10), luck=range(40), rival=range(29), new=range(30)).split(" It is ")
    assert own == "On 40 test questions, new scores 75.0 F1."
    assert clear.startswith("50.0 above old, which is significant (95% interval: +3")
    assert close == "2.5 above rival, which is not significant (95% interval: -2.6 to +7.6)."
    assert "It is 50.0 below old, which is significant (95% interval: -6" in sentence(old=range(30), new=range(10))
    assert sentence(old=range(4), new=range(4)).endswith("It is level with old (95% interval: +0.0 to +0.0).")
    assert sentence(count=4, old=[], new=range(4)).endswith(
        "Chance cannot be ruled out, since an interval needs 10 contexts."
    )


def last_command(capsys):
    printed = capsys.readouterr().out
    assert sum(line.startswith("| --") for line in printed.splitlines()) == 1
    python, script, *words = shlex.split(printed.splitlines()[-1])
    assert python == "python"
    return __import__(script.rpartition("/")[2].removesuffix(".py")), words


def test_each_stage_prints_one_table_and_a_next_command_that_works(tiny_model, tmp_path, capsys):
    flags = {"train_file": SAMPLE / "train", "validation_file": SAMPLE / "validation", "test_file": SAMPLE / "unseen"}
    run(
        run_multidataset,
        **flags,
        model_name_or_path=tiny_model(),
        max_steps=1,
        max_seq_length=200,
        output_dir=tmp_path / "my multi",
    )
    followed = []
    for _ in range(3):
        script, words = last_command(capsys)
        script.main(words)
        followed.append(script.__name__)
    assert followed == ["run_expert", "run_ensemble", "run_answer"] and "[[" in capsys.readouterr().out
    assert load(tmp_path / "my multi_experts/manuals/run.json")["arguments"]["max_seq_length"] == 200
    assert "news, 8 questions" in (tmp_path / "my multi/results.md").read_text()
    tables = (tmp_path / "my multi_experts/manuals_report/results.md").read_text(encoding="utf-8")
    assert (
        "stories, 4 contexts" in tables and "There is none for stories, since an interval needs 10 contexts." in tables
    )


def test_a_users_own_results_md_is_left_alone(save_logits, tmp_path):
    (tmp_path / "results.md").write_text("mine")
    save_logits(tmp_path)
    save_logits(tmp_path, overwrite_output_dir=True)
    assert (tmp_path / "results.md").read_text() == "mine"


@pytest.mark.parametrize("method", ["product", "gate", "best"])
def test_a_compared_ensemble_has_the_scores_of_its_own_run(runs, method):
    run(run_ensemble, experts=[runs / "b", runs / "c"], method=method, max_answer_length=3, output_dir=runs / "other")
    run(run_ensemble, experts=[runs / "a", runs / "b"], compare=runs / "other", output_dir=runs / "out")
    own, compared = load(runs / "other/run.json")["scores"]["ensemble"], load(runs / "out/run.json")["scores"]["other"]
    assert compared == {key: own[key] for key in compared} and {"eval_f1", "predict_f1"} <= set(compared)
    with pytest.raises(InputError, match="Give its members here"):
        run(run_ensemble, experts=[runs / "other"], output_dir=runs / "nested")


@pytest.mark.parametrize("method", ["average", "learned"])
def test_a_compared_stack_has_the_scores_of_its_own_run(trained, tmp_path, method):
    run(run_quesbelm, readers=[trained / "bert", trained / "roberta"], method=method, output_dir=tmp_path / "other")
    run(run_quesbelm, readers=trained / "bert", compare=tmp_path / "other", output_dir=tmp_path / "out")
    own, compared = (
        load(tmp_path / "other/run.json")["scores"]["stack"],
        load(tmp_path / "out/run.json")["scores"]["other"],
    )
    assert compared == pytest.approx({key: own[key] for key in compared}) and "eval_long_f1" in compared


def test_a_model_given_as_an_expert_gets_the_command_that_saves_its_logits(tiny_model, tmp_path):
    for model in ("deepset/tinyroberta-squad2", tiny_model()):
        with pytest.raises(InputError, match=f"run_expert.py --model_name_or_path {model} --validation_file FILE"):
            run(run_ensemble, experts=model, output_dir=tmp_path)


@pytest.mark.parametrize(
    ("word", "meant"), [("search", "utils ask"), ("run_ensemble.py", "run_ensemble.py"), ("exprot", "utils export")]
)
def test_an_unknown_command_gets_the_one_that_was_meant(word, meant):
    ended = subprocess.run(
        [sys.executable, "-m", "utils", word, "--model", "m"], cwd=ROOT, capture_output=True, text=True
    )
    assert ended.returncode == 2 and ended.stderr.rstrip().endswith(f"{meant} --model m")


@pytest.mark.parametrize("name", ["run_multidataset", "run_expert", "run_distill"])
def test_the_short_help_has_real_flags_with_their_real_choices_and_defaults(name, capsys, monkeypatch):
    def entries(show):
        with pytest.raises(SystemExit):
            show()
        parts = capsys.readouterr().out.split("\n\noptions:")[1].split("\n  --")[1:]
        return {part.split()[0].rstrip(","): " ".join(part.split("\n\n")[0].split()) for part in parts}

    script = __import__(name)
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    short = entries(lambda: exit_if_help("", getattr(script, "PAPER", None) or script.DEFAULTS, script.FLAGS))
    full = entries(lambda: script.main(["--help_all"]))
    for flag, text in short.items():
        assert full[flag] == text or (flag in TRAINER_FLAGS and full[flag].endswith(text.partition("(default: ")[2]))
    assert len(full) > 100 > 40 > len(short) > 20
