"""The output directory of a `Trainer` stage: its lock, what an earlier attempt left there, and what is saved."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list

from ..data.json_files import read_json
from ..data.overlap import passages_of, sharing
from ..data.sources import resolve_sources
from ..errors import InputError, close_standard_output
from ..files import relative_path, write_text
from ..models.checkpoints import Checkpoint
from ..models.families import TOKEN_TYPES, read_as_version_0_1
from ..models.hardware import attention_for_any_length
from ..models.window_tables import Windows
from ..reporting.tables import Table, markdown, stage_table
from ..storage.lineage import Lineage, lineage_of
from ..storage.logits import LOGITS_FILE, DatasetLogits, read_logits, write_logits
from ..storage.run_directory import RunDirectory
from ..storage.run_files import ADAPTER_FILES, TABLES, checkpoints_in, files_of_stage
from ..storage.seen_passages import SeenPassages, seen_by
from ..storage.weights import weights_fingerprint
from .arguments import StageArguments
from .closing import last_words
from .hub import create_repository, upload_model
from .model_card import write_model_card
from .preparing import describe_hardware
from .resuming import Progress, find_progress, save_trained, save_weights
from .trainer import QuestionAnsweringTrainer


@dataclass
class Run:
    """A stage at work. Every process of a launch has one, and only that of the first process `writes`."""

    arguments: StageArguments
    directory: RunDirectory
    names: dict[str, list[str]]  # The datasets of each split.
    lineage: Lineage
    weights: str  # The fingerprint of the model's weights.
    is_finished: bool = False  # Whether this very run is already in the directory.
    progress: Progress = field(default_factory=Progress)
    results: dict[str, float] = field(default_factory=dict)  # The scores so far.
    tables: dict[str, str] = field(default_factory=dict)  # The same as Markdown, by split.
    facts: dict[str, Any] = field(default_factory=lambda: {"kind": "questions"})  # More for run.json.
    seen: SeenPassages = field(default_factory=SeenPassages)  # By the model, once it is trained.

    @property
    def path(self) -> Path:
        """The output directory."""
        return self.directory.path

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

    def save_logits(self, trainer: QuestionAnsweringTrainer, split: str, windows: Windows) -> DatasetLogits:
        """Compute and save a dataset's logits, unless an earlier attempt has. Only the first process's are whole."""
        path, saved = self.path / split / windows.questions.name / LOGITS_FILE, DatasetLogits(windows.questions, [])
        if self.writes and path.exists():
            with suppress(InputError):
                saved = read_logits(path)
        if broadcast_object_list([bool(saved.rows) and saved.weights_fingerprint == self.weights])[0]:
            return replace(saved, questions=windows.questions)
        saved = replace(trainer.final_logits(windows), weights_fingerprint=self.weights)
        if self.writes:
            write_logits(path, saved)
        return saved

    def report(self, split: str, results: Mapping[str, float], tables: Sequence[Table]) -> None:
        """Keep a split's scores for the test files' thresholds, and its tables for results.md and the model card."""
        self.results |= results
        self.tables[split] = markdown(tables)

    def finish(self, trainer: QuestionAnsweringTrainer) -> None:
        """Write the tables and the model card, upload if that was asked, mark the run as done, and say what it did."""
        arguments, lineage = self.arguments, asdict(self.lineage)
        if self.writes:
            if any(self.tables.values()) and TABLES in self.directory.record["files"]:
                write_text(self.path / TABLES, "\n".join(filter(None, self.tables.values())))
            if arguments.saves_model:
                self.seen.write(self.path)
                write_model_card(self.path, arguments, self.names["train"], self.lineage, self.tables)
            if arguments.saves_model and arguments.training.push_to_hub:
                upload_model(arguments.training, self.path)
            facts = self.facts | {"datasets": self.names, "overlaps": lineage.pop("overlaps"), "lineage": lineage}
            facts |= {"links": self._links(), "weights_fingerprint": self.weights}
            self.directory.finish(**facts, hardware=describe_hardware(arguments))
            self._say_what_happened()
        trainer.accelerator.wait_for_everyone()

    def _say_what_happened(self) -> None:
        table = stage_table(self.names, self.results, self.lineage.among(self.names["predict"]))
        try:
            print(
                last_words(self.directory.record["stage"], self.arguments, table, self.facts["kind"] == "pages"),
                flush=True,
            )
        except BrokenPipeError:  # The run has succeeded all the same.
            close_standard_output()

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
    inputs = {f"{split}/{dataset.name}": dataset.fingerprint for split in splits for dataset in splits[split]}
    inputs |= {**(other_inputs or {}), "model": checkpoint.fingerprint, **checkpoint.averaged_with}
    if training.do_train and training.world_size > 1:  # It sets the size of a step.
        inputs["number of processes"] = str(training.world_size)
    names = {split: [dataset.name for dataset in splits[split]] for split in splits}
    files = files_of_stage(names, arguments.saves_model, is_summary=False)
    files += ADAPTER_FILES if arguments.adapters.lora_rank else ()
    reads = _input_files(arguments)
    directory = RunDirectory(Path(str(training.output_dir)), stage, arguments.to_dict(), inputs, files, reads)
    seen, overlaps = _passages_after(arguments, splits, teachers)
    lineage = replace(lineage_after(arguments, names, teachers), overlaps=overlaps)
    run = Run(arguments, directory, names, lineage, checkpoint.fingerprint, seen=seen)
    try:
        directory.claim_if_free(TABLES)
        needed = run.writes and directory.begin(arguments.run.overwrite_output_dir, arguments.saves_model)
        run.is_finished = not broadcast_object_list([needed])[0]
        if needed and arguments.saves_model and training.push_to_hub:
            create_repository(training)  # A wrong token must show before training.
        if training.do_train and not run.is_finished:
            run.progress = find_progress(checkpoint.model, training, run.path)
            _keep_inputs_of_earlier_attempt(checkpoint, run)
        with attention_for_any_length():
            yield run
    finally:
        directory.release()


def lineage_after(
    arguments: StageArguments, names: Mapping[str, Sequence[str]], teachers: Sequence[str] = ()
) -> Lineage:
    """The labelled data behind a stage's model: that of its starting checkpoints, and its own datasets in `names`."""
    chosen_on = names["eval"] if arguments.training.load_best_model_at_end else []
    lineage = Lineage((*names["train"], *chosen_on), arguments.run.few_shot)
    for model in (arguments.model.model_name_or_path, *arguments.averaging.average_with, *teachers):
        lineage |= lineage_of(model)
    return lineage


def _passages_after(
    arguments: StageArguments, splits: Mapping[str, Sequence[Any]], teachers: Sequence[str]
) -> tuple[SeenPassages, tuple[str, ...]]:
    """The passages behind a stage's model, and the datasets on which they flatter it."""
    seen = seen_by([arguments.model.model_name_or_path, *arguments.averaging.average_with, *teachers])
    validation, tested = splits["eval"], splits["predict"]
    sharing(validation, seen.trained, "--validation_file", "the data that the starting checkpoint was trained on")
    sharing(tested, seen.trained | seen.chosen, "--test_file", "the data that trained or chose the starting checkpoint")
    seen.trained |= passages_of(splits["train"])
    if arguments.training.load_best_model_at_end:
        seen.chosen |= passages_of(validation)
    tuned = passages_of(dataset for dataset in validation if getattr(dataset, "may_abstain", True))
    overlaps = sharing(tested, seen.trained | seen.chosen | tuned)
    return seen, (*overlaps, *(f"eval/{name}" for name in sharing(validation, seen.trained)))


def _input_files(arguments: StageArguments) -> list[Path]:
    data = arguments.data
    words = [*data.train_file, *data.validation_file, *data.test_file, *arguments.pages.score_file]
    locations = (source.location for word in words for source in resolve_sources([word]))
    return [location for location in locations if isinstance(location, Path)]


def _keep_inputs_of_earlier_attempt(checkpoint: Checkpoint, run: Run) -> None:
    """A run that version 0.1 began goes on without the token types that it did not give."""
    folder = Path(run.progress.last_checkpoint or (checkpoints_in(run.path) or [run.path])[-1])
    if (folder / "config.json").exists() and run.progress != Progress():
        saved = read_json(folder / "config.json")
        if TOKEN_TYPES in saved:
            setattr(checkpoint.model.config, TOKEN_TYPES, saved[TOKEN_TYPES])
        else:
            read_as_version_0_1(checkpoint.model, checkpoint.tokenizer)
