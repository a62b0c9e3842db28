"""What a `Trainer` stage does with its flags before it trains, whether on questions or on pages."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers

from ..data.examples import PageInput, QuestionSet
from ..errors import InputError, logger
from ..models.adapters import add_adapter
from ..models.checkpoints import Checkpoint, load_checkpoint
from ..models.families import own_layers, reinitialize_top, saved_head
from ..models.hardware import keep_freed_memory, use_every_core
from ..models.own_model import check_base_has_model
from ..models.window_tables import Windows, build_windows
from ..models.windows import Windower
from ..storage.saved_run import abstains
from ..storage.upgrades import page_input_of, upgrade_inputs, was_begun_by_version_0_1
from .arguments import StageArguments
from .augmenting import Augmenter
from .trainer import RECOMPUTING_FLAG, Parts


def _set_up_process(arguments: StageArguments) -> None:
    training = arguments.training
    if training.use_cpu:
        use_every_core()
    if training.use_cpu and arguments.run.keep_freed_memory:
        keep_freed_memory()
    transformers.set_seed(training.seed)  # Before the model is loaded, since a new head is random.
    transformers.logging.disable_progress_bar()
    if training.disable_tqdm or training.process_index:
        datasets.disable_progress_bars()
    logger.info(", ".join(f"{name} {value}" for name, value in describe_hardware(arguments).items()))


def load_starting_checkpoint(arguments: StageArguments, for_pages: bool = False, other: str = "") -> Checkpoint:
    """Set this process's seed and threads and load --model_name_or_path. Or load an `other` model in the same way."""
    training, name = arguments.training, other or arguments.model.model_name_or_path
    if not other:
        _set_up_process(arguments)
    is_old = not arguments.run.overwrite_output_dir and was_begun_by_version_0_1(Path(str(training.output_dir)))
    page_input: PageInput = "bare" if is_old else arguments.pages.page_input or "candidates"
    checkpoint = load_checkpoint(
        replace(arguments.model, model_name_or_path=other, model_revision="main") if other else arguments.model,
        arguments.windows.max_seq_length,
        training.do_train,
        page_input if for_pages else None,
        idea=arguments.idea.model,
    )
    if arguments.averaging.average_with and not (for_pages or training.do_train) and saved_head(checkpoint.folder):
        from ..models.page_model import restore_heads

        restore_heads(checkpoint.model, checkpoint.tokenizer, checkpoint.folder)  # A mean of readers keeps its heads.
    if is_old:  # It goes on as it began.
        upgrade_inputs(checkpoint.model.config, checkpoint.tokenizer)
    if training.device.type == "mps" and arguments.model.freeze_layers is not None:
        # Where no gradient is needed, Apple's fused attention takes over, and it has no dropout.
        checkpoint.model.set_attn_implementation("eager")
    if for_pages:
        _check_page_input(checkpoint.model, arguments)
    if training.gradient_checkpointing and not checkpoint.model.supports_gradient_checkpointing:
        raise InputError(
            f"{checkpoint.model.config.model_type} models cannot do --{RECOMPUTING_FLAG}. "
            "To save memory, lower --max_piece_tokens."
        )
    if training.do_train and arguments.run.layer_decay != 1:
        own_layers(checkpoint.model, "--layer_decay")
    if training.do_train and arguments.run.reinit_layers:
        reinitialize_top(checkpoint.model, arguments.run.reinit_layers)
    if rank := arguments.adapters.lora_rank:
        check_base_has_model(checkpoint.folder, arguments.idea.model)
        adapted = add_adapter(checkpoint.model, rank, name, arguments.model.model_revision, checkpoint.fingerprint)
        return replace(checkpoint, model=adapted)
    return checkpoint


def starting_models_abstain(arguments: StageArguments) -> bool:
    """Whether the checkpoints that a stage starts from may give no answer. One from elsewhere may, as in `Reader`."""
    return all(map(abstains, [arguments.model.model_name_or_path, *arguments.averaging.average_with]))


def _check_page_input(model: Any, arguments: StageArguments) -> None:
    """Only training can turn a reader of candidates into one of whole pages, or the reverse."""
    asked, flags = arguments.pages.page_input, arguments.pages
    if asked and (asked == "whole") != (page_input_of(model) == "whole"):
        if not arguments.training.do_train:
            raise InputError(f"{arguments.model.model_name_or_path} was not trained for --page_input {asked}.")
        model.config.page_input = asked
    if page_input_of(model) == "whole" and (flags.candidates_from or flags.hard_negatives_from or flags.score_file):
        raise InputError("A model of whole pages takes no --candidates_from, --hard_negatives_from or --score_file.")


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


def trainer_settings(checkpoint: Checkpoint, arguments: StageArguments, windows: Sequence[Windows]) -> dict[str, Any]:
    """The arguments of the `Trainer` that are alike in every stage. `windows` are those that it trains on."""
    run, idea, device = arguments.run, arguments.idea, arguments.training.device
    length = arguments.windows.max_seq_length if run.pad_to_max_length else None
    collator = checkpoint.collator(length, run.every_occurrence, device)
    windower = Windower(checkpoint.tokenizer, arguments.windows)
    return {
        "model": checkpoint.model,
        "processing_class": checkpoint.tokenizer,
        "args": arguments.training,
        "collator": collator,
        # An idea's batches are padded alike on every device.
        "data_collator": checkpoint.collator(length, run.every_occurrence) if run.idea else collator,
        "windower": windower,
        "parts": Parts(
            run.max_piece_tokens or 0,
            is_asked="max_piece_tokens" not in arguments.chosen,
            is_shared_out="global_batch_size" not in arguments.chosen,
        ),
        "cheap_dropout": run.cheap_dropout,
        "packing": run.packing,
        "layer_decay": run.layer_decay,
        "flags": arguments.group(idea.flags),
        "datasets": [each.questions.name for each in windows],
        "unlabelled": [example.context for passages in arguments.unlabelled for example in passages.examples],
        "augmenter": idea.augment and Augmenter(idea.augment, arguments.group(idea.flags), windows, windower),
    }
