"""Bring what earlier releases have stored up to date, as it is read. All other code sees one format.

Run format 1 is that of version 0.1. Format 2 also says `format_version` 1, but lists its files. Later ones say theirs.
"""

from pathlib import Path
from typing import Any

from ..data.examples import digest
from ..data.text_files import read_json
from ..files import file_hash
from .run_files import (
    ANSWERS,
    CHECKPOINTS,
    DEFINITION,
    DONE,
    STARTED,
    files_of_stage,
    matching,
    weights_fingerprint,
)

Record = dict[str, Any]

TOKEN_TYPES = "reads_token_types"  # A key of config.json, so that it travels with the weights.

ALL_WINDOWS = 1_000_000

# Flags that older runs do not record, with the value that those runs had in effect.
LATER_FLAGS: Record = {
    "language": [],
    "page_input": None,
    "keep_first_paragraph": False,
    "numbers": None,
    "method": "average",
    "lora_rank": None,
    "merge_adapter": False,
    "max_windows": None,
    "handle_impossible_answer": None,
}
FLAGS_SINCE_FORMAT_4: Record = {"layer_decay": 1.0, "reinit_layers": 0, "dataset_weights": [], "method_settings": []}
# A killed export left a scratch folder, and a record whose patterns were wide enough to take in a user's file.
EXPORTED = ["model_[0-9].onnx", "model_[0-9].onnx.data", "tokenizer_[0-9].json", "bundle.json", ".export-*/*"]


def upgrade_record(record: Record, folder: Path) -> Record:
    """The run.json or run.started.json of the run in `folder`, in today's format."""
    if record["format_version"] < 3:
        record = _to_format_3(record, folder)
    return _to_format_4(record) if record["format_version"] < 4 else record


def _to_format_4(record: Record) -> Record:
    """Earlier runs do not say whether their precision was asked for, and have their processes among the inputs."""
    flags, inputs = FLAGS_SINCE_FORMAT_4 | record.get("arguments", {}), dict(record.get("inputs", {}))
    processes = int(inputs.pop("number of processes", 1))
    if "per_device_train_batch_size" in flags:
        size = flags["per_device_train_batch_size"] * flags["gradient_accumulation_steps"] * processes
        flags["global_batch_size"] = size if flags["do_train"] else None
    chosen = ["global_batch_size"] if flags.get("precision") == "int8" else ["global_batch_size", "precision"]
    return record | {"arguments": flags, "own_arguments": {}, "inputs": inputs, "chosen": chosen}


def _to_format_3(record: Record, folder: Path) -> Record:
    flags, inputs = record.get("arguments", {}), record.get("inputs", {})
    datasets: dict[str, list[str]] = {"train": [], "eval": [], "predict": []}
    for split, _, name in (key.partition("/") for key in inputs if "/" in key):
        datasets.setdefault(split, []).append(name)
    is_summary = "experts" in flags or "readers" in flags
    answers = [f"*/*/{name}" for name in ANSWERS] + [
        "predict/submission.csv",
        "eval_results.json",
        "predict_results.json",
    ]
    trained = bool(flags.get("do_train") or flags.get("average_with"))
    results = [read_json(path) for split in ("eval", "predict") if (path := folder / f"{split}_results.json").exists()]
    had_threshold = any(key.endswith("null_score_diff_threshold") for figures in results for key in figures)
    patterns = (
        [DEFINITION, "results.md", "results.csv", "report.html", *answers]
        if is_summary
        else files_of_stage(datasets, trained, is_summary=False)
    )
    defaults = {
        "files": [pattern for pattern in patterns if any(folder.glob(pattern))],
        "code": {"fingerprint": None},
        "kind": "questions",
        "datasets": datasets,
        "lineage": {"datasets": datasets["train"], "few_shot": False},
        "links": {},
        "marks": {},
        "scored_on": _inputs_of_first_member(folder) if is_summary else inputs,
    }
    changes = {
        "arguments": _without_old_cut(LATER_FLAGS | flags),
        "abstains": bool(record.get("abstains") or flags.get("version_2_with_negative") or had_threshold),
    }
    if is_summary and "members" in record:  # Format 2 calls a compared run a baseline too.
        changes["members"] = None
    if record.get("stage") == "export" and "versions" not in record:
        changes["files"] = EXPORTED
    return defaults | record | changes


def upgrade_definition(definition: Record, record: Record) -> Record:
    """The ensemble.json beside this run.json. Format 1 knows its members only by a hash of all their flags."""
    for number, member in enumerate(definition["members"] if record.get("format_version", 3) < 3 else (), 1):
        member |= {} if "reading" in member else {"fingerprint": record["inputs"][f"member {number}"]}
        member["reading"] = _without_old_cut(member.get("reading", {}))
    return {"abstains": record.get("abstains")} | definition


def was_begun_by_version_0_1(output: Path) -> bool:
    """Whether a directory holds an unfinished run with a checkpoint of that version."""
    configs = matching(output, ["config.json", f"{CHECKPOINTS}/config.json"]) if (output / STARTED).exists() else []
    return any(TOKEN_TYPES.encode() not in text and b"model_type" in text for text in map(Path.read_bytes, configs))


def flags_to_go_on_with(output: Path) -> Record:
    """A stopped run goes on as it began. Before format 3, an epoch had all of a candidate's windows."""
    path = output / (STARTED if (output / STARTED).is_file() else DONE)
    if not path.is_file() or b'"format_version"' not in path.read_bytes():
        return {}
    record = read_json(path, "utf-8")
    began_with = record.get("arguments", {}).get("max_empty_windows", ALL_WINDOWS)
    return {"max_empty_windows": ALL_WINDOWS} if began_with == ALL_WINDOWS else {}


def upgrade_inputs(config: Any, tokenizer: Any) -> None:
    """Read a model as version 0.1 trained it: the question first, and token types only if the tokenizer offers them."""
    setattr(config, TOKEN_TYPES, getattr(config, TOKEN_TYPES) and "token_type_ids" in tokenizer.model_input_names)
    tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "right"


def page_input_of(model: Any) -> Any:
    """How a model with an answer-type head reads pages. Those of version 0.1 read only a candidate's own words."""
    return getattr(model.config, "page_input", "bare")


def has_weights(directory: Path, expected: str) -> bool:
    """Whether a checkpoint's weights have this fingerprint. Version 0.1's also covered files with like names."""
    alike = sorted(directory.glob("model*.safetensors")) or sorted(directory.glob("pytorch_model*.bin"))
    return weights_fingerprint(directory) == expected or digest(map(file_hash, alike)) == expected


def upgrade_bundle(bundle: Record) -> Record:
    """A bundle.json, in format 2."""
    for model in bundle["models"] if bundle["format_version"] < 2 else ():
        model["flags"] = _without_old_cut(model["flags"])
    return bundle


def _without_old_cut(flags: Record) -> Record:
    """Questions were cut to 64 tokens without anyone having asked for that."""
    return {name: value for name, value in flags.items() if (name, value) != ("max_query_length", 64)}


def _inputs_of_first_member(folder: Path) -> Record:
    members = read_json(folder / DEFINITION)["members"] if (folder / DEFINITION).exists() else []
    paths = [folder.resolve() / member["path"] / DONE for member in members]
    return next((read_json(path)["inputs"] for path in paths if path.exists()), {})
