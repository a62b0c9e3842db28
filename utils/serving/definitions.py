"""What a directory or a Hub id stands for: its members, and how their logits become answers. No model is loaded."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..command_line import build
from ..data.json_files import read_json
from ..errors import InputError
from ..pages.scoring import UNFITTED_THRESHOLD
from ..postprocess.decoding import DecodingArguments
from ..postprocess.scoring import null_threshold
from ..storage.lineage import run_folder
from ..storage.run_directory import read_finished, read_record, read_record_if_any
from ..storage.saved_runs import DEFINITION, read_definition
from ..storage.weights import refuse_bundle


class Member(NamedTuple):
    """A model's directory or Hub id, its stage's run.json if any, and the weights that an ensemble expects of it."""

    name: str
    record: Mapping[str, Any]
    expected_weights: str | None = None


def open_definition(model: str | os.PathLike[str]) -> tuple[dict[str, Any], list[Member]]:
    """The settings, as ensemble.json has them, and the members. One model is an ensemble of one."""
    name = os.path.expanduser(model)  # noqa: PTH111  (Path would drop the ./ that tells a directory from a Hub id.)
    path = Path(name)
    refuse_bundle(path)
    if (path / DEFINITION).exists():
        definition, members = read_definition(path), []
        for listed in definition["members"]:
            folder = os.path.normpath(path.resolve() / listed["path"])
            members.append(Member(folder, read_finished(Path(folder)), listed["weights_fingerprint"]))
        if definition["method"] == "best":  # The others are never run.
            kept = [number for number, weight in enumerate(definition["weights"]) if weight]
            members = [members[number] for number in kept]
            definition |= {key: [definition[key][number] for number in kept] for key in ("members", "weights")}
        _check_members_unchanged(path, definition, members)
    else:
        members = [Member(name, read_record_if_any(path))]
        definition = _definition_of_one(path, members[0].record)
    return definition, members


def _check_members_unchanged(path: Path, definition: Mapping[str, Any], members: Sequence[Member]) -> None:
    """Refuse a member that has been saved again with other windows."""
    for listed, member in zip(definition["members"], members, strict=True):
        for name, value in listed["reading"].items():
            if (now := member.record["arguments"].get(name)) != value:
                raise InputError(
                    f"{member.name} has changed since the ensemble was fitted: --{name} was {value} and is now "
                    f"{now}. Restore it, or run the later stages again."
                )
        if listed.get("fingerprint", member.record["fingerprint"]) != member.record["fingerprint"]:
            raise InputError(f"{member.name} has been saved again since {path} was fitted. Run that stage again.")


def _definition_of_one(path: Path, record: Mapping[str, Any]) -> dict[str, Any]:
    """The decoding of the model's stage, and the thresholds that were tuned there."""
    flags, reads_pages = record.get("arguments", {}), record.get("kind") == "pages"
    tuned = read_json(path / "eval_results.json") if record and (path / "eval_results.json").exists() else {}
    definition = flags | {"method": "stack" if reads_pages else "product", "weights": [1.0], "word_weights": [1.0]}
    definition["abstains"] = read_record(run_folder(path)).get("abstains", True)
    for kind in ("long", "short") if reads_pages else ():
        given = tuned.get(f"eval_{kind}_threshold", flags[f"{kind}_threshold"])
        definition[f"{kind}_threshold"] = UNFITTED_THRESHOLD if given is None else given
    return definition | {"null_score_diff_threshold": null_threshold(build(DecodingArguments, flags), tuned)}
