"""Which files of a checkpoint are its weights, and their fingerprint."""

from pathlib import Path

from ..data.examples import digest
from ..errors import InputError
from ..files import file_hash

WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def weight_files(directory: Path) -> list[Path]:
    """A checkpoint's weights: the files of the first pattern in WEIGHTS that it has any of."""
    for pattern in WEIGHTS:
        if files := sorted(directory.glob(pattern)):
            return files
    return []


def weights_fingerprint(directory: Path) -> str:
    """A fingerprint of a checkpoint's weight files; empty if it has none."""
    files = weight_files(directory)
    return digest(map(file_hash, files)) if files else ""


def check_weights(directory: Path, expected: str, path: Path, found: str) -> None:
    """Refuse the file at `path` unless it was saved from the weights of the run in `directory`."""
    if found != expected:
        raise InputError(f"{path} comes from other weights than the run in {directory}. Run that stage again.")


def check_weights_beside(directory: Path, expected: str) -> None:
    """Refuse a run whose weights have changed since it saved its logits. They may be gone altogether."""
    if weights_fingerprint(directory) not in ("", expected):
        raise InputError(f"The weights in {directory} have changed since its logits were saved. Save the logits again.")
