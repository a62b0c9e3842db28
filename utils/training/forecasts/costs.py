"""What a stage expects to need. A dry run of a recipe collects these in a folder, and keeps none of them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ...files import write_json


@dataclass
class Forecast:
    """Times are in seconds, and sizes in bytes."""

    output_dir: str
    model: str = ""  # It stands in for the output in the forecasts of later stages.
    epoch_windows: int = 0
    steps: int = 0
    read_windows: int = 0  # Of the validation, test and scored files, each counted once.
    seconds: float = 0  # Without filling the caches.
    memory: float = 0
    gpu_memory: float = 0
    results: float = 0  # Logits, scores and answers, on the disk.
    weights: float = 0
    checkpoints: float = 0  # They are there only while the stage runs,
    own_windows: float = 0  # and so are these, in the cache.
    caches: dict[str, tuple[float, float]] = field(
        default_factory=dict
    )  # The size and time of each. Stages share them.
    # What a stage that combines this one's logits needs for them: memory for all, or for the answers alone, and time.
    logits_memory: float = 0
    answers_memory: float = 0
    answer_seconds: float = 0

    def save(self, folder: str) -> None:
        """Add it to those of a recipe."""
        write_json(Path(folder, f"{len(read_forecasts(folder)):03}.json"), asdict(self))


def read_forecasts(folder: str | None) -> dict[str, Forecast]:
    """Those of a recipe's stages so far, in order, by their --output_dir."""
    paths = sorted(Path(folder).glob("[0-9][0-9][0-9].json")) if folder else []
    forecasts = [Forecast(**json.loads(path.read_bytes())) for path in paths]
    return {forecast.output_dir: forecast for forecast in forecasts}
