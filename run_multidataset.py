"""Step 1: train one model on a balanced mix of datasets.

    accelerate launch run_multidataset.py    # the paper's run, on the course's datasets/ folder

    accelerate launch run_multidataset.py --model_name_or_path distilbert/distilbert-base-uncased \\
        --train_file data/train --validation_file data/validation --test_file data/unseen \\
        --do_train --do_eval --do_predict --output_dir runs/multi
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from utils.training.flags import SamplingArguments, exit_if_help

PAPER = {
    "model_name_or_path": "distilbert/distilbert-base-uncased",
    "per_device_train_batch_size": 16,
    "learning_rate": 3e-5,
    "num_train_epochs": 3.0,
    "output_dir": "runs/multi",
}
COURSE_FOLDERS = {
    "train_file": "datasets/indomain_train",
    "validation_file": "datasets/indomain_val",
    "test_file": "datasets/oodomain_val",
}
NO_DATA = """No data was given, and the course's {folder} is not here. Choose one:
  the paper's run:  unpack the CS224N RobustQA data here as datasets/, or run
                    recipes/robustqa_paper.sh hub runs/paper   (MRQA from the Hugging Face Hub)
  your own data:    --train_file FILE... --validation_file FILE...   (see docs/data.md)
  a small sample:   make quickstart"""
FLAGS = [SamplingArguments]  # Besides those that all stages have.

if __name__ == "__main__":
    exit_if_help(__doc__, PAPER, FLAGS)  # Before the imports below, which take seconds.

from utils.command_line import Flags
from utils.errors import InputError, run_script
from utils.models.window_tables import join_windows
from utils.models.windows import Windower
from utils.training.arguments import read_flags, resolve_defaults, splits_with_data, wanted_splits
from utils.training.losses import QUESTION_LOSSES, choose_loss
from utils.training.needs import check_disk
from utils.training.preparing import load_starting_checkpoint, trainer_settings
from utils.training.questions import cut_windows, load_questions, mixture_sampler, save_answers, score_questions
from utils.training.stage import StopOnSigterm, open_run
from utils.training.trainer import QuestionAnsweringTrainer


def course_data() -> Flags:
    """The data flags of the paper's run, on the course's folders."""
    for folder in COURSE_FOLDERS.values():
        if not Path(folder).is_dir():
            raise InputError(NO_DATA.format(folder=folder))
    return {flag: [folder] for flag, folder in COURSE_FOLDERS.items()}


def main(argv: Sequence[str] | None = None) -> None:
    """Train on all the datasets, and save the model and its logits."""
    given = read_flags(__doc__, PAPER, FLAGS, argv)
    if not splits_with_data(given):
        given |= course_data()
    args = resolve_defaults(given, PAPER, FLAGS, wanted_splits(given, trains_unasked=True))

    # 1. Load the data and the model.
    splits = load_questions(args)
    checkpoint = load_starting_checkpoint(args)
    loss = choose_loss(args.run.loss, QUESTION_LOSSES, checkpoint.model.config, len(splits["train"]))

    # 2. Cut each context into overlapping windows.
    windows = cut_windows(splits, Windower(checkpoint.tokenizer, args.windows), args)
    sampler = mixture_sampler(windows["train"], args)  # Each dataset gets its share of every batch.
    if args.run.dry_run:
        from utils.training.forecasts.dry_run import forecast_questions

        forecast_questions(windows, sampler, loss, checkpoint, args)
        return

    with open_run("run_multidataset.py", args, splits, checkpoint) as run:
        if run.is_finished:
            return
        check_disk(run, checkpoint.model, sampler, windows)

        # 3. Train, or go on from where an earlier attempt stopped.
        trainer_class = args.idea.trainer or QuestionAnsweringTrainer  # That of --idea is a subclass.
        trainer = trainer_class(
            **trainer_settings(checkpoint, args, windows["train"]),
            train_dataset=join_windows(windows["train"]),
            sampler=sampler,
            loss=loss,
            eval_dataset=windows["eval"] or None,
            validate=partial(score_questions, arguments=args),
        )
        with StopOnSigterm(trainer).listening():
            if run.needs_training:
                trainer.train(resume_from_checkpoint=run.progress.last_checkpoint)
            run.save_model(trainer)

        # 4. Predict, and save the logits that run_ensemble.py combines.
        if args.run.precision == "int8":
            checkpoint.to_int8()
        save_answers(run, run.save_logits(trainer, windows))
        run.finish(trainer)


if __name__ == "__main__":
    run_script(main)
