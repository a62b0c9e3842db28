"""The installed package, outside the checkout and beside a user's own utils.py. And the README's commands."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from helpers import ROOT, SAMPLE, command, load

README_MODEL = "distilbert/distilbert-base-cased-distilled-squad"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    unwanted = shutil.ignore_patterns(".*", "runs", "datasets", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder, ignore=unwanted, dirs_exist_ok=True)
    for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test", "commit", "-m", "All"]):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
    return folder


def install(folder, requirement):
    """A new environment that borrows this one's libraries. Returns a function that runs its commands."""
    venv.create(folder / "env", symlinks=True)
    (next(folder.glob("env/lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "utils.py").write_text("raise SystemExit('a stray utils.py was imported')")
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment["PATH"] = os.pathsep.join([str(folder / "env/bin"), environment["PATH"]])

    def call(*words, **flags):
        return subprocess.check_output(command(*words, **flags), cwd=folder, env=environment, text=True)

    call("python", "-m", "pip", "install", "--quiet", "--no-deps", requirement)
    return call


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_runs_every_stage(clone, tiny_model, tmp_path, source):
    requirement, launch = f"git+{clone.as_uri()}", ["qa-experts"]
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, clone], check=True)
        (requirement,) = tmp_path.glob("*.whl")
        launch = ["python", "-m", "accelerate.commands.launch", "--no_python", "qa-experts"]
    call = install(tmp_path, requirement)
    installed = {path.name.split("-")[0] for path in tmp_path.glob("env/lib/*/site-packages/*")}
    assert installed == {"qa_experts", "libraries.pth"}

    flags = {"test_file": SAMPLE / "unseen", "do_train": True, "do_predict": True, "max_steps": 1, "precision": "fp32"}
    call(
        *launch,
        "multidataset",
        **flags,
        model_name_or_path=tiny_model(),
        train_file=SAMPLE / "train",
        output_dir="multi",
    )
    flags |= {"model_name_or_path": "multi", "train_file": SAMPLE / "train/news.jsonl"}
    call("python", "-m", "qa_experts", "expert", **flags, output_dir="expert")
    assert "| ensemble" in call("qa-experts", "ensemble", experts=["multi", "expert"], output_dir="ensemble")
    printed = call(
        "qa-experts", "answer", model="ensemble", input_file=SAMPLE / "unseen/stories.jsonl", precision="fp32"
    )
    answers = {row["id"]: row["answer"] for row in map(json.loads, printed.splitlines())}
    assert answers == load(tmp_path / "ensemble/predict/stories/predictions.json")
    call("qa-experts", "distill", **flags, teacher="ensemble", output_dir="student")
    assert load(tmp_path / "student/predict_results.json")["predict_samples"] == 16
    assert call("qa-experts", "quesbelm", "--help").startswith("usage: qa-experts quesbelm")
    old_paths = """import sys, qa_experts.decoding
from qa_experts.ensemble import EnsembleArguments, run_ensemble
print(run_ensemble(EnsembleArguments(["expert"], output_dir="one"), qa_experts.decoding.DecodingArguments()))
assert "utils" not in sys.modules"""
    assert "| ensemble" in call("python", "-c", old_paths)


def test_the_readmes_commands_and_example(clone, tiny_model, tmp_path):
    """As written, but for a tiny model. Other tests, and CI itself, run what the two make commands run."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8").replace(README_MODEL, str(tiny_model()))
    blocks = re.findall(r"```(bash|python)\n(.*?)```", readme, re.DOTALL)
    assert [kind for kind, _ in blocks] == ["bash", "bash", "bash", "python"]
    for line in blocks[0][1].splitlines():
        subprocess.run(["make", "--dry-run", line.split()[1]], cwd=clone, check=True, capture_output=True)
    call = install(tmp_path, clone)
    environment = f'PATH="$PATH:{os.path.dirname(sys.executable)}"'  # noqa: PTH120
    printed = call("bash", "-euc", f"cd '{clone}'; {environment}\n{blocks[1][1]}{blocks[2][1]}")
    assert "| ensemble" in printed and "[[" in printed and printed.count("usage: qa-experts") == 1
    shutil.move(clone / "runs", tmp_path)
    assert "'answer':" in call("python", "-c", blocks[3][1])


@pytest.mark.parametrize("script", ["run_ensemble.py", "run_quesbelm.py", "run_answer.py"])
def test_help_imports_nothing_slow(script):
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / script, "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in ended.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"torch", "transformers", "datasets", "matplotlib", "scipy", "pandas"}
