"""The notebook, in a real kernel, as written except for a tiny model and a few steps."""

import html
import shutil
import subprocess

import nbformat
import pytest
from helpers import ROOT, SAMPLE, flat, load, write_lines
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

pytestmark = pytest.mark.slow


def execute(home, settings, cells=None):
    notebook = nbformat.read(ROOT / "recipes/coursework.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (first,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    first.source += "".join(f"\n{name} = {str(value)!r}" for name, value in ({"SOURCE": ROOT} | settings).items())
    notebook.cells = notebook.cells[:cells]
    home.mkdir(exist_ok=True)
    NotebookClient(notebook, resources={"metadata": {"path": home}}).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_the_notebook_does_a_project_and_shows_its_reports(tiny_model, tmp_path, monkeypatch):
    course = tmp_path / "datasets"
    (course / "indomain_train").mkdir(parents=True)
    for name, sample in {"squad": "science", "newsqa": "news", "nat_questions": "manuals"}.items():
        shutil.copy(SAMPLE / f"train/{sample}.jsonl", course / "indomain_train" / name)
    for name, sample in {
        "indomain_val": "validation",
        "oodomain_val": "unseen",
        "oodomain_train": "domains/test",
    }.items():
        shutil.copytree(SAMPLE / sample, course / name)
    write_lines(course / "oodomain_test/stories", [flat("hidden", context="Mira", answer=None)])
    monkeypatch.setenv("SEEDS", "1")
    settings = {"COURSE": course, "MODEL": tiny_model(), "EXTRA": "--max_steps 2", "IDEA_FLAGS": "--word_dropout 0.3"}
    outputs, out = execute(tmp_path / "My Drive", settings), tmp_path / "My Drive/runs/first"

    shown = [output.data for output in outputs if "data" in output]
    for name, table, page in zip(
        ("ensemble", "fair_test/summary", "mine_report"), shown[::2], shown[1::2], strict=True
    ):
        assert table["text/markdown"] in (out / name / "results.md").read_text("utf-8")
        assert html.escape((out / name / "report.html").read_text("utf-8")) in page["text/html"]
    rows = ["multi (baseline)", "control", "squad", "newsqa", "nat_questions", "ensemble"]
    assert list(load(out / "ensemble/run.json")["scores"]) == rows
    assert load(out / "mine/run.json")["own_arguments"] == {"word_dropout": 0.3}
    assert (entry := out / "mine/predict/submission.csv").read_text().split()[1] == "hidden,Mira"
    assert str(entry) in outputs[-1]["text"]
    assert not list(out.rglob("optimizer.pt")) and not (out / "quesbelm").exists()


def test_a_flag_that_an_expert_refuses_stops_it_before_step_1(tiny_model, tmp_path):
    with pytest.raises(CellExecutionError, match="two or more training files"):
        execute(tmp_path, {"MODEL": tiny_model(), "EXTRA": "--loss adversarial"})
    assert not (tmp_path / "runs/first/multi").exists()


def test_pushed_edits_arrive(tmp_path):
    (remote := tmp_path / "remote").mkdir()
    (remote / "pyproject.toml").write_text("[project]\ndependencies = []")
    git = ["git", "-C", remote, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for text in ("first", "edited"):
        (remote / "run_expert.py").write_text(text)
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", text]):
            subprocess.run([*git, *words], check=True)
        execute(tmp_path / "home", {"SOURCE": remote.as_uri()}, cells=4)
        assert (tmp_path / "home/qa-experts/run_expert.py").read_text() == text
