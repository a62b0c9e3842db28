"""What a stage expects to need, and the table of that for several. A recipe calls this file with DRY_RUN=1:

python -m utils.training.forecasts.costs FOLDER FLAGS...    # add an evaluation-only stage with these flags
python -m utils.training.forecasts.costs FOLDER             # print the table
"""

import argparse
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ...files import free_disk, size_text, write_json
from ...reporting.tables import Table, markdown

HEADER = ["stage", "steps", "windows read", "time", "memory", "GPU memory", "disk for data", "disk for weights"]
# An evaluation-only stage: its imports and plots, and how often it goes over a member's logits for all its rows.
BASE_SECONDS, BASE_MEMORY, PASSES = 10, 300e6, 4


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
    """The forecasts of a recipe's stages so far, in order, by their --output_dir."""
    paths = sorted(Path(folder).glob("[0-9][0-9][0-9].json")) if folder else []
    forecasts = [Forecast(**json.loads(path.read_bytes())) for path in paths]
    return {forecast.output_dir: forecast for forecast in forecasts}


def time_text(seconds: float) -> str:
    """Such as "40 s", "12 min" or "3.5 h"."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def forecast_table(stages: Sequence[Forecast]) -> Table:
    """A row for each stage, with what is on the disk at its fullest moment, and a last one for all."""
    root = os.path.commonpath([Path(stage.output_dir).resolve().parent for stage in stages])
    cached: set[str] = set()
    data = weights = 0.0
    figures = {}
    for stage in stages:
        new = [cost for key, cost in stage.caches.items() if key not in cached]
        cached |= set(stage.caches)
        data += stage.results + sum(size for size, _ in new)
        weights += stage.weights
        work = [stage.steps, stage.read_windows, stage.seconds + sum(seconds for _, seconds in new)]
        sizes = [stage.memory, stage.gpu_memory, data + stage.own_windows, weights + stage.checkpoints]
        figures[os.path.relpath(Path(stage.output_dir).resolve(), root)] = work + sizes
    fullest = max(row[-2] + row[-1] for row in figures.values())
    if len(stages) > 1:
        columns = list(zip(*figures.values(), strict=True))
        figures["all stages"] = [*map(sum, columns[:3]), *map(max, columns[3:])]
    rows = [HEADER] + [
        [name, f"{steps:,}", f"{windows:,}", time_text(seconds), *map(size_text, sizes)]
        for name, (steps, windows, seconds, *sizes) in figures.items()
    ]
    if not any(stage.gpu_memory for stage in stages):
        rows = [row[:5] + row[6:] for row in rows]
    free = free_disk(Path(root))
    verdict = "That is NOT ENOUGH." if fullest > free else "That is enough."
    note = (
        f"The disk must hold {size_text(fullest)} at once, caches included, and {root} has {size_text(free)} free. "
        f"{verdict} Nothing was trained or written there."
    )
    return Table("A forecast, from a short trial on this machine", rows, note)


def evaluation_forecast(words: Sequence[str], earlier: Mapping[str, Forecast]) -> Forecast:
    """The forecast for run_ensemble.py or run_quesbelm.py with these flags, from those of the runs that it reads."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--experts", "--readers", nargs="+", action="extend", default=[])
    parser.add_argument("--compare", "--baseline", nargs="+", action="extend", default=[])
    parser.add_argument("--output_dir")
    flags = parser.parse_known_args(words)[0]
    members, others = ([earlier[run] for run in runs if run in earlier] for runs in (flags.experts, flags.compare))
    seconds = PASSES * sum(run.answer_seconds for run in members) + sum(run.answer_seconds for run in others)
    return Forecast(
        flags.output_dir,
        seconds=BASE_SECONDS + seconds,
        memory=BASE_MEMORY + sum(run.logits_memory for run in members) + sum(run.answers_memory for run in others),
        results=max((run.answers_memory for run in members), default=0),
    )


def main(argv: Sequence[str]) -> None:
    """Add a stage to the folder, or print its table."""
    folder, *words = argv
    if words:
        evaluation_forecast(words, read_forecasts(folder)).save(folder)
    else:
        print(markdown([forecast_table(list(read_forecasts(folder).values()))]), end="")


if __name__ == "__main__":
    main(sys.argv[1:])
