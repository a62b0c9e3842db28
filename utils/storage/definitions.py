"""`ensemble.json`, the definition of an ensemble or a stack: its members, its method and its fitted numbers."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import relative_path, write_json
from .lineage import run_folder
from .run_files import DEFINITION, refuse_bundle
from .run_records import read_record, read_stored_json
from .saved_run import READING_FLAGS, SavedRun
from .upgrades import upgrade_definition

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
