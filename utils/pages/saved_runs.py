"""Read several runs' saved logits for the same pages."""

from collections.abc import Callable, Sequence

from ..errors import InputError, logger
from ..storage.saved_runs import SPLITS, SavedRun, check_has_dataset, check_same_items
from .logits import PageLogits, ReadPage, read_page_logits
from .stacking import StackedPage, stack_pages

Stacked = dict[str, dict[str, list[StackedPage]]]
"""By split, then by dataset."""


def read_stacked(readers: Sequence[SavedRun], others: Sequence[SavedRun]) -> list[Stacked]:
    """The readers' pages, on the candidates that all of them read; then each other run's scored pages, on its own."""
    everyone: list[Stacked] = [{split: {} for split in SPLITS} for _ in range(1 + len(others))]
    stacked, *apart = everyone
    for split in SPLITS:
        for name in readers[0].datasets[split]:
            first = read_page_logits(readers[0].path / split / name, readers[0].read(split, name))
            saved = [first, *(_read_like(first, readers[0], reader, split, _differing_text) for reader in readers[1:])]
            stacked[split][name] = stack_pages(saved)
            shared = sum(len(page.logits) for page in stacked[split][name])
            if shared < (fewest := min(len(reader.logits.rows) for reader in saved)):
                logger.warning(
                    f"{split}/{name}: the readers share only {shared:,} candidates, though each read {fewest:,} or "
                    "more. Give them the same --candidates_from."
                )
            for pages, other in zip(apart, others if first.pages[0].annotations else (), strict=False):
                runs = other.members or [other]
                alone = stack_pages([_read_like(first, readers[0], run, split, _differing_part) for run in runs])
                by_id = {page.page.id: page for page in alone}
                pages[split][name] = [by_id[page.id] for page in first.pages]
    return everyone


def _read_like(
    first: PageLogits,
    first_run: SavedRun,
    run: SavedRun,
    split: str,
    differing_part: Callable[[ReadPage, ReadPage], str | None],
) -> PageLogits:
    """Another run's logits for the dataset of `first`."""
    check_has_dataset(first_run, run, split, first.name)
    saved = read_page_logits(run.path / split / first.name, run.read(split, first.name))
    pages = [(first_run.path, first.pages), (run.path, saved.pages)]
    check_same_items("page", f"{split}/{first.name}", pages, differing_part)
    return saved


def _differing_part(one: ReadPage, other: ReadPage) -> str | None:
    if one.fingerprint != other.fingerprint:
        return "question or the candidates"
    return None if _gold_tokens(one) == _gold_tokens(other) else "annotations"


def _differing_text(one: ReadPage, other: ReadPage) -> str | None:
    """Readers in one stack must also have read the same words."""
    if one.is_whole or other.is_whole:
        raise InputError("A model of whole pages cannot be stacked. Give it to --baseline or --compare.")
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
