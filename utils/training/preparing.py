"""What a `Trainer` stage does with its flags before it trains, whether on questions or on pages."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import datasets
import torch
import transformers

from ..data.examples import QuestionSet
from ..errors import InputError, logger
from ..models.averaging import average_into
from ..models.batching import Collator
from ..models.checkpoints import Checkpoint, load_checkpoint
from ..models.hardware import keep_freed_memory, use_every_core
from ..models.windows import Windower, Windows, build_windows
from .arguments import StageArguments


def load_starting_checkpoint(arguments: StageArguments, for_pages: bool = False) -> Checkpoint:
    """Set this process's seed and threads, then load --model_name_or_path, averaged with any --average_with."""
    training, others = arguments.training, arguments.averaging.average_with
    if training.use_cpu:
        use_every_core()
    if training.use_cpu and arguments.run.keep_freed_memory:
        keep_freed_memory()
    transformers.set_seed(training.seed)  # Before the model is loaded, since a new head is random.
    transformers.logging.disable_progress_bar()
    if training.disable_tqdm or training.process_index:
        datasets.disable_progress_bars()
    logger.info(", ".join(f"{name} {value}" for name, value in describe_hardware(arguments).items()))
    # A mean of readers keeps their answer-type head, even if this run reads no pages.
    with_head = None if others and not (for_pages or training.do_train) else for_pages

    def load(name: str) -> Checkpoint:
        model = replace(arguments.model, model_name_or_path=name)
        return load_checkpoint(model, arguments.windows.max_seq_length, training.do_train, with_head)

    checkpoint = load(first := arguments.model.model_name_or_path)
    if training.gradient_checkpointing and not checkpoint.model.supports_gradient_checkpointing:
        raise InputError(
            f"{checkpoint.model.config.model_type} models cannot do --gradient_checkpointing. "
            "To save memory, lower --max_piece_tokens."
        )
    return replace(checkpoint, averaged_with=average_into(checkpoint, [first, *others], load))


def describe_hardware(arguments: StageArguments) -> dict[str, Any]:
    """What the stage runs on, for the log and for run.json."""
    device = arguments.training.device
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "precision": arguments.run.precision,
        "processes": arguments.training.world_size,
        "threads": torch.get_num_threads(),
    }


def check_best_metric(arguments: StageArguments, measured: Sequence[str]) -> None:
    """Refuse a misspelt --metric_for_best_model, which Trainer would find only at the first validation."""
    metric = arguments.training.metric_for_best_model
    if arguments.training.do_eval and metric and metric.removeprefix("eval_") not in measured:
        raise InputError(f"--metric_for_best_model {metric} is not measured. Choose from {', '.join(measured)}.")


def cached_windows(questions: QuestionSet, windower: Windower, arguments: StageArguments) -> Windows:
    """A dataset's windows, with the cache and the workers that the flags name."""
    run = arguments.run
    return build_windows(
        questions, windower, arguments.model.cache_dir, run.preprocessing_num_workers, run.overwrite_cache
    )


def make_collator(checkpoint: Checkpoint, arguments: StageArguments) -> Collator:
    """What pads windows into batches, as the flags ask."""
    length = arguments.windows.max_seq_length if arguments.run.pad_to_max_length else None
    return checkpoint.collator(length, arguments.run.every_occurrence)
