"""The output directory of a `Trainer` stage: its lock, what is saved there, and how a stopped run goes on."""

import json
import signal
import threading
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import broadcast_object_list
from safetensors import SafetensorError, safe_open
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..data.examples import digest, mean_lengths
from ..data.near_copies import SeenPassages
from ..data.sources import resolve_sources
from ..data.unlabelled import quoted_in
from ..errors import InputError, close_standard_output, logger
from ..files import flush_to_disk, relative_path, write_json, write_text
from ..models.checkpoints import Checkpoint, check_can_be_loaded_again, restore_weights
from ..models.hardware import attention_for_any_length
from ..models.window_tables import Windows
from ..postprocess.base import ModelAnswers, hold_out
from ..reporting.tables import Table, markdown, stage_table
from ..storage.logits import LOGITS_FILE, DatasetLogits, read_logits, write_logits
from ..storage.run_directory import RunDirectory
from ..storage.run_files import (
    ADAPTER_FILES,
    CHECKPOINTS,
    IDEA,
    MODEL_FILES,
    TABLES,
    checkpoints_in,
    code_files,
    files_of_stage,
    matching,
    remove_checkpoint,
    weight_files,
    weights_fingerprint,
)
from ..storage.saved_run import SPLITS, Lineage, SavedRun, lineage_of, run_folder
from .arguments import StageArguments
from .messages import last_words
from .preparing import describe_hardware, starting_models_abstain
from .publishing import base_on_the_hub, create_repository, model_card, upload_model, write_model_card
from .trainer import QuestionAnsweringTrainer

TRAINED = "train_results.json"  # Written once the final weights are whole.
STATE = "trainer_state.json"
# The flags that a checkpoint's state depends on, or would override.
IN_THE_STATE = """loss layer_decay learning_rate weight_decay adam_beta1 adam_beta2 adam_epsilon optim freeze_layers
    reinit_layers lora_rank""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Progress:
    """How far earlier attempts at a run have got."""

    last_checkpoint: str | None = None
    final_state: TrainerState | None = None  # If they took the last step.
    is_saved: bool = False  # Whether they also saved the final weights.


def find_progress(model: Any, training: TrainingArguments, directory: Path) -> Progress:
    """Look for an earlier attempt's work. If it took the last step, `model` gets the weights that it ended with."""
    if (directory / TRAINED).exists():
        logger.info(f"Training in {directory} has already finished. Going on from its weights.")
        restore_weights(model, directory)
        return Progress(is_saved=True)
    if training.resume_from_checkpoint or training.save_only_model:
        return Progress(training.resume_from_checkpoint)
    newest = _newest_whole_checkpoint(directory, training) if training.process_index == 0 else None
    if not (newest := broadcast_object_list([newest])[0]):
        return Progress()
    logger.info(f"Resuming from {newest}.")
    state = TrainerState.load_from_json(str(Path(newest, STATE)))
    if state.global_step < state.max_steps:
        return Progress(newest)
    best_step = state.best_global_step if training.load_best_model_at_end else None
    restore_weights(model, directory / f"checkpoint-{best_step or state.global_step}")
    return Progress(final_state=state)  # From this checkpoint, Trainer would take one step too many.


def check_goes_on_alike(checkpoint: str, arguments: StageArguments, inputs: Mapping[str, str]) -> None:
    """Refuse a --resume_from_checkpoint whose state is that of another objective or another optimiser."""
    earlier = SavedRun.open(run_folder(checkpoint), may_be_unfinished=True)
    now = json.loads(json.dumps(arguments.flags | arguments.own_flags))
    then = {name: earlier.flags[name] for name in IN_THE_STATE if name in earlier.flags} | dict(earlier.own_flags)
    changed = [name for name, value in then.items() if now.get(name, value) != value]
    changes = [f"--{name} was {then[name]} and is now {now[name]}" for name in changed]
    if earlier.stage and earlier.inputs.get("--idea") != inputs.get("--idea"):
        changes.append("--idea has changed")
    if changes:
        raise InputError(
            f"--resume_from_checkpoint {checkpoint} cannot go on in another way: {changes[0]}. "
            "To start from its weights alone, give it as --model_name_or_path."
        )


def save_trained(trainer: QuestionAnsweringTrainer, directory: Path) -> str:
    """Save the state and the weights, then the figures that mark training as done. Returns the fingerprint."""
    state = trainer.state
    if trainer.args.load_best_model_at_end and state.best_model_checkpoint:
        logger.info(f"Keeping step {state.best_global_step}, the best by {trainer.args.metric_for_best_model}.")
    trainer.save_state()
    fingerprint = save_weights(trainer, directory)
    if trainer.is_world_process_zero():
        summary = next((entry for entry in reversed(state.log_history) if "train_loss" in entry), {})
        results = {key: summary[key] for key in summary if key != "step"}
        if len(trainer.step_starts) > 1:  # The median leaves out validations, checkpoints and earlier attempts.
            results["seconds_a_step"] = round(float(np.median(np.diff(trainer.step_starts))), 4)
        skipped = sum(entry.get("skipped_steps", 0) for entry in state.log_history)
        write_json(directory / TRAINED, results | {"epoch": state.epoch, "skipped_steps": skipped})
    return fingerprint


def save_weights(trainer: QuestionAnsweringTrainer, directory: Path) -> str:
    """Save the model and its tokenizer, and wait until they are on the disk. Returns the weights' fingerprint."""
    trainer.save_final_model()
    if not trainer.is_world_process_zero():
        return ""
    for path in matching(directory, [*MODEL_FILES, *ADAPTER_FILES]):
        flush_to_disk(path)
    return weights_fingerprint(directory)


class StopOnSigterm(TrainerCallback):
    """On SIGTERM to any process, all finish the step, save a checkpoint, and exit.

    Trainer's own --enable_jit_checkpoint may save in the middle of a step, and then ends as if training were done.
    """

    is_saved = False  # A checkpoint keeps the state of other callbacks. This one would stop the run again.

    def __init__(self, trainer: QuestionAnsweringTrainer) -> None:
        self.trainer = trainer
        self.signalled = self.stopping = False
        # The processes ask each other after every step. Through a GPU, each would have to wait for that.
        self._hosts = torch.distributed.new_group(backend="gloo") if trainer.args.world_size > 1 else None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Catch SIGTERM while the block runs. One that comes in the last step takes effect when the block ends."""
        if threading.current_thread() is not threading.main_thread():  # No other may handle signals.
            yield
            return
        earlier = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "signalled", True))
        self.trainer.add_callback(self)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, earlier)
        if self._anyone_signalled():
            self._exit("the trained model")

    def _anyone_signalled(self) -> bool:
        if self.trainer.args.world_size == 1:
            return self.signalled
        torch.distributed.all_reduce(flag := torch.tensor(int(self.signalled)), group=self._hosts)
        return bool(flag)

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Stop here, unless the epoch ends: a resumed run would not make up for the epoch's validation."""
        if not float(state.epoch or 0).is_integer():
            self.on_epoch_end(args, state, control)

    def on_epoch_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Ask for a checkpoint if any process has had the signal."""
        self.stopping = state.global_step < state.max_steps and self._anyone_signalled()
        control.should_save |= self.stopping

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Exit once that checkpoint is whole."""
        if self.stopping:
            self._exit(f"step {state.global_step}")

    def _exit(self, saved: str) -> None:
        self.trainer.accelerator.wait_for_everyone()
        logger.warning(f"Stopped by SIGTERM, after saving {saved}. Start the same command again to go on.")
        raise SystemExit(128 + signal.SIGTERM)


def _newest_whole_checkpoint(directory: Path, training: TrainingArguments) -> str | None:
    """Also removes newer ones that were cut short: Trainer would keep them, and drop a whole one."""
    for path in reversed(checkpoints_in(directory)):
        if _is_whole(path, training.train_batch_size * training.world_size):
            return str(path)
        remove_checkpoint(path)
    return None


def _is_whole(path: Path, batch_size: int) -> bool:
    """`batch_size` is that of all processes together. The checkpoint may be from more or fewer of them."""
    try:
        state = TrainerState.load_from_json(str(path / STATE))
        for weights in weight_files(path):
            with safe_open(weights, "pt"):
                pass
    except (OSError, ValueError, SafetensorError):
        return False
    generators, processes = list(path.glob("rng_state*.pth")), batch_size // (state.train_batch_size or batch_size)
    # torch.save writes a zip archive, whose directory comes last.
    archives = [path / "optimizer.pt", path / "scheduler.pt", *generators]
    return bool(weight_files(path)) and len(generators) >= processes and all(map(zipfile.is_zipfile, archives))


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
        needed, directory.work, is_restoring = broadcast_object_list([needed, directory.work, directory.is_restoring])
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
        if is_restoring and arguments.saves_model:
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
