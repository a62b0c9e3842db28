"""The steps of a `Trainer` stage on questions with one context each. pages.py has their twins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..data.examples import QuestionSet, draw_questions, gold_answers_kept, with_every_occurrence
from ..data.splits import Splits, read_splits
from ..errors import InputError, logger, some_of
from ..models.window_tables import Windows
from ..models.windows import Windower
from ..postprocess.answered import AnsweredQuestions
from ..postprocess.combining import predict_dataset
from ..postprocess.ensemble import Ensemble, ExpertLogits, validate
from ..reporting.tables import rules_note, score_tables
from ..storage.logits import DatasetLogits
from ..storage.saved_run import SPLITS
from .arguments import StageArguments
from .messages import describe_windows, warn_of_long_answers
from .metric_modules import score_with_modules
from .preparing import cached_windows, check_best_metric, starting_models_abstain
from .sampling import MixtureSampler, Pool, bootstrap_counts, training_pool
from .stage import Run

SAMPLE_QUESTIONS = 1000


@dataclass(frozen=True)
class QuestionSample(QuestionSet):
    """The part of a dataset from which a recipe's dry run forecasts. Each question stands for `scale` of them."""

    scale: float = 1.0

    @classmethod
    def of(cls, whole: QuestionSet) -> QuestionSet:
        """A sample of a dataset."""
        drawn = draw_questions(whole, SAMPLE_QUESTIONS, 0).examples
        return cls(
            whole.name, drawn, whole.labelled, whole.may_abstain, whole.language, len(whole) / max(len(drawn), 1)
        )


def load_questions(arguments: StageArguments, one_training_set: bool = False) -> Splits:
    """Read and check the stage's training, validation and test datasets."""
    splits = read_splits(
        arguments.data,
        arguments.splits,
        arguments.model.cache_dir,
        bool(arguments.distilling.teacher),
        starting_models_abstain(arguments),
    )
    if wanted := arguments.flags.get("expert_on"):
        names = [dataset.name for dataset in splits["train"]]
        if wanted not in names:
            raise InputError(f"--expert_on {wanted}: the training datasets are {some_of(names) or 'none'}.")
        splits["train"] = [splits["train"][names.index(wanted)]]
    if one_training_set and len(names := [dataset.name for dataset in splits["train"]]) > 1:
        raise InputError(
            f"An expert trains on one dataset, and --train_file names {some_of(names)}. "
            "Give one of them, choose one with --expert_on NAME, or train on all with run_multidataset.py."
        )
    check_best_metric(arguments, question_metrics(splits["eval"]))
    if arguments.run.forecast_dir:
        return {split: list(map(QuestionSample.of, datasets)) for split, datasets in splits.items()}
    return splits


def question_metrics(validation: Sequence[QuestionSet]) -> list[str]:
    """What --metric_for_best_model may name."""
    prefixes = ["", "macro_", *(f"{dataset.name}_" for dataset in validation)]
    prefixes += ["best_"] if any(dataset.may_abstain and dataset.has_unanswerable for dataset in validation) else []
    return [prefix + key for prefix in prefixes for key in ("f1", "exact_match")] + ["loss"]


def cut_windows(splits: Splits, windower: Windower, arguments: StageArguments) -> dict[str, list[Windows]]:
    """The windows of every dataset, by split. What was cut or left out goes to the log."""

    def cut(split: str, questions: QuestionSet) -> Windows:
        if split == "train" and arguments.run.every_occurrence:
            questions = replace(questions, examples=[with_every_occurrence(example) for example in questions.examples])
        if split != "train" and arguments.run.max_windows:
            from ..text.passages import PassageSize, with_best_passages

            size = PassageSize.for_window(arguments.windows.max_seq_length, arguments.windows.doc_stride)
            examples = with_best_passages(questions.examples, arguments.run.max_windows, size)
            questions = replace(questions, examples=examples)
        windows = cached_windows(questions, windower, arguments)
        logger.info(describe_windows(split, windows, windower.question_limit, arguments.decoding.max_answer_length))
        warn_of_long_answers(windows, arguments.decoding.max_answer_length)
        return windows

    return {split: [cut(split, questions) for questions in datasets] for split, datasets in splits.items()}


def mixture_sampler(datasets: Sequence[Windows], arguments: StageArguments) -> MixtureSampler | None:
    """The training order, in which each dataset has its share of every batch. None if there is nothing to train."""
    if not datasets:
        return None
    pools: list[Pool] = []
    for number, windows in enumerate(datasets):
        size, first_index = len(windows.questions), sum(map(len, datasets[:number]))
        counts = bootstrap_counts(size, arguments.training.seed) if arguments.pages.bootstrap else None
        pools.append(training_pool(windows, arguments.run.empty_window_rate, first_index, counts))
        if not len(pools[-1]):
            raise InputError(
                f"{windows.questions.name} has nothing to train on: none of its answers lies within a window. "
                "Check that they occur in their contexts, or raise --max_seq_length and --doc_stride."
            )
    return MixtureSampler(pools, arguments.sampling.shares([len(pool) for pool in pools]), arguments.sampling_seed)


def score_questions(saved: Sequence[DatasetLogits], arguments: StageArguments) -> dict[str, float]:
    """F1 and exact match of logits for the validation files, as training logs them."""
    answered = [AnsweredQuestions(logits.questions, predict_dataset([logits], arguments.decoding)) for logits in saved]
    return validate(answered, arguments.decoding, score_with_modules)[2]


def save_answers(run: Run, saved: Mapping[str, Sequence[DatasetLogits]]) -> None:
    """Decode each split's logits as an ensemble of one, and write the answers and scores beside them."""
    if not run.writes:
        return
    logits = ExpertLogits([run.directory.run], {split: [[dataset] for dataset in saved[split]] for split in SPLITS})
    answers = Ensemble.fit("product", logits, run.arguments.decoding, calibrate=False).predict(logits)
    asked = {split: [dataset.questions for dataset in saved[split]] for split in SPLITS}
    for split in SPLITS if run.arguments.run.max_windows else ():
        answers.results |= _gold_kept(split, asked[split])
    run.notes.append(note := rules_note([*asked["eval"], *asked["predict"]]))
    run.notes += [
        f"The run always answers, so it gets the questions of {questions.name} without an answer wrong."
        for questions in [*asked["eval"], *asked["predict"]]
        if questions.has_unanswerable and not questions.may_abstain
    ]
    run.save_answers(answers, partial(score_tables, note=note))


def _gold_kept(split: str, datasets: Sequence[QuestionSet]) -> dict[str, float]:
    """The percentage of the gold answers that are in the passages read, for each dataset and pooled."""
    examples = {f"{split}_{dataset.name}": dataset.examples for dataset in datasets}
    examples[split] = [example for dataset in datasets for example in dataset.examples]
    counts = {prefix: gold_answers_kept(listed) for prefix, listed in examples.items()}
    return {f"{prefix}_gold_kept": 100 * kept / total for prefix, (kept, total) in counts.items() if total}
