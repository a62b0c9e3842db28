"""Time and memory of `run_answer.py` on the same questions, for a model and for ensembles such as routed adapters.

    python -m benchmarks.ensemble_cost runs/multi runs/routed runs/product --files data/test/* --questions 100

Each figure is of one whole process. Run it on a quiet machine.
"""

import argparse
import tempfile
from pathlib import Path

from utils.data.examples import draw_questions
from utils.data.formats import read_questions
from utils.data.sources import resolve_sources
from utils.reporting.tables import markdown_table

from .processes import measure, write_questions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="The first is the baseline.")
    parser.add_argument("--files", nargs="+", required=True)
    parser.add_argument("--questions", type=int, default=100, help="Drawn from each file.")
    flags = parser.parse_args()
    drawn = [draw_questions(read_questions(source)[0], flags.questions, 0) for source in resolve_sources(flags.files)]
    with tempfile.TemporaryDirectory() as folder:
        file = write_questions(
            Path(folder, "questions.jsonl"), [example for part in drawn for example in part.examples]
        )
        costs = [measure("run_answer.py", "--model", model.resolve(), "--input_file", file) for model in flags.models]
    rows = [
        [model.name, str(cost), *(f"{figure / first:.2f}" for figure, first in zip(cost, costs[0], strict=True))]
        for model, cost in zip(flags.models, costs, strict=True)
    ]
    print(markdown_table([["model", "cost", "time ratio", "memory ratio"], *rows]))


if __name__ == "__main__":
    main()
