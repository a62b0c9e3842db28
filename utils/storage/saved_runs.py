"""The finished runs whose saved logits are combined, and `ensemble.json`, which lists them."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..command_line import next_command
from ..data.examples import Example, digest
from ..data.json_files import read_json
from ..errors import InputError, logger
from ..files import relative_path, write_json
from .lineage import Lineage, check_inputs_survive, lineage_of, run_folder
from .logits import LOGITS_FILE, DatasetLogits, read_logits
from .run_directory import check_weights_beside, read_finished, read_record, read_record_if_any, read_stored_json
from .run_files import DEFINITION, check_weights, matching, refuse_bundle
from .upgrades import upgrade_definition

SPLITS = ("eval", "predict")
COMBINERS = {"questions": "run_ensemble.py", "pages": "run_quesbelm.py"}
SAME_QUESTIONS = "Save every model's logits for the same files, with the same --max_*_samples and --subset_seed."
FORMAT_VERSION = 1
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
# Those that decide how its logits become answers.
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


@dataclass(frozen=True)
class SavedRun:
    """A finished run, or a model from elsewhere, whose `record` is empty. `name` is a directory or a Hub id."""

    name: str
    record: Mapping[str, Any] = field(repr=False)
    members: Sequence["SavedRun"] = ()  # If it is itself an ensemble, which has only their logits.

    @property
    def path(self) -> Path:
        """Its directory."""
        return Path(self.name)

    @property
    def flags(self) -> Mapping[str, Any]:
        """Those of its stage."""
        return self.record.get("arguments", {})

    @property
    def datasets(self) -> dict[str, list[str]]:
        """For each split, the names of the datasets that it has logits for."""
        return self.members[0].datasets if self.members else {split: self.record["datasets"][split] for split in SPLITS}

    @property
    def model_key(self) -> str:
        """The same for all runs in which the same weights read in the same way, whichever questions they were given."""
        return digest([self.record.get("weights_fingerprint"), [self.flags.get(name) for name in READING_FLAGS]])

    @cached_property
    def lineage(self) -> Lineage:
        """What its model has seen."""
        return lineage_of(self.path)

    @property
    def trained_on(self) -> list[str]:
        """Its training datasets, or if it only saved logits, those of its model's run."""
        link = self.record["links"].get("model_name_or_path")
        record = (
            read_record(self.path.resolve() / link) if link and not self.record["datasets"]["train"] else self.record
        )
        return record["datasets"]["train"] if record else []

    def read(self, split: str, name: str, like: DatasetLogits | None = None) -> DatasetLogits:
        """The logits of one dataset, checked against the run's weights."""
        path = self.path / split / name / LOGITS_FILE
        saved = read_logits(path, like)
        check_weights(self.path, self.record["weights_fingerprint"], path, saved.weights_fingerprint)
        return saved


def check_directories(flag: str, members: Sequence[str], output_dir: str, others: Sequence[str | None] = ()) -> None:
    """Refuse a command without members or an output directory, or whose output is one of its inputs."""
    if not members or not output_dir:
        raise InputError(f"{flag} DIR... and --output_dir are needed. See --help.")
    check_inputs_survive(output_dir, {flag.removeprefix("--"): members, "compare": others}, overwrite=True)


def open_saved_runs(paths: Sequence[str | Path], kind: str) -> list[SavedRun]:
    """Open the members of an ensemble: runs on the same datasets, of the `kind` "questions" or "pages"."""
    members = [open_compared(path, kind) for path in paths]
    for member in members:
        if member.members:
            raise InputError(
                f"{member.name} is an ensemble. Give its members here, or give it to --baseline or --compare."
            )
    for (one, other), split in itertools.product(itertools.permutations(members, 2), SPLITS):
        for name in one.datasets[split]:
            check_has_dataset(one, other, split, name)
    cuts = {tuple(map(member.flags.get, ("max_windows", "max_seq_length", "doc_stride"))) for member in members}
    if len(cuts) > 1 and any(member.flags.get("max_windows") for member in members):
        raise InputError(
            "The members have read different passages, which Reader could not repeat. "
            "Save their logits with the same --max_windows, --max_seq_length and --doc_stride."
        )
    for one, other in itertools.combinations(members, 2):
        if one.record["weights_fingerprint"] == other.record["weights_fingerprint"]:
            logger.warning(f"{one.path} and {other.path} are the same model: they have the same weights.")
    return members


def open_compared(name: str | Path, kind: str) -> SavedRun:
    """Open a run with saved logits, or an ensemble of such runs."""
    path, record = Path(name).expanduser(), read_member_record(str(name))
    if (path / DEFINITION).exists():
        members = [open_compared(member.name, kind) for member in _members_of(path, read_definition(path))]
        fingerprint = digest([record["fingerprint"], [member.record["fingerprint"] for member in members]])
        return SavedRun(str(path), record | {"fingerprint": fingerprint}, members)
    if not any(record.get("datasets", {}).get(split) for split in SPLITS):
        raise InputError(
            f"{path} has no saved logits. run_expert.py and run_multidataset.py save them with --do_eval "
            "or --do_predict."
        )
    if record["kind"] != kind:
        raise InputError(f"{path} has logits for {record['kind']}, which {COMBINERS[record['kind']]} combines.")
    check_weights_beside(path, record["weights_fingerprint"])
    return SavedRun(str(path), record)


def read_member_record(name: str) -> dict[str, Any]:
    """The `run.json` of a run to combine. For a model that has no logits, the error says how to get them."""
    path = Path(name).expanduser()
    is_hub_id = re.fullmatch(r"\w[\w.-]*[/-][\w.-]+", name) and not Path(path.parts[0]).exists()
    if is_hub_id or ((path / "config.json").exists() and not any(path.glob("run*.json"))):
        data = ("--validation_file", "FILE", "--test_file", "FILE")
        command = next_command(
            "expert", "--model_name_or_path", name, *data, "--output_dir", f"runs/{path.name}_logits"
        )
        problem = (
            "no such directory. If it is a model on the Hub" if is_hub_id else "it has no run.json. If it is a model"
        )
        raise InputError(f"{name}: {problem}, first save its logits, and give that run's directory:\n  {command}")
    return read_finished(path)


def check_has_dataset(first: SavedRun, other: SavedRun, split: str, name: str) -> None:
    """Refuse `other` if it lacks a dataset that `first` has logits for."""
    if name not in other.datasets[split]:
        raise InputError(f"{first.path} has logits for {split}/{name}, and {other.path} has none. {SAME_QUESTIONS}")


def flags_of_members(members: Sequence[SavedRun], names: Sequence[str]) -> dict[str, Any]:
    """The members' own values of these flags, which are their ensemble's defaults. Of numbers, the largest."""
    flags = {}
    for name in names:
        values = {member.flags[name] for member in members if name in member.flags}
        if len(values) == 1 or {type(value) for value in values} == {int}:
            flags[name] = max(values)
    return flags


def short_names(members: Sequence[SavedRun], taken: Sequence[str] = ()) -> list[str]:
    """For each member, the shortest tail of its path that tells it from the others and from `taken`."""
    paths = [member.path.resolve() for member in members]
    names: list[str] = []
    for path in paths:
        others = [other.parts for other in paths if other != path] + [(name,) for name in taken]
        depth = 1
        while depth < len(path.parts) and any(other[-depth:] == path.parts[-depth:] for other in others):
            depth += 1
        repeats = paths[: len(names)].count(path)
        names.append("/".join(path.parts[-depth:]) + (f" ({repeats + 1})" if repeats else ""))
    return names


def read_like(first: DatasetLogits, first_run: SavedRun, run: SavedRun, split: str) -> DatasetLogits:
    """Another run's logits for the dataset of `first`, in the same order."""
    check_has_dataset(first_run, run, split, name := first.questions.name)
    other = run.read(split, name, first)
    if other.questions.fingerprint == first.questions.fingerprint:
        return other
    examples = [(first_run.path, first.questions.examples), (run.path, other.questions.examples)]
    check_same_items("question", f"{split}/{name}", examples, _differing_part)
    by_id = dict(zip(other.questions.ids, other.rows, strict=True))
    return replace(other, rows=[by_id[identifier] for identifier in first.questions.ids])


def check_same_items(
    noun: str,
    dataset: str,
    runs: Sequence[tuple[Path, Iterable[Any]]],
    differing_part: Callable[[Any, Any], str | None],
) -> None:
    """Refuse two runs that read different questions or pages, in whatever order, and name the first difference."""
    (one_path, one), (other_path, other) = runs
    twins = {item.id: item for item in other}

    def refuse(difference: str) -> InputError:
        return InputError(f"The models scored different {noun}s in {dataset}: {difference}. {SAME_QUESTIONS}")

    for item in one:
        if item.id not in twins:
            raise refuse(f"{one_path} has the {noun} {item.id}, and {other_path} does not")
        if part := differing_part(item, twins.pop(item.id)):
            raise refuse(f"{one_path} and {other_path} disagree on the {part} of {item.id}")
    if twins:
        raise refuse(f"{other_path} has the {noun} {next(iter(twins))}, and {one_path} does not")


def _differing_part(one: Example, other: Example) -> str | None:
    parts = ("question", "context", "answers")
    return next((part for part in parts if getattr(one, part) != getattr(other, part)), None)


def write_definition(directory: Path, members: Sequence[SavedRun], settings: Mapping[str, Any]) -> None:
    """Save the members' paths and fingerprints, with the method, weights and thresholds in `settings`."""
    listed = [
        {
            "path": relative_path(member.path, directory),
            "weights_fingerprint": member.record["weights_fingerprint"],
            "reading": {name: member.flags[name] for name in READING_FLAGS if name in member.flags},
        }
        for member in members
    ]
    write_json(directory / DEFINITION, {"format_version": FORMAT_VERSION, "members": listed, **settings})


def read_definition(directory: Path) -> dict[str, Any]:
    """The `ensemble.json` of a finished stage."""
    record = read_record_if_any(directory)
    return upgrade_definition(read_stored_json(directory / DEFINITION, FORMAT_VERSION), record)


def open_definition(model: str | os.PathLike[str]) -> tuple[dict[str, Any], list[SavedRun]]:
    """What a directory or a Hub id stands for: settings as ensemble.json has them, and the members.

    One model is an ensemble of one, with the decoding of its stage and the thresholds that were tuned there.
    """
    name = os.path.expanduser(model)  # noqa: PTH111  (Path would drop the ./ that tells a directory from a Hub id.)
    refuse_bundle(path := Path(name))
    if (path / DEFINITION).exists():
        definition = read_definition(path)
        return definition, _members_of(path, definition)
    run = SavedRun(name, read_record_if_any(path))
    tuned = read_json(path / "eval_results.json") if run.record and (path / "eval_results.json").exists() else {}
    definition = {name: value for name, value in run.flags.items() if name in ANSWERING_FLAGS}
    definition |= {"method": "stack" if run.record.get("kind") == "pages" else "product"}
    definition |= {"weights": [1.0], "word_weights": [1.0], "abstains": abstains(path)}
    for threshold in ("null_score_diff_threshold", "long_threshold", "short_threshold"):
        if definition.get(threshold) is None:
            definition[threshold] = tuned.get("eval_best_f1_thresh" if "null" in threshold else f"eval_{threshold}")
    return definition, [run]


def abstains(model: str | Path) -> bool:
    """Whether a checkpoint may give no answer: as its run decided. A model from elsewhere may."""
    return read_record(run_folder(model)).get("abstains", True)


def _members_of(path: Path, definition: Mapping[str, Any]) -> list[SavedRun]:
    """The members, which must be as they were when the ensemble was fitted."""
    members = []
    for listed in definition["members"]:
        folder = Path(os.path.normpath(path.resolve() / listed["path"]))
        member = SavedRun(str(folder), read_finished(folder))
        changes = [
            f"--{name} was {value} and is now {member.flags.get(name)}"
            for name, value in listed["reading"].items()
            if member.flags.get(name) != value
        ]
        if listed["weights_fingerprint"] != member.record["weights_fingerprint"]:
            changes.append("its weights have changed")
        if listed.get("fingerprint", member.record["fingerprint"]) != member.record["fingerprint"]:
            changes.append("it has been saved again")
        if changes:
            raise InputError(
                f"{folder} has changed since {path} was fitted: {changes[0]}. Restore it, or run later stages again."
            )
        members.append(member)
    return members


def files_of_run(directory: Path) -> list[Path]:
    """The files that the run in a directory has written, if it holds one."""
    with suppress(InputError):
        return matching(directory, read_record(directory).get("files", ()))
    return list(directory.iterdir())  # It is from a later release.
