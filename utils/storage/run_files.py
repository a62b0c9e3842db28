"""The files that a stage writes, and which of them are a checkpoint's weights. A run removes no others."""

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..data.examples import digest
from ..errors import InputError
from ..files import file_hash, finish_replacing, remove

FIVE_DIGITS = "[0-9]" * 5
DONE, STARTED, DEFINITION = "run.json", "run.started.json", "ensemble.json"
WEIGHT_FILES = (
    "model.safetensors",
    f"model-{FIVE_DIGITS}-of-{FIVE_DIGITS}.safetensors",
    "model.safetensors.index.json",
)
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
MODEL_FILES = (*WEIGHT_FILES, *TOKENIZER_FILES, "config.json")
ADAPTER_WEIGHTS, ADAPTER_CONFIG, ADAPTER_BASE = "adapter_model.safetensors", "adapter_config.json", "adapter_base.json"
ADAPTER_FILES = (ADAPTER_WEIGHTS, ADAPTER_CONFIG, ADAPTER_BASE)
SAVED_MODEL = (*MODEL_FILES, "training_args.bin", "trainer_state.json", "train_results.json")
OWN_STATE = "own_state_{}.safetensors"  # For each process.
LOSS_WEIGHTS = "loss.safetensors"  # Version 0.4 had this in its place.
IDEA = "idea.py"
IN_A_CHECKPOINT = (
    *SAVED_MODEL,
    *ADAPTER_FILES,
    OWN_STATE.format("*"),
    LOSS_WEIGHTS,
    "optimizer.pt",
    "scheduler.pt",
    "scaler.pt",
    "rng_state*.pth",
)
CHECKPOINTS = "checkpoint-[0-9]*"
TABLES, QUESTIONS_TABLE = "results.md", "questions.csv"
SUMMARIES = (DEFINITION, TABLES, "results.csv", "results.tex", "report.html")
PLOTS = ["gains", "loss", "validation_f1", "reliability"] + [
    f"{split}_{name}" for split in ("eval", "predict") for name in ("f1", "long_f1", "short_f1", "precision_recall")
]
ANSWERS = ("predictions.json", "nbest_predictions.json")
LOGITS = ("logits.parquet", "pages.parquet", "scores.parquet")
PASSAGES = "seen_passages.parquet"
BUNDLE = "bundle.json"
CUT_SHORT = ".tmp??????"  # What safetensors leaves of a save that was killed.


def files_of_stage(datasets: Mapping[str, Sequence[str]], saves_model: bool, is_summary: bool) -> list[str]:
    """Glob patterns of all that a stage may write, given the names of its datasets by split."""
    patterns = [*SUMMARIES, *(f"plots/{name}.pdf" for name in PLOTS)] if is_summary else [PASSAGES]
    if saves_model:
        patterns += [*SAVED_MODEL, *(f"{CHECKPOINTS}/{name}" for name in IN_A_CHECKPOINT)]
    for split in filter(datasets.get, ("eval", "predict")):
        names = ANSWERS if is_summary else ANSWERS + LOGITS
        patterns += [f"{split}/{glob.escape(dataset)}/{name}" for dataset in datasets[split] for name in names]
        patterns += [f"{split}_results.json", f"{split}/submission.csv"]
        patterns += [f"{split}/{QUESTIONS_TABLE}"] if is_summary else []
    return patterns + [f"scores/{glob.escape(name)}/{FIVE_DIGITS}.parquet" for name in datasets.get("score", ())]


def matching(directory: Path, patterns: Iterable[str]) -> list[Path]:
    """The files in a directory that the patterns name. A folder such as `checkpoint-4-keep` is the user's."""
    found = {path for pattern in patterns for path in directory.glob(pattern)}
    return sorted(path for path in found if _may_be_ours(path.relative_to(directory).parts[0]))


def _may_be_ours(top: str) -> bool:
    return not top.startswith("checkpoint-") or top.removeprefix("checkpoint-").isdecimal()


def checkpoints_in(directory: Path) -> list[Path]:
    """A run's `checkpoint-N` folders, oldest first."""
    return sorted(matching(directory, [CHECKPOINTS]), key=lambda path: int(path.name.removeprefix("checkpoint-")))


def remove_checkpoint(folder: Path) -> None:
    """Remove what `Trainer` wrote to a checkpoint's folder.

    Each file is emptied first, since on Google Drive it goes to the trash and still counts. A link's bytes are kept.
    """
    files = matching(folder, [*IN_A_CHECKPOINT, *code_files(folder), CUT_SHORT])
    for path in files:
        if not path.is_symlink() and path.stat().st_nlink == 1:
            os.truncate(path, 0)
    remove(folder, files)
    if not any(folder.iterdir()):
        folder.rmdir()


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


def code_files(directory: Path) -> list[str]:
    """The names of the Python files in which a checkpoint's config.json says that its classes are."""
    config = b"".join(map(Path.read_bytes, directory.glob("config.json")))  # It may have been cut short.
    return sorted({f"{name.decode()}.py" for name in re.findall(rb'"Auto\w+": "(?:[^"]*--)?(\w+)\.\w+"', config)})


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


def check_weights(directory: Path, expected: str, path: Path, found: str) -> None:
    """Refuse the file at `path` unless it was saved from the weights of the run in `directory`."""
    if found != expected:
        raise InputError(f"{path} comes from other weights than the run in {directory}. Run that stage again.")
