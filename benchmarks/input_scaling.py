"""How time and peak memory grow with ten times the input: more questions in each format, and a longer document.

    python -m benchmarks.input_scaling DATA/mrqa/SQuAD.jsonl.gz

A file's questions are repeated under new ids, and read by `run_ensemble.py --score`, which loads no model. The
document is its contexts joined, and is read by `run_answer.py`.
"""

import argparse
import csv
import json
import tempfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from utils.data.formats import read_questions
from utils.data.sources import Source
from utils.reporting.tables import markdown_table

from .processes import Cost, growth, measure


def write_formats(folder: Path, rows: list[dict[str, str]]) -> dict[str, Path]:
    paths = {name: folder / f"questions.{name}" for name in ("jsonl", "json", "csv", "parquet", "xlsx")}
    paths["jsonl"].write_text("".join(json.dumps(row) + "\n" for row in rows))
    paths["json"].write_text(json.dumps(rows))
    cells = [list(rows[0]), *(list(row.values()) for row in rows)]
    with paths["csv"].open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(cells)
    pq.write_table(pa.Table.from_pylist(rows), paths["parquet"])
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in cells:
        sheet.append(row)
    book.save(paths["xlsx"])
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--model", default="distilbert/distilbert-base-cased-distilled-squad")
    parser.add_argument("--characters", type=int, default=200_000, help="Of the shorter document.")
    flags = parser.parse_args()
    examples = read_questions(Source("questions", flags.questions))[0].examples
    text = "\n\n".join(dict.fromkeys(example.context for example in examples))
    costs: dict[str, list[Cost]] = {}
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            rows = [
                {
                    "id": f"{copy}-{e.id}",
                    "question": e.question,
                    "context": f"{e.context} {copy}",
                    "answer": e.answers[0],
                }
                for copy in range(times)
                for e in examples
            ]
            answers, document = Path(name, "answers.json"), Path(name, "document.txt")
            answers.write_text(json.dumps({row["id"]: row["answer"] for row in rows}))
            for kind, path in write_formats(Path(name), rows).items():
                label = f"{len(examples):,} questions, {kind}"
                costs.setdefault(label, []).append(measure("run_ensemble.py", "--score", answers, "--gold", path))
            size = times * flags.characters
            document.write_text((text * (size // len(text) + 1))[:size], encoding="utf-8")
            asking = ["run_answer.py", "--model", flags.model, "--question", "Who won?", "--context_file", document]
            costs.setdefault(f"a document of {flags.characters:,} characters", []).append(measure(*asking))
    header = ["input", "as it is", "ten times", "time ratio", "memory ratio"]
    print(markdown_table([header, *(growth(label, pair) for label, pair in costs.items())]))


if __name__ == "__main__":
    main()
