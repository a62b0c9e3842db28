"""The notebook, in a real kernel, as written except for a tiny model and a few steps."""

import html

import nbformat
import pytest
from helpers import ROOT, load
from nbclient import NotebookClient

pytestmark = pytest.mark.slow


def test_the_notebook_runs_both_methods_and_shows_their_reports(tiny_model, tmp_path):
    notebook = nbformat.read(ROOT / "recipes/coursework.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    settings.source += f"\nSOURCE, MODEL, EXTRA = {str(ROOT)!r}, {str(tiny_model())!r}, '--max_steps 2'"
    home = tmp_path / "My Drive"
    home.mkdir()
    NotebookClient(notebook, resources={"metadata": {"path": home}}).execute()

    shown = [output.data for cell in notebook.cells for output in cell.get("outputs", []) if "data" in output]
    out = home / "runs/first"
    for name, (table, page) in zip(("ensemble", "quesbelm/stack"), (shown[:2], shown[2:]), strict=True):
        assert table["text/markdown"] in (out / name / "results.md").read_text("utf-8")
        assert html.escape((out / name / "report.html").read_text("utf-8")) in page["text/html"]
    rows = ["multi (baseline)", "control", "untouched", "helpdesk", "notices", "ensemble"]
    assert list(load(out / "ensemble/run.json")["scores"]) == rows
    assert not list(out.rglob("optimizer.pt"))
