"""Tell by content which datasets share passages."""

from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import logger, some_of


def passages_of(datasets: Iterable[Any]) -> set[str]:
    """The keys of all passages in these sets of questions or pages."""
    return {key for dataset in datasets for key in dataset.passage_keys}


def sharing(datasets: Sequence[Any], keys: set[str], flag: str = "", with_what: str = "") -> list[str]:
    """The names of the datasets that have some of these passages. With their `flag`, each gets a warning."""
    names = []
    for dataset in datasets if keys else ():
        if ids := [name for name, key in zip(dataset.ids, dataset.passage_keys, strict=True) if key in keys]:
            names.append(dataset.name)
            if flag:
                logger.warning(
                    f"{dataset.name}: {len(ids):,} questions of {flag} are also in {with_what}, or their passages "
                    f"are, which flatters their score: {some_of(ids)}."
                )
    return names
