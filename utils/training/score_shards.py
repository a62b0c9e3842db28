"""--score_file: score the candidates of many pages a shard at a time, while workers prepare the next shards."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from accelerate.utils import broadcast_object_list
from torch.utils.data import DataLoader, Dataset
from tqdm.auto import tqdm

from ..models.batching import groups
from ..models.window_tables import Windows, windows_in_memory
from ..models.windows import Windower
from ..pages.cache import PageSet
from ..pages.candidate_scores import SCORES_FILE, weights_of_shard, write_scores
from ..pages.draws import Selection
from ..storage.saved_runs import SPLITS
from .pages import Rankers, select_candidates, with_pages
from .stage import Run
from .trainer import QuestionAnsweringTrainer

SHARD_CANDIDATES = 10_000
SHARD_PAGES = 1000
MOST_WORKERS = 4


@dataclass
class ShardWindows(Dataset[Windows]):
    """Each item is the windows of a whole shard, laid out and tokenised only when it is asked for."""

    shards: Sequence[PageSet]
    selection: Selection
    windower: Windower

    def __len__(self) -> int:
        return len(self.shards)

    def __getitem__(self, index: int) -> Windows:
        return windows_in_memory(select_candidates(self.shards[index], self.selection), self.windower)


def save_score_shards(
    run: Run,
    trainer: QuestionAnsweringTrainer,
    splits: Mapping[str, Sequence[PageSet]],
    rankers: Rankers,
    windower: Windower,
) -> list[str]:
    """Score the shards that a stopped attempt has not left. Returns all of the run's files of candidate scores."""
    if rankers.selection.page_input == "whole":
        return []
    shards = {
        f"scores/{dataset.name}/{number:05}.parquet": shard
        for dataset in splits["score"]
        for number, shard in enumerate(_shards_of(dataset))
    }
    missing = [file for file in shards if run.writes and weights_of_shard(run.path / file) != run.weights]
    (missing,) = broadcast_object_list([missing])
    workers = min(_workers(run, trainer), len(missing))
    loader = DataLoader(
        ShardWindows([shards[file] for file in missing], rankers.selection, windower),
        batch_size=None,
        num_workers=workers,
        prefetch_factor=1 if workers else None,
    )
    hidden = trainer.args.disable_tqdm or not run.writes or not missing
    for file, windows in zip(missing, tqdm(loader, "Scoring", unit="shard", disable=hidden), strict=True):
        saved = trainer.compute_logits(windows)
        if run.writes:
            write_scores(run.path / file, with_pages(saved), run.weights)
    return [*(f"{split}/{name}/{SCORES_FILE}" for split in SPLITS for name in run.names[split]), *shards]


def _shards_of(dataset: PageSet) -> list[PageSet]:
    numbered = groups(range(len(dataset)), SHARD_PAGES, lambda page: len(dataset[page].candidates), SHARD_CANDIDATES)
    return [replace(dataset, entries=[dataset.entries[page] for page in pages]) for pages in numbered]


def _workers(run: Run, trainer: QuestionAnsweringTrainer) -> int:
    """As many as were asked for. Else none on a CPU, whose cores the model needs, and on a GPU the spare cores."""
    if (given := run.arguments.run.preprocessing_num_workers) is not None:
        return given
    spare = (os.cpu_count() or 1) // trainer.args.world_size - 1
    return 0 if trainer.args.device.type == "cpu" else min(max(spare, 0), MOST_WORKERS)
