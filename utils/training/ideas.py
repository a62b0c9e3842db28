"""--idea FILE: a Python file that changes the training. docs/extending.md says what it may define."""

import sys
import tokenize
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, get_type_hints

from ..errors import InputError
from ..models.own_model import OwnModel
from ..own_code import run_idea
from .losses import DISTILLATION_LOSSES, PAGE_LOSSES, QUESTION_LOSSES
from .trainer import QuestionAnsweringTrainer

LOSS_TABLES = (QUESTION_LOSSES, PAGE_LOSSES, DISTILLATION_LOSSES)


@dataclass(frozen=True)
class NoFlags:
    """The flags of an idea that has none."""


@dataclass(frozen=True)
class Idea:
    """What an idea's file defines."""

    source: str = ""
    flags: type = NoFlags
    trainer: type[QuestionAnsweringTrainer] | None = None
    augment: Callable[..., Any] | None = None
    model: OwnModel | None = None
    losses: Sequence[str] = ()  # The names that it has given to losses.

    def check_is_used(self, flags: Mapping[str, Any]) -> None:
        """Refuse flags with which a run would only seem to test the idea."""
        if flags.get("unlabelled_file") and not self.trainer:
            raise InputError("--unlabelled_file is for the `Trainer` of an --idea. Nothing else would read it.")
        if not (flags.get("idea") and flags["do_train"]) or self.trainer or self.augment or self.model:
            return
        chosen = [flags["loss"]] if flags.get("loss") else [next(iter(table)) for table in LOSS_TABLES]
        if not set(chosen) & set(self.losses):
            remedy = f"Choose its loss with --loss {self.losses[0]}." if self.losses else "See docs/extending.md."
            raise InputError(
                f"{flags['idea']} would change nothing: it defines no `Trainer`, `augment` or `Model`. {remedy}"
            )


def load_idea(name: str) -> Idea:
    """Run an idea's file. A mistake in its own code keeps its traceback."""
    path = Path(name).expanduser().resolve()
    try:
        with tokenize.open(path) as file:  # As Python reads a module.
            source = file.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"--idea {name} cannot be read: {getattr(error, 'strerror', error)}.") from None
    if str(path.parent) not in sys.path:  # It may import the files beside it.
        sys.path.append(str(path.parent))
    before = [entry for table in LOSS_TABLES for entry in table.items()]
    names = vars(run_idea(source, str(path)))
    losses = [key for table in LOSS_TABLES for key, loss in table.items() if (key, loss) not in before]

    flags, trainer, model = names.get("Flags", NoFlags), names.get("Trainer"), names.get("Model")
    if not (is_dataclass(flags) and isinstance(flags, type)):
        raise InputError(f"{name}: `Flags` must be a class with @dataclass.")
    for flag in fields(flags):  # Under `from __future__ import annotations`, types are only text.
        flag.type = get_type_hints(flags)[flag.name]
    if trainer is not None and not (isinstance(trainer, type) and issubclass(trainer, QuestionAnsweringTrainer)):
        raise InputError(f"{name}: `Trainer` must be a subclass of QuestionAnsweringTrainer. See docs/extending.md.")
    unused = [
        key
        for key, value in names.items()
        if isinstance(value, type) and QuestionAnsweringTrainer in value.__mro__[1:] and not trainer
    ]
    if unused:
        raise InputError(f"{name}: the scripts build only a class that is named `Trainer`. Rename `{unused[0]}`.")
    return Idea(source, flags, trainer, names.get("augment"), model and OwnModel(model, source), losses)
