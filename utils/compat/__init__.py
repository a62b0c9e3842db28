"""Keeps the import paths, names and arguments of version 0.1 working. Nothing else in the project uses it.

An old module, such as `utils.meeting`, is a view: reading or setting one of its names goes to that name's new home,
which is imported only then.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .moves import MOVED_MODULES, MOVED_NAMES, RENAMED_ARGUMENTS

PACKAGE = __name__.rpartition(".")[0]
_REPLACED: dict[tuple[ModuleType, str], Any] = {}  # What was in a name's home before it was set through a view.


def with_old_arguments(function: Callable[..., Any], renamed: Mapping[str, str]) -> Callable[..., Any]:
    """The function, taking each key of `renamed` as the keyword that is now its value."""

    @functools.wraps(function)
    def call(*values: Any, **keywords: Any) -> Any:
        return function(*values, **{renamed.get(name, name): value for name, value in keywords.items()})

    old_names, signature = {new: old for old, new in renamed.items()}, inspect.signature(function)
    parameters = [parameter.replace(name=old_names.get(name, name)) for name, parameter in signature.parameters.items()]
    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call


def _home(old_module: str, name: str) -> tuple[ModuleType, str]:
    module, _, new_name = MOVED_NAMES.get(f"{old_module}.{name}", f"{MOVED_MODULES[old_module]}.{name}").rpartition(".")
    if module.startswith("run_"):
        return import_module(f"{PACKAGE}.__main__").import_script(module.removeprefix("run_")), new_name
    return import_module(f"{PACKAGE}.{module}"), new_name


class OldModule(ModuleType):
    """A module of version 0.1."""

    def __getattr__(self, name: str) -> Any:
        old_module = self.__name__.rpartition(".")[2]
        if name == "__all__":
            moved = [key.partition(".")[2] for key in MOVED_NAMES if key.startswith(f"{old_module}.")]
            return sorted({*moved, *(name for name in vars(_home(old_module, name)[0]) if not name.startswith("_"))})
        if name.startswith("__"):
            raise AttributeError(name)
        value, renamed = getattr(*_home(old_module, name)), RENAMED_ARGUMENTS.get(f"{old_module}.{name}")
        return with_old_arguments(value, renamed) if renamed else value

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            home = _home(self.__name__.rpartition(".")[2], name)
            _REPLACED.setdefault(home, getattr(*home, None))
            setattr(*home, value)

    def __delattr__(self, name: str) -> None:
        # Tools that patch a name take it for an inherited one, and so undo the patch by deleting it.
        home = _home(self.__name__.rpartition(".")[2], name)
        setattr(*home, _REPLACED.pop(home, getattr(*home)))

    def __dir__(self) -> list[str]:
        return self.__all__


class OldModuleFinder:
    """An import hook for the modules in MOVED_MODULES."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """Claim an old module of this package."""
        package, _, module = name.rpartition(".")
        return ModuleSpec(name, self) if package == PACKAGE and module in MOVED_MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        """Make the view."""
        return OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """A view has no code to run."""


sys.meta_path.append(OldModuleFinder())
