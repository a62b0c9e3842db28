"""`SavedRun`: a stage's output directory, as later stages and `Reader` know it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ..command_line import build
from ..data.examples import digest
from ..data.json_files import read_json
from ..errors import InputError
from .lineage import Lineage, lineage_of
from .logits import LOGITS_FILE, DatasetLogits, read_logits
from .run_files import DONE, check_weights, weight_files
from .run_records import read_record
from .upgrades import Record, has_weights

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
