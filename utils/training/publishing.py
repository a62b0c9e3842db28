"""A checkpoint's model card, and --push_to_hub, which uploads the two and nothing else of the directory."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from huggingface_hub import CommitOperationAdd, HfApi
from transformers import TrainingArguments

from ..data.text_files import read_json
from ..errors import InputError, first_line, logger
from ..files import write_text
from ..reporting.tables import as_text
from ..storage.run_files import ADAPTER_BASE, ADAPTER_CONFIG, ADAPTER_WEIGHTS, MODEL_FILES, code_files, matching
from ..storage.saved_run import SavedRun
from .arguments import StageArguments, global_batch_size

TAG = "qa-experts"


def write_model_card(card: str, folder: Path, output_dir: Path) -> None:
    """Write the card to the folder of the run's files, unless the output directory has a README.md of the user's."""
    path = output_dir / "README.md"
    if path.exists() and f"- {TAG}".encode() not in path.read_bytes().splitlines():
        logger.warning(f"{path} is not a card of these scripts, so it is kept and no card is written.")
    else:
        write_text(folder / path.name, card)


def model_card(name: str, arguments: StageArguments, run: SavedRun, tables: str) -> str:
    """The card of a run, under this name."""
    trained_on, learnt_from = run.datasets["train"], sorted(run.lineage.datasets)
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
        batch = global_batch_size(training)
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
    facts.append("It may give no answer." if run.abstains else "It always answers, even if the text has no answer.")
    parts = [
        f"---\n{yaml.safe_dump(metadata)}---",
        f"# {as_text(name)}",
        "An extractive question-answering model, made with qa-experts.",
        "\n".join(f"- {as_text(fact)}" for fact in facts),
        "## Scores",
        tables.rstrip() or "It was not scored.",
    ]
    return "\n\n".join(parts) + "\n"


def create_repository(training: TrainingArguments, name: str) -> str:
    """Make the repository and the branch if need be, and return its id. It is private unless asked otherwise."""
    hub, private = HfApi(token=training.hub_token), training.hub_private_repo is not False
    with _short_errors():
        repository = hub.create_repo(training.hub_model_id or name, private=private, exist_ok=True).repo_id
        is_public = private and not hub.repo_info(repository).private
    if is_public:
        raise InputError(
            f"{repository} is public, and a model can give away its training data. "
            "Name a private --hub_model_id, or publish the model with --hub_private_repo false."
        )
    if training.hub_revision not in (None, "main"):
        with _short_errors():
            hub.create_branch(repository, branch=str(training.hub_revision), exist_ok=True)
    return repository


def base_on_the_hub(arguments: StageArguments) -> tuple[str, str]:
    """The name and revision by which others find an adapter's base. Without those it could never be loaded."""
    base = arguments.model.model_name_or_path
    if not Path(base).is_dir():
        return base, arguments.model.model_revision
    if not (pushed := SavedRun.open(base).pushed_to):
        raise InputError(
            f"An adapter loads only with its base, and {base} is not on the Hub. Train that with --push_to_hub, or "
            "start from a model on the Hub. Or train without the flag, and push the result of --merge_adapter."
        )
    return pushed["repository"], pushed["revision"]


def upload_model(arguments: StageArguments, name: str, directory: Path, card: str) -> dict[str, str]:
    """Upload the weights, the config, the tokenizer and our own card, and return where they are now.

    The directory's README.md may be the user's, and this machine's paths are private too.
    """
    training = arguments.training
    repository = create_repository(training, name)
    files: dict[str, Path | bytes] = {
        path.name: path for path in matching(directory, [*MODEL_FILES, ADAPTER_WEIGHTS, *code_files(directory)])
    }
    files["README.md"] = card.encode()
    if arguments.adapters.lora_rank:
        base, revision = base_on_the_hub(arguments)
        changes = {
            ADAPTER_CONFIG: {"base_model_name_or_path": base, "revision": revision},
            ADAPTER_BASE: {"name": base, "revision": revision, "path": None},
        }
        files |= {file: json.dumps(read_json(directory / file) | changes[file], indent=2).encode() for file in changes}
    with _short_errors():
        commit = HfApi(token=training.hub_token).create_commit(
            repository,
            [CommitOperationAdd(file, content) for file, content in files.items()],
            revision=training.hub_revision,
            commit_message="Upload a model trained with qa-experts",
        )
    return {"repository": repository, "revision": commit.oid}


@contextmanager
def _short_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client and its HTTP library each raise their own.
        raise InputError(
            f"--push_to_hub failed ({first_line(error)}). Check the token and the connection, then start the same "
            "command again. Finished work is kept."
        ) from None
