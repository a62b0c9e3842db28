"""Read a stage's Natural Questions pages, as its flags ask."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from ..data.splits import FILE_FLAGS, DataArguments, arrange_splits
from ..errors import InputError, check_range
from .cache import PageSet, open_pages
from .formats import holds_pages


@dataclass(frozen=True)
class PageArguments:
    """The flags that say which pages and candidates are trained on and read."""

    score_file: list[str] = field(
        default_factory=list,
        metadata={"help": "Pages for which only each candidate's five type probabilities are saved, in shards."},
    )
    max_score_samples: int | None = field(default=None, metadata={"help": "Pages drawn from each --score_file."})
    hard_negatives_from: str | None = field(
        default=None, metadata={"help": "Draw a page's negative in proportion to 1 - P(none) in this run's scores."}
    )
    max_empty_windows: int = field(
        default=2,
        metadata={"help": "The most windows without a short answer that one candidate gives to an epoch of training."},
    )
    bootstrap: bool = field(default=False, metadata={"help": "Train on a resample drawn with --seed."})
    candidates_from: str | None = field(
        default=None,
        metadata={"main": True, "help": "Outside training, read only the best candidates by this run's scores."},
    )
    top_k: int | None = field(
        default=None, metadata={"main": True, "help": "How many of a page's candidates that cut keeps."}
    )
    min_candidate_score: float | None = field(
        default=None, metadata={"help": "The cut also drops candidates whose 1 - P(none) is below this."}
    )
    top_level_only: bool = field(default=False, metadata={"help": "Skip candidates that lie inside others."})
    keep_first_paragraph: bool = field(
        default=False, metadata={"help": "The cut also keeps the page's first paragraph."}
    )
    page_input: Literal["candidates", "whole"] | None = field(
        default=None,
        metadata={
            "help": "Read each candidate under its headings, or the whole page as the paper's baseline does. "
            "If not given: as the checkpoint was trained, or else candidates."
        },
    )

    def __post_init__(self) -> None:
        if bool(self.candidates_from) != (self.top_k is not None or self.min_candidate_score is not None):
            raise InputError(
                "--candidates_from names the ranker's run, and goes together with --top_k or --min_candidate_score, "
                "which say how many of its candidates are kept. Give both the run and the cut."
            )
        check_range(self, "top_k", "max_score_samples", "max_empty_windows", least=1)
        check_range(self, "min_candidate_score", least=0, most=1)


PAGE_ONLY_FLAGS = (
    "hard_negatives_from",
    "candidates_from",
    "top_level_only",
    "long_threshold",
    "short_threshold",
    "page_input",
)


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
