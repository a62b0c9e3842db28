"""Seconds for a page: a QuesBELM stack beside its first reader alone, which reads all of the page's text.

    python -m benchmarks.page_latency runs/ready/stack pages.jsonl.gz --pages 15

Both are loaded and warm. Run it on a quiet machine.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from utils.data.examples import sample_by_hash
from utils.data.records import read_records
from utils.pages.formats import parse_page
from utils.pages.page import Page, tag_of
from utils.reporting.tables import markdown_table
from utils.serving.reader import Reader


def timed(answer: Callable[[Page], Any], pages: Sequence[Page]) -> list[str]:
    """The median and the longest time."""
    answer(min(pages, key=lambda page: len(page.text)))
    seconds = []
    for page in pages:
        began = time.perf_counter()
        answer(page)
        seconds.append(time.perf_counter() - began)
    return [f"{statistics.median(seconds):.1f}", f"{max(seconds):.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stack")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--pages", type=int, default=15)
    parser.add_argument("--precision", default="auto")
    flags = parser.parse_args()
    pages = [parse_page(record, place) for path in flags.files for place, record in read_records(path, ())]
    drawn = sample_by_hash((page.id for page in pages), flags.pages, seed=0)
    pages = [page for page in pages if page.id in drawn]
    stack = Reader(flags.stack, precision=flags.precision)
    plain = Reader(stack.members[0].flags["model_name_or_path"], precision=flags.precision)

    def whole_text(page: Page) -> Any:
        return plain(page.question, " ".join(word for word in page.text.split(" ") if not tag_of(word)))

    rows = [
        ["stack", *timed(lambda page: list(stack.answer([page])), pages)],
        ["reader alone", *timed(whole_text, pages)],
    ]
    print(markdown_table([[f"{len(pages)} pages", "median, s", "longest, s"], *rows]))


if __name__ == "__main__":
    main()
