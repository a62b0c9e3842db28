"""Read a stage's training, validation and test data, as its flags ask."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import InputError, check_range, logger
from .examples import QuestionSet, draw_questions, held_out_keys
from .fields import parse_columns
from .formats import LayoutArguments
from .sources import HubSplit, Source

FILE_FLAGS = {"train": "train_file", "eval": "validation_file", "predict": "test_file"}
HUB_SPLITS = {"train": "train", "eval": "validation", "predict": "test"}
SOURCES = "One or more [NAME=]SOURCE: a file, a directory of files, or hf:ID[/CONFIG]:SPLIT[:SUBSET]."

Splits = dict[str, list[QuestionSet]]
"""The datasets of "train", "eval" and "predict"; an empty list where that part is not run."""


@dataclass(frozen=True)
class DataArguments(LayoutArguments):
    """The flags that name a stage's data, and choose a part of it."""

    train_file: list[str] = field(
        default_factory=list, metadata={"main": True, "help": f"What is trained on. {SOURCES}"}
    )
    validation_file: list[str] = field(
        default_factory=list,
        metadata={"main": True, "help": "Sources on which the checkpoint and the threshold are chosen."},
    )
    test_file: list[str] = field(
        default_factory=list,
        metadata={"main": True, "help": "Sources that are only predicted, and scored if they have answers."},
    )
    dataset_name: str | None = field(
        default=None, metadata={"help": "A Hub data set, whose splits stand in for the --*_file flags not given."}
    )
    dataset_config_name: str | None = field(default=None, metadata={"help": "Its configuration."})
    max_train_samples: int | None = field(default=None, metadata={"help": "Questions drawn from each training set."})
    max_eval_samples: int | None = field(default=None, metadata={"help": "Questions drawn from each validation set."})
    max_predict_samples: int | None = field(default=None, metadata={"help": "Questions drawn from each test set."})
    subset_seed: int = field(
        default=0, metadata={"help": "Seeds those draws, so that runs with any --seed score the same questions."}
    )
    validation_split: float | None = field(
        default=None,
        metadata={"main": True, "help": "Share of each training set's contexts to hold out for validation."},
    )
    version_2_with_negative: bool = field(
        default=False, metadata={"help": "Take a blank answer to mean that there is none, and let the run abstain."}
    )
    handle_impossible_answer: bool | None = field(
        default=None,
        metadata={
            "help": "Whether the run may abstain. By default, if a training or validation question has no answer."
        },
    )

    def __post_init__(self) -> None:
        check_range(self, "max_train_samples", "max_eval_samples", "max_predict_samples", least=1)
        if self.validation_split is not None and not 0 < self.validation_split < 1:
            raise InputError("--validation_split is a share between 0 and 1, such as 0.1.")

    def abstains(self, datasets: Sequence[QuestionSet], inherited: bool) -> bool:
        """The run's one decision, from its training and validation `datasets`. Without any, it is `inherited`."""
        if self.handle_impossible_answer is not None:
            return self.handle_impossible_answer
        found = any(questions.has_unanswerable for questions in datasets) if datasets else inherited
        return found or self.version_2_with_negative

    def limit(self, split: str) -> int | None:
        """The --max_*_samples of a split."""
        return getattr(self, f"max_{split}_samples")

    def sources(self, split: str, cache_dir: str | None = None) -> list[Source]:
        """The datasets of a split: its --*_file flag, or else --dataset_name."""
        if getattr(self, FILE_FLAGS[split]):
            return self.resolve(getattr(self, FILE_FLAGS[split]), cache_dir)
        if split == "eval" and self.validation_split:
            return []
        if not self.dataset_name:
            raise InputError(f"--do_{split} needs --{FILE_FLAGS[split]} or --dataset_name.")
        hub = HubSplit(self.dataset_name, self.dataset_config_name, HUB_SPLITS[split], cache_dir=cache_dir)
        return [Source(Path(hub.default_name).name, hub, parse_columns(self.columns))]

    def sources_by_split(self, wanted: set[str], cache_dir: str | None = None) -> dict[str, list[Source]]:
        """The datasets of the `wanted` splits, and those that a part is held out of. Nothing is read yet."""
        holds_out = self.validation_split is not None
        sources = {
            split: self.sources(split, cache_dir) if split in wanted or (split == "train" and holds_out) else []
            for split in FILE_FLAGS
        }
        names = [source.name.casefold() for source in sources["train"] + sources["eval"]]
        if holds_out and len(set(names)) < len(names):
            raise InputError("A held-out part has the name of a validation file. Rename one with NAME=SOURCE.")
        return sources


def read_splits(
    data: DataArguments,
    wanted: set[str],
    cache_dir: str | None = None,
    has_teacher: bool = False,
    model_abstains: bool = False,
) -> Splits:
    """Read the `wanted` splits, hold out a part for validation, and draw the --max_*_samples.

    With a teacher, the training questions need no answers. `model_abstains` is what the starting checkpoint does.
    """
    sources = data.sources_by_split(wanted, cache_dir)
    data.check_language_names([source.name for split in sources for source in sources[split]])
    read = {
        split: [part for source in sources[split] for part in _read(source, split, data, has_teacher)]
        for split in sources
    }
    for names in ([dataset.name.casefold() for dataset in datasets] for datasets in read.values()):
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"A file's unlabelled part is named {repeated[0]}, as another file is. Use NAME=SOURCE.")
    abstains = data.abstains(read["train"] + read["eval"], model_abstains)  # The test files decide nothing.

    def draw(questions: QuestionSet, split: str) -> QuestionSet:
        return replace(draw_questions(questions, data.limit(split), data.subset_seed), may_abstain=abstains)

    return arrange_splits(read, data, wanted, draw, "contexts", _contexts)


def arrange_splits(
    read: dict[str, list[Any]],
    data: DataArguments,
    wanted: set[str],
    draw: Callable[[Any, str], Any],
    unit: str,
    units_of: Callable[[Any], Sequence[str]],
) -> dict[str, list[Any]]:
    """From datasets of questions or pages as they were read, to those that a stage uses.

    A share of each training set's contexts or pages, the `unit`, is held out of all of them. The `wanted` datasets are
    then cut by `draw`.
    """
    if share := data.validation_split:
        held: set[str] = set()
        for part in filter(lambda part: part.labelled, read["train"]):
            if len(set(part.passage_keys)) < 2:
                raise InputError(f"--validation_split needs two or more {unit}, and {part.name} has one.")
            held |= held_out_keys(units_of(part), part.passage_keys, share, data.subset_seed)
        if not held:
            raise InputError("--validation_split needs a training file that has answers.")
        pairs = [
            [part.take((key in held) == side for key in part.passage_keys) for side in (False, True)]
            for part in read["train"]
        ]
        if emptied := [kept.name for kept, _ in pairs if not len(kept)]:
            raise InputError(f"All {unit} of {emptied[0]} are held out, by it or by another file. Lower the share.")
        read = read | {
            "train": [kept for kept, _ in pairs],
            "eval": read["eval"] + [part for _, part in pairs if part.labelled],
        }
    splits = {split: [draw(dataset, split) for dataset in read[split] if split in wanted] for split in read}
    check_submission_ids({dataset.name: dataset.ids for dataset in splits["predict"] if not dataset.labelled})
    return splits


def _read(source: Source, split: str, data: DataArguments, has_teacher: bool) -> list[QuestionSet]:
    """Where a file's unlabelled questions can be answered or taught, they become a dataset of their own."""
    takes_unlabelled = split == "predict" or (split == "train" and has_teacher)
    questions, repairs = data.read(source, "unanswerable" if data.version_2_with_negative else None)
    if not questions.labelled and not takes_unlabelled:
        raise InputError(
            f"{source.location} has no answers, so it can only be a --test_file. "
            "If they have another name, pass --columns answers=NAME. "
            'If all its questions are unanswerable, mark them with "is_impossible": true.'
        )
    aside = QuestionSet(f"{source.name}-unlabelled", repairs.unlabelled, labelled=False)
    parts = [questions, aside] if takes_unlabelled and repairs.unlabelled else [questions]
    if split == "train":
        return [replace(part, examples=[example for example in part.examples if example.question]) for part in parts]
    if not questions.labelled:
        logger.info(f"{source.name} has no answers, so it is predicted and not scored.")
    return parts


def _contexts(questions: QuestionSet) -> list[str]:
    return [example.context for example in questions.examples]


def check_submission_ids(unlabelled: Mapping[str, Iterable[str]]) -> None:
    """Refuse an id that two unlabelled test sets share, since they go into one leaderboard file."""
    owners: dict[str, str] = {}
    for name, ids in unlabelled.items():
        for identifier in ids:
            if owners.setdefault(identifier, name) != name:
                raise InputError(
                    f"The unlabelled test files {owners[identifier]} and {name} both have the id {identifier}, "
                    "and submission.csv has one row an id. Predict them in separate runs."
                )
