"""Read a stage's validation, test and scored pages a shard at a time, so that memory does not grow with them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from accelerate.utils import broadcast_object_list
from torch.utils.data import DataLoader, Dataset
from tqdm.auto import tqdm

from ..command_line import build
from ..cores import usable_cores
from ..data.examples import QuestionSet
from ..errors import logger
from ..models.batching import groups
from ..models.window_tables import Windows, windows_in_memory
from ..models.windows import Windower
from ..pages.answered_pages import score_pages
from ..pages.cache import PageSet
from ..pages.candidate_scores import SCORES_FILE, weights_of_shard, write_scores
from ..pages.draws import Selection
from ..pages.page_logits import PageLogits, ReadPage
from ..pages.probabilities import TINY, StackedPage, gold_likelihoods, stack_pages
from ..pages.reader_logits import ReaderLogits
from ..pages.stack import Stack, StackingArguments
from ..pages.streams import is_saved, stream_pages, write_shards
from ..reporting.tables import page_tables
from ..storage.logits import DatasetLogits
from ..storage.saved_run import SPLITS
from .arguments import StageArguments
from .metric_modules import score_pages_with_module
from .stage import Run
from .trainer import QuestionAnsweringTrainer

SHARD_CANDIDATES = 10_000
SHARD_PAGES = 1000
MOST_WORKERS = 4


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
