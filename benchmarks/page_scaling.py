"""How time and peak memory grow from 2,000 to 20,000 pages, made by repeating real pages under new ids.

    python -m benchmarks.page_scaling DATA/nq/train_pages.simplified.jsonl.gz

Each figure is of one process with a cold cache, which caches the file and draws four epochs. It imports no torch, whose
fixed cost would flatter the ratios.
"""

import argparse
import itertools
import json
import os
import tempfile
from pathlib import Path

import numpy as np

from utils.data.records import read_records
from utils.data.sources import Source
from utils.pages.cache import open_pages
from utils.pages.draws import TrainingDraw
from utils.reporting.tables import markdown_table

from .processes import Cost, growth, measure

EPOCHS = 4


def repeat_pages(source: Path, count: int, path: Path) -> None:
    records = [record for _, record in read_records(source)]
    with path.open("w", encoding="utf-8") as file:
        for number, record in zip(range(count), itertools.cycle(records)):
            file.write(json.dumps(record | {"example_id": number}) + "\n")


def cache_and_draw(path: Path, cache: str) -> None:
    pages = open_pages(Source("pages", path), cache)
    TrainingDraw(pages, np.ones(len(pages), dtype=int), False, None, seed=0).negatives(EPOCHS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", type=Path)
    parser.add_argument("--sizes", type=int, nargs=2, default=[2000, 20_000])
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        cache_and_draw(arguments.pages, os.environ["HF_DATASETS_CACHE"])
        return

    costs: list[Cost] = []
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "pages.jsonl")
            repeat_pages(arguments.pages, size, path)
            costs.append(measure("-m", "benchmarks.page_scaling", path, "--child"))
    header = ["process", *(f"{size:,} pages" for size in arguments.sizes), "time ratio", "memory ratio"]
    print(markdown_table([header, growth("caching and drawing", costs)]))


if __name__ == "__main__":
    main()
