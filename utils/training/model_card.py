"""A checkpoint's README.md, which names its data and scores."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ..errors import logger
from ..files import write_text
from ..reporting.tables import as_text
from .arguments import StageArguments

TAG = "qa-experts"


def write_model_card(card: str, folder: Path, output_dir: Path) -> None:
    """Write the card to the folder of the run's files, unless the output directory has a README.md of the user's."""
    path = output_dir / "README.md"
    if path.exists() and f"- {TAG}".encode() not in path.read_bytes().splitlines():
        logger.warning(f"{path} is not a card of these scripts, so it is kept and no card is written.")
    else:
        write_text(folder / path.name, card)


def model_card(name: str, arguments: StageArguments, record: Mapping[str, Any], tables: Mapping[str, str]) -> str:
    """The card of the run with this name and record."""
    trained_on, learnt_from = record["datasets"]["train"], record["lineage"]["datasets"]
    training, windows = arguments.training, arguments.windows
    # A card may be published, so a local model goes by its folder's name alone.
    origins = [arguments.model.model_name_or_path, *arguments.averaging.average_with]
    names = [Path(name).resolve().name if Path(name).is_dir() else name for name in origins]
    metadata: dict[str, object] = {"library_name": "transformers", "pipeline_tag": "question-answering", "tags": [TAG]}
    if on_the_hub := [name for name in origins if not Path(name).is_dir()]:
        metadata["base_model"] = on_the_hub
    facts = [f"Starts from the mean of {', '.join(names)}." if len(names) > 1 else f"Starts from {names[0]}."]
    if training.do_train:
        length = f"{training.max_steps} steps" if training.max_steps > 0 else f"{training.num_train_epochs:g} epochs"
        batch = training.train_batch_size * training.world_size * training.gradient_accumulation_steps
        facts.append(
            f"Trained on {', '.join(trained_on)} for {length}, with batches of {batch}, "
            f"a learning rate of {training.learning_rate:g} and seed {training.seed}."
        )
    if rank := arguments.adapters.lora_rank:
        facts.append(f"It is a LoRA adapter of rank {rank} for that model, with an answer head.")
    if teacher := arguments.distilling.teacher:
        facts.append(f"Distilled from {Path(teacher).resolve().name if Path(teacher).is_dir() else teacher}.")
    if learnt_from:
        facts.append(f"Data that it has learnt from or was chosen on: {', '.join(learnt_from)}.")
    facts.append(f"Reads windows of {windows.max_seq_length} tokens that overlap by {windows.doc_stride}.")
    facts.append(
        "It may give no answer." if record["abstains"] else "It always answers, even if the text has no answer."
    )
    parts = [
        f"---\n{yaml.safe_dump(metadata)}---",
        f"# {as_text(name)}",
        "An extractive question-answering model, made with qa-experts.",
        "\n".join(f"- {as_text(fact)}" for fact in facts),
        "## Scores",
        "\n".join(filter(None, tables.values())).rstrip() or "It was not scored.",
    ]
    return "\n\n".join(parts) + "\n"
