"""The output directory of a `Trainer` stage: its lock, what an earlier attempt left there, and what is saved."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from accelerate.utils import broadcast_object_list

from ..errors import InputError
from ..files import relative_path
from ..models.checkpoints import Checkpoint
from ..models.hardware import attention_for_any_length
from ..models.windows import Windows
from ..reporting.tables import Table, markdown
from ..storage.lineage import Lineage, lineage_of
from ..storage.logits import LOGITS_FILE, DatasetLogits, read_logits, write_logits
from ..storage.run_directory import RunDirectory
from ..storage.weights import weights_fingerprint
from .arguments import StageArguments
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
        """Print a split's scores, and keep them for the test files' thresholds and the model card."""
        self.results |= results
        self.tables[split] = markdown(tables)
        print(self.tables[split], flush=True)

    def finish(self, trainer: QuestionAnsweringTrainer) -> None:
        """Write the model card, and then run.json, which marks the run as done."""
        arguments = self.arguments
        if self.writes:
            if arguments.saves_model:
                write_model_card(self.path, arguments, self.names["train"], self.lineage, self.tables)
            facts = self.facts | {"datasets": self.names, "lineage": asdict(self.lineage), "links": self._links()}
            self.directory.finish(**facts, weights_fingerprint=self.weights, hardware=describe_hardware(arguments))
            if arguments.training.push_to_hub and arguments.training.do_train:
                # Not Trainer's own push, which would upload the saved logits, and so the data's text.
                for part in (trainer.model, cast(Any, trainer.processing_class)):
                    part.push_to_hub(trainer.hub_model_id, token=arguments.training.hub_token)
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
) -> Iterator[Run]:
    """Hold the lock on --output_dir while the block runs, and pick up what an earlier attempt left there.

    `splits` holds the datasets, of questions or of pages. `other_inputs` are fingerprints of whatever else was read.
    """
    training = arguments.training
    inputs = {f"{split}/{dataset.name}": dataset.fingerprint for split in splits for dataset in splits[split]}
    inputs |= {**(other_inputs or {}), "model": checkpoint.fingerprint, **checkpoint.averaged_with}
    if training.do_train and training.world_size > 1:  # It sets the size of a step.
        inputs["number of processes"] = str(training.world_size)
    names = {split: [dataset.name for dataset in splits[split]] for split in splits}
    directory = RunDirectory(Path(str(training.output_dir)), stage, arguments.to_dict(), inputs)
    run = Run(arguments, directory, names, lineage_after(arguments, names), checkpoint.fingerprint)
    try:
        needed = run.writes and directory.begin(arguments.run.overwrite_output_dir, arguments.saves_model)
        run.is_finished = not broadcast_object_list([needed])[0]
        if training.do_train and not run.is_finished:
            run.progress = find_progress(checkpoint.model, training, run.path)
        with attention_for_any_length():
            yield run
    finally:
        directory.release()


def lineage_after(arguments: StageArguments, names: Mapping[str, Sequence[str]]) -> Lineage:
    """The labelled data behind a stage's model: that of its starting checkpoints, and its own datasets in `names`."""
    chosen_on = names["eval"] if arguments.training.load_best_model_at_end else []
    lineage = Lineage((*names["train"], *chosen_on), arguments.run.few_shot)
    for model in (arguments.model.model_name_or_path, *arguments.averaging.average_with):
        lineage |= lineage_of(model)
    return lineage
