"""--push_to_hub: upload a stage's model and its card, and nothing else of its directory."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi
from transformers import TrainingArguments

from ..data.json_files import read_json
from ..errors import InputError, first_line
from ..storage.run_files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, MODEL_FILES, matching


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


def upload_model(training: TrainingArguments, name: str, directory: Path, card: str) -> None:
    """Upload the weights, the config, the tokenizer and our own card. The directory's README.md may be the user's."""
    repository = create_repository(training, name)
    files: dict[str, Path | bytes] = {path.name: path for path in matching(directory, [*MODEL_FILES, ADAPTER_WEIGHTS])}
    files["README.md"] = card.encode()
    if (directory / ADAPTER_CONFIG).exists():
        config = read_json(directory / ADAPTER_CONFIG)
        if (base := Path(config["base_model_name_or_path"])).is_absolute():  # This machine's paths are private too.
            config["base_model_name_or_path"] = base.name
        files[ADAPTER_CONFIG] = json.dumps(config, indent=2).encode()
    with _short_errors():
        HfApi(token=training.hub_token).create_commit(
            repository,
            [CommitOperationAdd(file, content) for file, content in files.items()],
            revision=training.hub_revision,
            commit_message="Upload a model trained with qa-experts",
        )


@contextmanager
def _short_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client and its HTTP library each raise their own.
        raise InputError(
            f"--push_to_hub failed ({first_line(error)}). Check the token and the connection, then start the same "
            "command again. Finished work is kept."
        ) from None
