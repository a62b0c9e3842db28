"""The finished runs whose saved logits are combined, and `ensemble.json`, which lists them."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..command_line import next_command
from ..data.examples import Example, digest
from ..errors import InputError, logger
from ..files import relative_path, write_json
from .lineage import Lineage, check_inputs_survive, lineage_of
from .logits import LOGITS_FILE, DatasetLogits, read_logits
from .run_directory import read_finished, read_stored_json
from .run_files import DEFINITION
from .upgrades import upgrade_definition
from .weights import check_weights, check_weights_beside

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


@dataclass(frozen=True)
class SavedRun:
    """A finished run with saved logits. `datasets` gives, for each split, the names that have logits in `path`."""

    path: Path
    weights_fingerprint: str
    datasets: dict[str, list[str]]
    fingerprint: str
    lineage: Lineage
    flags: Mapping[str, Any] = field(default_factory=dict, compare=False)
    trained_on: Sequence[str] = ()  # The datasets of the model's last training.
    members: Sequence["SavedRun"] = ()  # If it is itself an ensemble, which has only their logits.
    abstains: bool = False
    inputs: Mapping[str, str] = field(default_factory=dict)  # The fingerprints of its datasets, among others.

    def read(self, split: str, name: str, like: DatasetLogits | None = None) -> DatasetLogits:
        """The logits of one dataset, checked against the run's weights."""
        path = self.path / split / name / LOGITS_FILE
        saved = read_logits(path, like)
        check_weights(self.path, self.weights_fingerprint, path, saved.weights_fingerprint)
        return saved


def check_directories(flag: str, members: Sequence[str], output_dir: str, others: Sequence[str | None] = ()) -> None:
    """Refuse a command without members or an output directory, or whose output is one of its inputs."""
    if not members or not output_dir:
        raise InputError(f"{flag} DIR... and --output_dir are needed. See --help.")
    check_inputs_survive(output_dir, {flag.removeprefix("--"): members, "compare": others}, overwrite=True)


def open_saved_runs(paths: Sequence[str], kind: str) -> list[SavedRun]:
    """Open the members of an ensemble: runs on the same datasets, of the `kind` "questions" or "pages"."""
    members = [_open_saved_run(Path(path).expanduser(), kind) for path in paths]
    check_same_datasets(members)
    cuts = {tuple(map(member.flags.get, ("max_windows", "max_seq_length", "doc_stride"))) for member in members}
    if len(cuts) > 1 and any(member.flags.get("max_windows") for member in members):
        raise InputError(
            "The members have read different passages, which Reader could not repeat. "
            "Save their logits with the same --max_windows, --max_seq_length and --doc_stride."
        )
    for one, other in itertools.combinations(members, 2):
        if one.weights_fingerprint == other.weights_fingerprint:
            logger.warning(f"{one.path} and {other.path} are the same model: they have the same weights.")
    return members


def open_compared(paths: Sequence[str], kind: str) -> list[SavedRun]:
    """Open runs that are only shown beside the members, and so need logits only for the scored datasets."""
    folders = [Path(path).expanduser() for path in paths]
    return [(_open_ensemble if (path / DEFINITION).exists() else _open_saved_run)(path, kind) for path in folders]


def _open_ensemble(path: Path, kind: str) -> SavedRun:
    record, members = read_finished(path), []
    for listed in read_definition(path)["members"]:
        members.append(_open_saved_run(Path(os.path.normpath(path.resolve() / listed["path"])), kind))
        if members[-1].weights_fingerprint != listed["weights_fingerprint"]:
            raise InputError(f"The weights of {members[-1].path} have changed since {path} was made. Make it again.")
    fingerprint = digest([record["fingerprint"], [run.fingerprint for run in members]])
    return SavedRun(path, "", members[0].datasets, fingerprint, Lineage(), record["arguments"], members=members)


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


def _open_saved_run(path: Path, kind: str) -> SavedRun:
    record = read_member_record(str(path))
    if (path / DEFINITION).exists():
        raise InputError(f"{path} is an ensemble. Give its members here, or give it to --baseline or --compare.")
    datasets = {split: record.get("datasets", {}).get(split, []) for split in SPLITS}
    if not any(datasets.values()):
        raise InputError(
            f"{path} has no saved logits. run_expert.py and run_multidataset.py save them with --do_eval "
            "or --do_predict."
        )
    if (found := record.get("kind", "questions")) != kind:
        raise InputError(f"{path} has logits for {found}, which {COMBINERS[found]} combines.")
    check_weights_beside(path, record["weights_fingerprint"])
    facts = {"trained_on": _last_training(path, record), "abstains": record["abstains"], "inputs": record["inputs"]}
    weights, flags = record["weights_fingerprint"], record["arguments"]
    return SavedRun(path, weights, datasets, record["fingerprint"], lineage_of(path), flags, **facts)


def _last_training(path: Path, record: Mapping[str, Any]) -> list[str]:
    """The run's training datasets, or if it only saved logits, those of its model's run."""
    link = record.get("links", {}).get("model_name_or_path")
    if link and not record["datasets"].get("train"):
        with suppress(InputError):
            record = read_finished(path.resolve() / link)
    return record.get("datasets", {}).get("train", [])


def flags_of_members(paths: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
    """The members' own values of these flags, which are their ensemble's defaults. Of numbers, the largest."""
    members = [read_member_record(path)["arguments"] for path in paths]
    flags = {}
    for name in names:
        values = {member[name] for member in members if name in member}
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


def check_same_datasets(members: Sequence[SavedRun]) -> None:
    """Refuse members that have logits for different datasets."""
    for one, other in itertools.permutations(members, 2):
        for split in SPLITS:
            for name in one.datasets[split]:
                check_has_dataset(one, other, split, name)


def read_aligned(
    members: Sequence[SavedRun], split: str, name: str, compared: Sequence[SavedRun] = (), language: str = ""
) -> dict[int, DatasetLogits]:
    """A dataset's logits by the member's index, all in the first's order. `compared` follow if it is scored."""
    first = members[0].read(split, name)
    aligned = [first]
    for member in [*members[1:], *(compared if first.questions.labelled else ())]:
        check_has_dataset(members[0], member, split, name)
        other = member.read(split, name, first)
        if other.questions.fingerprint != first.questions.fingerprint:
            examples = [(members[0].path, first.questions.examples), (member.path, other.questions.examples)]
            check_same_items("question", f"{split}/{name}", examples, _differing_part)
            by_id = {example.id: row for example, row in zip(other.questions.examples, other.rows, strict=True)}
            other = replace(other, rows=[by_id[example.id] for example in first.questions.examples])
        aligned.append(other)
    languages = {saved.questions.language for saved in aligned} - {""}
    if len(languages) > 1 and not language:
        raise InputError(f"The runs scored {name} as {' and '.join(sorted(languages))}. Choose one with --language.")
    language, abstains = language or min(languages, default=""), any(member.abstains for member in members)
    questions = replace(first.questions, language=language, may_abstain=abstains)
    return {number: replace(saved, questions=questions) for number, saved in enumerate(aligned)}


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
            "weights_fingerprint": member.weights_fingerprint,
            "reading": {name: member.flags[name] for name in READING_FLAGS if name in member.flags},
        }
        for member in members
    ]
    write_json(directory / DEFINITION, {"format_version": FORMAT_VERSION, "members": listed, **settings})


def read_definition(directory: Path) -> dict[str, Any]:
    """The `ensemble.json` of a finished stage."""
    record = read_finished(directory)
    return upgrade_definition(read_stored_json(directory / DEFINITION, FORMAT_VERSION), record)
