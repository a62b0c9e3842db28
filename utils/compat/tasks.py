"""The `Task` classes of version 0.1 and `run_stage`, which called them. The scripts now make these calls themselves."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..__main__ import import_script
from ..command_line import Flags
from ..data.examples import QuestionSet
from ..data.splits import read_splits
from ..errors import InputError, some_of
from ..models.page_model import page_input_of
from ..models.window_tables import Windows, join_windows
from ..models.windows import Windower
from ..reporting.tables import Table, markdown
from ..storage.lineage import Lineage
from ..storage.logits import DatasetLogits
from ..storage.run_directory import RunDirectory
from ..storage.saved_runs import SPLITS
from ..training import window_report
from ..training.arguments import StageArguments, is_for_pages, resolve_defaults, wanted_splits
from ..training.pages import (
    Rankers,
    cut_candidates,
    draw_training_windows,
    load_pages,
    page_metrics,
    save_page_answers,
    save_score_shards,
    score_candidates,
)
from ..training.preparing import cached_windows, check_best_metric, load_starting_checkpoint, make_collator
from ..training.questions import cut_windows, mixture_sampler, question_metrics, save_answers, score_questions
from ..training.resuming import StopOnSigterm
from ..training.sampling import MixtureSampler
from ..training.stage import Run, lineage_after, open_run
from ..training.trainer import QuestionAnsweringTrainer


@dataclass(frozen=True)
class TrainingData:
    """`sampler` has a pool for each of `windows`, and indexes their rows laid end to end."""

    windows: Sequence[Windows]
    sampler: MixtureSampler


class _QuietRun(Run):
    def report(self, split: str, results: Mapping[str, float], tables: Sequence[Table]) -> None:
        self.results |= results
        self.tables[split] = markdown(tables)


class Task(ABC):
    """Reads and checks its data when it is made. `prepare` then fills in `training` and `windows`."""

    kind: str

    def __init__(self, arguments: StageArguments) -> None:
        self.arguments = arguments
        self.inputs: dict[str, str] = {}
        self.names: dict[str, list[str]] = {}
        self.training: TrainingData | None = None
        self.windows: dict[str, list[Windows]] = {}
        self._results: dict[str, float] = {}

    @cached_property
    def lineage(self) -> Lineage:
        """The labelled data behind the stage's model."""
        return lineage_after(self.arguments, self.names)

    @property
    def sampling_seed(self) -> int:
        """The seed of the training order."""
        return self.arguments.sampling_seed

    def cut(self, questions: QuestionSet, windower: Windower) -> Windows:
        """A dataset's windows."""
        return cached_windows(questions, windower, self.arguments)

    @abstractmethod
    def prepare(self, windower: Windower) -> None:
        """Cut the windows."""

    @abstractmethod
    def metrics(self) -> list[str]:
        """What --metric_for_best_model may name."""

    @abstractmethod
    def validate(self, saved: Sequence[DatasetLogits]) -> dict[str, float]:
        """The `eval_` figures of logits for the validation windows."""

    @abstractmethod
    def save(self, directory: Path, split: str, saved: Sequence[DatasetLogits], weights: str) -> str:
        """Write a split's answers and scores beside its logits, and return its table. "eval" comes before "predict"."""

    def finish(self, trainer: QuestionAnsweringTrainer, directory: Path, weights: str) -> dict[str, Any]:
        """Any last work with the final model, on every process. Returns more facts for run.json."""
        return {}

    def _note(self, splits: Mapping[str, Sequence[Any]]) -> None:
        self.names = {split: [dataset.name for dataset in splits[split]] for split in splits}
        self.inputs = {f"{split}/{dataset.name}": dataset.fingerprint for split in splits for dataset in splits[split]}

    def _run(self, directory: Path, weights: str) -> Run:
        unlocked = RunDirectory(directory, "", {}, {})
        return _QuietRun(self.arguments, unlocked, self.names, self.lineage, weights, results=self._results)


class QuestionTask(Task):
    """Questions with one context each."""

    kind = "questions"

    def __init__(self, arguments: StageArguments) -> None:
        super().__init__(arguments)
        self.splits = read_splits(arguments.data, arguments.splits)
        self._note(self.splits)

    def prepare(self, windower: Windower) -> None:
        """Cut the windows."""
        self.windows = cut_windows(self.splits, windower, self.arguments)
        trained = self.windows.pop("train")
        if sampler := mixture_sampler(trained, self.arguments):
            self.training = TrainingData(trained, sampler)

    def metrics(self) -> list[str]:
        """What --metric_for_best_model may name."""
        return question_metrics(self.splits["eval"])

    def validate(self, saved: Sequence[DatasetLogits]) -> dict[str, float]:
        """The `eval_` figures."""
        return score_questions(saved, self.arguments)

    def save(self, directory: Path, split: str, saved: Sequence[DatasetLogits], weights: str) -> str:
        """Write a split's answers and scores, and return its table."""
        save_answers(run := self._run(directory, weights), split, saved)
        return run.tables.get(split, "")


class PageTask(Task):
    """Natural Questions pages."""

    kind = "pages"

    def __init__(self, arguments: StageArguments) -> None:
        super().__init__(arguments)
        self._rankers = rankers = Rankers(arguments.pages)
        self.splits, self.selection, self.hard = load_pages(arguments, rankers), rankers.selection, rankers.hard
        self._note(self.splits)
        self.inputs |= rankers.fingerprints

    def prepare(self, windower: Windower) -> None:
        """Cut the windows."""
        self._windower, self._rankers.selection, self._rankers.hard = windower, self.selection, self.hard
        self.windows = cut_candidates(self.splits, self._rankers, windower, self.arguments)
        trained, sampler = draw_training_windows(self.splits["train"], self._rankers, windower, self.arguments)
        self.training = TrainingData(trained, sampler) if sampler else None

    def metrics(self) -> list[str]:
        """What --metric_for_best_model may name."""
        return page_metrics(self.splits["eval"])

    def validate(self, saved: Sequence[DatasetLogits]) -> dict[str, float]:
        """The `eval_` figures."""
        return score_candidates(saved, self.arguments)

    def save(self, directory: Path, split: str, saved: Sequence[DatasetLogits], weights: str) -> str:
        """Write a split's answers and scores, and return its table."""
        save_page_answers(run := self._run(directory, weights), split, saved)
        return run.tables.get(split, "")

    def finish(self, trainer: QuestionAnsweringTrainer, directory: Path, weights: str) -> dict[str, Any]:
        """Score the pages of --score_file."""
        return {
            "score_files": save_score_shards(
                self._run(directory, weights), trainer, self.splits, self._rankers, self._windower
            )
        }


def choose_task(given: Flags) -> Task:
    """The task for run_expert.py's flags."""
    script, wanted = import_script("expert"), wanted_splits(given, trains_unasked=False)
    if is_for_pages(given, wanted):
        return PageTask(resolve_defaults(given, script.QUESBELM_PAPER, wanted))
    task = QuestionTask(resolve_defaults(given, script.PAPER, wanted))
    if len(task.names["train"]) > 1:
        raise InputError(f"An expert trains on one dataset, and --train_file names {some_of(task.names['train'])}.")
    return task


def describe_needs(task: Task, parameters: int) -> str:
    """The summary of --dry_run."""
    windows = {"eval": [], "predict": [], **task.windows, "train": list(task.training.windows) if task.training else []}
    sampler, model = (
        task.training.sampler if task.training else None,
        SimpleNamespace(num_parameters=lambda: parameters),
    )
    return window_report.describe_needs(windows, sampler, task.arguments.training, model)


def run_stage(stage: str, task: Task) -> None:
    """Train and predict on a task, as the scripts do."""
    args = task.arguments
    check_best_metric(args, task.metrics())
    checkpoint = load_starting_checkpoint(args, for_pages=task.kind == "pages")
    if isinstance(task, PageTask):
        task.selection = replace(task.selection, page_input=page_input_of(checkpoint.model))
    task.prepare(Windower(checkpoint.tokenizer, args.windows))
    if args.run.dry_run:
        print(describe_needs(task, checkpoint.model.num_parameters()))
        return
    splits = {
        split: [SimpleNamespace(name=name, fingerprint="", ids=[], passage_keys=[]) for name in task.names[split]]
        for split in task.names
    }
    with open_run(stage, args, getattr(task, "splits", splits), checkpoint, task.inputs) as run:
        if run.is_finished:
            return
        trainer = QuestionAnsweringTrainer(
            model=checkpoint.model,
            processing_class=checkpoint.tokenizer,
            args=args.training,
            data_collator=make_collator(checkpoint, args),
            train_dataset=join_windows(task.training.windows if task.training else []),
            sampler=task.training.sampler if task.training else None,
            eval_dataset=task.windows["eval"] or None,
            validate=task.validate,
            max_piece_tokens=args.run.max_piece_tokens or 0,
            cheap_dropout=args.run.cheap_dropout,
        )
        with StopOnSigterm(trainer).listening():
            if run.needs_training:
                trainer.train(resume_from_checkpoint=run.progress.last_checkpoint)
            run.save_model(trainer)
        if args.run.precision == "int8":
            checkpoint.to_int8()
        for split in filter(task.windows.get, SPLITS):
            logits = [run.save_logits(trainer, split, windows) for windows in task.windows[split]]
            if run.writes:
                run.tables[split] = task.save(run.path, split, logits, run.weights)
                print(run.tables[split], flush=True)
        run.facts = {"kind": task.kind, **task.finish(trainer, run.path, run.weights)}
        run.finish(trainer)
