"""Readers' saved logits, written and read a few pages at a time. A page that is read whole takes a megabyte."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..data.examples import Example, QuestionSet, fingerprint_of
from ..errors import InputError, logger
from ..storage import logits as logits_file
from ..storage.logits import LOGITS_FILE, DatasetLogits, logits_metadata, logits_rows, stream_logits
from ..storage.member_runs import check_has_dataset, check_same_items, open_saved_runs
from ..storage.run_files import check_weights
from ..storage.saved_run import SPLITS, SavedRun
from . import draws as scores_file
from . import page_logits as pages_file
from .draws import SCORES_FILE, score_rows, weights_of_shard
from .page_logits import (
    PAGES_FILE,
    ROWS_HELD,
    PageLogits,
    ReadPage,
    check_same_run,
    page_rows,
    read_page,
    read_page_logits,
)
from .probabilities import StackedPage, stack_pages

Keep = Callable[[PageLogits], list[StackedPage]]
"""From one page's logits to the little that is kept of them, such as `Stack.answers_only`."""


def write_shards(folder: Path, shards: Iterable[PageLogits], weights: str) -> None:
    """Save a dataset's logits, its pages and, unless those are read whole, its candidates' scores."""
    shards = iter(shards)
    first = next(shards)
    of_logits, of_pages = logits_metadata(DatasetLogits(first.logits.questions, [], weights)), dict[str, str]()
    has_scores = not any(page.is_whole for page in first.pages)
    with ExitStack() as files:  # They are closed in reverse, so logits are there only if the others are.
        add_logits = files.enter_context(logits_file.FORMAT.writing(folder / LOGITS_FILE, of_logits))
        add_pages = files.enter_context(pages_file.FORMAT.writing(folder / PAGES_FILE, of_pages))
        if has_scores:
            add_scores = files.enter_context(
                scores_file.FORMAT.writing(folder / SCORES_FILE, {"weights_fingerprint": weights})
            )

        def written() -> Iterator[Example]:
            for shard in itertools.chain([first], shards):
                add_logits(logits_rows(shard.logits))
                add_pages(page_rows(shard))
                if has_scores:
                    add_scores(score_rows(shard))
                yield from shard.logits.questions.examples

        of_logits["questions_fingerprint"] = of_pages["questions_fingerprint"] = fingerprint_of(written())


def stream_pages(folder: Path, weights: str) -> Iterator[PageLogits]:
    """Each page that `write_shards` has saved, alone with its logits."""
    with (
        stream_logits(folder / LOGITS_FILE, ROWS_HELD) as (of_logits, logits),
        pages_file.FORMAT.read(folder / PAGES_FILE, ROWS_HELD) as (of_pages, batches),
    ):
        check_weights(folder.parent.parent, weights, folder / LOGITS_FILE, of_logits["weights_fingerprint"])
        check_same_run(folder, of_pages, of_logits["questions_fingerprint"])
        for row in (row for batch in batches for row in batch.to_pylist()):
            pairs = list(itertools.islice(logits, len(row["candidates"])))
            questions = QuestionSet(of_logits["name"], [example for example, _ in pairs], of_logits["labelled"])
            page = read_page(row, (example.context for example in questions.examples))
            yield PageLogits([page], DatasetLogits(questions, [own for _, own in pairs], weights))


def is_saved(folder: Path, weights: str, has_scores: bool) -> bool:
    """Whether an earlier attempt has left all of a dataset's files whole, from these weights."""
    with suppress(InputError):
        for _ in stream_pages(folder, weights):
            pass
        return not has_scores or weights_of_shard(folder / SCORES_FILE) == weights
    return False


@dataclass(frozen=True)
class ReaderLogits:
    """Some readers' saved logits, by split and dataset, on the candidates that all of them have read."""

    runs: Sequence[SavedRun]
    datasets: Mapping[str, Mapping[str, Sequence[StackedPage]]] = field(repr=False)

    @classmethod
    def read(cls, directories: Sequence[str | Path]) -> "ReaderLogits":
        """Read runs that have scored the same pages, in whatever order."""
        return cls.of(open_saved_runs(directories, "pages"))

    @classmethod
    def of(cls, runs: Sequence[SavedRun], keep: Keep | None = None) -> "ReaderLogits":
        """Read opened runs. Whole pages take a megabyte each, so of those only what `keep` returns is held."""

        def read(split: str, name: str) -> list[StackedPage]:
            is_whole = [next(_stream(run, split, name)).pages[0].is_whole for run in runs]
            if any(is_whole) and len(runs) > 1:
                raise InputError("A model of whole pages cannot be stacked. Give it to --baseline or --compare.")
            if keep and is_whole[0]:
                return [kept for page in _stream(runs[0], split, name) for kept in keep(page)]
            return _stacked(runs, split, name)

        return cls(runs, {split: {name: read(split, name) for name in runs[0].datasets[split]} for split in SPLITS})

    def only(self, numbers: Sequence[int]) -> "ReaderLogits":
        """The logits of some of the readers, still on the candidates of all."""

        def cut(stacked: StackedPage) -> StackedPage:
            logits = [[rows[number] for number in numbers] for rows in stacked.logits]
            return replace(stacked, logits=logits, types=stacked.types[:, numbers])

        datasets = {
            split: {name: list(map(cut, pages)) for name, pages in self.datasets[split].items()} for split in SPLITS
        }
        return ReaderLogits([self.runs[number] for number in numbers], datasets)

    def of_others(self, runs: Sequence[SavedRun], keep: Keep | None = None) -> "ReaderLogits":
        """Other runs' logits for those of the datasets that are scored, on their own candidates.

        Given `keep`, one run is read page by page, and only what that function returns is kept.
        """
        datasets: dict[str, dict[str, list[StackedPage]]] = {split: {} for split in SPLITS}
        for split, name, pages in ((each, *item) for each in SPLITS for item in self.datasets[each].items()):
            if pages[0].page.annotations:
                check_has_dataset(self.runs[0], runs[0], split, name)
                if keep:
                    read = [kept for page in _stream(runs[0], split, name) for kept in keep(page)]
                else:
                    read = _stacked(runs, split, name)
                by_id = {stacked.page.id: stacked for stacked in read}
                both = [
                    (self.runs[0].path, [each.page for each in pages]),
                    (runs[0].path, [each.page for each in by_id.values()]),
                ]
                check_same_items("page", f"{split}/{name}", both, _differing_part)
                datasets[split][name] = [by_id[stacked.page.id] for stacked in pages]
        return ReaderLogits(runs, datasets)


def _stream(run: SavedRun, split: str, name: str) -> Iterator[PageLogits]:
    return stream_pages(run.path / split / name, run.weights_fingerprint)


def _stacked(runs: Sequence[SavedRun], split: str, name: str) -> list[StackedPage]:
    saved = [read_page_logits(run.path / split / name, run.read(split, name)) for run in runs]
    for run, own in zip(runs[1:], saved[1:], strict=True):
        check_same_items(
            "page", f"{split}/{name}", [(runs[0].path, saved[0].pages), (run.path, own.pages)], _differing_text
        )
    stacked = stack_pages(saved)
    if (shared := sum(len(page.logits) for page in stacked)) < (fewest := min(len(own.logits.rows) for own in saved)):
        logger.warning(
            f"{split}/{name}: the readers share only {shared:,} candidates, though each read {fewest:,} or more. "
            "Give them the same --candidates_from."
        )
    return stacked


def _differing_part(one: ReadPage, other: ReadPage) -> str | None:
    if one.fingerprint != other.fingerprint:
        return "question or the candidates"
    return None if _gold_tokens(one) == _gold_tokens(other) else "annotations"


def _differing_text(one: ReadPage, other: ReadPage) -> str | None:
    """Readers in one stack must also have read the same words."""
    texts = {candidate.index: candidate.context for candidate in other.candidates}
    same_texts = all(texts.get(candidate.index, candidate.context) == candidate.context for candidate in one.candidates)
    if part := _differing_part(one, other):
        return part
    return (
        None
        if same_texts
        else "candidates' text (readers from version 0.1 see no headings, and stack only with each other)"
    )


def _gold_tokens(page: ReadPage) -> list[object]:
    """The annotations without their bytes, which only some formats have."""
    return [(gold.long[:2], gold.yes_no, [span[:2] for span in gold.shorts]) for gold in page.annotations]
