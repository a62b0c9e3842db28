"""--dry_run: do a stage's work on a sample of its data, and scale the time, memory and disk up to all of it."""

import copy
import json
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from transformers import PrinterCallback, ProgressCallback, TrainerCallback, TrainerControl

from ...data.examples import AnswerType, digest, draw_questions
from ...models.batching import Batch
from ...models.checkpoints import Checkpoint, logits_function
from ...models.hardware import attention_for_any_length
from ...models.inference import by_question, inference_batches, window_outputs
from ...models.window_tables import Windows, join_windows, remove_from_cache, windows_in_memory
from ...models.windows import Windower
from ...numerics import Floats
from ...pages.cache import PageSet, join_pages
from ...pages.draws import SCORES_FILE, write_scores
from ...pages.reader_logits import stream_pages, write_shards
from ...postprocess.combining import predict_dataset
from ...reporting.tables import markdown
from ...storage.logits import LOGITS_FILE, DatasetLogits, write_logits
from ...storage.saved_run import SPLITS
from ..arguments import StageArguments
from ..losses import Loss
from ..needs import steps_of, times_in_training, weight_bytes
from ..pages import PageShards, Rankers, draw_training_windows, stack_of_one, with_pages
from ..preparing import trainer_settings
from ..sampling import MixtureSampler
from ..trainer import QuestionAnsweringTrainer
from .costs import Forecast, forecast_table

MOST_STEPS, TRAINING_SECONDS = 20, 10
READING_SECONDS, SECONDS_A_SHARD = 10, 2

TRIAL_QUESTIONS = 200
# Sizes in memory that a sample is too small to show.
BYTES_A_PAGE = 2000  # Its entry in the index, and an earlier run's scores for it.
BYTES_A_WORKER = 500e6
BYTES_A_TOKEN = 16  # Two offsets and two logits.
BYTES_AN_ANSWER = 500  # Without its text.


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


@dataclass
class Reading:
    """What it costs to read one dataset of the full size."""

    windows: float
    tokens: float
    cutting_seconds: float  # Laying out and tokenising, which workers can do while the model reads.
    other_seconds: float
    answer_seconds: float
    disk: float
    logits_memory: float
    answers_memory: float


def forecast_questions(
    windows: Mapping[str, Sequence[Windows]],
    sampler: MixtureSampler | None,
    loss: Loss,
    checkpoint: Checkpoint,
    args: StageArguments,
) -> None:
    """Print what a stage on questions needs."""
    windower, forecast = Windower(checkpoint.tokenizer, args.windows), _started(args)
    for dataset in (dataset for datasets in windows.values() for dataset in datasets):
        sample, began = draw_questions(dataset.questions, TRIAL_QUESTIONS, 0), time.monotonic()
        windows_in_memory(sample, windower)
        seconds = (time.monotonic() - began) * len(dataset.questions) / max(len(sample), 1)
        key = digest([dataset.questions.fingerprint, windower.fingerprint])
        forecast.caches[key] = (dataset.rows.data.nbytes * _scale(dataset), seconds * _scale(dataset))
    pools = zip(windows["train"], sampler.pools if sampler else (), strict=True)
    forecast.epoch_windows = round(sum(len(pool) * _scale(dataset) for dataset, pool in pools))
    with tempfile.TemporaryDirectory() as folder, attention_for_any_length():
        trial = TimedTrial(checkpoint, args, folder)
        a_step = trial.train(windows["train"], sampler, loss)
        read = {split: [_read_questions(trial, each, windower) for each in windows[split]] for split in SPLITS}
    # The logits of the best validation and of the latest stay in memory, and the best are not computed again.
    validations = max(times_in_training(args.training, "eval", forecast.epoch_windows), 1)
    _add_work(forecast, trial, a_step, read, validations, workers=0)
    forecast.memory += 2 * forecast.logits_memory
    forecast.answers_memory = forecast.logits_memory  # A compared run's logits are read whole too.
    _report(forecast, args)


def forecast_pages(
    splits: Mapping[str, Sequence[PageSet]],
    rankers: Rankers,
    shards: Mapping[str, PageShards],
    loss: Loss,
    checkpoint: Checkpoint,
    args: StageArguments,
) -> None:
    """Print what a stage on pages needs, from the samples in `splits`."""
    forecast, began = _started(args), time.monotonic()
    windows, sampler = draw_training_windows(splits["train"], rankers, shards["score"].windower, args)
    scale = join_pages(splits["train"]).scale if sampler else 0
    forecast.seconds += (time.monotonic() - began) * scale
    forecast.epoch_windows = round(len(sampler or ()) * scale)
    forecast.own_windows = sum(dataset.rows.data.nbytes for dataset in windows) * scale
    for dataset in (dataset for datasets in splits.values() for dataset in datasets):
        file = dataset.entries[0][1]
        forecast.caches[file.path.name] = (file.path.stat().st_size * file.scale, file.seconds)
        forecast.memory += BYTES_A_PAGE * len(file.keys) * file.scale
    with tempfile.TemporaryDirectory() as folder, attention_for_any_length():
        trial = TimedTrial(checkpoint, args, folder)
        a_step = trial.train(windows, sampler, loss)
        read = {
            split: [_read_pages(trial, own.of(dataset), split == "score") for dataset in own.datasets]
            for split, own in shards.items()
        }
    remove_from_cache(windows)
    workers = shards["score"].workers
    _add_work(
        forecast, trial, a_step, read, times_in_training(args.training, "eval", forecast.epoch_windows) + 1, workers
    )
    forecast.memory += forecast.answers_memory + workers * BYTES_A_WORKER
    _report(forecast, args)


def _scale(windows: Windows) -> float:
    return getattr(windows.questions, "scale", 1.0)


def _started(args: StageArguments) -> Forecast:
    """A forecast with what starting has taken: the imports, and loading the data and the model."""
    seconds = sum(psutil.Process().cpu_times()[:2])
    return Forecast(str(args.training.output_dir), args.model.model_name_or_path, seconds=seconds)


def _read_questions(trial: TimedTrial, windows: Windows, windower: Windower) -> Reading:
    sample = windows_in_memory(draw_questions(windows.questions, TRIAL_QUESTIONS, 0), windower)
    tokens = int(windows.column("length").sum()) * _scale(windows)
    scale = tokens / max(int(sample.column("length").sum()), 1)
    began, path = time.monotonic() - trial.model_seconds, Path(trial.folder, LOGITS_FILE)
    write_logits(path, logits := trial.read(sample))
    saved = time.monotonic()
    predict_dataset([logits], trial.arguments.decoding)
    answers = BYTES_AN_ANSWER * trial.arguments.decoding.n_best_size * len(windows.questions) * _scale(windows)
    return Reading(
        windows=len(windows) * _scale(windows),
        tokens=tokens,
        cutting_seconds=0,
        other_seconds=(saved - trial.model_seconds - began) * scale,
        answer_seconds=(time.monotonic() - saved) * scale,
        disk=path.stat().st_size * scale + answers / 5,
        logits_memory=BYTES_A_TOKEN * tokens + answers,
        answers_memory=answers,
    )


def _read_pages(trial: TimedTrial, shards: PageShards, only_scores: bool) -> Reading:
    folder, stack = Path(tempfile.mkdtemp(dir=trial.folder)), stack_of_one(trial.arguments)
    windows = tokens = 0
    cutting = 0.0

    def computed() -> Any:
        nonlocal windows, tokens, cutting
        for number in range(len(shards)):
            began = time.monotonic()
            shard = shards[number]
            cutting += time.monotonic() - began
            windows, tokens = windows + len(shard), tokens + int(shard.column("length").sum())
            yield with_pages(trial.read(shard))

    began = time.monotonic() - trial.model_seconds
    if only_scores:
        for number, logits in enumerate(computed()):
            write_scores(folder / f"{number}.{SCORES_FILE}", logits, "")
    else:
        write_shards(folder, computed(), "")
    saved = time.monotonic()
    pages = [] if only_scores else [kept for page in stream_pages(folder, "") for kept in stack.answers_only(page)]
    answer_seconds, scale = time.monotonic() - saved, shards.datasets[0].scale
    answers = sum(len(candidate.context) + BYTES_AN_ANSWER for page in pages for candidate, *_ in page.answered or ())
    outlines = sum(BYTES_A_PAGE + BYTES_AN_ANSWER * len(stacked.page.candidates) for stacked in pages)
    return Reading(
        windows=windows * scale,
        tokens=tokens * scale,
        cutting_seconds=cutting * scale,
        other_seconds=(saved - trial.model_seconds - began - cutting) * scale,
        answer_seconds=answer_seconds * scale,
        disk=(sum(path.stat().st_size for path in folder.iterdir()) + answers) * scale,
        logits_memory=0 if only_scores else 2 * BYTES_A_TOKEN * tokens * scale,  # With the words' text and places.
        answers_memory=(answers + outlines) * scale,
    )


def _add_work(
    forecast: Forecast,
    trial: TimedTrial,
    a_step: float,
    read: Mapping[str, Sequence[Reading]],
    validations: int,
    workers: int,
) -> None:
    """Add the training, and the reading of each split. The validation files are read several times."""
    args = trial.arguments
    forecast.steps = steps_of(args.training, forecast.epoch_windows)[1]
    forecast.seconds += forecast.steps * a_step
    forecast.weights, forecast.checkpoints = weight_bytes(trial.checkpoint.model, args, forecast.epoch_windows)
    for split, reading in [(name, reading) for name in read for reading in read[name]]:
        main = reading.tokens * trial.seconds_a_token + reading.other_seconds + reading.answer_seconds
        once = max(main, reading.cutting_seconds / workers) if workers else main + reading.cutting_seconds
        forecast.seconds += once * (validations if split == "eval" else 1)
        forecast.read_windows += round(reading.windows)
        forecast.results += reading.disk
        forecast.logits_memory += reading.logits_memory
        forecast.answers_memory += reading.answers_memory
        forecast.answer_seconds += reading.answer_seconds
    forecast.memory = (forecast.memory + _peak_memory()) * args.training.world_size
    forecast.gpu_memory = torch.cuda.max_memory_reserved() if args.training.device.type == "cuda" else 0


def _peak_memory() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _report(forecast: Forecast, args: StageArguments) -> None:
    if args.training.process_index:
        return
    if args.run.forecast_dir:
        forecast.save(args.run.forecast_dir)
    elif args.run.json:
        print(
            json.dumps(asdict(forecast) | {"bytes": round(forecast.results + forecast.weights + forecast.checkpoints)})
        )
    else:
        epoch = f"An epoch trains on {forecast.epoch_windows:,} windows.\n\n" if forecast.epoch_windows else ""
        print(epoch + markdown([forecast_table([forecast])]), end="")
