"""The course of a `Trainer` stage: check everything, train, then save logits, answers and scores."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers
from accelerate.utils import broadcast_object_list

from .averaging import average_into
from .errors import InputError, logger
from .files import relative_path
from .hardware import attention_for_any_length, keep_freed_memory, use_every_core
from .logits import FILE_NAME, DatasetLogits, read_logits, write_logits
from .model_card import write_model_card
from .modeling import Checkpoint, load_checkpoint
from .resuming import save_weights, train
from .run_directory import RunDirectory
from .task import Task
from .trainer import QuestionAnsweringTrainer
from .training_arguments import StageArguments
from .window_report import describe_needs
from .windows import Windower, Windows


@attention_for_any_length()
def run_stage(stage: str, task: Task) -> None:
    arguments, training = task.arguments, task.arguments.training
    _check_best_metric(task)
    _prepare_process(arguments)
    checkpoint, models = _load(task)
    facts = {"kind": task.kind, "datasets": task.names, "lineage": asdict(task.lineage)}
    task.prepare(Windower(checkpoint.tokenizer, arguments.windows))
    if arguments.run.dry_run:
        print(describe_needs(task, checkpoint.model.num_parameters()))
        return

    path, writes = Path(str(training.output_dir)), training.process_index == 0
    inputs = task.inputs | models
    if training.do_train and training.world_size > 1:  # It sets the size of a step.
        inputs["number of processes"] = str(training.world_size)
    directory = RunDirectory(path, stage, arguments.to_dict(), inputs)
    needed = writes and directory.begin(arguments.run.overwrite_output_dir, arguments.saves_model)
    if not broadcast_object_list([needed])[0]:
        return
    try:
        trainer = _make_trainer(task, checkpoint)
        if training.do_train:
            weights = train(trainer, path)
        else:
            weights = save_weights(trainer, path) if arguments.saves_model else checkpoint.fingerprint
        if arguments.run.precision == "int8":
            checkpoint.to_int8()
        tables = {}
        for split in filter(task.windows.get, ("eval", "predict")):
            saved = [_saved_logits(trainer, path / split, windows, weights) for windows in task.windows[split]]
            if writes:
                tables[split] = task.save(path, split, saved, weights)
                print(tables[split], flush=True)
        facts |= task.finish(trainer, path, weights) | {"links": _links(arguments, path)}
        if writes:
            if arguments.saves_model:
                write_model_card(path, arguments, task.names["train"], task.lineage, tables)
            directory.finish(**facts, weights_fingerprint=weights, hardware=_hardware(arguments))
            if training.push_to_hub and training.do_train:
                # Not Trainer's own push, which would upload the saved logits, and so the data's text.
                for part in (checkpoint.model, checkpoint.tokenizer):
                    part.push_to_hub(trainer.hub_model_id, token=training.hub_token)
        trainer.accelerator.wait_for_everyone()
    finally:
        directory.release()


def _load(task: Task) -> tuple[Checkpoint, dict[str, str]]:
    """The model to start from, and the fingerprints of the checkpoints that went into it."""
    arguments, others = task.arguments, task.arguments.averaging.average_with
    trains = arguments.training.do_train
    # A mean of readers keeps their answer-type head, even if this run reads no pages.
    for_pages = True if task.kind == "pages" else None if others and not trains else False

    def load(name: str) -> Checkpoint:
        model = replace(arguments.model, model_name_or_path=name)
        return load_checkpoint(model, arguments.windows.max_seq_length, trains, for_pages)

    checkpoint = load(first := arguments.model.model_name_or_path)
    return checkpoint, {"model": checkpoint.fingerprint} | average_into(checkpoint, [first, *others], load)


def _saved_logits(trainer: QuestionAnsweringTrainer, folder: Path, windows: Windows, weights: str) -> DatasetLogits:
    """Compute and save a dataset's logits, unless an earlier attempt has. Only the first process's are whole."""
    path, writes = folder / windows.questions.name / FILE_NAME, trainer.is_world_process_zero()
    saved = DatasetLogits(windows.questions, [])
    if writes and path.exists():
        with suppress(InputError):
            saved = read_logits(path)
    if broadcast_object_list([bool(saved.rows) and saved.weights_fingerprint == weights])[0]:
        return replace(saved, questions=windows.questions)
    saved = replace(trainer.final_logits(windows), weights_fingerprint=weights)
    if writes:
        write_logits(path, saved)
    return saved


def _links(arguments: StageArguments, directory: Path) -> dict[str, str]:
    """Where `Reader` finds the model and the ranker, from the output directory."""
    named = {
        "model_name_or_path": arguments.model.model_name_or_path,
        "candidates_from": arguments.pages.candidates_from,
    }
    return {flag: relative_path(Path(name), directory) for flag, name in named.items() if name and Path(name).is_dir()}


def _check_best_metric(task: Task) -> None:
    """Trainer would find a misspelt metric only at the first validation, which may be hours away."""
    metric = task.arguments.training.metric_for_best_model
    if task.names["eval"] and metric and metric.removeprefix("eval_") not in task.metrics():
        raise InputError(f"--metric_for_best_model {metric} is not measured. Choose from {', '.join(task.metrics())}.")


def _prepare_process(arguments: StageArguments) -> None:
    training = arguments.training
    if training.use_cpu:
        use_every_core()
        keep_freed_memory()
    transformers.set_seed(training.seed)  # Before the model is loaded, since a new head is random.
    transformers.logging.disable_progress_bar()
    if training.disable_tqdm or training.process_index:
        datasets.disable_progress_bars()
    logger.info(", ".join(f"{name} {value}" for name, value in _hardware(arguments).items()))


def _hardware(arguments: StageArguments) -> dict[str, Any]:
    device = arguments.training.device
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "precision": arguments.run.precision,
        "processes": arguments.training.world_size,
        "threads": torch.get_num_threads(),
    }


def _make_trainer(task: Task, checkpoint: Checkpoint) -> QuestionAnsweringTrainer:
    arguments, trained = task.arguments, task.training
    length = arguments.windows.max_seq_length if arguments.run.pad_to_max_length else None
    return QuestionAnsweringTrainer(
        model=checkpoint.model,
        processing_class=checkpoint.tokenizer,
        args=arguments.training,
        data_collator=checkpoint.collator(length, arguments.run.every_occurrence),
        train_dataset=datasets.concatenate_datasets([each.rows for each in trained.windows]) if trained else None,
        sampler=trained.sampler if trained else None,
        eval_dataset=task.windows["eval"] or None,
        validate=task.validate,
        max_piece_tokens=arguments.run.max_piece_tokens or 0,
    )
