"""The installed command. It runs the very scripts that a clone has."""

import difflib
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from . import __version__
from .command_line import next_command
from .errors import run_script
from .own_code import Alias

STAGES = {
    "multidataset": "train one model on a mix of datasets",
    "expert": "fine-tune an expert, a ranker or a reader, average checkpoints, or only save logits",
    "ensemble": "combine experts' saved logits",
    "distill": "teach one small model what a larger one or an ensemble knows",
    "quesbelm": "stack Natural Questions readers",
    "answer": "answer questions about a given context",
}
# The commands that are no stages, each with its module and its job.
TOOLS = {
    "ask": (".commands.ask", "ask your documents, and score the search on your own questions"),
    "export": (".commands.export", "make an ONNX bundle, which answers without torch"),
    "serve": (".commands.serve", "answer over HTTP"),
    "sweep": (".commands.sweep", "search a stage's settings, with Optuna"),
}
SYNONYMS = {"search": "ask", "query": "ask", "predict": "answer", "train": "multidataset", "stack": "quesbelm"}
SYNONYMS |= dict.fromkeys(["finetune", "fine-tune", "eval", "evaluate"], "expert")
JOBS = STAGES | {name: job for name, (_, job) in TOOLS.items()}
USAGE = "usage: qa-experts COMMAND [--flag VALUE ...]\n\n" + "\n".join(
    f"  {name:14}{job}" for name, job in JOBS.items()
)


def import_script(script: str, load: Callable[[str], Any] = import_module) -> Any:
    """A run_*.py script. Installed, it is loaded as if in a clone, and a user's own utils.py is left alone."""
    if __package__ == "utils":
        return load(script)
    users = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "utils"}
    sys.meta_path.insert(0, alias := Alias("utils"))
    try:
        return load(f"{__package__}.scripts.{script}")
    finally:
        sys.meta_path.remove(alias)
        for name in [name for name in sys.modules if name.partition(".")[0] == "utils"]:
            del sys.modules[name]
        sys.modules.update(users)


def main() -> None:
    """Run the command that the first argument names."""
    name = sys.argv[1] if len(sys.argv) > 1 else ""
    if name in ("-h", "--help", "help"):
        print(USAGE)
    elif name == "--version":
        print(__version__)
    elif name in JOBS:
        sys.argv = [f"qa-experts {name}", *sys.argv[2:]]
        if name in STAGES:
            import_script(f"run_{name}", partial(runpy.run_module, run_name="__main__"))
        else:
            run_script(import_module(TOOLS[name][0], __package__).main)
    else:
        print(USAGE + (f"\n\nerror: {_unknown_command(name, sys.argv[2:])}" if name else ""), file=sys.stderr)
        sys.exit(2)


def _unknown_command(name: str, flags: list[str]) -> str:
    word = name.removeprefix("run_").removesuffix(".py").lower()
    close = [SYNONYMS[word]] if word in SYNONYMS else difflib.get_close_matches(word, JOBS, n=1)
    return f"{name} is not a command." + (f" Did you mean:\n  {next_command(close[0], *flags)}" if close else "")


if __name__ == "__main__":
    main()
