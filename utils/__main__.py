"""The installed command. It runs the very scripts that a clone has."""

import sys
from importlib import import_module, metadata
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .errors import run_script

STAGES = {
    "multidataset": "train one model on a mix of datasets",
    "expert": "fine-tune an expert, a ranker or a reader, average checkpoints, or only save logits",
    "ensemble": "combine experts' saved logits",
    "distill": "teach one small model what a larger one or an ensemble knows",
    "quesbelm": "stack Natural Questions readers",
    "answer": "answer your own questions",
}
USAGE = "usage: qa-experts STAGE [--flag VALUE ...]\n\n" + "\n".join(
    f"  {name:14}{job}" for name, job in STAGES.items()
)


class UtilsAlias:
    """An import hook under which `utils.X`, as the scripts write it, is this very package's X under any name."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """Claim `utils` and its modules."""
        return ModuleSpec(name, self) if name.partition(".")[0] == "utils" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make a placeholder."""

    def exec_module(self, module: ModuleType) -> None:
        """Put the package's own module in the placeholder's stead."""
        sys.modules[module.__name__] = import_module(f"{__package__}{module.__name__.removeprefix('utils')}")


def import_script(stage: str) -> ModuleType:
    """A run_*.py script. Installed, it is imported as if in a clone, and a user's own utils.py is left alone."""
    if __package__ == "utils":
        return import_module(f"run_{stage}")
    users = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "utils"}
    sys.meta_path.insert(0, alias := UtilsAlias())
    try:
        return import_module(f"{__package__}.scripts.run_{stage}")
    finally:
        sys.meta_path.remove(alias)
        for name in [name for name in sys.modules if name.partition(".")[0] == "utils"]:
            del sys.modules[name]
        sys.modules.update(users)


def main() -> None:
    """Run the stage that the first argument names."""
    stage = sys.argv[1] if len(sys.argv) > 1 else ""
    if stage in ("-h", "--help", "--version"):
        print(metadata.version("qa-experts") if stage == "--version" else USAGE)
    elif stage in STAGES:
        sys.argv = [f"qa-experts {stage}", *sys.argv[2:]]
        run_script(import_script(stage).main)
    else:
        print(USAGE, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
