"""The names of the files that a stage writes. A run records them before it writes, and removes no others."""

import glob
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

WEIGHT_FILES = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
MODEL_FILES = (*WEIGHT_FILES, *TOKENIZER_FILES, "config.json")
ADAPTER_WEIGHTS, ADAPTER_CONFIG, ADAPTER_BASE = "adapter_model.safetensors", "adapter_config.json", "adapter_base.json"
ADAPTER_FILES = (ADAPTER_WEIGHTS, ADAPTER_CONFIG, ADAPTER_BASE)
SAVED_MODEL = (*MODEL_FILES, "training_args.bin", "trainer_state.json", "train_results.json")
IN_A_CHECKPOINT = (*SAVED_MODEL, *ADAPTER_FILES, "optimizer.pt", "scheduler.pt", "scaler.pt", "rng_state*.pth")
CHECKPOINTS = "checkpoint-[0-9]*"
TABLES = "results.md"
SUMMARIES = ("ensemble.json", TABLES, "results.csv", "report.html")
ANSWERS = ("predictions.json", "nbest_predictions.json")
LOGITS = ("logits.parquet", "pages.parquet", "scores.parquet")
PASSAGES = "seen_passages.parquet"
BUNDLE = "bundle.json"
BUNDLE_FILES = ("model_[0-9]*.onnx", "model_[0-9]*.onnx.data", "tokenizer_[0-9]*.json", BUNDLE)


def files_of_stage(datasets: Mapping[str, Sequence[str]], saves_model: bool, is_summary: bool) -> list[str]:
    """Glob patterns of all that a stage may write, given the names of its datasets by split."""
    patterns = [*SUMMARIES] if is_summary else []
    if saves_model:
        patterns += [*SAVED_MODEL, PASSAGES, *(f"{CHECKPOINTS}/{name}" for name in IN_A_CHECKPOINT)]
    for split in filter(datasets.get, ("eval", "predict")):
        names = ANSWERS if is_summary else ANSWERS + LOGITS
        patterns += [f"{split}/{glob.escape(dataset)}/{name}" for dataset in datasets[split] for name in names]
        patterns += [f"{split}_results.json", f"{split}/submission.csv"]
    return patterns + [f"scores/{glob.escape(name)}/{'[0-9]' * 5}.parquet" for name in datasets.get("score", ())]


def recorded_files(record: Mapping[str, Any]) -> list[str]:
    """The patterns in a run's record. Version 0.1 kept none, so its files are told from its stage and datasets."""
    if "files" in record:
        return record["files"]
    flags, datasets = record.get("arguments", {}), dict[str, list[str]]()
    for split, _, name in (key.partition("/") for key in record.get("inputs", {})):
        datasets.setdefault(split, []).append(name)
    if "experts" in flags or "readers" in flags:
        answers = [f"*/*/{name}" for name in ANSWERS] + ["predict/submission.csv"]
        return [*SUMMARIES, "eval_results.json", "predict_results.json", *answers]
    return files_of_stage(datasets, bool(flags.get("do_train") or flags.get("average_with")), is_summary=False)


def matching(directory: Path, patterns: Iterable[str]) -> list[Path]:
    """The files in a directory that the patterns name. A folder such as `checkpoint-4-keep` is the user's."""
    found = {path for pattern in patterns for path in directory.glob(pattern)}
    return sorted(path for path in found if _may_be_ours(path.relative_to(directory).parts[0]))


def _may_be_ours(top: str) -> bool:
    return not top.startswith("checkpoint-") or top.removeprefix("checkpoint-").isdecimal()


def remove(directory: Path, files: Iterable[Path]) -> None:
    """Remove the files, and those of their folders inside `directory` that are then empty."""
    for path in files:
        path.unlink(missing_ok=True)
        for folder in path.parents:
            if folder == directory or folder.is_symlink() or any(folder.iterdir()):
                break
            folder.rmdir()


def checkpoints_in(directory: Path) -> list[Path]:
    """A run's `checkpoint-N` folders, oldest first."""
    return sorted(matching(directory, [CHECKPOINTS]), key=lambda path: int(path.name.removeprefix("checkpoint-")))


def remove_checkpoint(folder: Path) -> None:
    """Remove what `Trainer` wrote to a checkpoint's folder."""
    remove(folder, matching(folder, [*IN_A_CHECKPOINT, ".tmp*"]))  # The last is a save that was cut short.
    if not any(folder.iterdir()):
        folder.rmdir()
