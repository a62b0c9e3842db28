"""Step 2: fine-tune a checkpoint on one dataset, and save its logits for run_ensemble.py.

    accelerate launch run_expert.py --model_name_or_path runs/multi --train_file data/train/squad \\
        --validation_file data/validation --test_file data/unseen \\
        --do_train --do_eval --do_predict --output_dir runs/experts/squad

With --lora_rank 8 the expert is a small adapter. Without --do_train it only saves logits, for any model:

    accelerate launch run_expert.py --model_name_or_path distilbert/distilbert-base-cased-distilled-squad \\
        --test_file data/unseen --do_predict --output_dir runs/untouched

With --average_with it makes one model from several:

    accelerate launch run_expert.py --model_name_or_path runs/experts/squad \\
        --average_with runs/experts/newsqa runs/experts/nat_questions --output_dir runs/average

Given Natural Questions pages, it trains and runs QuesBELM's rankers and readers, by default with batches
of 24 for 4 epochs at 3e-5:

    accelerate launch run_expert.py --model_name_or_path runs/squad2 --train_file nq/train.jsonl.gz --bootstrap \\
        --hard_negatives_from runs/ranker --validation_file nq/dev.jsonl.gz --candidates_from runs/ranker --top_k 4 \\
        --do_train --do_eval --output_dir runs/readers/1
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from utils.postprocess.decoding import ThresholdArguments
from utils.training.flags import AdapterArguments, AveragingArguments, ExpertArguments, PageArguments, exit_if_help

PAPER = {"per_device_train_batch_size": 16, "learning_rate": 3e-6, "max_steps": 2000}
QUESBELM_PAPER = {"per_device_train_batch_size": 24, "learning_rate": 3e-5, "num_train_epochs": 4.0}
# Besides those that all stages have:
FLAGS = [ExpertArguments, AveragingArguments, AdapterArguments, PageArguments, ThresholdArguments]

if __name__ == "__main__":
    exit_if_help(__doc__, PAPER, FLAGS)  # Before the imports below, which take seconds.

from utils.errors import run_script
from utils.models.averaging import check_can_average
from utils.models.checkpoints import Checkpoint
from utils.models.window_tables import Windows, join_windows, remove_from_cache
from utils.models.windows import Windower
from utils.training.arguments import StageArguments, read_flags, resolve_defaults, wanted_splits
from utils.training.forecasts.dry_run import forecast_pages, forecast_questions
from utils.training.losses import PAGE_LOSSES, QUESTION_LOSSES, choose_loss
from utils.training.needs import check_disk
from utils.training.pages import (
    Rankers,
    draw_training_windows,
    is_for_pages,
    load_pages,
    save_page_answers,
    save_page_logits,
    save_score_shards,
    score_candidates,
    shard_pages,
)
from utils.training.preparing import load_starting_checkpoint, trainer_settings
from utils.training.questions import cut_windows, load_questions, mixture_sampler, save_answers, score_questions
from utils.training.stage import Run, StopOnSigterm, open_run
from utils.training.trainer import QuestionAnsweringTrainer


def load_model(args: StageArguments, for_pages: bool) -> Checkpoint:
    """The model of --model_name_or_path. Its weights become the mean of its own and those of any --average_with."""
    mean = load_starting_checkpoint(args, for_pages)
    for count, name in enumerate(args.averaging.average_with, 2):
        other = load_starting_checkpoint(args, for_pages, name)
        check_can_average(mean, other)
        for weight, other_weight in zip(mean.model.parameters(), other.model.parameters(), strict=True):
            weight.data.lerp_(other_weight.data, 1 / count)
        mean.averaged_with[f"model {count}"] = other.fingerprint
    return mean


def train(run: Run, start: Checkpoint, windows: list[Windows], **method: Any) -> QuestionAnsweringTrainer:
    """Train, or go on from where an earlier attempt stopped. `method` is the sampler, the loss and the validation."""
    args = run.arguments
    trainer_class = args.idea.trainer or QuestionAnsweringTrainer  # That of --idea is a subclass.
    trainer = trainer_class(
        **trainer_settings(start, args, windows),
        train_dataset=join_windows(windows),
        **method,
    )
    with StopOnSigterm(trainer).listening():
        if run.needs_training:
            trainer.train(resume_from_checkpoint=run.progress.last_checkpoint)
        run.save_model(trainer)
    if args.run.precision == "int8":
        start.to_int8()
    return trainer


def run_on_questions(args: StageArguments) -> None:
    """Fine-tune an expert, and save it with its logits."""
    # 1. Load the data and the model.
    splits = load_questions(args, one_training_set=True)
    checkpoint = load_model(args, for_pages=False)
    loss = choose_loss(args.run.loss, QUESTION_LOSSES, checkpoint.model.config, len(splits["train"]))

    # 2. Cut each context into overlapping windows, and fix the order of training.
    windows = cut_windows(splits, Windower(checkpoint.tokenizer, args.windows), args)
    sampler = mixture_sampler(windows["train"], args)
    if args.run.dry_run:
        forecast_questions(windows, sampler, loss, checkpoint, args)
        return

    with open_run("run_expert.py", args, splits, checkpoint) as run:
        if run.is_finished:
            return
        check_disk(run, checkpoint.model, sampler, windows)

        # 3. Train. Without --do_train this only saves a mean or a merged adapter.
        validation = {"eval_dataset": windows["eval"] or None, "validate": partial(score_questions, arguments=args)}
        trainer = train(run, checkpoint, windows["train"], sampler=sampler, loss=loss, **validation)

        # 4. Predict, and save the logits that run_ensemble.py combines.
        save_answers(run, run.save_logits(trainer, windows))
        run.finish(trainer)


def run_on_pages(args: StageArguments) -> None:
    """Train one of QuesBELM's rankers or readers, and save it with its logits."""
    # 1. Load the data and the model, which gets a head for the answer type.
    rankers = Rankers(args)  # The earlier runs that choose a page's negatives and candidates, if any.
    splits = load_pages(args, rankers)
    checkpoint = load_model(args, for_pages=True)
    rankers.serve(checkpoint.model)
    usual = "whole_page" if rankers.selection.page_input == "whole" else None
    loss = choose_loss(args.run.loss or usual, PAGE_LOSSES, checkpoint.model.config, min(len(splits["train"]), 1))

    # 2. Pages that are only read will be cut into windows a shard at a time, as the model comes to them.
    windower = Windower(checkpoint.tokenizer, args.windows)
    shards = shard_pages(splits, rankers.selection, windower, args)
    if args.run.dry_run:
        forecast_pages(splits, rankers, shards, loss, checkpoint, args)
        return

    with open_run("run_expert.py", args, splits, checkpoint, rankers.fingerprints) as run:
        if run.is_finished:
            return

        # 3. Train. Each epoch has the gold candidates, and as many negatives.
        windows, sampler = draw_training_windows(splits["train"] if run.needs_training else [], rankers, windower, args)
        check_disk(run, checkpoint.model, sampler, shards)
        validation = {"eval_dataset": shards["eval"] or None, "validate": partial(score_candidates, arguments=args)}
        trainer = train(run, checkpoint, windows, sampler=sampler, loss=loss, **validation)
        trainer.release_training_data()
        remove_from_cache(windows)  # They were drawn for this run alone.

        # 4. Predict, and save the logits that run_quesbelm.py stacks, and the scores that later stages cut by.
        save_page_logits(run, trainer, shards)
        save_page_answers(run)
        run.facts["score_files"] = save_score_shards(run, trainer, shards["score"])
        run.finish(trainer)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the stage on questions or on pages, whichever its files hold."""
    given = read_flags(__doc__, PAPER, FLAGS, argv)
    wanted = wanted_splits(given, trains_unasked=False)
    if is_for_pages(given, wanted):
        run_on_pages(resolve_defaults(given, QUESBELM_PAPER, FLAGS, wanted))
    else:
        run_on_questions(resolve_defaults(given, PAPER, FLAGS, wanted))


if __name__ == "__main__":
    run_script(main)
