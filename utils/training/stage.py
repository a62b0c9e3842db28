"""The output directory of a `Trainer` stage: its lock, what an earlier attempt left there, and what is saved."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list

from ..data.examples import digest, mean_lengths
from ..data.near_copies import SeenPassages
from ..data.sources import resolve_sources
from ..data.unlabelled import quoted_in
from ..errors import InputError, close_standard_output, logger
from ..files import relative_path, write_text
from ..models.checkpoints import Checkpoint, check_can_be_loaded_again, restore_weights
from ..models.hardware import attention_for_any_length
from ..models.window_tables import Windows
from ..postprocess.base import ModelAnswers, hold_out
from ..reporting.tables import Table, markdown, stage_table
from ..storage.lineage import Lineage, lineage_of
from ..storage.logits import LOGITS_FILE, DatasetLogits, read_logits, write_logits
from ..storage.run_directory import RunDirectory
from ..storage.run_files import (
    ADAPTER_FILES,
    CHECKPOINTS,
    DONE,
    IDEA,
    TABLES,
    checkpoints_in,
    code_files,
    files_of_stage,
    remove_checkpoint,
    weights_fingerprint,
)
from ..storage.saved_run import SPLITS
from .arguments import StageArguments
from .messages import last_words
from .preparing import describe_hardware, starting_models_abstain
from .publishing import base_on_the_hub, create_repository, model_card, upload_model, write_model_card
from .resuming import Progress, check_goes_on_alike, find_progress, save_trained, save_weights
from .trainer import QuestionAnsweringTrainer


@dataclass
class Run:
    """A stage at work. Every process of a launch has one, and only that of the first process `writes`."""

    arguments: StageArguments
    directory: RunDirectory
    names: dict[str, list[str]]  # The datasets of each split.
    weights: str  # The fingerprint of the model's weights.
    is_finished: bool = False  # Whether this very run is already in the directory.
    progress: Progress = field(default_factory=Progress)
    answers: ModelAnswers | None = None  # Once the datasets are scored.
    tables: list[Table] = field(default_factory=list)  # For results.md and the model card.
    facts: dict[str, Any] = field(default_factory=dict)  # More for run.json.
    notes: list[str] = field(default_factory=list)  # For the table that is printed last.

    @property
    def path(self) -> Path:
        """Where the run's files go. While it replaces an earlier run, that is a folder inside the output directory."""
        return self.directory.work

    @property
    def name(self) -> str:
        """The output directory's last part, which names the run in its tables."""
        return self.directory.path.resolve().name

    @property
    def writes(self) -> bool:
        """Whether this is the process that writes files."""
        return self.arguments.training.process_index == 0

    @property
    def needs_training(self) -> bool:
        """Whether there are training steps left to take."""
        return self.arguments.training.do_train and not (self.progress.final_state or self.progress.is_saved)

    def save_model(self, trainer: QuestionAnsweringTrainer) -> None:
        """Save the trained or averaged model, unless an earlier attempt has. A run that only predicts saves none."""
        if self.progress.is_saved:
            self.weights = weights_fingerprint(self.path)
        elif self.arguments.training.do_train:
            trainer.state = self.progress.final_state or trainer.state
            self.weights = save_trained(trainer, self.path)
        elif self.arguments.saves_model:
            self.weights = save_weights(trainer, self.path)

    def save_logits(
        self, trainer: QuestionAnsweringTrainer, windows: Mapping[str, Sequence[Windows]]
    ) -> dict[str, list[DatasetLogits]]:
        """Compute and save each dataset's logits, unless an earlier attempt has. Only the first process's are whole."""
        return {split: [self._logits(trainer, split, dataset) for dataset in windows[split]] for split in SPLITS}

    def note_cut_questions(self, split: str, name: str, count: int) -> None:
        """Record how many of a dataset's questions were longer than a window allows."""
        if count:
            self.facts.setdefault("questions_cut", {})[f"{split}/{name}"] = count
            self.notes.append(f"In {name}, {count:,} questions were too long to be read whole.")

    def _logits(self, trainer: QuestionAnsweringTrainer, split: str, windows: Windows) -> DatasetLogits:
        path, saved = self.path / split / windows.questions.name / LOGITS_FILE, DatasetLogits(windows.questions, [])
        cut = len(set(windows.column("example")[windows.column("question_cut")]))
        self.note_cut_questions(split, windows.questions.name, cut)
        if self.writes and path.exists():
            with suppress(InputError):
                saved = read_logits(path)
        if broadcast_object_list([bool(saved.rows) and saved.weights_fingerprint == self.weights])[0]:
            return replace(saved, questions=windows.questions)
        saved = replace(trainer.final_logits(windows), weights_fingerprint=self.weights)
        if self.writes:
            write_logits(path, saved)
        return saved

    def save_answers(self, answers: ModelAnswers, tables: Callable[..., list[Table]]) -> None:
        """Write the answers and their scores, with marks where the model has met the questions."""
        self.answers = answers
        for split in filter(answers.labelled, SPLITS):
            hold_out([answers], split)
            self.tables += tables(split, self.names[split], {self.name: answers.results}, {self.name: answers.marks})
        answers.write(self.path)

    def finish(self, trainer: QuestionAnsweringTrainer) -> None:
        """Write the tables and the model card, upload if that was asked, mark the run as done, and say what it did."""
        arguments = self.arguments
        if self.writes:
            results, marks = (self.answers.results, self.answers.marks) if self.answers else ({}, {})
            if self.tables and TABLES in self.directory.run.files:
                write_text(self.path / TABLES, markdown(self.tables))
            if arguments.saves_model and not self.directory.is_restoring:
                card = model_card(self.name, arguments, self.directory.run, markdown(self.tables))
                write_model_card(card, self.path, self.directory.path)
                if arguments.training.push_to_hub:
                    self.facts["pushed_to"] = upload_model(arguments, self.name, self.path, card)
            if arguments.training.do_train and not (arguments.run.keep_checkpoints or self.directory.is_restoring):
                for folder in checkpoints_in(self.path):
                    remove_checkpoint(folder)
            facts = self.facts | {"links": self._links(), "weights_fingerprint": self.weights}
            self.directory.finish(**facts, marks={"model": marks})
            table = stage_table(self.names, results, marks, " ".join(filter(None, self.notes)))
            try:
                print(last_words(self.directory.run, arguments, table), flush=True)
            except BrokenPipeError:  # The run has succeeded all the same.
                close_standard_output()
        trainer.accelerator.wait_for_everyone()

    def _links(self) -> dict[str, str]:
        """Where `Reader` finds the model and the ranker, from the output directory."""
        named = {
            "model_name_or_path": self.arguments.model.model_name_or_path,
            "candidates_from": self.arguments.pages.candidates_from,
        }
        return {
            flag: relative_path(Path(name), self.path) for flag, name in named.items() if name and Path(name).is_dir()
        }


@contextmanager
def open_run(
    stage: str,
    arguments: StageArguments,
    splits: Mapping[str, Sequence[Any]],
    checkpoint: Checkpoint,
    other_inputs: Mapping[str, str] | None = None,
    teachers: Sequence[str] = (),
) -> Iterator[Run]:
    """Hold the lock on --output_dir while the block runs, and pick up what an earlier attempt left there.

    `splits` holds the datasets, of questions or of pages. `other_inputs` are fingerprints of whatever else was read.
    What the `teachers` have seen counts as seen by the model.
    """
    training = arguments.training
    if training.push_to_hub and arguments.adapters.lora_rank:
        base_on_the_hub(arguments)
    inputs = {f"{split}/{dataset.name}": dataset.fingerprint for split in splits for dataset in splits[split]}
    inputs |= {**(other_inputs or {}), "model": checkpoint.fingerprint, **checkpoint.averaged_with}
    inputs |= {f"unlabelled {passages.name}": passages.fingerprint for passages in arguments.unlabelled}
    inputs |= {"--idea": digest([arguments.idea.source])} if arguments.run.idea else {}
    names = {split: [dataset.name for dataset in splits[split]] for split in splits}
    files = files_of_stage(names, arguments.saves_model, is_summary=False)
    files += ADAPTER_FILES if arguments.adapters.lora_rank else ()
    files += [IDEA] if arguments.run.idea else []
    if training.do_train and training.resume_from_checkpoint:
        check_goes_on_alike(training.resume_from_checkpoint, arguments, inputs)
    if arguments.saves_model and not arguments.adapters.lora_rank:
        check_can_be_loaded_again(checkpoint.model)
        files += [f"{folder}{name}" for name in code_files(checkpoint.folder) for folder in ("", f"{CHECKPOINTS}/")]
    reads = _input_files(arguments)
    output, lineage = Path(str(training.output_dir)), lineage_after(arguments, splits, teachers)
    with RunDirectory(
        output, stage, arguments.flags, inputs, files, reads, True, arguments.own_flags, arguments.chosen
    ) as directory:
        directory.note(
            kind="pages" if "score" in splits else "questions",
            datasets=names,
            scored_on=inputs,
            hardware=describe_hardware(arguments),
            lengths={dataset.name: mean_lengths(dataset) for dataset in splits["train"] if "score" not in splits},
            lineage={"datasets": sorted(lineage.datasets), "few_shot": lineage.few_shot},
            abstains=_abstains(arguments, splits),
        )
        run = Run(arguments, directory, names, checkpoint.fingerprint)
        directory.claim_if_free(TABLES)
        needed = run.writes and directory.begin(arguments.run.overwrite_output_dir, arguments.saves_model)
        needed, directory.work = broadcast_object_list([needed, directory.work])
        run.is_finished, training.output_dir = not needed, str(directory.work)
        if needed and run.writes:
            lineage.write(run.path)
            if arguments.run.idea:
                write_text(run.path / IDEA, arguments.idea.source)
            for dataset in [*splits["eval"], *splits["predict"]]:  # Said now, since training may take hours.
                if leaked := lineage.trained.holds(dataset).sum():
                    logger.warning(
                        f"{dataset.name}: {leaked:,} questions are on passages that the model is trained on."
                    )
            if arguments.saves_model and training.push_to_hub:
                create_repository(training, run.name)  # A wrong token must show before training.
        if needed and arguments.saves_model and (run.path / DONE).exists():  # It only writes lost results again.
            restore_weights(checkpoint.model, run.path)
            run.progress = Progress(is_saved=True)
        elif needed and training.do_train:
            run.progress = find_progress(checkpoint.model, training, run.path)
        with attention_for_any_length():
            yield run


def _abstains(arguments: StageArguments, splits: Mapping[str, Sequence[Any]]) -> bool:
    """The run's decision, which all its datasets carry. Pages always have thresholds."""
    datasets = [dataset for split in splits.values() for dataset in split]
    if not datasets:
        return arguments.data.abstains([], starting_models_abstain(arguments))
    return getattr(datasets[0], "may_abstain", True)


def lineage_after(arguments: StageArguments, splits: Mapping[str, Sequence[Any]], teachers: Sequence[str]) -> Lineage:
    """The data behind a stage's answers: its own, and that of its starting models, teachers and ranker."""
    chosen_on = splits["eval"] if arguments.training.load_best_model_at_end else []
    names = frozenset(dataset.name for dataset in [*splits["train"], *chosen_on])
    quoted = quoted_in(arguments.unlabelled, [*splits["eval"], *splits["predict"]]) if "score" not in splits else []
    trained = SeenPassages.of([*splits["train"], *arguments.unlabelled, *quoted])
    lineage = Lineage(names, arguments.run.few_shot, trained, SeenPassages.of(chosen_on))
    earlier = [arguments.model.model_name_or_path, *arguments.averaging.average_with, arguments.pages.candidates_from]
    for model in filter(None, [*earlier, *teachers]):
        lineage |= replace(lineage_of(model), overlaps=frozenset())  # Those name datasets of that other run.
    return lineage


def _input_files(arguments: StageArguments) -> list[Path]:
    data = arguments.data
    words = [*data.train_file, *data.validation_file, *data.test_file, *arguments.pages.score_file]
    words += arguments.run.unlabelled_file
    locations = (source.location for word in words for source in resolve_sources([word]))
    paths = [location for location in locations if isinstance(location, Path)]
    return [*paths, Path(arguments.run.idea).expanduser()] if arguments.run.idea else paths
