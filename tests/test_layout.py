"""The direction of imports between the packages, and what the docs say of them."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from importlib import import_module

import pytest
from helpers import ROOT

# A package may import only those before it, and the modules at the top of utils/.
ORDER = ["data", "text", "storage", "postprocess", "search", "pages", "reporting", "models", "training", "serving"]
ORDER += ["old_pipeline", "commands"]
SOURCES = sorted(ROOT.glob("utils/**/*.py"))


def imported(path):
    """Everything that a file imports, also inside functions, as lists such as ["utils", "data", "formats"]."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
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
