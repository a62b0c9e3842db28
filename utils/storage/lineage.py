"""Which labelled datasets went into a checkpoint, so that few-shot results are told from zero-shot ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .run_directory import read_record_if_any


@dataclass(frozen=True)
class Lineage:
    """`datasets` were trained on or chose a checkpoint. `few_shot` says that the user named them target domains."""

    datasets: tuple[str, ...] = ()
    few_shot: bool = False

    def __or__(self, other: "Lineage") -> "Lineage":
        return Lineage(tuple(sorted({*self.datasets, *other.datasets})), self.few_shot or other.few_shot)

    def among(self, tested: Iterable[str]) -> set[str]:
        """The test datasets on which the model is not zero-shot. A domain is known by its dataset's name."""
        seen = {name.casefold() for name in self.datasets}
        return {name for name in tested if self.few_shot or name.casefold() in seen}


def recorded_lineage(record: Mapping[str, Any]) -> Lineage:
    """The lineage in a `run.json`."""
    stored = record.get("lineage", {"datasets": record.get("datasets", {}).get("train", [])})
    return Lineage(tuple(stored["datasets"]), stored.get("few_shot", False))


def lineage_of(model: str) -> Lineage:
    """The lineage of a checkpoint. It is empty for a model that these scripts did not train."""
    folder = Path(model).parent if Path(model).name.startswith("checkpoint-") else Path(model)
    return recorded_lineage(read_record_if_any(folder))
