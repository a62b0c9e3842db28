"""Which labelled datasets went into a checkpoint, so that few-shot results are told from zero-shot ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .run_directory import read_record_if_any


@dataclass(frozen=True)
class Lineage:
    """`datasets` were trained on or chose a checkpoint. `few_shot` says that the user named them target domains.

    `overlaps` are those of one run's datasets whose passages the model has seen: a test set's name, or `eval/NAME`.
    """

    datasets: tuple[str, ...] = ()
    few_shot: bool = False
    overlaps: tuple[str, ...] = field(default=(), compare=False)

    def __or__(self, other: "Lineage") -> "Lineage":
        return Lineage(tuple(sorted({*self.datasets, *other.datasets})), self.few_shot or other.few_shot)

    def among(self, tested: Iterable[str]) -> set[str]:
        """The datasets on which the model is not zero-shot: by their domain's name, or by their passages."""
        seen = {name.casefold() for name in self.datasets}
        return {name for name in tested if self.few_shot or name.casefold() in seen} | set(self.overlaps)


def recorded_lineage(record: Mapping[str, Any]) -> Lineage:
    """The lineage in a `run.json`."""
    stored = record.get("lineage", {"datasets": record.get("datasets", {}).get("train", [])})
    return Lineage(tuple(stored["datasets"]), stored.get("few_shot", False), tuple(record.get("overlaps", ())))


def run_folder(model: str | Path) -> Path:
    """The output directory that a checkpoint belongs to: its own, or for `checkpoint-N` the one above."""
    return Path(model).parent if Path(model).name.startswith("checkpoint-") else Path(model)


def lineage_of(model: str) -> Lineage:
    """The lineage of a checkpoint. It is empty for a model that these scripts did not train."""
    return recorded_lineage(read_record_if_any(run_folder(model)))
