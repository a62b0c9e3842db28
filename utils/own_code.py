"""A user's own Python: run the file of --idea, and tell their modules from those of libraries."""

import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

IDEA_MODULE = "qa_experts_idea"
PACKAGE = Path(__file__).resolve().parent
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


class Alias:
    """An import hook that gives this very package a second name. It is `utils` in a clone, and else `qa_experts`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """Claim the second name and its modules."""
        return ModuleSpec(name, self) if name.partition(".")[0] == self.name else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make a placeholder."""

    def exec_module(self, module: ModuleType) -> None:
        """Put the package's own module in the placeholder's stead."""
        sys.modules[module.__name__] = import_module(f"{__package__}{module.__name__.removeprefix(self.name)}")


def run_idea(source: str, file: str) -> ModuleType:
    """Run an idea's code as a module. It imports this package as `qa_experts`, also in a clone."""
    if "qa_experts" not in sys.modules:
        sys.meta_path.insert(0, Alias("qa_experts"))
        import_module("qa_experts")
    module = sys.modules[IDEA_MODULE] = ModuleType(IDEA_MODULE)
    module.__file__ = file
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module


@cache
def _installed_in(folder: Path) -> set[Path]:
    """The files that pip has put into this folder, as `pip install --target` does."""
    lines = [line for record in folder.glob("*.dist-info/RECORD") for line in record.read_text("utf-8").splitlines()]
    return {folder / line.split(",")[0] for line in lines}


def is_library(file: str) -> bool:
    """Whether a module's file came with Python, or was installed."""
    path = Path(file)
    if path.is_relative_to(STANDARD_LIBRARY) or {"site-packages", "dist-packages"} & set(path.parts):
        return True
    return any(path in _installed_in(folder) for folder in path.parents)


def is_from_a_library(value: object) -> bool:
    """Whether an object's class is Python's or a library's."""
    name = type(value).__module__
    package, file = name.partition(".")[0], getattr(sys.modules.get(name), "__file__", None)
    if package in ("torch", "transformers"):  # Also in a clone of theirs.
        return True
    return is_library(file) if file else package in sys.stdlib_module_names


def own_modules() -> Iterator[tuple[str, Path]]:
    """The names and files of the imported modules that are the user's. The script and the idea are not among them."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if name in ("__main__", "__mp_main__", IDEA_MODULE) or not str(file).endswith(".py") or is_library(str(file)):
            continue
        path = Path(str(file)).resolve()
        is_script = path.parent == PACKAGE.parent and path.name.startswith("run_")
        if path.is_file() and not (is_script or path.is_relative_to(PACKAGE)):
            yield name, path
