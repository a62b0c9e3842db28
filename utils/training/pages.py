"""The steps of a `Trainer` stage on Natural Questions pages: QuesBELM's rankers and readers."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from ..command_line import build
from ..data.examples import AnswerType, QuestionSet
from ..errors import InputError, logger, some_of
from ..models.window_tables import Windows
from ..models.windows import Windower
from ..numerics import Ints
from ..pages.cache import PageSet, join_pages
from ..pages.candidate_scores import SCORES_FILE, CandidateScores, write_scores
from ..pages.candidates import WHOLE_PAGE, DrawnCandidates, DrawnSet
from ..pages.draws import Selection, TrainingDraw
from ..pages.logits import PageLogits, ReadPage, write_pages
from ..pages.saved_runs import ReaderLogits
from ..pages.scoring import score_pages
from ..pages.splits import PageArguments, read_page_splits
from ..pages.stack import Stack, StackingArguments
from ..pages.stacking import TINY, gold_likelihoods, stack_pages
from ..postprocess.combiner import Answers
from ..reporting.tables import page_tables
from ..storage.logits import DatasetLogits
from ..storage.saved_runs import SPLITS, SavedRun
from ..storage.upgrades import page_input_of
from .arguments import StageArguments
from .metric_modules import score_pages_with_module
from .preparing import cached_windows, check_best_metric
from .sampling import MixtureSampler, Pool, RedrawnPool, bootstrap_counts
from .stage import Run


class Rankers:
    """The candidate scores of earlier runs: `hard` draws the negatives, and `selection` cuts what is read."""

    def __init__(self, flags: PageArguments) -> None:
        self.hard = CandidateScores(Path(flags.hard_negatives_from)) if flags.hard_negatives_from else None
        ranking = CandidateScores(Path(flags.candidates_from)) if flags.candidates_from else None
        self.selection = Selection(
            flags.top_level_only, ranking, flags.top_k, flags.min_candidate_score or 0.0, flags.keep_first_paragraph
        )
        by_flag = {"--hard_negatives_from": self.hard, "--candidates_from": ranking}
        self.fingerprints = {flag: scores.fingerprint for flag, scores in by_flag.items() if scores}

    def serve(self, model: Any) -> None:
        """Lay the selected candidates out as this model reads them."""
        self.selection = replace(self.selection, page_input=page_input_of(model))


@dataclass(frozen=True)
class CandidateSet(QuestionSet):
    """The candidates that are read of a dataset's pages, together with those pages."""

    pages: Sequence[ReadPage] = ()


def load_pages(arguments: StageArguments, rankers: Rankers) -> dict[str, list[PageSet]]:
    """Read and check the stage's pages: those of "train", "eval", "predict" and "score"."""
    cache = (arguments.model.cache_dir, arguments.run.overwrite_cache)
    splits = read_page_splits(arguments.data, arguments.pages, arguments.splits, *cache)
    check_best_metric(arguments, page_metrics(splits["eval"]))
    if rankers.selection.scores:  # A page that it lacks must show now, not after training.
        for page in itertools.chain(*splits["score"]):
            rankers.selection.of(page)
    return splits


def page_metrics(validation: Sequence[PageSet]) -> list[str]:
    """What --metric_for_best_model may name."""
    keys = ("f1", "long_f1", "short_f1", "long_best_f1", "short_best_f1")
    return [prefix + key for prefix in ["", *(f"{dataset.name}_" for dataset in validation)] for key in keys] + ["loss"]


def cut_candidates(
    splits: Mapping[str, Sequence[PageSet]], rankers: Rankers, windower: Windower, arguments: StageArguments
) -> dict[str, list[Windows]]:
    """The windows of the validation and test pages' selected candidates, by split."""

    def cut(split: str, dataset: PageSet) -> Windows:
        candidates = select_candidates(dataset, rankers.selection)
        windows = cached_windows(candidates, windower, arguments)
        logger.info(
            f"{split} {dataset.name}: {len(dataset):,} pages; {len(candidates):,} of "
            f"{sum(page.candidate_count for page in candidates.pages):,} candidates, in {len(windows):,} windows"
        )
        return windows

    return {split: [cut(split, dataset) for dataset in splits[split]] for split in SPLITS}


def select_candidates(dataset: PageSet, selection: Selection) -> CandidateSet:
    """The candidates that are read of these pages, laid out as examples."""
    prepared = [selection.prepare(page) for page in dataset]
    examples = [example for _, candidates in prepared for example in candidates]
    return CandidateSet(dataset.name, examples, dataset.labelled, pages=[page for page, _ in prepared])


def with_pages(logits: DatasetLogits) -> PageLogits:
    """Logits of a `CandidateSet`, together with its pages."""
    return PageLogits(cast(CandidateSet, logits.questions).pages, logits)


def draw_training_windows(
    datasets: Sequence[PageSet], rankers: Rankers, windower: Windower, arguments: StageArguments
) -> tuple[list[Windows], MixtureSampler | None]:
    """The windows of gold candidates and of negatives, and an order that alternates between the two."""
    if not datasets:
        return [], None
    pages, flags, training = join_pages(datasets), arguments.pages, arguments.training
    counts = bootstrap_counts(len(pages), training.seed) if flags.bootstrap else np.ones(len(pages), dtype=int)
    if rankers.selection.page_input == "whole":
        return _whole_page_windows(pages, counts, windower, arguments)
    draw = TrainingDraw(pages, counts, flags.top_level_only, rankers.hard, arguments.sampling_seed)
    if draw.unreachable:
        logger.warning(
            f"{pages.name}: the long answers of {len(draw.unreachable):,} pages are not among the candidates "
            f"considered, and are left out of training: {some_of(draw.unreachable)}."
        )
    if not len(draw.positives):
        raise InputError(f"{pages.name} has nothing to train on: no page has a long answer among its candidates.")

    def cut(name: str, draws: Sequence[Ints]) -> tuple[Windows, list[Ints]]:
        """The windows of the distinct candidates drawn, and for each draw the rows of its candidates' windows."""
        pairs, inverse = np.unique(np.concatenate(draws), axis=0, return_inverse=True)
        candidates = DrawnCandidates(pages, pairs, rankers.selection.page_input)
        windows = cached_windows(DrawnSet(name, candidates), windower, arguments)
        return windows, [windows.rows_of(examples) for examples in inverse.reshape(len(draws), -1)]

    positives, (rows,) = cut("positives", [draw.positives])
    # The windows of a gold candidate that lack its short span are the ones that --empty_window_rate thins.
    reached = np.isin(positives.column("example"), positives.column("example")[positives.has_answer])
    empty = (reached & (positives.column("answer_type") == AnswerType.LONG))[rows]
    pool = Pool(rows[~empty], rows[empty], arguments.run.empty_window_rate)

    step = training.train_batch_size * training.world_size * training.gradient_accumulation_steps
    by_steps = training.max_steps / math.ceil(2 * len(pool) / step)
    drawn = draw.negatives(math.ceil(by_steps if training.max_steps > 0 else training.num_train_epochs))
    if not drawn:
        raise InputError(f"{pages.name} has no negatives to train on: every candidate is a gold answer.")
    negatives, epochs = cut("negatives", drawn)
    logger.info(
        f"train {pages.name}: {len(pages):,} pages; an epoch has {len(draw.positives):,} positives and as many "
        f"{'hard' if rankers.hard else 'uniform'} negatives, in {2 * len(pool):,} windows"
    )
    redrawn = RedrawnPool([epoch + len(positives) for epoch in epochs], len(pool))
    return [positives, negatives], MixtureSampler([pool, redrawn], np.full(2, 0.5), arguments.sampling_seed)


def _whole_page_windows(
    pages: PageSet, counts: Ints, windower: Windower, arguments: StageArguments
) -> tuple[list[Windows], MixtureSampler]:
    """Every window with an answer, and --empty_window_rate of the others. Only those are cached."""
    pairs = np.column_stack([np.arange(len(pages)), np.full(len(pages), WHOLE_PAGE)])
    whole = DrawnSet(pages.name, DrawnCandidates(pages, pairs, "whole"))
    windows = cached_windows(whole, windower.thinned(arguments.run.empty_window_rate), arguments)
    if not len(windows) or not windows.has_answer.any():
        raise InputError(f"{pages.name} has nothing to train on: no page has an answer that fits a window.")
    logger.info(
        f"train {pages.name}: {len(pages):,} pages; "
        f"{windows.has_answer.sum():,} of {len(windows):,} windows have an answer"
    )
    rows = windows.rows_of(np.repeat(np.arange(len(pages)), counts))
    return [windows], MixtureSampler([Pool(rows, rows[:0])], np.ones(1), arguments.sampling_seed)


def score_candidates(saved: Sequence[DatasetLogits], arguments: StageArguments) -> dict[str, float]:
    """Long and short F1 of logits for the validation pages, and the loss for a candidate, as training logs them."""
    logits, answers = _answer({"eval": saved, "predict": []}, arguments)
    results = score_pages(answers.answered["eval"], "eval", answers.model.thresholds, score_pages_with_module)
    of_types, of_words = gold_likelihoods(itertools.chain(*logits.datasets["eval"].values()))
    total = -np.log(np.maximum(np.append(of_types, of_words), TINY)).sum()
    return results | {"eval_loss": float(total / max(len(of_types), 1))}


def save_page_answers(run: Run, saved: Mapping[str, Sequence[DatasetLogits]]) -> None:
    """Write each split's pages, candidate scores, answers and scores beside its logits."""
    if not run.writes:
        return
    for split in SPLITS:
        for dataset in map(with_pages, saved[split]):
            write_pages(run.path / split / dataset.name, dataset)
            if not any(page.is_whole for page in dataset.pages):
                write_scores(run.path / split / dataset.name / SCORES_FILE, dataset, run.weights)
    run.save_answers(_answer(saved, run.arguments, [run.saved])[1], page_tables)


def _answer(
    saved: Mapping[str, Sequence[DatasetLogits]], arguments: StageArguments, runs: Sequence[SavedRun] = ()
) -> tuple[ReaderLogits, Answers]:
    """The answers of a stack of one."""
    pages = {split: {each.questions.name: stack_pages([with_pages(each)]) for each in saved[split]} for split in SPLITS}
    logits, settings = (
        ReaderLogits(runs, pages),
        build(StackingArguments, vars(arguments.answers) | vars(arguments.decoding)),
    )
    return logits, Stack.fit("average", logits, settings).predict(logits)
