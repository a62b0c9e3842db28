"""A checkpoint's README.md, which names its data and scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from ..errors import logger
from ..files import write_text
from ..storage.lineage import Lineage
from .arguments import StageArguments

TAG = "qa-experts"


def write_model_card(
    directory: Path, arguments: StageArguments, trained_on: Sequence[str], lineage: Lineage, tables: Mapping[str, str]
) -> None:
    """Write the card, unless the directory has a README.md of the user's."""
    path = directory / "README.md"
    if path.exists() and f"- {TAG}\n".encode() not in path.read_bytes():
        logger.warning(f"{path} is not a card of these scripts, so it is kept and no card is written.")
        return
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
    if lineage.datasets:
        facts.append(f"Data that it has learnt from or was chosen on: {', '.join(lineage.datasets)}.")
    facts.append(f"Reads windows of {windows.max_seq_length} tokens that overlap by {windows.doc_stride}.")
    parts = [
        f"---\n{yaml.safe_dump(metadata)}---",
        f"# {directory.resolve().name}",
        "An extractive question-answering model, made with qa-experts.",
        "\n".join(f"- {fact}" for fact in facts),
        "## Scores",
        "\n".join(filter(None, tables.values())).rstrip() or "It was not scored.",
    ]
    write_text(path, "\n\n".join(parts) + "\n")
