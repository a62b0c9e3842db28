"""The direction of imports between the packages, and what the docs say of them."""

import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib import import_module

import pytest
from helpers import ROOT

# A package may import only those before it, and the modules at the top of utils/.
ORDER = ["data", "text", "storage", "postprocess", "pages", "reporting", "models", "training", "serving", "documents"]
ORDER += ["commands"]
SOURCES = sorted(ROOT.glob("utils/**/*.py"))


def imported(path):
    """Everything that a file imports, also inside functions, as lists such as ["utils", "data", "formats"].

    `Reader` hands its search over to the documents' wing, which stands on it. That is left out here.
    """
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for node in tree.body if path == ROOT / "utils/serving/reader.py" else ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = path.relative_to(ROOT).parts[: -node.level] if node.level else ()
            yield from ([*start, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names)


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_those_before_it(package):
    barred = {*ORDER[ORDER.index(package) + 1 :], *(["training", "reporting"] if package == "serving" else [])}
    for path in ROOT.glob(f"utils/{package}/**/*.py"):
        assert not {name[1] for name in imported(path) if name[0] == "utils"} & barred, path
        if ORDER.index(package) < ORDER.index("models"):
            assert not {name[0] for name in imported(path)} & {"torch", "transformers", "accelerate", "evaluate"}, path


def test_every_package_has_its_place_and_no_import_leads_in_a_circle():
    assert {path.parent.name for path in ROOT.glob("utils/*/__init__.py")} == set(ORDER)
    modules = {path.relative_to(ROOT).with_suffix("").parts: path for path in SOURCES}
    needs = {
        module: {tuple(name[:end]) for name in imported(path) for end in (-1, None)} & modules.keys()
        for module, path in modules.items()
    }
    assert len(list(TopologicalSorter(needs).static_order())) == len(modules)


def loaded_by(code):
    script = f"import sys; {code}; print(*(name for name in sys.modules if name.split('.')[0] == 'utils'))"
    return subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).splitlines()[-1].split()


def test_a_run_of_step_1_loads_only_what_it_uses(tiny_model, tmp_path):
    (file := tmp_path / "train.csv").write_text("question,context,answer\nWho won?,Mira won the race.,Mira\n")
    flags = f"--model_name_or_path {tiny_model()} --train_file {file} --test_file {file} --max_steps 1"
    flags += f" --max_seq_length 64 --doc_stride 16 --output_dir {tmp_path / 'out'}"
    loaded = loaded_by(f"import run_multidataset; run_multidataset.main({flags.split()})")
    assert (tmp_path / "out/run.json").exists() and len(loaded) <= 70
    assert [name for name in loaded if re.search(r"documents|page|forecasts|\.text\b", name)] == []


def test_neither_reader_nor_a_script_loads_the_documents_wing():
    scripts = ", ".join(path.stem for path in ROOT.glob("run_*.py"))
    loaded = loaded_by(f"from utils import Reader, pipeline; import {scripts}")
    assert "utils.serving.reader" in loaded and [name for name in loaded if "documents" in name] == []


def test_only_storage_reads_a_runs_raw_record():
    for path in SOURCES:
        names = {name[-1] for name in imported(path)}
        assert path.parent.name == "storage" or not ("read_record" in names or "._record" in path.read_text()), path


def test_no_file_name_is_used_twice_unless_the_api_page_fixes_both():
    counts = Counter(path.name for path in SOURCES if path.name != "__init__.py")
    assert {name for name, count in counts.items() if count > 1} == {"formats.py", "metrics.py"}


def test_every_name_in_the_api_page_imports():
    rows = re.findall(r"^\| `qa_experts([\w.]*)` \|(.*?)\|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert len(rows) > 10
    for module, names in rows:
        assert all(hasattr(import_module(f"utils{module}"), name) for name in re.findall(r"`(\w+)`", names)), module


def test_the_tree_in_the_manual_has_the_packages_in_their_order_and_only_files_that_exist():
    tree, package, packages = (ROOT / "docs/architecture.md").read_text().split("```")[1], "", []
    for indentation, name in re.findall(r"^( *)(\S+)", tree, re.MULTILINE):
        package = name if len(indentation) == 2 else package
        packages += [name[:-1]] if len(indentation) == 2 and name.endswith("/") else []
        assert (ROOT / {0: "", 2: "utils", 4: f"utils/{package}"}[len(indentation)] / name).exists(), name
    assert packages == ORDER
