"""Which of the scored questions a model has met before, and the scores on the others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..storage.lineage import Lineage

FEW_SHOT, LEAKED, CHOSEN = "†", "‡", "§"
MARKS = {
    FEW_SHOT: "Not zero-shot: labelled questions of this domain were trained or chosen on.",
    LEAKED: "Too high: some of these passages, or near copies, were trained on.",
    CHOSEN: "Too high: some of these passages, or near copies, chose the checkpoint, or were fitted on.",
}
HELD_OUT = "_held_out"  # Ends the key of a score that counts only questions which the model has not met.


class Exposure(NamedTuple):
    """What a model has met of one dataset. The masks have an entry for each question or page."""

    few_shot: bool
    trained: np.ndarray
    chosen: np.ndarray

    @property
    def marks(self) -> str:
        """The marks that the model's scores on this dataset get."""
        applies = {FEW_SHOT: self.few_shot, LEAKED: self.trained.any(), CHOSEN: self.chosen.any()}
        return "".join(mark for mark in applies if applies[mark])


def exposure(lineages: Sequence[Lineage], split: str, dataset: Any) -> Exposure:
    """What the models with these lineages have met of a dataset, which has a `name` and `passage_keys`."""
    same_domain, trained, chosen = False, *np.zeros((2, len(dataset.passage_keys)), dtype=bool)
    for lineage in lineages:
        same_domain |= lineage.few_shot or dataset.name.casefold() in map(str.casefold, lineage.datasets)
        trained |= (dataset.name if split == "predict" else f"eval/{dataset.name}") in lineage.overlaps
        trained |= lineage.trained.holds(dataset)
        chosen |= lineage.chosen.holds(dataset)
    return Exposure(same_domain and split == "predict", trained, chosen & ~trained)


def joined_marks(marks: Iterable[str]) -> str:
    """All the marks that any of these has."""
    found = "".join(marks)
    return "".join(mark for mark in MARKS if mark in found)


def marks_if_held_out(marks: str) -> str:
    """Which of a score's marks remain once the questions that the model has met are left out."""
    return "".join(mark for mark in marks if mark not in (LEAKED, CHOSEN))


def marks_by_key(split: str, exposures: Mapping[str, Exposure]) -> dict[str, str]:
    """The marks of each dataset and of all together, under the prefixes that their scores have."""
    marks = {f"{split}_{name}": met.marks for name, met in exposures.items()}
    return marks | {split: joined_marks(marks.values())}


def held_out_results(
    split: str, datasets: Sequence[Any], masks: Mapping[str, np.ndarray], score: Callable[[list[Any]], dict[str, float]]
) -> dict[str, float]:
    """The main figures of `score` on the questions in the `masks`. There are none if that is all of them."""
    if all(mask.all() for mask in masks.values()):
        return {}
    parts = parts_of(datasets, masks)
    prefixes = [split, *(f"{split}_{part.name}" for part in parts)]
    wanted = {
        f"{prefix}_{key}" for prefix in prefixes for key in ("samples", "f1", "exact_match", "long_f1", "short_f1")
    }
    figures = {f"{split}_samples": 0} | score(parts)
    return {key + HELD_OUT: value for key, value in figures.items() if key in wanted}


def parts_of(datasets: Sequence[Any], masks: Mapping[str, np.ndarray]) -> list[Any]:
    """What the masks leave of each dataset, if anything."""
    return [dataset.take(masks[dataset.name]) for dataset in datasets if masks[dataset.name].any()]
