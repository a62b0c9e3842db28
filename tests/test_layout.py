"""The direction of imports between the packages, and what the docs say of them."""

import ast
import re
from importlib import import_module

import pytest
from helpers import ROOT

# A package may import only those before it, and the modules at the top of utils/.
ORDER = ["data", "storage", "postprocess", "search", "pages", "reporting", "models", "training", "serving"]
SOURCES = [*ROOT.glob("run_*.py"), *ROOT.glob("utils/**/*.py")]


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
    for path in ROOT.glob(f"utils/{package}/*.py"):
        assert not {name[1] for name in imported(path) if name[0] == "utils"} & barred, path
        if ORDER.index(package) < ORDER.index("models"):
            assert not {name[0] for name in imported(path)} & {"torch", "transformers", "accelerate", "evaluate"}, path


def test_every_name_in_the_api_page_imports():
    rows = re.findall(r"^\| `qa_experts([\w.]*)` \|(.*?)\|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert len(rows) > 10
    for module, names in rows:
        assert all(hasattr(import_module(f"utils{module}"), name) for name in re.findall(r"`(\w+)`", names)), module
