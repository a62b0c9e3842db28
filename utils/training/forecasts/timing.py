"""A short trial of a stage's model on this machine: how long a training step takes, and reading a token."""

import copy
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from transformers import PrinterCallback, ProgressCallback, TrainerCallback, TrainerControl

from ...data.examples import AnswerType
from ...models.batching import Batch
from ...models.checkpoints import Checkpoint, logits_function
from ...models.inference import by_question, inference_batches, window_outputs
from ...models.window_tables import Windows, join_windows
from ...numerics import Floats
from ...storage.logits import DatasetLogits
from ..arguments import StageArguments
from ..losses import Loss
from ..preparing import trainer_settings
from ..sampling import MixtureSampler
from ..trainer import QuestionAnsweringTrainer

MOST_STEPS, TRAINING_SECONDS = 20, 10
READING_SECONDS, SECONDS_A_SHARD = 10, 2


class StepTimer(TrainerCallback):
    """Notes when each step ends, and stops training once it has seen enough."""

    def __init__(self) -> None:
        self.ends = [time.monotonic()]

    def on_step_end(self, args: Any, state: Any, control: TrainerControl, **_: Any) -> None:
        """The first step sets up the optimiser and the kernels, so the time counts from its end."""
        if args.device.type != "cpu":
            torch.accelerator.synchronize()
        self.ends.append(time.monotonic())
        # Processes must stop together, so those of a launch take all the steps.
        control.should_training_stop |= args.world_size == 1 and self.ends[-1] - self.ends[1] > TRAINING_SECONDS


class TimedTrial:
    """Runs the model for some seconds, in a scratch `folder`. Its weights are spoilt afterwards."""

    def __init__(self, checkpoint: Checkpoint, arguments: StageArguments, folder: str) -> None:
        self.checkpoint, self.arguments, self.folder = checkpoint, arguments, folder
        self.model_seconds, self._timed_tokens = 0.0, 0
        self._random = np.random.default_rng(0)

    def train(self, windows: Sequence[Windows], sampler: MixtureSampler | None, loss: Loss) -> float:
        """Make the `Trainer`, and return the seconds of one of its steps."""
        training, run = copy.copy(self.arguments.training), self.arguments.run
        quiet = dict.fromkeys(["eval_strategy", "save_strategy", "logging_strategy"], "no")
        vars(training).update(quiet, output_dir=self.folder, max_steps=MOST_STEPS, load_best_model_at_end=False)
        training.eval_on_start, training.report_to = False, []
        self._trainer = (self.arguments.idea.trainer or QuestionAnsweringTrainer)(
            **trainer_settings(self.checkpoint, replace(self.arguments, training=training), windows),
            train_dataset=join_windows(windows),
            sampler=sampler,
            loss=loss,
            validate=lambda _: {},
            callbacks=[timer := StepTimer()],
        )
        self._trainer.remove_callback(PrinterCallback)
        self._trainer.remove_callback(ProgressCallback)
        if sampler:
            self._trainer.train()
        self._trainer.release_training_data()
        if run.precision == "int8":
            self.checkpoint.to_int8()
        return float(np.diff(timer.ends[1:]).mean()) if sampler else 0.0

    @property
    def seconds_a_token(self) -> float:
        """What the model takes to read one, in all the processes together."""
        return self.model_seconds / max(self._timed_tokens, 1) / self.arguments.training.world_size

    def read(self, windows: Windows) -> DatasetLogits:
        """Random logits for these windows, which cost as much to save and decode as real ones.

        The model reads a few of the batches, only to be timed.
        """
        trainer = self._trainer
        batches = inference_batches(windows, trainer.args.per_device_eval_batch_size, trainer.parts.tokens)
        logits_of = logits_function(trainer.model.eval(), trainer.args.device)
        enough = min(self.model_seconds + SECONDS_A_SHARD, READING_SECONDS)
        with trainer.accelerator.autocast():
            for number in self._random.permutation(len(batches)):
                if self.model_seconds >= enough:
                    break
                rows, began = windows.take(batches[number]), time.monotonic()
                logits_of(trainer.collator.arrays(rows))
                self.model_seconds += time.monotonic() - began
                self._timed_tokens += sum(row["length"] for row in rows)
        return by_question(
            windows, dict(window_outputs(self._random_logits, windows, batches, trainer.collator.arrays))
        )

    def _random_logits(self, batch: Batch) -> tuple[Floats, Floats | None]:
        count, length = batch["input_ids"].shape
        spans = self._random.normal(0, 4, (count, length, 2))
        spans = spans if self.arguments.run.precision in ("fp32", "int8") else spans.astype(np.float16)
        types = self._random.normal(0, 1, (count, len(AnswerType))).astype(np.float32)
        return spans.astype(np.float32), types if "answer_type" in batch else None
