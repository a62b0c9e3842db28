"""Which files of a checkpoint are its weights, and their fingerprint."""

from pathlib import Path

from ..data.examples import digest
from ..errors import InputError
from ..files import file_hash
from ..replacing import finish_replacing
from .run_files import ADAPTER_WEIGHTS, BUNDLE

WEIGHTS = (
    "model.safetensors",
    "model-*-of-*.safetensors",
    "pytorch_model.bin",
    "pytorch_model-*-of-*.bin",
    ADAPTER_WEIGHTS,
)


def weight_files(directory: Path) -> list[Path]:
    """A checkpoint's weights: the files of the first pattern in WEIGHTS that it has any of."""
    for pattern in WEIGHTS:
        if files := sorted(directory.glob(pattern)):
            return files
    return []


def is_adapter(directory: Path) -> bool:
    """Whether a checkpoint is only an adapter for another model."""
    return [path.name for path in weight_files(directory)] == [ADAPTER_WEIGHTS]


def is_bundle(directory: Path) -> bool:
    """Whether a directory is the output of `export`."""
    finish_replacing(directory.expanduser())
    return (directory.expanduser() / BUNDLE).is_file() and not weight_files(directory)


def refuse_bundle(directory: Path) -> None:
    """Refuse a bundle where a checkpoint or a stage's directory is needed."""
    if is_bundle(directory):
        raise InputError(f"{directory} is an ONNX bundle, which only answers. Give the model that it was made from.")


def weights_fingerprint(directory: Path) -> str:
    """A fingerprint of a checkpoint's weight files; empty if it has none."""
    files = weight_files(directory)
    return digest(map(file_hash, files)) if files else ""


def has_weights(directory: Path, expected: str) -> bool:
    """Whether a checkpoint's weights have this fingerprint. Version 0.1's also covered files with like names."""
    alike = sorted(directory.glob("model*.safetensors")) or sorted(directory.glob("pytorch_model*.bin"))
    return weights_fingerprint(directory) == expected or digest(map(file_hash, alike)) == expected


def check_weights(directory: Path, expected: str, path: Path, found: str) -> None:
    """Refuse the file at `path` unless it was saved from the weights of the run in `directory`."""
    if found != expected:
        raise InputError(f"{path} comes from other weights than the run in {directory}. Run that stage again.")


def check_weights_beside(directory: Path, expected: str) -> None:
    """Refuse a run whose weights have changed since it saved its logits. They may be gone altogether."""
    if weight_files(directory) and not has_weights(directory, expected):
        raise InputError(f"The weights in {directory} have changed since its logits were saved. Save the logits again.")
