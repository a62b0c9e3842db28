"""The steps of a `Trainer` stage on pages: read them, draw what it trains on, and predict a shard at a time."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from accelerate.utils import broadcast_object_list
from torch.utils.data import DataLoader, Dataset
from tqdm.auto import tqdm

from ..command_line import Flags, build
from ..data.examples import QuestionSet
from ..data.splits import FILE_FLAGS, DataArguments, arrange_splits
from ..errors import InputError, logger, some_of
from ..limits import usable_cores
from ..models.batching import groups
from ..models.window_tables import Windows, windows_in_memory
from ..models.windows import Windower
from ..numerics import Ints
from ..pages.answered_pages import score_pages
from ..pages.cache import PageSet, join_pages, open_pages
from ..pages.draws import (
    SCORES_FILE,
    CandidateScores,
    GuessedScores,
    Selection,
    TrainingDraw,
    weights_of_shard,
    write_scores,
)
from ..pages.formats import holds_pages
from ..pages.layout import WHOLE_PAGE, DrawnCandidates, DrawnSet
from ..pages.page_logits import PageLogits, ReadPage
from ..pages.probabilities import TINY, StackedPage, gold_likelihoods, stack_pages
from ..pages.reader_logits import ReaderLogits, is_saved, stream_pages, write_shards
from ..pages.stack import Stack, StackingArguments
from ..reporting.tables import page_tables
from ..storage.logits import DatasetLogits
from ..storage.saved_run import SPLITS
from ..storage.upgrades import page_input_of
from .arguments import StageArguments, global_batch_size
from .flags import PAGE_ONLY_FLAGS, PageArguments
from .forecasts.costs import read_forecasts
from .page_metric import score_pages_with_module
from .preparing import cached_windows, check_best_metric
from .sampling import MixtureSampler, Pool, RedrawnPool, at_most, bootstrap_counts
from .stage import Run
from .trainer import QuestionAnsweringTrainer

EMPTY_WINDOWS = 3  # A stream of the seed, beside those in pages/draws.py.

SHARD_CANDIDATES = 10_000
SHARD_PAGES = 1000
MOST_WORKERS = 4


def data_holds_pages(
    data: DataArguments, pages: PageArguments, splits: Iterable[str], cache_dir: str | None = None
) -> bool:
    """Whether a stage's first source holds pages. A later source of the other kind is an error when read."""
    sources = [source for split in FILE_FLAGS if split in splits for source in data.sources(split, cache_dir)]
    sources = sources or (data.sources("train", cache_dir) if data.validation_split else [])
    return bool(pages.score_file) or any(map(holds_pages, sources[:1]))


def read_page_splits(
    data: DataArguments,
    pages: PageArguments,
    wanted: set[str],
    cache_dir: str | None,
    rebuild: bool,
    sampled: bool = False,
) -> dict[str, list[PageSet]]:
    """The page sets of "train", "eval", "predict" and "score"; if `sampled`, only a sample of each."""
    seed = data.subset_seed if sampled else None
    sources = data.sources_by_split(wanted, cache_dir) | {"score": data.resolve(pages.score_file, cache_dir)}
    read = {split: [open_pages(source, cache_dir, rebuild, seed) for source in sources[split]] for split in sources}
    if unlabelled := [dataset.name for dataset in read["train"] + read["eval"] if not dataset.labelled]:
        raise InputError(f"{unlabelled[0]} has no annotations, so it can only be a --test_file or a --score_file.")

    def draw(dataset: PageSet, split: str) -> PageSet:
        limit = pages.max_score_samples if split == "score" else data.limit(split)
        return dataset.draw(limit, data.subset_seed) if limit else dataset

    return arrange_splits(read, data, wanted | {"score"}, draw, "pages", lambda dataset: dataset.ids)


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


@dataclass(frozen=True)
class CandidateSet(QuestionSet):
    """The candidates that are read of some pages, together with those pages."""

    pages: Sequence[ReadPage] = ()


def with_pages(logits: DatasetLogits) -> PageLogits:
    """Logits of a `CandidateSet`, together with its pages."""
    return PageLogits(cast(CandidateSet, logits.questions).pages, logits)


@dataclass(frozen=True)
class PageShards(Dataset[Windows]):
    """Each item is the windows of a shard of pages, laid out and tokenised only when it is asked for.

    When it is iterated, `workers` processes prepare the next shards meanwhile.
    """

    datasets: Sequence[PageSet]
    selection: Selection
    windower: Windower
    workers: int

    @cached_property
    def shards(self) -> list[PageSet]:
        """The datasets, cut into shards."""
        return [shard for dataset in self.datasets for shard in _shards_of(dataset)]

    def __len__(self) -> int:
        return len(self.shards)

    def __getitem__(self, index: int) -> Windows:
        shard = self.shards[index]
        prepared = [self.selection.prepare(page) for page in shard]
        examples = [example for _, candidates in prepared for example in candidates]
        candidates = CandidateSet(shard.name, examples, shard.labelled, pages=[page for page, _ in prepared])
        return windows_in_memory(candidates, self.windower)

    def __iter__(self) -> Iterator[Windows]:
        if not self.workers or len(self) < 2:
            return map(self.__getitem__, range(len(self)))
        return iter(DataLoader(self, batch_size=None, num_workers=min(self.workers, len(self)), prefetch_factor=1))

    def of(self, *datasets: PageSet) -> "PageShards":
        """Other pages, read in the same way."""
        return replace(self, datasets=datasets)


def _shards_of(dataset: PageSet) -> list[PageSet]:
    numbered = groups(range(len(dataset)), SHARD_PAGES, lambda page: len(dataset[page].candidates), SHARD_CANDIDATES)
    return [replace(dataset, entries=[dataset.entries[page] for page in pages]) for pages in numbered]


def shard_pages(
    splits: Mapping[str, Sequence[PageSet]], selection: Selection, windower: Windower, arguments: StageArguments
) -> dict[str, PageShards]:
    """The shards of "eval", "predict" and "score". Unless told, a GPU gets workers and a CPU keeps its cores."""
    training, workers = arguments.training, arguments.run.preprocessing_num_workers
    if workers is None:
        spare = usable_cores() // training.world_size - 1
        workers = 0 if training.device.type == "cpu" else min(max(spare, 0), MOST_WORKERS)
    # Validation is part of training, where a worker that died of SIGTERM would cost the checkpoint.
    counts = {"eval": 0, "predict": workers, "score": workers}
    return {split: PageShards(splits[split], selection, windower, count) for split, count in counts.items()}


def stack_of_one(arguments: StageArguments) -> Stack:
    """What answers for the stage's own model, before its thresholds are fitted."""
    return Stack(settings=build(StackingArguments, vars(arguments.answers) | vars(arguments.decoding)))


def score_candidates(shards: Iterable[DatasetLogits], arguments: StageArguments) -> dict[str, float]:
    """Long and short F1 of logits for the validation pages, and the loss for a candidate, as training logs them."""
    stack = stack_of_one(arguments)
    answered: dict[str, list[StackedPage]] = {}
    loss, candidates = 0.0, 0
    for shard in map(with_pages, shards):
        of_types, of_words = gold_likelihoods(stack_pages([shard]))
        loss -= np.log(np.maximum(np.append(of_types, of_words), TINY)).sum()
        candidates += len(of_types)
        answered.setdefault(shard.name, []).extend(stack.answers_only(shard))
    logits = ReaderLogits((), {"eval": answered, "predict": {}})
    answers = Stack.fit("average", logits, stack.settings).predict(logits)
    results = score_pages(answers.answered["eval"], "eval", answers.model.thresholds, score_pages_with_module)
    return results | {"eval_loss": float(loss / max(candidates, 1))}


def save_page_logits(run: Run, trainer: QuestionAnsweringTrainer, shards: Mapping[str, PageShards]) -> None:
    """Compute and save the logits of each validation and test dataset, unless an earlier attempt has."""
    for split, dataset in [(name, dataset) for name in SPLITS for dataset in shards[name].datasets]:
        own, folder = shards[split].of(dataset), run.path / split / dataset.name
        limit = own.windower.question_limit
        run.note_cut_questions(split, dataset.name, sum(own.windower.count(page.question) > limit for page in dataset))
        has_scores = own.selection.page_input != "whole"
        if broadcast_object_list([run.writes and is_saved(folder, run.weights, has_scores)])[0]:
            continue
        logger.info(f"{split} {dataset.name}: {len(dataset):,} pages")
        computed = _computed(run, trainer, own)
        if run.writes:
            write_shards(folder, computed, run.weights)
        for _ in computed:  # The other processes do their share of the work.
            pass


def save_page_answers(run: Run) -> None:
    """Answer the pages from their saved logits, as a stack of one, and write the answers and scores beside those."""
    if not run.writes:
        return
    stack = stack_of_one(run.arguments)

    def answered(split: str, name: str) -> list[StackedPage]:
        return [
            kept for page in stream_pages(run.path / split / name, run.weights) for kept in stack.answers_only(page)
        ]

    pages = {split: {name: answered(split, name) for name in run.names[split]} for split in SPLITS}
    logits = ReaderLogits([run.directory.run], pages)
    run.save_answers(Stack.fit("average", logits, stack.settings).predict(logits), page_tables)


def save_score_shards(run: Run, trainer: QuestionAnsweringTrainer, scored: PageShards) -> list[str]:
    """Score the shards that a stopped attempt has not left. Returns all of the run's files of candidate scores."""
    if scored.selection.page_input == "whole":
        return []
    shards = {
        f"scores/{dataset.name}/{number:05}.parquet": shard
        for dataset in scored.datasets
        for number, shard in enumerate(_shards_of(dataset))
    }
    missing = [file for file in shards if run.writes and weights_of_shard(run.path / file) != run.weights]
    (missing,) = broadcast_object_list([missing])
    computed = _computed(run, trainer, scored.of(*(shards[file] for file in missing)))
    for file, logits in zip(missing, computed, strict=True):
        if run.writes:
            write_scores(run.path / file, logits, run.weights)
    return [*(f"{split}/{name}/{SCORES_FILE}" for split in SPLITS for name in run.names[split]), *shards]


def _computed(run: Run, trainer: QuestionAnsweringTrainer, shards: PageShards) -> Iterator[PageLogits]:
    hidden = trainer.args.disable_tqdm or not run.writes or len(shards) < 2
    for windows in tqdm(shards, "Reading pages", unit="shard", disable=hidden):
        yield with_pages(trainer.compute_logits(windows))


def is_for_pages(given: Flags, wanted: set[str]) -> bool:
    """Whether the data is Natural Questions pages. Flags that are only for the other kind are refused."""
    for_pages = data_holds_pages(
        build(DataArguments, given), build(PageArguments, given), wanted, given.get("cache_dir")
    )
    if for_pages and given.get("every_occurrence"):
        raise InputError("--every_occurrence is for plain questions. Pages have the offsets of their answers.")
    if for_pages and given.get("max_windows"):
        raise InputError("--max_windows is for plain questions. Cut a page with --candidates_from and --top_k.")
    for flag in ("lora_rank", "expert_on"):
        if for_pages and given.get(flag):
            raise InputError(f"--{flag} is for experts on plain questions, and these files hold pages.")
    if not for_pages and (flags := [flag for flag in PAGE_ONLY_FLAGS if given.get(flag)]):
        raise InputError(f"--{flags[0]} is for Natural Questions pages, and these files hold plain questions.")
    return for_pages
