"""Long documents, bundles and the server, each beside its baseline, on COVID-QA's papers.

    python -m benchmarks.answering --jobs papers start server
    python -m benchmarks.answering --jobs ensembles --models runs/multi runs/routed --files data/test/*
    python -m benchmarks.answering --jobs pages --models runs/ready/stack --files pages.jsonl.gz

Run it on a quiet machine.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil
from huggingface_hub import InferenceClient

from utils.data.examples import Example, draw_questions, held_out_keys, sample_by_hash
from utils.data.formats import read_questions
from utils.data.records import read_records
from utils.data.sources import Source, resolve_sources
from utils.pages.formats import parse_page
from utils.pages.page import Page, tag_of
from utils.reporting.tables import markdown_table
from utils.serving.reader import Reader

from .processes import DATA, ROOT, growth, measure, write_questions

SHORT = ("Who won?", "After the rain, Mira won the race.")
WARM = f"""import statistics, sys, timeit
from utils import Reader
reader = Reader(sys.argv[1])
print(statistics.median(timeit.repeat(lambda: reader(*{SHORT}), number=1, repeat=50)))"""
Rows = list[list[str]]


def covid_papers(file: Path, count: int) -> tuple[list[str], Sequence[Example]]:
    """The papers, and a draw of questions. A third of the papers chose the settings, and the others are reported on."""
    questions = read_questions(Source("covid", file))[0]
    contexts = [example.context for example in questions.examples]
    held = held_out_keys(contexts, questions.passage_keys, 0.33, seed=0)
    reported = questions.take(key not in held for key in questions.passage_keys)
    return list(dict.fromkeys(contexts)), draw_questions(reported, count, seed=0).examples


class Benchmark:
    """A method for each job."""

    def __init__(self, flags: argparse.Namespace, folder: Path) -> None:
        self.flags, self.folder, self.model = flags, folder, flags.model
        self.texts, self.examples = covid_papers(flags.data, flags.questions)

    def bundle(self, precision: str) -> Path:
        path = (self.flags.bundles or self.folder) / precision
        if not (path / "bundle.json").exists():
            measure("-m", "utils", "export", "--model", self.model, "--precision", precision, "--output_dir", path)
        return path

    def papers(self) -> Rows:
        """Each question about its own whole paper, as a whole process."""
        file, rows = write_questions(self.folder / "questions.jsonl", self.examples), []
        ours = ["run_expert.py", "--model_name_or_path", self.model, "--test_file", file, "--precision", "int8"]
        ours += ["--handle_impossible_answer", "false"]  # As the plain Trainer does.
        commands: dict[str, Callable[[Path], list[Any]]] = {
            "Trainer, default": lambda out: [
                "-m",
                "benchmarks.stock_trainer",
                "predict",
                "default",
                self.model,
                file,
                out,
                8,
            ],
            "int8, --max_windows 5": lambda out: [*ours, "--max_windows", 5, "--output_dir", out],
            "int8, --max_windows 3": lambda out: [*ours, "--max_windows", 3, "--output_dir", out],
        }
        for number, (name, command) in enumerate(commands.items()):
            cost = measure(*command(out := self.folder / f"run_{number}"))
            results = json.loads((out / "predict_results.json").read_text())
            rows.append((name, cost.seconds, results["predict_f1"], results.get("predict_gold_kept", 100)))
        return [["whole papers", "seconds", "times as fast", "F1", "gold answers read"]] + [
            [name, f"{seconds:.0f}", f"{rows[0][1] / seconds:.1f}", f"{f1:.1f}", f"{kept:.0f}%"]
            for name, seconds, f1, kept in rows
        ]

    def start(self) -> Rows:
        """One short question: a cold process, and a warm Reader. Both are medians."""
        setups = {"torch": self.model} | {f"{kind} bundle": self.bundle(kind) for kind in ("fp32", "int8")}
        rows = [["a short question", "cold, seconds", "peak MB", "warm, milliseconds"]]
        for name, model in setups.items():
            asked = ["run_answer.py", "--model", model, "--question", SHORT[0], "--context", SHORT[1]]
            cold = sorted(measure(*asked) for _ in range(3))[1]
            warm = float(subprocess.check_output([sys.executable, "-c", WARM, model], cwd=ROOT))
            rows.append([name, f"{cold.seconds:.2f}", f"{cold.megabytes:,.0f}", f"{1000 * warm:.1f}"])
        return rows

    def ensembles(self) -> Rows:
        """--models on the questions of --files, each as a whole process. The first model is the baseline."""
        sources = resolve_sources(self.flags.files)
        drawn = [draw_questions(read_questions(source)[0], self.flags.questions, 0).examples for source in sources]
        file = write_questions(self.folder / "questions.jsonl", itertools.chain(*drawn))
        costs = {
            model.name: measure("run_answer.py", "--model", model.resolve(), "--input_file", file)
            for model in self.flags.models
        }
        first = next(iter(costs.values()))
        return [
            ["model", "the first", "this one", "time ratio", "memory ratio"],
            *(growth(name, [first, cost]) for name, cost in costs.items()),
        ]

    def pages(self) -> Rows:
        """The stack in --models on 15 pages of --files, beside its first reader alone on all their text."""
        pages = [parse_page(record, place) for name in self.flags.files for place, record in read_records(Path(name))]
        drawn, stack = sample_by_hash((page.id for page in pages), 15, seed=0), Reader(self.flags.models[0])
        plain = Reader(stack.members[0].flags["model_name_or_path"])
        ways: dict[str, Callable[[Page], Any]] = {
            "stack": lambda page: list(stack.answer([page])),
            "reader alone": lambda page: plain(
                page.question, " ".join(w for w in page.text.split(" ") if not tag_of(w))
            ),
        }
        rows = [["a page", "median, s", "longest, s"]]
        for name, answer in ways.items():
            answer(min(pages, key=lambda page: len(page.text)))
            seconds = [timed(answer, [page])[0] for page in pages if page.id in drawn]
            rows.append([name, f"{statistics.median(seconds):.1f}", f"{max(seconds):.1f}"])
        return rows

    def server(self) -> Rows:
        """Eight clients ask about the text around each gold answer."""
        bundle, count = self.bundle("int8"), self.flags.requests
        asked = [
            (e.question, e.context[max(e.spans[0][0] - 100, 0) : e.spans[0][1] + 100]) for e in self.examples if e.spans
        ]
        expected = Reader(bundle)(*map(list, zip(*asked, strict=True)))
        rows = [["requests", "as Reader", "a second", "server's MB"]]
        command = [sys.executable, "-m", "utils", "serve", "--model", str(bundle), "--port", "0"]
        with (
            subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server,
            ThreadPoolExecutor(8) as pool,
        ):
            try:
                url = next(iter(server.stdout or ())).split()[-1]

                def is_right(number: int) -> bool:
                    with InferenceClient(url, token="unused") as client:
                        return (
                            asdict(client.question_answering(*asked[number % len(asked)]))
                            == expected[number % len(asked)]
                        )

                for first in range(0, count, count // 4):
                    began, numbers = time.perf_counter(), range(first, first + count // 4)
                    right = sum(pool.map(is_right, numbers))
                    rate, memory = (
                        len(numbers) / (time.perf_counter() - began),
                        psutil.Process(server.pid).memory_info().rss,
                    )
                    rows.append(
                        [f"{first + 1:,} to {numbers.stop:,}", str(right), f"{rate:.1f}", f"{memory / 2**20:.0f}"]
                    )
            finally:
                server.terminate()
        return rows


def timed(function: Callable[[Any], Any], items: Sequence[Any]) -> tuple[float, list[Any]]:
    """The mean seconds of a call, and what the calls return."""
    began = time.perf_counter()
    results = list(map(function, items))
    return (time.perf_counter() - began) / len(items), results


def main() -> None:
    jobs = ["papers", "start", "server"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", nargs="+", choices=[*jobs, "ensembles", "pages"], default=jobs)
    parser.add_argument("--models", nargs="+", type=Path, help="For the jobs ensembles and pages.")
    parser.add_argument("--files", nargs="+", help="The questions or pages of those two jobs.")
    parser.add_argument("--data", type=Path, default=DATA / "covidqa/covidqa.json.gz")
    parser.add_argument("--model", default="deepset/tinyroberta-squad2")
    parser.add_argument("--questions", type=int, default=100)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--bundles", type=Path, help="A folder that keeps the model's bundles between runs.")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(flags, Path(folder))
        for job in flags.jobs:
            print(markdown_table(getattr(benchmark, job)()), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
