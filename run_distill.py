"""Distil a teacher into one small model. The training questions need no answers; those that they have are used too.

    accelerate launch run_distill.py --teacher runs/ensemble --model_name_or_path deepset/tinyroberta-squad2 \\
        --train_file data/labelled unlabelled=data/questions --validation_file data/validation \\
        --do_train --do_eval --output_dir runs/student

The teacher is a run, the output of run_ensemble.py, or a model on the Hub, with any tokenizer.
"""

from collections.abc import Sequence
from functools import partial

from utils.training.flags import SamplingArguments, TeacherArguments, exit_if_help

DEFAULTS = {
    "per_device_train_batch_size": 16,
    "learning_rate": 3e-5,
    "num_train_epochs": 3.0,
    "sampling": "temperature",
}
FLAGS = [TeacherArguments, SamplingArguments]  # Besides those that all stages have.

if __name__ == "__main__":
    exit_if_help(__doc__, DEFAULTS, FLAGS)  # Before the imports below, which take seconds.

from utils.errors import InputError, run_script
from utils.models.loaded_runs import Runtime
from utils.models.window_tables import join_windows
from utils.models.windows import Windower
from utils.training.arguments import read_flags, resolve_defaults, wanted_splits
from utils.training.losses import DISTILLATION_LOSSES, choose_loss, usual_loss
from utils.training.needs import check_disk
from utils.training.preparing import load_starting_checkpoint, trainer_settings
from utils.training.questions import cut_windows, load_questions, mixture_sampler, save_answers, score_questions
from utils.training.stage import StopOnSigterm, open_run
from utils.training.teacher import Teacher, with_targets
from utils.training.trainer import QuestionAnsweringTrainer


def main(argv: Sequence[str] | None = None) -> None:
    """Train a student on the teacher's start and end distributions, and save the model and its logits."""
    given = read_flags(__doc__, DEFAULTS, FLAGS, argv)
    args = resolve_defaults(given, DEFAULTS, FLAGS, wanted_splits(given, trains_unasked=True) | {"train"})
    if args.run.every_occurrence:
        raise InputError("--every_occurrence is not for distillation: the teacher says which occurrences count.")
    if args.idea.augment:
        raise InputError("An idea that augments is not for distillation: the teacher has labelled the unchanged text.")

    # 1. Load the teacher, the data and the student.
    runtime = Runtime(args.training.device, args.run.precision, args.model.trust_remote_code, args.model.cache_dir)
    teacher = Teacher(args.distilling.teacher, runtime)
    splits = load_questions(args)
    checkpoint = load_starting_checkpoint(args)
    loss = choose_loss(args.run.loss, DISTILLATION_LOSSES, checkpoint.model.config, len(splits["train"]))

    # 2. Cut each context into the student's windows.
    windows = cut_windows(splits, Windower(checkpoint.tokenizer, args.windows), args)
    untaught = mixture_sampler(windows["train"], args)  # It has about the length of the real epoch.
    if args.run.dry_run:
        from utils.training.forecasts.dry_run import forecast_questions

        forecast_questions(windows, untaught, usual_loss, checkpoint, args)  # There are no soft labels yet.
        return

    with open_run("run_distill.py", args, splits, checkpoint, {"teacher": teacher.fingerprint}, teacher.names) as run:
        if run.is_finished:
            return
        check_disk(run, checkpoint.model, untaught, windows)

        # 3. Label the windows with the teacher's distributions. Its logits are computed once, and kept.
        taught = []
        for dataset in windows["train"] if run.needs_training else ():
            labels = teacher.soft_labels(
                dataset.questions, args.distilling.teacher_temperature, args.run.overwrite_cache
            )
            taught.append(with_targets(dataset, labels, args.distilling.gold_weight))
        teacher.unload()

        # 4. Train, or go on from where an earlier attempt stopped.
        trainer_class = args.idea.trainer or QuestionAnsweringTrainer  # That of --idea is a subclass.
        trainer = trainer_class(
            **trainer_settings(checkpoint, args, taught),
            train_dataset=join_windows(taught),
            sampler=mixture_sampler(taught, args),
            loss=loss,
            eval_dataset=windows["eval"] or None,
            validate=partial(score_questions, arguments=args),
        )
        with StopOnSigterm(trainer).listening():
            if run.needs_training:
                trainer.train(resume_from_checkpoint=run.progress.last_checkpoint)
            run.save_model(trainer)

        # 5. Predict, and save the student's logits.
        save_answers(run, run.save_logits(trainer, windows))
        run.finish(trainer)


if __name__ == "__main__":
    run_script(main)
