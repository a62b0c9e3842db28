"""Open the runs whose saved logits are combined or compared, and check that they scored the same questions."""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..command_line import next_command
from ..data.examples import Example, digest
from ..errors import InputError, logger
from .logits import DatasetLogits
from .run_files import DEFINITION
from .saved_run import SPLITS, SavedRun, check_inputs_survive, members_of, read_definition

COMBINERS = {"questions": "run_ensemble.py", "pages": "run_quesbelm.py"}
SAME_QUESTIONS = "Save every model's logits for the same files, with the same --max_*_samples and --subset_seed."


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
        if one.weights_fingerprint == other.weights_fingerprint:
            logger.warning(f"{one.path} and {other.path} are the same model: they have the same weights.")
    return members


def open_compared(name: str | Path, kind: str) -> SavedRun:
    """Open a run with saved logits, or an ensemble of such runs."""
    _refuse_bare_model(str(name))
    run = SavedRun.open(Path(name), must_be_run=True)
    if (run.path / DEFINITION).exists():
        members = [open_compared(member.name, kind) for member in members_of(run.path, read_definition(run.path))]
        fingerprint = digest([run.fingerprint, [member.fingerprint for member in members]])
        return replace(run, fingerprint=fingerprint, datasets=members[0].datasets, members=members)
    if not any(map(run.datasets.get, SPLITS)):
        raise InputError(
            f"{run.path} has no saved logits. run_expert.py and run_multidataset.py save them with --do_eval "
            "or --do_predict."
        )
    if run.kind != kind:
        raise InputError(f"{run.path} has logits for {run.kind}, which {COMBINERS[run.kind]} combines.")
    run.check_weights_beside()
    return run


def _refuse_bare_model(name: str) -> None:
    """For a model that has no logits, the error says how to get them."""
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
