"""--push_to_hub: upload a stage's model and its card, and nothing else of its directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi
from transformers import TrainingArguments

from ..errors import InputError, first_line
from ..storage.run_files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, MODEL_FILES


def create_repository(training: TrainingArguments) -> str:
    """Make the repository and the branch if they are not there, and return the repository's id."""
    hub, name = HfApi(token=training.hub_token), training.hub_model_id or Path(str(training.output_dir)).resolve().name
    with _short_errors():
        repository = hub.create_repo(name, private=training.hub_private_repo, exist_ok=True).repo_id
        if training.hub_revision not in (None, "main"):
            hub.create_branch(repository, branch=str(training.hub_revision), exist_ok=True)
    return repository


def upload_model(training: TrainingArguments, directory: Path) -> None:
    """Upload the weights, the config, the tokenizer and the card."""
    repository = create_repository(training)
    with _short_errors():
        HfApi(token=training.hub_token).upload_folder(
            repo_id=repository,
            folder_path=directory,
            allow_patterns=[*MODEL_FILES, ADAPTER_WEIGHTS, ADAPTER_CONFIG, "README.md"],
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
