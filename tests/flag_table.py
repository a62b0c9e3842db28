"""Write the tables of docs/flags.md from the flags' declarations. `make flags` runs this."""

from dataclasses import MISSING, fields
from pathlib import Path
from typing import Literal, get_args, get_origin

import run_distill
import run_ensemble
import run_expert
import run_multidataset
import run_quesbelm
from utils.commands.answer import RunAnswerArguments
from utils.commands.ask import AskArguments
from utils.commands.export import ExportArguments
from utils.commands.serve import ServeArguments
from utils.commands.sweep import SweepArguments
from utils.data.formats import LayoutArguments
from utils.training.flags import SHARED_FLAGS

PAGE = Path(__file__).resolve().parent.parent / "docs/flags.md"
MARK = "<!-- `make flags` writes all that follows. -->\n"
SECTIONS = {
    "Training": {
        "multidataset": [*SHARED_FLAGS, *run_multidataset.FLAGS],
        "expert": [*SHARED_FLAGS, *run_expert.FLAGS],
        "distill": [*SHARED_FLAGS, *run_distill.FLAGS],
    },
    "Combining": {"ensemble": run_ensemble.FLAGS, "quesbelm": run_quesbelm.FLAGS},
    "Answering": {"answer": [RunAnswerArguments], "ask": [AskArguments], "serve": [ServeArguments]},
    "Export": {"export": [ExportArguments, LayoutArguments]},
    "Sweep": {"sweep": [SweepArguments]},
}


def row(flag):
    optional = type(None) in get_args(flag.type)
    kind = get_args(flag.type)[0] if optional else flag.type
    choices = flag.metadata.get("choices") or (get_args(kind) if get_origin(kind) is Literal else ())
    default = None if flag.default is MISSING or flag.default is False or flag.default == "" else flag.default
    values = [f"**{value}**" if value == default else str(value) for value in choices or [default] if value is not None]
    return " ".join([f"`--{flag.name}`", ", ".join(values)]).strip(), flag.metadata["help"]


def page():
    """The page as it should be. A flag that an earlier section has explained is only named again."""
    text, explained = PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK, set()
    for title, commands in SECTIONS.items():
        takers = {}
        for command, groups in commands.items():
            for flag in (flag for group in groups for flag in fields(group)):
                takers.setdefault(row(flag), {})[command] = None
        text += f"\n## {title}\n\n| flag | meaning |\n|---|---|\n"
        order = sorted(takers, key=lambda key: (-len(takers[key]), list(commands).index(next(iter(takers[key])))))
        for key in (key for key in order if key not in explained):
            only = f"*{', '.join(takers[key])}:* " if len(takers[key]) < len(commands) else ""
            text += f"| {key[0]} | {only}{key[1]} |\n"
        if again := [name.split()[0] for name, meaning in order if (name, meaning) in explained]:
            text += f"\nWhere they apply, these are as above: {', '.join(again)}.\n"
        explained |= set(takers)
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
