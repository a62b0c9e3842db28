"""Where a model comes from: the directories that it needs in order to load, and the labelled data that went into it."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from ..data.json_files import read_json
from ..data.near_copies import SeenPassages
from ..errors import InputError
from ..files import ParquetFormat
from .run_files import ADAPTER_BASE, ADAPTER_CONFIG, DEFINITION, PASSAGES, is_adapter, weight_files
from .run_records import read_record, read_stored_json

ADAPTER_VERSION = 1
INPUT_FLAGS = ("model_name_or_path", "resume_from_checkpoint", "hard_negatives_from", "candidates_from", "teacher")
FORMAT = ParquetFormat(
    "seen passages", version=2, schema=pa.schema({"hash": pa.string(), "trained": pa.bool_(), "sketch": pa.binary()})
)


@dataclass(frozen=True)
class Lineage:
    """What a model and its ancestors have seen. `a | b` is that of a model made from both."""

    datasets: frozenset[str] = frozenset()  # The names of those that were trained on, or chose a checkpoint.
    few_shot: bool = False  # Whether the user named them target domains.
    trained: SeenPassages = field(default_factory=SeenPassages)  # The passages that were trained on.
    chosen: SeenPassages = field(default_factory=SeenPassages)  # Those that chose a checkpoint.
    overlaps: frozenset[str] = frozenset()  # Datasets of which an old run knows only that it has seen some passages.

    def __or__(self, other: "Lineage") -> "Lineage":
        return Lineage(*(value | vars(other)[name] for name, value in vars(self).items()))

    def write(self, directory: Path) -> None:
        """Save the passages' keys in a run's directory. The rest goes into its run.json."""
        seen = sorted((self.trained | self.chosen).sketches.items())
        rows = ({"hash": key, "trained": key in self.trained.sketches, "sketch": sketch} for key, sketch in seen)
        FORMAT.write(directory / PASSAGES, rows, {})


def run_folder(model: str | Path) -> Path:
    """The output directory that a checkpoint belongs to: its own, or for `checkpoint-N` the one above."""
    return Path(model).parent if Path(model).name.startswith("checkpoint-") else Path(model)


def lineage_of(model: str | Path) -> Lineage:
    """The lineage of a run or a checkpoint, finished or not. Nothing is known of a model from elsewhere."""
    folder = run_folder(model)
    record = read_record(folder)
    stored = record.get("lineage", {"datasets": [], "few_shot": False})
    seen: dict[bool, dict[str, bytes]] = {True: {}, False: {}}
    # A run of format 2 that only saved logits has no such file, but its model has.
    paths = [folder / PASSAGES] if (folder / PASSAGES).exists() else [needed / PASSAGES for needed in needed_by(folder)]
    for path in (paths := list(filter(Path.exists, paths))):
        with FORMAT.read(path) as (_, batches):
            for row in (row for batch in batches for row in batch.to_pylist()):
                seen[row["trained"]][row["hash"]] = row.get("sketch", b"")
    overlaps = () if paths and record.get("kind") == "questions" else record.get("overlaps", ())
    return Lineage(
        frozenset(stored["datasets"]),
        stored["few_shot"],
        SeenPassages(seen[True]),
        SeenPassages(seen[False]),
        frozenset(overlaps),
    )


def base_of(folder: Path) -> tuple[str, str, str | None]:
    """An adapter's base model, its revision, and the fingerprint that it had, if these scripts saved the adapter."""
    if not (folder / ADAPTER_BASE).exists():
        config = read_json(folder / ADAPTER_CONFIG)
        return config["base_model_name_or_path"], config.get("revision") or "main", None
    base = read_stored_json(folder / ADAPTER_BASE, ADAPTER_VERSION)
    beside = os.path.normpath(folder.resolve() / base["path"]) if base["path"] else base["name"]
    name = beside if Path(beside).is_dir() else base["name"]
    if base["path"] and not Path(name).is_dir():
        raise InputError(f"{folder} is an adapter for the model in {beside}, which is gone. Put it back.")
    return name, base["revision"], base["weights_fingerprint"]


def needed_by(model: str | Path) -> set[Path]:
    """A model's directory, with all that it needs in order to load: an adapter's base, members and rankers."""
    found, waiting = set[Path](), [Path(model).expanduser()]
    while waiting:
        folder = waiting.pop().resolve()
        if folder in found or not folder.is_dir():
            continue
        found.add(folder)
        links = read_record(folder).get("links", {})
        waiting += [folder / links[flag] for flag in links if flag != "model_name_or_path" or not weight_files(folder)]
        if (folder / DEFINITION).exists():
            waiting += [folder / member["path"] for member in read_json(folder / DEFINITION)["members"]]
        with suppress(InputError):  # What is gone cannot be harmed.
            waiting += [Path(base_of(folder)[0])] if is_adapter(folder) else []
    return found


def check_inputs_survive(output_dir: str, inputs: Mapping[str, Iterable[str | None]], overwrite: bool) -> None:
    """Refuse an output directory that holds one of the `inputs`, given by flag, or something that it needs."""
    output = Path(output_dir).expanduser().resolve()
    for flag, name in ((flag, name) for flag, names in inputs.items() for name in names if name):
        if Path(name).expanduser().resolve() == output:
            raise InputError(f"--output_dir is one of the inputs, the directory of --{flag}. A stage writes a new one.")
        if output in (needed := needed_by(name)):
            raise InputError(f"{name} cannot load without what is in {output_dir}. Choose another --output_dir.")
        if overwrite and output in map(run_folder, {Path(name).resolve(), *needed}):
            raise InputError(f"--overwrite_output_dir would delete what {name} needs. Choose another --output_dir.")
