"""Answer the validation pages with weights and thresholds that were fitted on pages with other titles."""

from collections.abc import Callable, Mapping, Sequence

from ..data.examples import context_folds
from .learned import Stack
from .scoring import AnswerArguments, AnsweredPages, Thresholds, answer_pages, choose_thresholds
from .stacking import StackedPage

FOLDS = 5

Fit = Callable[[Sequence[StackedPage]], Stack]


def cross_validate(
    datasets: Mapping[str, Sequence[StackedPage]],
    fit: Fit,
    thresholds: Thresholds,
    settings: AnswerArguments,
    max_words: int,
    count: int,
) -> list[AnsweredPages]:
    """Each dataset's answers. `thresholds` are those of the fit on all pages, to which the scores are related."""
    pages = [page for stacked in datasets.values() for page in stacked]
    groups = [page.page.outline.title if page.page.outline else "" for page in pages]
    if len(set(groups)) < 2:  # Without titles, each page stands alone.
        groups = [page.page.id for page in pages]
    folds = context_folds(groups, FOLDS)
    fold_of = {id(page): folds[group] for page, group in zip(pages, groups, strict=True)}
    stacks, leads = {}, {}
    for fold in set(folds.values()):
        others = [page for page in pages if fold_of[id(page)] != fold] or pages
        stacks[fold] = fit(others)
        own = choose_thresholds([answer_pages("", others, stacks[fold], settings, max_words, 1)], settings)
        leads[fold] = {kind: thresholds[kind] - own[kind] for kind in thresholds}
    return [
        AnsweredPages(
            name,
            [page.page for page in stacked],
            [
                answer_pages(name, [page], stacks[fold_of[id(page)]], settings, max_words, count).ranked[0]
                for page in stacked
            ],
            [leads[fold_of[id(page)]] for page in stacked],
        )
        for name, stacked in datasets.items()
    ]


def flattered_splits(validation: Sequence[AnsweredPages]) -> list[str]:
    """The splits that are scored with numbers from all the validation pages. One page allows no folds."""
    is_crossed = all(dataset.leads for dataset in validation) and sum(len(dataset.pages) for dataset in validation) > 1
    return ["predict"] if is_crossed else ["predict", "eval"]
