"""Forecasts for pages: beside the real runs on 2,000 of them, and for the paper's recipe at its full size.

    python -m benchmarks.forecasts check
    python -m benchmarks.forecasts paper [full|small]

Both use a tiny random model, and DATA's 50 real training pages under new ids. For `paper`, each file counts as large as
Google's, so the forecast's memory and disk are those of the data, and its times say nothing of real models.
"""

import gzip
import itertools
import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from utils.pages import cache
from utils.reporting.tables import markdown_table
from utils.training.forecasts.costs import evaluation_forecast, read_forecasts

from .processes import DATA, ROOT, measure, save_tiny_model

TRAINING_PAGES, PAGES_A_DEV_SHARD = 307_373, 1566


def write_pages(path: Path, count: int, first_id: int = 0) -> Path:
    real = gzip.decompress((DATA / "nq/train_pages.simplified.jsonl.gz").read_bytes()).splitlines()
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        for number, line in zip(range(first_id, first_id + count), itertools.cycle(real)):
            file.write(json.dumps(json.loads(line) | {"example_id": number}) + "\n")
    return path


def check(folder: Path) -> None:
    pages = write_pages(folder / "pages.jsonl", 2000)
    trained = ["run_expert.py", "--model_name_or_path", folder / "model", "--train_file", pages, "--do_train"]
    trained += ["--num_train_epochs", "1", "--eval_strategy", "no"]
    read = ["--validation_file", pages, "--do_eval"]
    cut = ["--hard_negatives_from", folder / "ranker", "--candidates_from", folder / "ranker", "--top_k", 4]
    stages: dict[str, list[Any]] = {
        "ranker": [*trained, "--score_file", pages],
        "reader": [*trained, *read, *cut],
        "stack": ["run_quesbelm.py", "--readers", folder / "reader"],
    }
    rows = [["forecast / real", "seconds", "peak MB", "MB of results"]]
    for name, words in stages.items():
        words += ["--output_dir", folder / name]
        forecasts = str(folder / f"forecast_{'reader' if name == 'stack' else name}")  # The ranker's scores are real.
        if name == "stack":
            forecast = evaluation_forecast(list(map(str, words)), read_forecasts(forecasts))
        else:
            measure(*words, "--forecast_dir", forecasts)
            forecast = read_forecasts(forecasts)[str(folder / name)]
        real, seconds = measure(*words), forecast.seconds + sum(seconds for _, seconds in forecast.caches.values())
        disk = sum(path.stat().st_size for path in (folder / name).glob("*/*/*"))
        pairs = [
            (seconds, real.seconds),
            (forecast.memory / 2**20, real.megabytes),
            (forecast.results / 1e6, disk / 1e6),
        ]
        rows.append([name, *(f"{expected:,.0f} / {found:,.0f}" for expected, found in pairs)])
    print(markdown_table(rows))


def paper(folder: Path, size: str) -> None:
    write_pages(folder / "simplified-nq-train.jsonl.gz", 50)
    for number in range(5):
        write_pages(folder / f"dev/nq-dev-0{number}.jsonl.gz", 50, first_id=100 * (number + 1))
    variables = {"DRY_RUN": "1", "MODEL": str(folder / "model"), "SQUAD2": str(DATA / "squad2/dev-v2.0.json")}
    variables["LAUNCH"] = "python -m benchmarks.forecasts stage"
    recipe = [ROOT / "recipes/quesbelm_paper.sh", folder, folder / "out", size]
    subprocess.run(list(map(str, recipe)), env=os.environ | variables, cwd=ROOT, check=True)


def stage_at_full_size(words: list[str]) -> None:
    write_cache = cache._write_cache

    def enlarged(source: Any, path: Path, sample_seed: int | None) -> dict[str, Any]:
        index = write_cache(source, path, sample_seed)
        scale = (TRAINING_PAGES if "train" in source.name else PAGES_A_DEV_SHARD) / len(index["ids"])
        return index | {"scale": scale, "seconds": scale * index["seconds"]}

    cache._write_cache, sys.argv = enlarged, words
    runpy.run_path(words[0], run_name="__main__")


def main() -> None:
    job, *words = sys.argv[1:] or [""]
    if job == "stage":
        return stage_at_full_size(words)
    if job not in ("check", "paper"):
        sys.exit(__doc__)

    with tempfile.TemporaryDirectory() as folder:
        save_tiny_model(Path(folder, "model"))
        return check(Path(folder)) if job == "check" else paper(Path(folder), words[0] if words else "full")


if __name__ == "__main__":
    main()
