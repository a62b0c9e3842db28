"""The time that one core takes to make windows of every candidate, as `--score_file` must before its model can read.

    python -m benchmarks.page_layout DATA/nq/train_pages.simplified.jsonl.gz

It also lays out a made-up table with all its rows as candidates, and one with ten times the rows.
"""

import argparse
import os
import time
from collections.abc import Sequence
from pathlib import Path

from transformers import AutoTokenizer

from utils.data.examples import Example
from utils.data.records import read_records
from utils.models.model_flags import WindowArguments
from utils.models.windows import Windower
from utils.pages.candidates import OpenPage
from utils.pages.formats import parse_page
from utils.pages.page import Answer, Page
from utils.reporting.tables import markdown_table

ROWS = (100, 1000)


def table_page(rows: int) -> Page:
    """A page that is one table. It and each of its rows is a candidate."""
    header = "<Tr> <Th> Year </Th> <Th> Winner </Th> </Tr>"
    lines = [header, *(f"<Tr> <Td> {1000 + row} </Td> <Td> Mira </Td> </Tr>" for row in range(rows - 1))]
    size = len(header.split())
    places = [(0, rows * size + 2), *((1 + row * size, 1 + (row + 1) * size) for row in range(rows))]
    candidates = [{"start_token": start, "end_token": end, "top_level": not start} for start, end in places]
    record = {"example_id": 1, "question_text": "who won", "long_answer_candidates": candidates}
    return parse_page(record | {"document_text": " ".join(["<Table>", *lines, "</Table>"])}, "a made-up page")


def lay_out(pages: Sequence[Page]) -> tuple[list[Example], float]:
    """Every candidate as an example, and the seconds of CPU time that this took."""
    began, examples = time.process_time(), []
    for page in pages:
        opened = OpenPage(page, "candidates")
        examples += [opened.example(candidate, Answer())[0] for candidate in range(len(page.candidates))]
    return examples, time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", type=Path)
    parser.add_argument("--model", default="cross-encoder/ms-marco-MiniLM-L6-v2", help="Only its tokenizer is used.")
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    windower = Windower(AutoTokenizer.from_pretrained(arguments.model), WindowArguments())
    pages = [parse_page(record, location) for location, record in read_records(arguments.pages)]

    examples, seconds = lay_out(pages)
    rows = [["job", "seconds"], [f"laying out {len(examples):,} candidates of {len(pages)} pages", f"{seconds:.2f}"]]
    began = time.process_time()
    windows = sum(1 for _ in windower.windows(examples, range(len(examples))))
    rows.append([f"tokenising them into {windows:,} windows", f"{time.process_time() - began:.2f}"])
    for count in ROWS:
        best = min(lay_out([table_page(count)])[1] for _ in range(3))
        rows.append([f"laying out a table of {count:,} rows, best of 3", f"{best:.4f}"])
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
