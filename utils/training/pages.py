"""What QuesBELM's rankers and readers train on: gold candidates, and as many negatives."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, logger, some_of
from ..models.window_tables import Windows
from ..models.windows import Windower
from ..numerics import Ints
from ..pages.cache import PageSet, join_pages
from ..pages.candidate_scores import CandidateScores, GuessedScores
from ..pages.candidates import WHOLE_PAGE, DrawnCandidates, DrawnSet
from ..pages.draws import Selection, TrainingDraw
from ..pages.page_splits import read_page_splits
from ..storage.upgrades import page_input_of
from .arguments import StageArguments, global_batch_size
from .forecasts.costs import read_forecasts
from .preparing import cached_windows, check_best_metric
from .sampling import MixtureSampler, Pool, RedrawnPool, at_most, bootstrap_counts

EMPTY_WINDOWS = 3  # A stream of the seed, beside those in pages/draws.py.


class Rankers:
    """The candidate scores of earlier runs: `hard` draws the negatives, and `selection` cuts what is read."""

    def __init__(self, arguments: StageArguments) -> None:
        flags = arguments.pages
        self.hard, ranking = (_scores_of(run, arguments) for run in (flags.hard_negatives_from, flags.candidates_from))
        least = 0.0 if isinstance(ranking, GuessedScores) else flags.min_candidate_score or 0.0
        self.selection = Selection(flags.top_level_only, ranking, flags.top_k, least, flags.keep_first_paragraph)
        by_flag = {"--hard_negatives_from": self.hard, "--candidates_from": ranking}
        self.fingerprints = {flag: scores.fingerprint for flag, scores in by_flag.items() if scores}

    def serve(self, model: Any) -> None:
        """Lay the selected candidates out as this model reads them."""
        self.selection = replace(self.selection, page_input=page_input_of(model))


def _scores_of(run: str | None, arguments: StageArguments) -> CandidateScores | GuessedScores | None:
    if not run:
        return None
    return GuessedScores() if run in read_forecasts(arguments.run.forecast_dir) else CandidateScores(Path(run))


def load_pages(arguments: StageArguments, rankers: Rankers) -> dict[str, list[PageSet]]:
    """Read and check the stage's pages: those of "train", "eval", "predict" and "score". A dry run keeps a sample."""
    cache = (arguments.model.cache_dir, arguments.run.overwrite_cache)
    splits = read_page_splits(arguments.data, arguments.pages, arguments.splits, *cache, arguments.run.dry_run)
    check_best_metric(arguments, page_metrics(splits["eval"]))
    read = [*splits["eval"], *splits["predict"], *splits["score"]]
    for scores, datasets in [(rankers.hard, splits["train"]), (rankers.selection.scores, read)]:
        if scores:  # A page that it lacks must show now, not after training.
            for page in itertools.chain(*datasets):
                scores.of(page)
    return splits


def page_metrics(validation: Sequence[PageSet]) -> list[str]:
    """What --metric_for_best_model may name."""
    keys = ("f1", "long_f1", "short_f1", "long_best_f1", "short_best_f1")
    return [prefix + key for prefix in ["", *(f"{dataset.name}_" for dataset in validation)] for key in keys] + ["loss"]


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

    def cut(name: str, draws: Sequence[Ints]) -> tuple[Windows, Ints]:
        """The windows of the distinct candidates drawn, and for each draw the numbers of its candidates."""
        pairs, numbers = np.unique(np.concatenate(draws), axis=0, return_inverse=True)
        candidates = DrawnCandidates(pages, pairs, rankers.selection.page_input)
        return cached_windows(DrawnSet(name, candidates), windower, arguments), numbers.reshape(len(draws), -1)

    positives, (gold,) = cut("positives", [draw.positives])
    size = len(_epoch_pool(positives, gold, 0, arguments))
    step = global_batch_size(training)
    by_steps = training.max_steps / math.ceil(2 * size * pages.scale / step)
    drawn = draw.negatives(math.ceil(by_steps if training.max_steps > 0 else training.num_train_epochs))
    if not drawn:
        raise InputError(f"{pages.name} has no negatives to train on: every candidate is a gold answer.")
    negatives, epochs = cut("negatives", drawn)
    logger.info(
        f"train {pages.name}: {len(pages):,} pages; an epoch has {len(draw.positives):,} positives and as many "
        f"{'hard' if rankers.hard else 'uniform'} negatives, in {2 * size:,} windows"
    )
    of_positives = [_epoch_pool(positives, gold, epoch, arguments) for epoch in range(len(epochs))]
    of_negatives = [_epoch_pool(negatives, own, epoch, arguments, len(positives)) for epoch, own in enumerate(epochs)]
    pools = [RedrawnPool(of_positives, size), RedrawnPool(of_negatives, size)]
    return [positives, negatives], MixtureSampler(pools, np.full(2, 0.5), arguments.sampling_seed)


def _epoch_pool(
    windows: Windows, candidates: Ints, epoch: int, arguments: StageArguments, first_index: int = 0
) -> Pool:
    """These candidates' windows that hold a short answer, and a fresh draw of --max_empty_windows of each one's others.

    So a table of hundreds of windows weighs little more than a paragraph.
    """
    example, rows = windows.column("example"), windows.rows_of(candidates)
    owner = np.repeat(np.arange(len(candidates)), np.bincount(example, minlength=len(windows.questions))[candidates])
    kept = windows.has_answer[rows]
    random = np.random.default_rng([arguments.sampling_seed, EMPTY_WINDOWS, first_index, epoch])
    kept[~kept] = at_most(arguments.pages.max_empty_windows, owner[~kept], random)
    rows = rows[kept]
    # --empty_window_rate thins those further, where the candidate has a short answer in another window.
    optional = np.isin(example[rows], example[windows.has_answer]) & ~windows.has_answer[rows]
    return Pool(rows[~optional] + first_index, rows[optional] + first_index, arguments.run.empty_window_rate)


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
