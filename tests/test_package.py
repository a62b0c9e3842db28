"""The installed package, outside the checkout and beside a user's own utils.py. And the README's commands."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from urllib.request import urlopen

import pytest
from helpers import ROOT, SAMPLE, command, load, server_process
from huggingface_hub import InferenceClient

from utils.__main__ import TOOLS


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


@pytest.mark.slow
def test_every_command_works_from_a_wheel(clone, tiny_model, trained, tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, clone], check=True)
    launch = ["python", "-m", "accelerate.commands.launch", "--no_python", "qa-experts"]
    call = install(tmp_path, *tmp_path.glob("*.whl"))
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
    assert call("qa-experts", "expert", "--help").startswith("usage: qa-experts expert")
    assert "\n  qa-experts answer --model stack" in call(
        "qa-experts", "quesbelm", readers=trained / "bert", output_dir="stack"
    )

    searched = {"flags": {"readers": [str(trained / "bert")]}, "search": {"short_score": ["sum"]}}
    (tmp_path / "sweep.yaml").write_text(json.dumps({"stage": "quesbelm", "output_dir": "sweep", **searched}))
    assert "| trial_001" in call("qa-experts", "sweep", "sweep.yaml")

    call("qa-experts", "export", model="student", output_dir="bundle")
    with server_process(tmp_path / "env/bin/qa-experts", "serve", "--model", "bundle", cwd=tmp_path) as port:
        client = InferenceClient(f"http://127.0.0.1:{port}", token="unused")
        assert client.question_answering("Who won?", "Mira").answer == "Mira"
        assert b"Ask your documents" in urlopen(f"http://127.0.0.1:{port}/").read()
    notebook = """import sys
from importlib.metadata import version
from qa_experts import __version__, run_ensemble
run_ensemble.main(["--experts", "expert", "--output_dir", "one"])
assert "utils" not in sys.modules and version("qa-experts") == __version__"""
    assert "| ensemble" in call("python", "-c", notebook)


@pytest.mark.slow
def test_the_readmes_commands_and_example(clone, tmp_path):
    """As written. Other tests, and CI itself, run what the two make commands run."""
    blocks = re.findall(r"```(bash|python)\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    assert [kind for kind, _ in blocks] == ["bash", "bash", "python"]
    for line in blocks[0][1].splitlines():
        subprocess.run(["make", "--dry-run", line.split()[1]], cwd=clone, check=True, capture_output=True)
    call = install(tmp_path, f"git+{clone.as_uri()}")
    shutil.copytree(clone / "docs", tmp_path / "docs")
    assert re.search(r"\d\. docs/deploying\.md.*\n +Answer: 8000", call("bash", "-euc", blocks[1][1]))
    assert "'answer': 'Mira'" in call("python", "-c", blocks[2][1])


@pytest.mark.parametrize(
    "words",
    [[path.name] for path in sorted(ROOT.glob("run_*.py"))] + [["-m", "utils", name] for name in ("expert", *TOOLS)],
    ids=" ".join,
)
def test_help_is_short_and_imports_nothing_slow(words):
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", *words, "--help"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    imported = {line.split("|")[-1].strip() for line in ended.stderr.splitlines()}
    assert "utils" in imported and not imported & {"torch", "transformers", "datasets", "matplotlib", "scipy", "pandas"}
    assert ended.stdout.startswith("usage: ") and len(ended.stdout.splitlines()) < 80
