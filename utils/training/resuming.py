"""Let a run be stopped at any moment, and go on to the same weights."""

import json
import signal
import threading
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import broadcast_object_list
from safetensors import SafetensorError, safe_open
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..errors import InputError, logger
from ..files import flush_to_disk, write_json
from ..models.checkpoints import restore_weights
from ..storage.lineage import run_folder
from ..storage.run_files import (
    ADAPTER_FILES,
    MODEL_FILES,
    checkpoints_in,
    matching,
    remove_checkpoint,
    weight_files,
    weights_fingerprint,
)
from ..storage.saved_run import SavedRun
from .arguments import StageArguments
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
