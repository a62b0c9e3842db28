"""Read what a stage has left: its `run.json` as a `SavedRun`, its model's lineage, and its `ensemble.json`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from ..command_line import build
from ..data.examples import digest
from ..data.near_copies import SeenPassages
from ..data.text_files import read_json
from ..errors import InputError
from ..files import ParquetFormat, check_format_version, finish_replacing, relative_path, write_json
from .logits import LOGITS_FILE, DatasetLogits, read_logits
from .run_files import (
    ADAPTER_BASE,
    ADAPTER_CONFIG,
    DEFINITION,
    DONE,
    PASSAGES,
    STARTED,
    check_weights,
    is_adapter,
    refuse_bundle,
    weight_files,
)
from .upgrades import Record, has_weights, upgrade_definition, upgrade_record

RUN_FORMAT = 4
# Flags that cannot change a result. Paths are among them, since inputs are compared by their fingerprints.
# Stored runs hold hashes of all their other flags, so this set must never change.
INCIDENTAL = frozenset(
    """output_dir overwrite_output_dir resume_from_checkpoint model_name_or_path train_file validation_file test_file
    score_file hard_negatives_from candidates_from experts baseline readers compare average_with teacher
    cache_dir overwrite_cache preprocessing_num_workers disable_tqdm report_to run_name
    log_level logging_steps logging_strategy logging_first_step save_total_limit per_device_eval_batch_size
    dataloader_num_workers local_rank keep_freed_memory""".split()  # noqa: SIM905
)

ADAPTER_VERSION = 1
INPUT_FLAGS = ("model_name_or_path", "resume_from_checkpoint", "hard_negatives_from", "candidates_from", "teacher")
FORMAT = ParquetFormat(
    "seen passages", version=2, schema=pa.schema({"hash": pa.string(), "trained": pa.bool_(), "sketch": pa.binary()})
)

SPLITS = ("eval", "predict")
# The flags that decide what a model is shown. An ensemble's fitted numbers hold only while they stay the same.
READING_FLAGS = (
    "max_seq_length",
    "doc_stride",
    "max_query_length",
    "top_level_only",
    "top_k",
    "min_candidate_score",
    "keep_first_paragraph",
    "page_input",
    "max_windows",
)

DEFINITION_FORMAT = 1
# The flags that decide how logits become answers.
ANSWERING_FLAGS = (
    "max_answer_length",
    "n_best_size",
    "window_scores",
    "null_score_diff_threshold",
    "threshold_search",
    "short_score",
    "long_threshold",
    "short_threshold",
)


def read_stored_json(path: Path, version: int) -> Record:
    """A JSON file of a stage, whose `format_version` is at most `version`."""
    record = read_json(path, "utf-8")
    if not isinstance(record, dict) or "format_version" not in record:
        raise InputError(f"{path} was not written by qa-experts. Move or rename it.")
    check_format_version(path, record["format_version"], version)
    return record


def read_record(directory: Path) -> Record:
    """The record of the run in a directory, finished or not, in today's format. It is empty if there is none.

    It gains `is_finished`, and the `fingerprint` of its weights, inputs and flags, by which later stages know it again.
    """
    finish_replacing(directory)
    path = directory / (STARTED if (directory / STARTED).is_file() else DONE)
    if not path.is_file() or b'"format_version"' not in path.read_bytes():  # A model from elsewhere may have one too.
        return {}
    stored = read_stored_json(path, RUN_FORMAT)
    flags = {name: value for name, value in stored.get("arguments", {}).items() if name not in INCIDENTAL}
    flags |= stored.get("own_arguments", {})
    fingerprint = digest([stored.get("weights_fingerprint", ""), stored.get("inputs"), flags])
    return upgrade_record(stored, directory) | {"is_finished": path.name == DONE, "fingerprint": fingerprint}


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


@dataclass(frozen=True)
class SavedRun:
    """What `run.json` says, in today's format. A model from elsewhere has only a `name`: a directory or a Hub id."""

    name: str
    stage: str = ""  # The script or command that made it.
    kind: Literal["questions", "pages"] = "questions"
    flags: Mapping[str, Any] = field(default_factory=dict, repr=False)  # The product's, with their defaults filled in.
    own_flags: Mapping[str, Any] = field(default_factory=dict, repr=False)  # Those that you have added to a script.
    datasets: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Their names, by split.
    abstains: bool = True
    fingerprint: str = ""  # Of its weights, inputs and flags together.
    weights_fingerprint: str = ""
    inputs: Mapping[str, str] = field(default_factory=dict, repr=False)  # A fingerprint of each thing that it read.
    scored_on: Mapping[str, str] = field(default_factory=dict, repr=False)  # The `inputs` of the run that had the data.
    links: Mapping[str, str] = field(default_factory=dict, repr=False)  # By flag, the way to a run that it needs.
    files: Sequence[str] = field(default=(), repr=False)  # Glob patterns of what it has written.
    score_files: Sequence[str] = field(default=(), repr=False)  # Those with the scores of candidates.
    lengths: Mapping[str, Sequence[float]] = field(default_factory=dict, repr=False)  # `mean_lengths` of training data.
    hardware: Mapping[str, Any] = field(default_factory=dict, repr=False)
    scores: Mapping[str, Mapping[str, float]] = field(default_factory=dict, repr=False)  # Of each row of its tables.
    marks: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    lead: str = field(default="", repr=False)  # The finding that it printed.
    pushed_to: Mapping[str, str] | None = None  # The repository and revision on the Hub.
    members: Sequence["SavedRun"] = ()  # If it is an ensemble that was opened to be compared.

    @classmethod
    def open(
        cls, path: str | os.PathLike[str], must_be_run: bool = False, may_be_unfinished: bool = False
    ) -> "SavedRun":
        """The run in a directory. Unless it `must_be_run`, any other name stands for a model from elsewhere."""
        name = os.path.expanduser(path)  # noqa: PTH111  (Path would drop the ./ that tells a directory from a Hub id.)
        record = read_record(Path(name))
        if record and not (record["is_finished"] or may_be_unfinished):
            raise InputError(f"The run in {name} has not finished. Let it end, or start its command again.")
        if must_be_run and not Path(name).is_dir():
            raise InputError(f"{name}: no such directory. Give the --output_dir of a stage that has finished.")
        if must_be_run and not record:
            raise InputError(f"{name} has no {DONE}, so it is not the --output_dir of a finished stage.")
        return cls.of(name, record)

    @classmethod
    def of(cls, name: str, record: Record) -> "SavedRun":
        """The run that has this record."""
        flags = {"flags": record.get("arguments", {}), "own_flags": record.get("own_arguments", {})}
        return build(cls, record | flags | {"name": name, "members": ()})

    @property
    def path(self) -> Path:
        return Path(self.name)

    @property
    def model_key(self) -> str:
        """A hash of the weights and of how they read, whichever questions they were given."""
        return digest([self.weights_fingerprint, [self.flags.get(name) for name in READING_FLAGS]])

    @cached_property
    def lineage(self) -> Lineage:
        """What its model has seen."""
        return lineage_of(self.path)

    @property
    def trained_on(self) -> Sequence[str]:
        """The names of its training datasets. A run that only saved logits has those of its model's run."""
        if self.datasets["train"] or "model_name_or_path" not in self.links:
            return self.datasets["train"]
        return SavedRun.open(self.linked("model_name_or_path"), may_be_unfinished=True).datasets.get("train", [])

    def linked(self, flag: str) -> str:
        """What a flag of the stage named, also after the folder of runs was moved.

        A folder that was moved away from its model still finds it at the path that was given.
        """
        beside = (self.path.resolve() / self.links[flag]).resolve() if flag in self.links else None
        return str(beside) if beside and (beside.is_dir() or not Path(self.flags[flag]).is_dir()) else self.flags[flag]

    def read_json(self, name: str) -> dict[str, Any]:
        """One of its JSON files, such as eval_results.json. It is empty if the run has no such file."""
        return read_json(self.path / name) if self.stage and (self.path / name).exists() else {}

    def read(self, split: str, name: str, like: DatasetLogits | None = None) -> DatasetLogits:
        """The logits of one dataset, checked against the run's weights."""
        path = self.path / split / name / LOGITS_FILE
        saved = read_logits(path, like)
        check_weights(self.path, self.weights_fingerprint, path, saved.weights_fingerprint)
        return saved

    def check_weights_beside(self) -> None:
        """Refuse a run whose weights have changed since it saved its logits. They may be gone altogether."""
        if self.stage and weight_files(self.path) and not has_weights(self.path, self.weights_fingerprint):
            raise InputError(
                f"The weights in {self.path} have changed since its logits were saved. Save the logits again."
            )


def write_definition(directory: Path, members: Sequence[SavedRun], settings: Mapping[str, Any]) -> None:
    """Save the members' paths and fingerprints, with the method, weights and thresholds in `settings`."""
    listed = [
        {
            "path": relative_path(member.path, directory),
            "weights_fingerprint": member.weights_fingerprint,
            "reading": {name: member.flags[name] for name in READING_FLAGS if name in member.flags},
        }
        for member in members
    ]
    write_json(directory / DEFINITION, {"format_version": DEFINITION_FORMAT, "members": listed, **settings})


def read_definition(directory: Path) -> dict[str, Any]:
    """The `ensemble.json` in a directory, in today's format."""
    SavedRun.open(directory)  # It refuses a run that has not finished.
    return upgrade_definition(read_stored_json(directory / DEFINITION, DEFINITION_FORMAT), read_record(directory))


def open_definition(model: str | os.PathLike[str]) -> tuple[dict[str, Any], list[SavedRun]]:
    """What a directory or a Hub id stands for: settings as ensemble.json has them, and the members.

    One model is an ensemble of one, with the decoding of its stage and the thresholds that were tuned there.
    """
    run = SavedRun.open(model)
    refuse_bundle(run.path)
    if (run.path / DEFINITION).exists():
        definition = read_definition(run.path)
        return definition, members_of(run.path, definition)
    tuned = run.read_json("eval_results.json")
    definition = {name: value for name, value in run.flags.items() if name in ANSWERING_FLAGS}
    definition |= {"method": "stack" if run.kind == "pages" else "product"}
    definition |= {"weights": [1.0], "word_weights": [1.0], "abstains": abstains(run.path)}
    for threshold in ("null_score_diff_threshold", "long_threshold", "short_threshold"):
        if definition.get(threshold) is None:
            definition[threshold] = tuned.get("eval_best_f1_thresh" if "null" in threshold else f"eval_{threshold}")
    return definition, [run]


def kind_of(model: str | os.PathLike[str]) -> str:
    """What a model, an ensemble or a stack answers: "questions" or "pages"."""
    return open_definition(model)[1][0].kind


def abstains(model: str | Path) -> bool:
    """Whether a checkpoint may give no answer: as its run decided. A model from elsewhere may."""
    return SavedRun.open(run_folder(model), may_be_unfinished=True).abstains


def members_of(path: Path, definition: Mapping[str, Any]) -> list[SavedRun]:
    """The members, which must be as they were when the ensemble was fitted."""
    members = []
    for listed in definition["members"]:
        folder = Path(os.path.normpath(path.resolve() / listed["path"]))
        member = SavedRun.open(folder, must_be_run=True)
        changes = [
            f"--{name} was {value} and is now {member.flags.get(name)}"
            for name, value in listed["reading"].items()
            if member.flags.get(name) != value
        ]
        if listed["weights_fingerprint"] != member.weights_fingerprint:
            changes.append("its weights have changed")
        if listed.get("fingerprint", member.fingerprint) != member.fingerprint:
            changes.append("it has been saved again")
        if changes:
            raise InputError(
                f"{folder} has changed since {path} was fitted: {changes[0]}. Restore it, or run later stages again."
            )
        members.append(member)
    return members
