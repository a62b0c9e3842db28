"""The `Model` of an idea: a class that is put in front of a family's stock class, to give it a head of its own.

A checkpoint of such a model has the idea's code in its config.json, so that it travels with the weights. That code
runs only under --trust_remote_code.
"""

from pathlib import Path
from typing import Any, NamedTuple

from transformers import MODEL_FOR_QUESTION_ANSWERING_MAPPING, AutoModelForQuestionAnswering

from ..data.text_files import read_json
from ..errors import InputError
from ..own_code import run_idea

CODE = "idea_code"  # A key of config.json.


class OwnModel(NamedTuple):
    """An idea's `Model`, and the code of its file."""

    mixin: type
    source: str


def model_class(name: str, config: Any, idea: OwnModel | None, trains: bool, trusts: bool) -> Any:
    """The class that loads a checkpoint. Only training gives the `idea`'s model to a checkpoint that has none."""
    saved = getattr(config, CODE, None)
    if not saved and not (idea and trains):
        return AutoModelForQuestionAnswering
    if not idea and not trusts:
        raise InputError(
            f"{name} has a model of its own, whose code is `{CODE}` in its config.json. "
            "To run that, pass --trust_remote_code. To train on, you may also give the same --idea."
        )
    if hasattr(config, "auto_map") or type(config) not in MODEL_FOR_QUESTION_ANSWERING_MAPPING:
        raise InputError(f"An idea's `Model` extends a stock class of transformers, and {name} has none.")
    mixin, source = idea or OwnModel(run_idea(str(saved), f"{name}/config.json").Model, str(saved))
    setattr(config, CODE, source)
    stock: Any = MODEL_FOR_QUESTION_ANSWERING_MAPPING[type(config)]
    return type(stock.__name__, (mixin, stock), {"__module__": stock.__module__})


def check_base_has_model(folder: Path, idea: OwnModel | None) -> None:
    """Refuse an adapter for a model that its base does not describe. It could not be loaded again."""
    config = folder / "config.json"
    if idea and config.exists() and read_json(config).get(CODE) != idea.source:
        raise InputError(
            "An adapter is loaded onto its base, which lacks this idea's `Model`. "
            "Train the base with the same --idea first, or leave out --lora_rank."
        )
