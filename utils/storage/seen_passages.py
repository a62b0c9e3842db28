"""Hashes of the passages that went into a checkpoint, so that an overlap shows whatever the files are named."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from ..files import ParquetFormat
from .lineage import run_folder
from .run_files import PASSAGES

FORMAT = ParquetFormat("seen passages", version=1, schema=pa.schema({"hash": pa.string(), "trained": pa.bool_()}))


@dataclass
class SeenPassages:
    """The `passage_keys` of what a model was `trained` on, and of what its checkpoint was `chosen` on."""

    trained: set[str] = field(default_factory=set)
    chosen: set[str] = field(default_factory=set)

    def write(self, directory: Path) -> None:
        """Save them beside a checkpoint."""
        rows = ({"hash": key, "trained": key in self.trained} for key in sorted(self.trained | self.chosen))
        FORMAT.write(directory / PASSAGES, rows, {})


def seen_by(models: Iterable[str]) -> SeenPassages:
    """What these checkpoints and their ancestors have seen. Nothing is known of a model from elsewhere."""
    seen = SeenPassages()
    for path in filter(Path.exists, (run_folder(model) / PASSAGES for model in models)):
        with FORMAT.read(path) as (_, batches):
            for row in (row for batch in batches for row in batch.to_pylist()):
                (seen.trained if row["trained"] else seen.chosen).add(row["hash"])
    return seen
