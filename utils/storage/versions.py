"""Which code and which libraries made a run."""

import functools
import platform
import subprocess
from contextlib import suppress
from importlib import metadata

from .. import __version__
from ..data.examples import digest
from ..files import file_hash
from ..own_code import PACKAGE, own_modules

LIBRARIES = ("torch", "transformers", "tokenizers", "datasets", "evaluate", "accelerate", "numpy", "pyarrow")


def library_versions() -> dict[str, str]:
    """The versions of Python and of those LIBRARIES that are installed."""
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    return {"python": platform.python_version()} | {name: found.version for name, found in installed.items() if found}


@functools.cache
def code_version() -> dict[str, str | None]:
    """The project's version, a clone's commit, and a fingerprint of the source, which any edit changes."""
    root, commit = PACKAGE.parent, None
    is_clone = PACKAGE.name == "utils" and (root / "pyproject.toml").exists()
    if is_clone and (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            commit = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    sources = [*PACKAGE.rglob("*.py"), *(root.glob("run_*.py") if is_clone else ())]
    return {"version": __version__, "commit": commit, "fingerprint": digest(map(file_hash, sorted(sources)))}


def own_module_hashes() -> dict[str, str]:
    """A hash of each module of the user's that this process has imported. Any of them may shape the result."""
    return {name: digest([path.read_text("latin-1")]) for name, path in own_modules()}
